"""A sub-pixel convolutional network doubles the size of pictures. Written for PyTorch."""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.init as init
import torch.utils.data as data
from PIL import Image
from torchvision.transforms import Compose, RandomCrop, RandomHorizontalFlip, Resize, ToPILImage, ToTensor

torch.manual_seed(123)
torch.backends.cudnn.benchmark = True
device = torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


class Pairs(data.Dataset):
    def __init__(self):
        noise = np.random.default_rng(0).integers(0, 256, (40, 6, 6), dtype=np.uint8)
        self.pictures = [Image.fromarray(each).resize((24, 24), Image.BICUBIC) for each in noise]
        self.augment = Compose([RandomCrop(16), RandomHorizontalFlip()])
        self.shrink = Compose([Resize(8), ToTensor()])

    def __getitem__(self, index):
        picture = self.augment(self.pictures[index])
        return self.shrink(picture), ToTensor()(picture)

    def __len__(self):
        return len(self.pictures)


def initialise(module):
    if isinstance(module, nn.Conv2d):
        init.orthogonal_(module.weight, init.calculate_gain("relu"))
        init.constant_(module.bias, 0)


model = nn.Sequential(
    nn.Conv2d(1, 16, (5, 5), (1, 1), (2, 2)),
    nn.PReLU(),
    nn.Conv2d(16, 8, 3, padding="same"),
    nn.ReLU(),
    nn.Conv2d(8, 4, 3, padding=1, padding_mode="reflect"),
    nn.PixelShuffle(2),
)
model = model.apply(initialise).to(device)
criterion = nn.MSELoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
loader = data.DataLoader(dataset=Pairs(), num_workers=2, batch_size=4, shuffle=True, multiprocessing_context="fork")
for _ in range(2):
    for batch in loader:
        small, large = batch[0].to(device), batch[1].to(device)
        optimizer.zero_grad()
        loss = criterion(model(small), large)
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.6f}")
    scheduler.step()

print("picture", ToPILImage()(model(small[:1])[0].detach().clamp(0, 1).cpu()).size)
