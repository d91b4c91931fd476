"""Train and test a small convolutional network on handwritten digits, alone or under `rushlight launch`."""

import argparse
import math
import os
import sys
import time
from pathlib import Path

import rushlight as torch
import rushlight.distributed as dist
import rushlight.nn.functional as F
from idx import SAMPLE, DataError, load_digits
from rushlight import nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3)
        self.conv2 = nn.Conv2d(32, 64, 3)
        self.dropout1 = nn.Dropout(0.25)
        self.dropout2 = nn.Dropout(0.5)
        self.fc1 = nn.Linear(64 * 12 * 12, 128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.relu(self.conv2(F.relu(self.conv1(x))))
        x = self.dropout1(F.max_pool2d(x, 2)).flatten(1)
        x = self.dropout2(F.relu(self.fc1(x)))
        return F.log_softmax(self.fc2(x), dim=1)


def as_input(images: torch.Tensor) -> torch.Tensor:
    """Bytes to one channel of floats, scaled by MNIST's mean and standard deviation."""
    return (images.unsqueeze(1) / 255 - 0.1307) / 0.3081


def show_progress(epoch: int, done: int, total: int) -> None:
    """A line that rewrites itself on a terminal, and four lines an epoch in a log."""
    text = f"epoch {epoch}: batch {done}/{total}"
    if sys.stdout.isatty():
        print(text, end="\r", flush=True)
    elif done * 4 // total > (done - 1) * 4 // total:
        print(text, flush=True)


@torch.no_grad()
def accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    model.eval()
    guesses = torch.cat([model(as_input(batch)).argmax(dim=1) for batch in images.split(250)])
    return (guesses == labels).sum().item() / len(labels)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def join_job(device: str) -> tuple[int, int, str]:
    """This process's rank, the number of ranks, and its device. Under a launcher, "cuda" is a GPU for each rank."""
    if "WORLD_SIZE" not in os.environ:
        return 0, 1, device
    dist.init_process_group(dist.get_default_backend_for_device(device))
    return dist.get_rank(), dist.get_world_size(), f"cuda:{os.environ['LOCAL_RANK']}" if device == "cuda" else device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SAMPLE, metavar="DIR", help="a folder of the four IDX files")
    parser.add_argument("--epochs", type=positive, default=5, metavar="N")
    parser.add_argument("--batch-size", type=positive, default=64, metavar="N", help="over all ranks together")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    args = parser.parse_args()
    try:
        rank, ranks, device = join_job(args.device)
        arrays = load_digits(args.data)
        train_images, train_labels, test_images, test_labels = (torch.as_tensor(a, device=device) for a in arrays)
    except (DataError, RuntimeError) as error:
        sys.exit(f"error: {error}")

    torch.manual_seed(args.seed + rank)
    net = Net().to(device)
    model = nn.parallel.DistributedDataParallel(net) if ranks > 1 else net
    optimizer = torch.optim.Adadelta(model.parameters(), lr=1.0)
    batches = math.ceil(len(train_images) / args.batch_size)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=args.epochs * batches)
    for epoch in range(1, args.epochs + 1):
        model.train()
        order = torch.randperm(len(train_images)).to(device)
        if ranks > 1:
            dist.broadcast(order, src=0)
        # The total stays on the device, because reading a value waits for the GPU.
        total_loss, start = torch.zeros((), device=device), time.perf_counter()
        for done, batch in enumerate(order.split(args.batch_size), start=1):
            optimizer.zero_grad()
            share = batch.tensor_split(ranks)[rank]
            loss = F.nll_loss(model(as_input(train_images[share])), train_labels[share].long(), reduction="sum")
            # The ranks' gradients are averaged, so this is the mean over the batch even if the shares differ.
            (loss * (ranks / len(batch))).backward()
            optimizer.step()
            scheduler.step()
            total_loss += loss.detach()
            if rank == 0:
                show_progress(epoch, done, batches)
        if ranks > 1:
            dist.all_reduce(total_loss)
        mean_loss = total_loss.item() / len(train_images)
        speed = len(train_images) / (time.perf_counter() - start)
        if rank == 0:
            print(f"epoch {epoch}: loss {mean_loss:.4f}, {speed:.0f} samples/s")
    if ranks > 1:
        dist.destroy_process_group()
    if rank == 0:
        print(f"test accuracy: {accuracy(net, test_images, test_labels):.2%}")


if __name__ == "__main__":
    main()
