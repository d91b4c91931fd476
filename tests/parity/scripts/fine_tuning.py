"""A ResNet's last stage and a new head are trained, with the rest frozen. Written for PyTorch."""

import copy

import torch
import torchvision
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch.utils.data import DataLoader, random_split
from torchvision import transforms

torch.manual_seed(7)
torch.set_float32_matmul_precision("highest")

steps = [transforms.RandomResizedCrop(32), transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
pictures = torchvision.datasets.FakeData(48, (3, 36, 36), 4, transforms.Compose(steps))
train, held_out = random_split(pictures, [40, 8], generator=torch.Generator().manual_seed(0))

model = torchvision.models.resnet18(weights=None)
for name, parameter in model.named_parameters():
    parameter.requires_grad = name.startswith("layer4.1.bn")
model.fc = nn.Linear(model.fc.in_features, 4)
frozen = copy.deepcopy(model.conv1.state_dict())

groups = [
    {"params": filter(lambda p: p.requires_grad, model.layer4.parameters()), "lr": 1e-3},
    {"params": model.fc.parameters()},
]
optimizer = torch.optim.SGD(groups, lr=5e-3, momentum=0.9, weight_decay=1e-4, nesterov=True)
scheduler = CosineAnnealingLR(optimizer, T_max=20)
criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
scaler = torch.amp.GradScaler("cpu", enabled=False)
for _ in range(4):
    for images, targets in DataLoader(train, batch_size=8, shuffle=True, drop_last=True):
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast("cpu", enabled=False):
            loss = criterion(model(images), targets)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        print(f"loss {loss.item():.6f}")

model.eval()
with torch.inference_mode():
    for images, targets in DataLoader(held_out, batch_size=8):
        print(f"loss {criterion(model(images), targets):.6f}")
print("frozen", torch.equal(frozen["weight"], model.conv1.weight), model.conv1.weight.grad)
