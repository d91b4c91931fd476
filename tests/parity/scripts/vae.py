"""A variational autoencoder on synthetic pictures, written for PyTorch."""

import io

import torch
import torch.utils.data
from torch import nn, optim
from torch.nn import functional as F
from torchvision import datasets, transforms
from torchvision.utils import save_image

torch.manual_seed(1)
device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else torch.device("cpu")

transform = transforms.Compose([transforms.Resize(14), transforms.CenterCrop(12), transforms.ToTensor()])
pictures = datasets.FakeData(80, (1, 16, 16), transform=transform)
loader = torch.utils.data.DataLoader(
    pictures, batch_size=8, shuffle=True, num_workers=1, multiprocessing_context="fork"
)


class VAE(nn.Module):
    def __init__(self, latent=4):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(1, 8, 4, 2, 1), nn.BatchNorm2d(8), nn.LeakyReLU(0.2, inplace=True))
        self.to_latent = nn.Linear(8 * 6 * 6, 2 * latent)
        self.from_latent = nn.Linear(latent, 8 * 6 * 6)
        self.decoder = nn.Sequential(nn.ReLU(True), nn.ConvTranspose2d(8, 1, 4, 2, 1), nn.Sigmoid())

    def decode(self, z):
        return self.decoder(self.from_latent(z).view(-1, 8, 6, 6))

    def forward(self, x):
        mu, logvar = self.to_latent(torch.flatten(self.encoder(x), 1)).chunk(2, dim=1)
        return self.decode(mu + torch.randn_like(mu) * torch.exp(logvar / 2)), mu, logvar


model = VAE().to(device)
optimizer = optim.Adam(model.parameters(), lr=2e-3)
for _ in range(2):
    model.train()
    for data, _ in loader:
        data = data.to(device)
        optimizer.zero_grad()
        rebuilt, mu, logvar = model(data)
        divergence = torch.sum(mu.pow(2) + logvar.exp() - logvar - 1) / 2
        loss = (F.binary_cross_entropy(rebuilt, data, reduction="sum") + divergence) / len(data)
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.6f}")
    model.eval()
    with torch.no_grad():
        save_image(model.decode(torch.randn(4, 4).to(device)).cpu(), io.BytesIO(), format="png", nrow=2)
