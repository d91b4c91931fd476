"""Images a second through a DataLoader with ImageNet's training recipe, against torchvision in the same run.

torchvision on PyTorch, torchvision on rushlight and `rushlight.vision` each run in a process of their own, by turns,
and the best epoch counts, with its workers' start. All must give the same batches, bit for bit.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import numpy as np

LIBRARIES = {
    "torchvision on PyTorch": ("torch", "torchvision"),
    "torchvision on rushlight": ("torch", "torchvision"),
    "rushlight.vision": ("rushlight", "rushlight.vision"),
}
PICTURES = 64


def write_pictures(folder: Path, count: int) -> None:
    """JPEG files of 500 by 375 pixels, with a photograph's spectrum and about as many bytes as ImageNet's."""
    from PIL import Image

    random = np.random.default_rng(0)
    frequency = np.hypot(np.fft.fftfreq(375)[:, None], np.fft.rfftfreq(500)) + 1 / 500
    for number in range(count):
        path = folder / str(number % 8) / f"{number:06}.jpg"
        path.parent.mkdir(exist_ok=True)
        if number >= PICTURES:
            path.hardlink_to(path.with_stem(f"{number % PICTURES:06}"))
            continue
        fields = np.fft.irfft2(np.fft.rfft2(random.normal(size=(4, 375, 500))) / frequency**1.4)
        pixels = (120 + (fields[:1] + 0.4 * fields[1:]) * 50 / fields.std()).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels.transpose(1, 2, 0)).save(path, quality=95, subsampling=number % 2 * 2)


def serve(name: str, options: argparse.Namespace) -> None:
    """Answers with a digest of the first batches, and then with an epoch's speed for each line of input."""
    if name == "torchvision on rushlight":
        import_module("rushlight").install_as_torch()
    library, vision = map(import_module, LIBRARIES[name])
    T = import_module("torchvision.transforms.v2") if options.v2 else vision.transforms
    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
    steps += [T.ToImage(), T.ToDtype(library.float32, scale=True)] if options.v2 else [T.ToTensor()]
    steps.append(T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    if options.own_transform:
        steps.insert(0, lambda image: image)
    dataset = vision.datasets.ImageFolder(options.data, T.Compose(steps))
    loader = library.utils.data.DataLoader(dataset, 64, shuffle=True, num_workers=options.workers)
    library.manual_seed(0)
    digest = hashlib.sha256()
    for _, batch in zip(range(4), loader, strict=False):
        for part in batch:
            digest.update(part.numpy().tobytes())
    print(json.dumps(digest.hexdigest()), flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        count = sum(len(labels) for _, labels in loader)
        print(count / (time.perf_counter() - start), flush=True)


def compare(data: Path, options: argparse.Namespace) -> None:
    sizes = [path.stat().st_size for path in data.rglob("*") if path.is_file()]
    print(f"{len(sizes)} files of {np.mean(sizes) / 1000:.0f} kB on average")
    command = [sys.executable, __file__, *sys.argv[1:], "--data", str(data), "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    names = [name for name in LIBRARIES if not (options.v2 and name == "rushlight.vision")]
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen([*command, name], **pipes)) for name in names]
        same = len({json.loads(process.stdout.readline()) for process in processes}) == 1
        best = [0.0] * len(names)
        for _ in range(options.rounds):
            for which, process in enumerate(processes):
                process.stdin.write("\n")
                best[which] = max(best[which], float(process.stdout.readline()))
    for name, speed in zip(names, best, strict=True):
        print(f"{name:24} {speed:6.0f} images/s, ratio {speed / best[0]:.2f}")
    if not same:
        sys.exit("the batches differ")
    print("the batches are the same")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="class folders of your own, instead of generated pictures")
    parser.add_argument("--images", type=int, default=2048, help="how many pictures to generate")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--own-transform", action="store_true", help="add a Python function, which needs processes")
    parser.add_argument("--v2", action="store_true", help="use transforms.v2, which only torchvision has")
    parser.add_argument("--serve", choices=LIBRARIES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve, options)
    elif options.data:
        compare(options.data, options)
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_pictures(Path(folder), options.images)
            compare(Path(folder), options)


if __name__ == "__main__":
    main()
