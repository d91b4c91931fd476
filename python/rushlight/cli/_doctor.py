"""`rushlight doctor`."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from rushlight import _C
from rushlight.cli import _info

_PACKAGES = """numpy pillow safetensors onnx tensorboardX mpi4py mpich torchvision transformers accelerate peft
    diffusers timm lightning""".split()
_SETTINGS = re.compile(r"RUSHLIGHT_\w+|OMP_NUM_THREADS|CUDA_VISIBLE_DEVICES")
_SECRETS = ("RUSHLIGHT_JOB_KEY",)


def _processor() -> str:
    table = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)", table.read_text("utf-8"), re.MULTILINE) if table.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _versions(package: str) -> list[str]:
    return list(dict.fromkeys(found.version for found in metadata.distributions(name=package)))


def _torch() -> str:
    """What `import torch` would give. It is not imported, since a broken one could end the report."""
    spec = PathFinder.find_spec("torch")
    if spec is None or spec.origin is None:
        return "not installed; `rushlight install-as-torch` makes it rushlight in a virtual environment"
    origin, versions = Path(spec.origin), _versions("torch")
    if origin.name == "torch.py" and b"rushlight._as_torch" in origin.read_bytes():
        return f"rushlight, through {origin}"
    theirs = [version for version in versions if "+rushlight" not in version]
    name = f"PyTorch {theirs[0]}" if theirs and origin.name == "__init__.py" else "another module"
    return f"not rushlight, but {name} in {origin.parent}; `rushlight run` runs a script on rushlight all the same"


def _environment() -> Iterator[str]:
    yield f"processor: {_processor()}, {os.cpu_count()} logical cores"
    yield f"system: {platform.platform()}"
    yield f"Python: {platform.python_implementation()} {platform.python_version()}, at {sys.executable}"
    yield f"installed in: {Path(_C.__file__).parent}"
    slow_jpeg = "no SIMD, which is slower; on x86-64, use a release wheel, or install nasm and build again"
    yield f"JPEG decoder: {'SIMD' if _C.jpeg_has_simd() else slow_jpeg}"
    yield f"torch: {_torch()}"
    yield "packages: " + ", ".join(f"{name} {version}" for name in _PACKAGES for version in _versions(name))
    names = sorted(filter(_SETTINGS.fullmatch, os.environ))
    settings = [f"{name}={'(hidden)' if name in _SECRETS else ascii(os.environ[name])}" for name in names]
    yield f"settings: {', '.join(settings) or 'none'}"


def _libraries() -> Iterator[str]:
    for title, purpose, remedy, path, failures in _C.cuda_libraries(None):
        yield f"{title}, for {purpose}: {path or 'missing'}"
        if path is None:
            if "pip" in remedy and not os.environ.get("RUSHLIGHT_CUDA_LIBRARIES"):
                yield f"  looked for pip's wheels in: {', '.join(folder for folder in sys.path if folder)}"
            yield from (f"  tried {tried}: {reason.removeprefix(f'{tried}: ')}" for tried, reason in failures)
            yield f"  to fix it, {remedy}"


def _devices() -> Iterator[str]:
    version = _C.cuda_driver_version()
    yield f"the driver serves CUDA {version // 1000}.{version % 1000 // 10}"
    count = _C.cuda_device_count()
    yield f"compiled kernels are kept in: {_C.cuda_cache_folder() or 'no folder; set RUSHLIGHT_CACHE_DIR'}"
    for index in range(count):
        name, major, minor, memory, _ = _C.cuda_properties(index)
        yield f"cuda:{index}: {name}, capability {major}.{minor}, {memory / 2**30:.1f} GiB"
        matrix = _C.arange(4.0, device=index).view(2, 2)
        if (product := (matrix @ matrix).tolist()) != [[2, 3], [6, 11]]:
            raise RuntimeError(f"a trial product on cuda:{index} gave the wrong answer {product}")
        yield "  a trial kernel and a matrix product gave the right answer"


def main(argv: list[str]) -> int:
    """Print what a bug report needs: versions, the processor, whether `torch` is rushlight, and the state of CUDA."""
    epilog = "The exit status is 1 if there is an NVIDIA driver but no GPU works, else 0."
    argparse.ArgumentParser(prog="rushlight doctor", description=main.__doc__, epilog=epilog).parse_args(argv)
    _info.main([])
    print(*_environment(), "", *_libraries(), "", sep="\n")
    if _C.cuda_libraries(["the NVIDIA driver"])[0][3] is None:
        print("Without the driver, rushlight runs on the CPU.")
        return 0
    try:
        for line in _devices():
            print(line, flush=True)
    except RuntimeError as error:
        print(error)
        return 1
    return 0
