"""`rushlight run`."""

import argparse
import os
import signal
import subprocess
import sys

from rushlight._as_torch.importer import alias_in_children


def main(argv: list[str]) -> int:
    """Run a script or module that was written for PyTorch, with rushlight as `torch`."""
    usage = "%(prog)s [--own-vision] [-m] SCRIPT [ARGUMENT ...]"
    parser = argparse.ArgumentParser(prog="rushlight run", usage=usage, description=main.__doc__, allow_abbrev=False)
    parser.add_argument("-m", "--module", action="store_true", help="the script is a module's name, as for python -m")
    own_vision = "have rushlight.vision stand in for torchvision even where that is installed"
    parser.add_argument("--own-vision", action="store_true", help=own_vision)
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    args = parser.parse_args(argv)
    script: list[str] = args.script[args.script[:1] == ["--"] :]
    if not script:
        parser.error("give a script to run")
    if not args.module and not os.path.exists(script[0]):
        parser.error(f"there is no script {script[0]!r}")
    if not args.module and script[0].endswith(".ipynb"):
        parser.error("a notebook is no script: call rushlight.install_as_torch() in its first cell")
    alias_in_children(args.own_vision)
    # Python itself runs the script, so `__main__`, tracebacks, signals and the exit status are all as usual.
    command = [sys.executable, "-m" if args.module else "--", *script]
    if os.name == "posix":
        os.execv(sys.executable, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # the console tells the script too
    return subprocess.call(command)
