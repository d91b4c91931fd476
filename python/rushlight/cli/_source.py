"""`rushlight source`."""

import argparse
import sys
from pathlib import Path

from rushlight._source import lines_for

_ROLES = ("python", "rust", "derivative", "cpu", "cuda")


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def main(argv: list[str]) -> int:
    """List where an operation or layer is written: in Python and Rust, its derivative, and its CPU and CUDA kernels."""
    parser = argparse.ArgumentParser(prog="rushlight source", description=main.__doc__)
    parser.add_argument("name", help="such as log_softmax, nn.functional.binary_cross_entropy, nn.LSTM or Tensor.add_")
    parser.add_argument("--show", action="store_true", help="print the code too")
    args = parser.parse_args(argv)
    try:
        lines = sorted(lines_for(args.name), key=lambda line: _ROLES.index(line.role))
    except LookupError as error:
        print(f"rushlight source: {error}", file=sys.stderr)
        return 1
    width = max(len(line.subject) for line in lines)
    for role, subject, place in lines:
        print(f"{role:12}{subject:{width}}  {_short(place.path)}:{place.line}")
        if args.show:
            print(f"\n{place.text}\n")
    return 0
