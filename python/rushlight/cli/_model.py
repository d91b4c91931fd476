"""`rushlight model`, which is the program `rushlight-model`."""

import sys

from rushlight import _C


def main(argv: list[str]) -> int:
    """Inspect, run or verify a traced model."""
    sys.stdout.flush()  # the command writes past Python's buffer
    return _C.model_command(argv)
