"""`rushlight launch` under the names of torchrun's module, for `python -m` and for `accelerate launch`."""

import argparse
import sys
from collections.abc import Sequence

from rushlight._support import missing as _missing
from rushlight.cli import _launch

__all__ = ["get_args_parser", "main", "parse_args", "run"]


def get_args_parser() -> argparse.ArgumentParser:
    """A parser of the launcher's flags. It leaves their values as text, which callers may replace before `run`."""
    return _launch.plain_parser()


def parse_args(args: Sequence[str] | None) -> argparse.Namespace:
    """The settings for `run` that a command line gives."""
    return get_args_parser().parse_args(args)


def run(args: argparse.Namespace) -> None:
    """Run the job. If it fails, exit with the launcher's status."""
    main(_launch.command_line(args))


def main(args: Sequence[str] | None = None) -> None:
    """Run the job of a command line. If it fails, exit with the launcher's status."""
    if status := _launch.main(list(sys.argv[1:] if args is None else args)):
        sys.exit(status)


if __name__ == "__main__":
    main()
else:
    _missing.explain_missing_names(__name__)
