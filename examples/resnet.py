"""Train a ResNet on class folders, a tar archive of them, or RecordIO shards. By default it learns the sample digits.

For several processes or GPUs: `rushlight launch --nproc-per-node 2 examples/resnet.py`.
"""

import argparse
import sys
import time
from itertools import islice
from pathlib import Path

import rushlight as torch
import rushlight.distributed as dist
import rushlight.nn.functional as F
from idx import SAMPLE
from mnist import join_job, positive
from rushlight import nn
from rushlight.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, Subset
from rushlight.vision import datasets, models, transforms

NORMALIZED = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]


def open_digits(train: bool) -> Dataset:
    crop = transforms.RandomCrop(32, padding=4) if train else transforms.Pad(2)
    return datasets.MNIST(SAMPLE, train, transforms.Compose([crop, transforms.Grayscale(3), *NORMALIZED]))


def open_images(path: Path, size: int, train: bool) -> Dataset:
    if train:
        steps = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()]
    else:
        steps = [transforms.Resize(size * 8 // 7), transforms.CenterCrop(size)]
    transform = transforms.Compose([*steps, *NORMALIZED])
    # A stream divides itself among the ranks. In training they must all take the same number of steps.
    if path.is_file():
        return datasets.TarImages(path, transform, shuffle=train, drop_last=train)
    if (path / "data-00000").is_file():
        return datasets.RecordIO(path, transform, shuffle=train, drop_last=train)
    return datasets.ImageFolder(path, transform)


def open_data(args: argparse.Namespace) -> tuple[Dataset, Dataset | None]:
    if args.data is None:
        return open_digits(train=True), open_digits(train=False)
    train_set = open_images(args.data, args.size, train=True)
    test_set = args.test_data and open_images(args.test_data, args.size, train=False)
    if len({tuple(part.classes) for part in (train_set, test_set) if hasattr(part, "classes")}) > 1:
        raise ValueError(f"{args.data} and {args.test_data} do not have the same class folders")
    return train_set, test_set


def say(text: str) -> None:
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(text, flush=True)


def summed(*numbers: float) -> list[float]:
    """Over all ranks."""
    totals = torch.tensor(numbers, dtype=torch.float64)
    if dist.is_initialized():
        dist.all_reduce(totals)
    return totals.tolist()


def train(model: nn.Module, optimizer: torch.optim.Optimizer, dataset: Dataset, epoch: int, args: argparse.Namespace):
    # All that is random in an epoch follows from this seed, so a resumed run repeats the unbroken one.
    torch.manual_seed(args.seed + epoch * args.ranks + args.rank)
    sampler = None
    if not isinstance(dataset, IterableDataset):
        sampler = DistributedSampler(dataset, args.ranks, args.rank, seed=args.seed)
        sampler.set_epoch(epoch)
    loader = DataLoader(
        dataset, args.batch_size, sampler=sampler, num_workers=args.workers, pin_memory="cuda" in args.device
    )
    model.train()
    total_loss, count, start = 0.0, 0, time.perf_counter()
    for step, (images, labels) in enumerate(islice(loader, args.steps), start=1):
        if len(labels) == 1:
            continue  # Batch normalisation needs two.
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images.to(args.device, non_blocking=True)), labels.to(args.device))
        loss.backward()
        optimizer.step()
        total_loss, count = total_loss + loss.item() * len(labels), count + len(labels)
        if step % 100 == 0:
            say(f"epoch {epoch}: batch {step}, loss {total_loss / count:.4f}")
    total_loss, count = summed(total_loss, count)
    if count == 0:
        sys.exit("error: no batch had the two images that training needs")
    say(f"epoch {epoch}: loss {total_loss / count:.4f}, {count / (time.perf_counter() - start):.0f} samples/s")


@torch.no_grad()
def accuracy(model: nn.Module, dataset: Dataset, args: argparse.Namespace) -> float:
    model.eval()
    if not isinstance(dataset, IterableDataset):
        dataset = Subset(dataset, range(args.rank, len(dataset), args.ranks))
    right = count = 0
    for images, labels in islice(DataLoader(dataset, args.batch_size, num_workers=args.workers), args.steps):
        right += (model(images.to(args.device)).argmax(1).cpu() == labels).sum().item()
        count += len(labels)
    right, count = summed(right, count)
    return right / count


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="PATH", help="class folders, a .tar or .tar.gz, or shards")
    parser.add_argument("--test-data", type=Path, metavar="PATH", help="test images, in the same formats")
    parser.add_argument("--size", type=positive, default=224, metavar="N", help="the size of the crops from --data")
    parser.add_argument("--classes", type=positive, default=1000, metavar="N", help="class count, for RecordIO shards")
    parser.add_argument("--model", choices=models.list_models(), default="resnet18", metavar="NAME")
    parser.add_argument("--epochs", type=positive, default=5, metavar="N")
    parser.add_argument("--steps", type=positive, metavar="N", help="end each epoch and test after N batches")
    parser.add_argument("--batch-size", type=positive, default=64, metavar="N", help="for each rank")
    parser.add_argument("--lr", type=float, default=0.02)
    parser.add_argument(
        "--decay-every", type=positive, metavar="N", help="epochs between lr decays (default: 30, digits: 3)"
    )
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="saved each epoch, and resumed if it exists")
    parser.add_argument("--workers", type=int, default=1, metavar="N")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if args.test_data and not args.data:
        parser.error("--test-data needs --data")
    return args


def main() -> None:
    args = parse_arguments()
    args.rank, args.ranks, args.device = join_job(args.device)
    try:
        train_set, test_set = open_data(args)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")

    torch.manual_seed(args.seed)
    classes = len(getattr(train_set, "classes", range(args.classes)))
    model = models.get_model(args.model, num_classes=classes).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, args.decay_every or (30 if args.data else 3))
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    done = 0
    if args.checkpoint and args.checkpoint.exists():
        checkpoint = torch.load(args.checkpoint, map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
        done = checkpoint["epoch"]
        say(f"resuming from {args.checkpoint} after epoch {done}")
    elif args.checkpoint:
        args.checkpoint.parent.mkdir(parents=True, exist_ok=True)

    trained = nn.parallel.DistributedDataParallel(model) if args.ranks > 1 else model
    for epoch in range(done + 1, args.epochs + 1):
        train(trained, optimizer, train_set, epoch, args)
        scheduler.step()
        if args.checkpoint and args.rank == 0:
            torch.save({"epoch": epoch, **{name: part.state_dict() for name, part in parts.items()}}, args.checkpoint)
        if test_set is not None:
            say(f"test accuracy: {accuracy(model, test_set, args):.2%}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
