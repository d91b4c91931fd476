"""`rushlight install-as-torch`."""

import argparse
import sys

from rushlight._as_torch import distribution


def main(argv: list[str]) -> int:
    """Make this virtual environment use rushlight as torch, so that libraries install and run without PyTorch."""
    undoing = "`pip uninstall torch` undoes it."
    argparse.ArgumentParser(prog="rushlight install-as-torch", description=main.__doc__, epilog=undoing).parse_args(
        argv
    )
    try:
        packages = distribution.install()
    except (distribution.Refused, OSError) as error:
        print(f"rushlight install-as-torch: {error}. Nothing was changed.", file=sys.stderr)
        return 1
    print(f"`import torch` now gives rushlight in {packages}. {undoing}")
    return 0
