"""The `rushlight` command."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

import rushlight
from rushlight._support import missing as _missing

__all__ = ["main"]

# Each command is the function `main(argv) -> int` of the module `_<command>`, and parses its own arguments.
_COMMANDS = {
    "check": "list the names of PyTorch that scripts use and rushlight lacks",
    "doctor": "show what a bug report needs, whether torch is rushlight, and the state of CUDA",
    "info": "show the version, the SIMD level and the number of threads",
    "install-as-torch": "make this virtual environment use rushlight as torch",
    "launch": "run a script once for each rank of a distributed job",
    "model": "inspect, run or verify a traced model",
    "recordio": "pack class folders of images into RecordIO shards",
    "run": "run a PyTorch script with rushlight as torch",
    "runtime": "write the C library, its header and rushlight-model into a folder",
    "source": "list where an operation is written, down to its kernels",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="rushlight", description=rushlight.__doc__)
    parser.add_argument("--version", action="version", version=f"rushlight {rushlight._C.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(argv[:1]).command
    if command is None:
        parser.print_help()
        return 0
    # Source code and file names may have characters that the output's encoding lacks, as a pipe's does on Windows.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    status: int = import_module(f"rushlight.cli._{command.replace('-', '_')}").main(list(argv[1:]))
    return status


_missing.explain_missing_names(__name__)
