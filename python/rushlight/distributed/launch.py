"""The older launcher: as `distributed.run`, but the script also gets `--local-rank=N`, unless `--use-env` is given."""

import sys
from collections.abc import Sequence

from rushlight._support import missing as _missing
from rushlight.cli import _launch

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> None:
    """Run the job of a command line. If it fails, exit with the launcher's status."""
    if status := _launch.main(list(sys.argv[1:] if args is None else args), is_older=True):
        sys.exit(status)


if __name__ == "__main__":
    main()
else:
    _missing.explain_missing_names(__name__)
