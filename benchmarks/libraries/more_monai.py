"""MONAI: transforms of a volume, training a 3D UNet, sliding-window inference and Dice."""

import json

import torch
from monai import data, inferers, losses, metrics, transforms
from monai.networks.nets import UNet

torch.manual_seed(0)
keys = ["image", "label"]
prepare = transforms.Compose(
    [
        transforms.EnsureChannelFirstd(keys, channel_dim="no_channel"),
        transforms.ScaleIntensityd("image"),
        transforms.Resized(keys, (8, 8, 8), mode=["trilinear", "nearest"]),
        transforms.RandFlipd(keys, prob=0.5, spatial_axis=0),
        transforms.GaussianSmoothd("image", sigma=0.5),
    ]
).set_random_state(0)
volumes = [{"image": each, "label": (each > 0).float()} for each in torch.randn(4, 10, 10, 10)]
net = UNet(3, 1, 2, channels=(4, 8), strides=(2,), num_res_units=1)
criterion, optimizer = losses.DiceCELoss(to_onehot_y=True, softmax=True), torch.optim.SGD(net.parameters(), lr=0.1)
history = []
for batch in data.DataLoader(data.Dataset(volumes, prepare), batch_size=2):
    loss = criterion(net(batch["image"]), batch["label"])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history.append(loss.item())
with torch.no_grad():
    scores = inferers.sliding_window_inference(batch["image"], (4, 4, 4), 4, net.eval(), mode="gaussian")
dice = metrics.DiceMetric()(scores.argmax(1, keepdim=True), batch["label"])
print(json.dumps({"losses": history, "type": type(scores).__name__, "dice": dice.flatten().tolist()}))
