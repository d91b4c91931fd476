"""The `rushlight` command."""

import argparse
from collections.abc import Sequence

import rushlight


def _info(arguments: argparse.Namespace) -> int:
    print(f"rushlight {rushlight.__version__}")
    print(f"SIMD level: {rushlight._C.simd_level()}")
    print(f"threads: {rushlight.get_num_threads()}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    parser = argparse.ArgumentParser(prog="rushlight", description=rushlight.__doc__)
    parser.add_argument("--version", action="version", version=f"rushlight {rushlight.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    commands.add_parser("info", help="show the version, the SIMD level and the number of threads").set_defaults(
        run=_info
    )
    arguments = parser.parse_args(argv)
    if "run" not in arguments:
        parser.print_help()
        return 0
    status: int = arguments.run(arguments)
    return status
