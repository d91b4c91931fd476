"""Installs the small local distribution named `torch` into a virtual environment. It is never published."""

import base64
import csv
import hashlib
import io
import os
import shlex
import sys
import sysconfig
from contextlib import ExitStack
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from rushlight._as_torch.importer import TORCH_PATH, VISION_PATH

_TORCHRUN = 'import sys; from rushlight.cli import main; sys.exit(main(["launch", *sys.argv[1:]]))'


class Refused(Exception):
    """Nothing was changed."""


def _is_ours(found: metadata.Distribution) -> bool:
    return "+rushlight" in found.version


def _earlier_files() -> set[Path]:
    """The files of an earlier installation. Any other `torch` is refused."""
    path = [folder for folder in sys.path if folder not in (TORCH_PATH, "", os.getcwd())]
    files: set[Path] = set()
    for found in metadata.distributions(name="torch", path=path):
        if not _is_ours(found):
            raise Refused(
                f"PyTorch {found.version} is installed in {found.locate_file('')}. Use a new virtual environment, "
                "or `pip uninstall torch` first, or use `rushlight run`, which leaves it alone"
            )
        files |= {Path(str(file.locate())).resolve() for file in found.files or ()}
    spec = PathFinder.find_spec("torch", path)
    if spec is not None and spec.origin is not None and Path(spec.origin).resolve() not in files:
        raise Refused(f"another torch can be imported, from {spec.origin}. Use a new virtual environment")
    return {file for file in files if file.is_relative_to(Path(sys.prefix).resolve())}


def _torchrun() -> tuple[Path, str]:
    scripts = Path(sysconfig.get_path("scripts")).resolve()
    if os.name == "nt":
        # A conda environment has its Python one folder further up.
        python = os.path.relpath(Path(sys.executable).resolve(), scripts)
        return scripts / "torchrun.cmd", f'@"%~dp0{python}" -m rushlight launch %*\n'
    # A `#!` line can hold neither a space nor a long path, so the shell starts Python.
    return scripts / "torchrun", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -c {shlex.quote(_TORCHRUN)} "$@"\n'


def _path_entry(packages: Path) -> str:
    """Relative if it can be, and so in ASCII: versions of Python disagree about a `.pth` file's encoding on Windows."""
    folder = Path(VISION_PATH).resolve()
    return str(folder.relative_to(packages)) if folder.is_relative_to(packages) else VISION_PATH


def _contents(packages: Path) -> dict[Path, bytes]:
    source = next(Path(TORCH_PATH).glob("torch-*.dist-info"))
    info = packages / source.name
    texts = {
        packages / "torch.py": Path(TORCH_PATH, "torch.py").read_text("utf-8"),
        # Python reads these files in the order of their names, so any real torchvision is found first.
        packages / "zz_rushlight_vision.pth": _path_entry(packages) + "\n",
        **dict([_torchrun()]),
        **{info / name: (source / name).read_text("utf-8") for name in ("METADATA", "top_level.txt")},
        info / "WHEEL": "Wheel-Version: 1.0\nGenerator: rushlight\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        info / "INSTALLER": "rushlight\n",
        info / "REQUESTED": "",
    }
    contents = {path: os.fsencode(text) for path, text in texts.items()}
    record = csv.writer(rows := io.StringIO(), lineterminator="\n")
    for path, data in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record.writerow([Path(os.path.relpath(path, packages)).as_posix(), f"sha256={digest}", len(data)])
    record.writerow([f"{info.name}/RECORD", "", ""])
    return {**contents, info / "RECORD": rows.getvalue().encode()}


def _is_isolated() -> bool:
    """Whether this is a virtual environment or a conda environment. Conda's base, which has `condabin`, is not."""
    prefix = Path(sys.prefix)
    return sys.prefix != sys.base_prefix or ((prefix / "conda-meta").is_dir() and not (prefix / "condabin").exists())


def install() -> Path:
    """Install it, in place of any earlier one of ours, and return the folder of packages."""
    if not _is_isolated():
        raise Refused("this Python is not in a virtual environment. Make one with `python -m venv`, and activate it")
    packages = Path(sysconfig.get_path("purelib")).resolve()
    earlier, contents = _earlier_files(), _contents(packages)
    for path in contents:
        if os.path.lexists(path) and path not in earlier:
            raise Refused(f"{path} belongs to something else")
    with ExitStack() as undo:
        for path, data in contents.items():
            if not path.parent.exists():
                path.parent.mkdir()
                undo.callback(path.parent.rmdir)
            if path.exists():
                undo.callback(path.write_bytes, path.read_bytes())
            else:
                undo.callback(path.unlink, missing_ok=True)
            path.write_bytes(data)
        _torchrun()[0].chmod(0o755)
        undo.pop_all()
    for path in earlier - set(contents):
        path.unlink(missing_ok=True)
        if path.parent.suffix == ".dist-info" and not any(path.parent.iterdir()):
            path.parent.rmdir()
    return packages
