"""`rushlight doctor`."""

import argparse
import os
import sys
from collections.abc import Iterator

from rushlight import _C
from rushlight.cli import _info


def _libraries() -> Iterator[str]:
    for title, purpose, remedy, path, failures in _C.cuda_libraries(None):
        yield f"{title}, for {purpose}: {path or 'missing'}"
        if path is None:
            if "pip" in remedy and not os.environ.get("RUSHLIGHT_CUDA_LIBRARIES"):
                yield f"  looked for pip's wheels in: {', '.join(folder for folder in sys.path if folder)}"
            yield from (f"  tried {tried}: {reason.removeprefix(f'{tried}: ')}" for tried, reason in failures)
            yield f"  to mend it, {remedy}"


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
    """Print what rushlight finds of the CPU and of CUDA, and how to mend what is missing."""
    epilog = "The exit status is 1 if there is an NVIDIA driver but no GPU works, else 0."
    argparse.ArgumentParser(prog="rushlight doctor", description=main.__doc__, epilog=epilog).parse_args(argv)
    _info.main([])
    print("", *_libraries(), "", sep="\n")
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
