"""Short epochs, of which every second is broken off, on each of the DataLoader's paths, with the collector off.

It fails if threads, processes, descriptors, shared mappings or tensor memory change after the warm-up, or if resident
memory grows by 2% or more. Linux only.
"""

import argparse
import contextlib
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import rushlight as rl
from rushlight.utils.data import DataLoader
from rushlight.vision import datasets, transforms, utils

WARM_UP = 20
BATCHES, BATCH_SIZE = 12, 4


class Injected(Exception):
    pass


def unchanged(image: rl.Tensor) -> rl.Tensor:
    """A step of the user's own, which only a worker process can run."""
    return image


def write_images(folder: Path) -> None:
    for number in range(BATCHES * BATCH_SIZE):
        path = folder / str(number % 3) / f"{number}.png"
        path.parent.mkdir(exist_ok=True)
        utils.save_image(rl.rand(3, 40 + number, 60), path)


def make_loader(folder: Path, path: str) -> DataLoader:
    steps = [transforms.RandomResizedCrop(48), transforms.ToTensor(), *([] if path == "threads" else [unchanged])]
    dataset = datasets.ImageFolder(folder, transforms.Compose(steps))
    return DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=2, persistent_workers=path == "persistent")


def run_epoch(loader: DataLoader, epoch: int) -> None:
    with contextlib.suppress(Injected):
        for step, _ in enumerate(loader):
            if epoch % 2 and step == epoch // 4 % BATCHES:
                if epoch % 4 == 1:
                    break
                raise Injected


def footprint() -> dict[str, int]:
    time.sleep(0.05)  # A thread that has been joined stays in /proc for a moment.
    tasks = list(Path("/proc/self/task").iterdir())
    return {
        "threads": len(tasks),
        "processes": sum(len((task / "children").read_text().split()) for task in tasks),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "shared mappings": Path("/proc/self/maps").read_text().count(" rw-s "),
        "tensor bytes": rl.memory.stats().live_bytes,
    }


def resident_kib(pid: int | str) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024


def soak(loader: DataLoader, epochs: int, uses_processes: bool) -> tuple[bool, str]:
    marks = []
    peek = iter(loader)
    assert bool(multiprocessing.active_children()) == uses_processes, "the loader took the other path"
    del peek
    for count in (WARM_UP, epochs):
        for epoch in range(count):
            run_epoch(loader, epoch)
        pids = ["self", *(child.pid for child in multiprocessing.active_children())]
        marks.append((footprint(), sum(map(resident_kib, pids))))
    (before, resident_before), (after, resident_after) = marks
    changes = [f"{name} {before[name]} -> {after[name]}" for name in before]
    flat = before == after and resident_after < 1.02 * resident_before
    return flat, ", ".join([*changes, f"resident KiB {resident_before} -> {resident_after}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    epochs = parser.parse_args().epochs
    gc.disable()
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder))
        for path in ("threads", "processes", "persistent"):
            flat, report = soak(make_loader(Path(folder), path), epochs, path != "threads")
            print(f"{path}: {report}")
            failed += [] if flat else [path]
    if failed:
        sys.exit(f"not flat: {', '.join(failed)}")


if __name__ == "__main__":
    main()
