#!/usr/bin/env python3
"""Installs the bundle that this file is in, and checks rushlight on this machine's GPU. It needs no network.

    python3 check.py [STAGE ...] [--out FOLDER] [--seconds 540] [--rehearse]

The stages, with the most telling first: {stages}. Without a name they run in that order for as long as the time lasts.
The findings go to report.md and all output to log.txt, in $OUT or the current folder. The status is 0 only if
everything that was asked for ran and passed. Nothing is installed outside a temporary folder.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ARCHIVE = HERE / "contents.tar.xz"
NAMES = ("first", "kernels", "workloads", "sanitizer", "tests", "conformance")
REQUIRED, OPTIONAL = ("torch", "numpy", "pytest", "pip"), ("onnx",)


def with_dependencies(names: tuple[str, ...]) -> list[importlib.metadata.Distribution]:
    """Those that are installed."""
    found, wanted = {}, list(names)
    while wanted:
        for package in importlib.metadata.distributions(name=wanted.pop()):
            if package.name not in found:
                found[package.name] = package
                wanted += [re.split(r"[^\w.-]", need)[0] for need in package.requires or () if "extra ==" not in need]
    return list(found.values())


def install(work: Path) -> Path:
    """Makes an environment of the bundle's packages and links to a few of this Python's, and answers its interpreter.

    The machine's other packages stay out of it, so that the check meets the same ones as its rehearsal.
    """
    if missing := [name for name in REQUIRED if not importlib.util.find_spec(name)]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(work, filter="data")
    venv.create(work / "environment", symlinks=True)
    python, (site,) = work / "environment/bin/python", work.glob("environment/lib/*/site-packages")
    options = "--quiet --disable-pip-version-check --no-index --no-deps --no-compile --no-cache-dir".split()
    if subprocess.call([sys.executable, "-m", "pip", "--python", python, "install", *options, *work.glob("wheels/*")]):
        sys.exit("the wheels were not installed: was the bundle built for this version of Python?")

    own = {package.name for package in importlib.metadata.distributions(path=[str(site)])}
    borrowed = [package for package in with_dependencies(REQUIRED + OPTIONAL) if package.name not in own]
    entries = {Path(str(package.locate_file(file.parts[0]))) for package in borrowed for file in package.files or ()}
    if nvidia := importlib.util.find_spec("nvidia"):
        entries.update(map(Path, nvidia.submodule_search_locations or ()))
    for entry in entries:
        if entry.name not in ("..", "__pycache__") and not os.path.lexists(site / entry.name):
            (site / entry.name).symlink_to(entry)
    return python


def main() -> int:
    description = __doc__.format(stages=", ".join(NAMES))
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", metavar="STAGE")
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT") or "."))
    parser.add_argument("--seconds", type=float, help="the time for everything: 540, or in a rehearsal 3600")
    parser.add_argument("--rehearse", action="store_true", help="run a sample of each stage on the simulator")
    args = parser.parse_args()
    if unknown := set(args.stages) - set(NAMES):
        parser.error(f"there is no stage {unknown.pop()!r}: choose from {', '.join(NAMES)}")
    if not ARCHIVE.exists():
        parser.error("this is not a bundle: tools/gpu-bundle builds one")
    deadline = time.time() + (args.seconds or (3600 if args.rehearse else 540))
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "report.md").write_text("# Not passed\n\nThe bundle was not installed.\n")
    except OSError as error:
        parser.error(f"cannot write the report: {error}")

    with tempfile.TemporaryDirectory(prefix="rushlight-") as temporary:
        work = Path(temporary)
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "RUSHLIGHT_CUDA_SIM"):
            os.environ.pop(name, None)
        python = install(work)
        os.environ.update(VIRTUAL_ENV=str(python.parents[1]), PATH=f"{python.parent}{os.pathsep}{os.environ['PATH']}")
        os.environ.update(PYTHONPATH=f"{HERE}{os.pathsep}{work / 'source/benchmarks'}", HF_HUB_OFFLINE="1")
        command = [python, HERE / "stages.py", args.out.resolve(), str(deadline), *(args.stages or NAMES)]
        return subprocess.call(["rust/cuda-sim/run"] * args.rehearse + command, cwd=work / "source")


if __name__ == "__main__":
    sys.exit(main())
