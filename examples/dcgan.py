"""Train a DCGAN (Radford, Metz and Chintala, 2015) to draw 32 by 32 pictures, and write a grid of them."""

import argparse
import sys
from itertools import islice, pairwise
from pathlib import Path

import rushlight as torch
import rushlight.nn.functional as F
from idx import SAMPLE, DataError, load_digits
from mnist import positive
from rushlight import nn, vision
from rushlight.utils.data import DataLoader, Dataset, TensorDataset

SIZE, LATENT = 32, 100


def make_generator(channels: int, width: int) -> nn.Sequential:
    """From noise to 4 by 4, then three doublings."""
    layers = [nn.ConvTranspose2d(LATENT, 4 * width, 4, bias=False)]
    for inputs, outputs in pairwise([4 * width, 2 * width, width, channels]):
        layers += [nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)]
    return nn.Sequential(*layers, nn.Tanh())


def make_discriminator(channels: int, width: int) -> nn.Sequential:
    """Three halvings, then one score: the logit of the picture being real."""
    layers = [nn.Conv2d(channels, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2)]
    for inputs, outputs in pairwise([width, 2 * width, 4 * width]):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(4 * width, 1, 4, bias=False), nn.Flatten(0))


def initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
        nn.init.normal_(layer.weight, 0, 0.02)
    elif isinstance(layer, nn.BatchNorm2d):
        nn.init.normal_(layer.weight, 1, 0.02)


def loss_of(scores: torch.Tensor, real: bool) -> torch.Tensor:
    return F.binary_cross_entropy_with_logits(scores, torch.full_like(scores, float(real)))


def load_pictures(folder: Path) -> Dataset:
    """Pictures with values from -1 to 1, and labels."""
    if any(folder.glob("*[uU][bB][yY][tT][eE]*")):
        images, labels, *_ = map(torch.from_numpy, load_digits(folder))
        return TensorDataset(F.pad(images.unsqueeze(1) / 127.5 - 1, (2, 2, 2, 2), value=-1), labels)
    T = vision.transforms
    steps = [T.Resize(SIZE), T.CenterCrop(SIZE), T.ToTensor(), T.Normalize([0.5] * 3, [0.5] * 3)]
    return vision.datasets.ImageFolder(folder, T.Compose(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SAMPLE, metavar="DIR", help="class folders, or MNIST's files")
    parser.add_argument(
        "--output", type=Path, default=Path("dcgan.png"), metavar="FILE", help="the grid of generated images"
    )
    parser.add_argument("--epochs", type=positive, default=10, metavar="N")
    parser.add_argument("--steps", type=positive, metavar="N", help="end each epoch after N batches")
    parser.add_argument("--batch-size", type=positive, default=64, metavar="N")
    parser.add_argument("--width", type=positive, default=32, metavar="N", help="channels in the outermost layers")
    parser.add_argument("--workers", type=int, default=1, metavar="N")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    try:
        pictures = load_pictures(args.data)
        args.output.parent.mkdir(parents=True, exist_ok=True)
    except (DataError, OSError) as error:
        sys.exit(f"error: {error}")

    torch.manual_seed(args.seed)
    loader = DataLoader(pictures, args.batch_size, shuffle=True, num_workers=args.workers)
    channels = len(pictures[0][0])
    generator = make_generator(channels, args.width).apply(initialise).to(args.device)
    discriminator = make_discriminator(channels, args.width).apply(initialise).to(args.device)
    generator_optimizer = torch.optim.Adam(generator.parameters(), 2e-4, betas=(0.5, 0.999))
    discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), 2e-4, betas=(0.5, 0.999))
    fixed_noise = torch.randn(64, LATENT, 1, 1).to(args.device)

    for epoch in range(1, args.epochs + 1):
        losses = []
        for real, _ in islice(loader, args.steps):
            real = real.to(args.device)
            fake = generator(torch.randn(len(real), LATENT, 1, 1, device=args.device))

            discriminator_optimizer.zero_grad()
            discriminator_loss = loss_of(discriminator(real), True) + loss_of(discriminator(fake.detach()), False)
            discriminator_loss.backward()
            discriminator_optimizer.step()

            generator_optimizer.zero_grad()
            generator_loss = loss_of(discriminator(fake), True)
            generator_loss.backward(inputs=list(generator.parameters()))
            generator_optimizer.step()
            losses.append((discriminator_loss.item(), generator_loss.item()))

        with torch.no_grad():
            vision.utils.save_image(generator(fixed_noise), args.output, normalize=True, value_range=(-1, 1))
        means = torch.tensor(losses).mean(0)
        print(f"epoch {epoch}: discriminator loss {means[0]:.3f}, generator loss {means[1]:.3f}", flush=True)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
