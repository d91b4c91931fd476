"""`rushlight check`."""

import argparse
import ast
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from rushlight import _C
from rushlight._as_torch import placeholders
from rushlight._as_torch.importer import has_real_torchvision, our_module
from rushlight._support.missing import nearest, reason
from rushlight.cli._uses import DEVICE, Use, uses_in

# Notebooks hold their pictures.
_MOST_BYTES = {"script": 8 << 20, "notebook": 256 << 20}
_DEVICES_OF_PYTORCH = "hip hpu ipu lazy maia meta mps mtia ve vulkan xla xpu".split()
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_CELL_MAGICS_OF_PYTHON = ("%%time", "%%capture", "%%prun", "%%writefile")
_TIMING_MAGIC = re.compile(r"^([ \t]*)%(?:time|timeit|prun) +(?!-)", re.MULTILINE)
_OTHER_MAGIC = re.compile(r"^([ \t]*)(?:(?:\w+ *= *)?[%!?](?:.*\\\n)*.*|[\w.]+\?\??)$", re.MULTILINE)


class _Report:
    def __init__(self, own_vision: bool) -> None:
        self.packages = ("torch.", "torchvision.") if own_vision or not has_real_torchvision() else ("torch.",)
        self.files = self.unread = self.uses = 0
        self.names: set[str] = set()

    def cannot_read(self, place: object, error: Exception) -> None:
        self.unread += 1
        why = str(error)
        if isinstance(error, SyntaxError):
            place, why = f"{place}:{error.lineno}" if error.lineno else place, error.msg
        elif isinstance(error, OSError):
            why = error.strerror or why
        elif isinstance(error, RecursionError | MemoryError):
            why = "it is nested too deeply"
        print(f"{place}: not checked: {why}", file=sys.stderr)

    def add(self, place: str, found: list[Use]) -> None:
        found = [use for use in found if use.name.startswith(self.packages)]
        lacking = {(use.line, use.is_certain, *lack) for use in found if (lack := _finding(use))}
        for line, is_certain, name, remark in sorted(lacking):
            print(f"{place}:{line}: {name} {remark}" + ("" if is_certain else ", if this is a tensor"))
            if is_certain:
                self.uses += 1
                self.names.add(name)

    def summary(self) -> str:
        def counted(count: int, thing: str) -> str:
            return f"{count} {thing}{'s' * (count != 1)}"

        lacks = f"{counted(len(self.names), 'name')}, in {counted(self.uses, 'place')}" if self.uses else "no name"
        unread = f" {self.unread} could not be checked." if self.unread else ""
        return f"{counted(self.files, 'file')}: rushlight lacks {lacks}.{unread}"


_ONLY_IMPORTABLE = "can be imported, but not used"


def _finding(use: Use) -> tuple[str, str] | None:
    if use.name.startswith(DEVICE):
        return _lack_of_device(use.name.removeprefix(DEVICE))
    lack = _lack(use.name, use.is_module)
    is_importable = lack is not None and lack[1].startswith(_ONLY_IMPORTABLE)
    return None if (use.is_passive if is_importable else use.is_variable) else lack


def _lack_of_device(text: str) -> tuple[str, str] | None:
    kind = text.partition(":")[0]
    if kind not in _DEVICES_OF_PYTORCH:
        return None
    try:
        _C.empty(0, device=kind)
    except RuntimeError:
        return f"the device {kind!r}", "is not implemented"
    return None


@cache
def _lack(name: str, is_module: bool) -> tuple[str, str] | None:
    """The shortest start of a dotted name that rushlight lacks, and what to say of it."""
    path, *parts = name.split(".")
    owner: object = our_module(path)
    for part in parts:
        parent, path, found = path, f"{path}.{part}", None
        try:
            if not is_module and hasattr(owner, part):
                found = getattr(owner, part)
                if found is None:  # a value that only a running program has, such as `group.WORLD`
                    return None
            elif isinstance(owner, ModuleType):
                found = our_module(path)
        except ImportError as error:
            return path, f"needs a package: {error}"
        if found is None and isinstance(owner, ModuleType) and (not is_module or path in placeholders.MODULES):
            found = placeholders.look_up(parent, part)
        why = reason(getattr(owner, "__name__", ""), part)
        if placeholders.is_only_importable(found):
            return path, f"{_ONLY_IMPORTABLE}: {why or 'it is not implemented'}"
        if found is None:
            if why:
                return path, f"is missing: {why}"
            other = nearest(owner, part)
            return path, "is not implemented" + ("" if other is None else f" (the nearest name is {other})")
        owner = found
    return None


def _files(path: Path, report: _Report) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for folder, folders, names in os.walk(path, onerror=lambda error: report.cannot_read(error.filename, error)):
        folders[:] = sorted(name for name in folders if not _holds_other_code(Path(folder, name)))
        for name in sorted(names):
            file = Path(folder, name)
            # macOS leaves a `._` file beside each file in an archive.
            if name.lower().endswith((".py", ".ipynb")) and not name.startswith("._") and file.is_file():
                yield file


def _holds_other_code(folder: Path) -> bool:
    is_environment = os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
    return is_environment or folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS


def _cells(data: bytes) -> list[tuple[int, str]]:
    """The code cells, numbered among all cells."""
    notebook = json.loads(data)
    try:
        cells = enumerate(notebook["cells"], 1)
        return [(number, "".join(cell["source"])) for number, cell in cells if cell["cell_type"] == "code"]
    except (KeyError, TypeError):
        raise ValueError("it is no notebook of format 4") from None


def _parse_cell(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        start = text.lstrip()
        if start.startswith("%%") and not start.startswith(_CELL_MAGICS_OF_PYTHON):
            return ast.parse("")
        text = _TIMING_MAGIC.sub(r"\1", text.replace("\r\n", "\n"))
        return ast.parse(_OTHER_MAGIC.sub(lambda line: f"{line[1]}pass" + "\n" * line[0].count("\n"), text))


def _parse(path: Path, report: _Report) -> dict[str, ast.Module]:
    """The file's code, by the place that messages name: the file, or one of its cells."""
    kind = "notebook" if path.suffix.lower() == ".ipynb" else "script"
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES[kind] + 1)
    if len(data) > _MOST_BYTES[kind]:
        raise ValueError(f"a {kind} may have {_MOST_BYTES[kind] >> 20} MiB at most")
    if kind == "script":
        return {str(path): ast.parse(data)}
    trees = {}
    for number, text in _cells(data):
        place = f"{path}:cell {number}"
        try:
            trees[place] = _parse_cell(text)
        except SyntaxError as error:
            report.cannot_read(place, error)
    return trees


def _package(name: str) -> list[Path]:
    """Where an installed package or one of its modules is, found without running it."""
    top, *parts = name.split(".")
    spec = find_spec(top) if top.isidentifier() else None
    if spec is None or not (spec.submodule_search_locations or spec.has_location):
        return []
    paths = [Path(place, *parts) for place in spec.submodule_search_locations or [str(spec.origin)]]
    return [found for path in paths for found in (path, path.with_name(f"{path.name}.py")) if found.exists()]


def main(argv: list[str]) -> int:
    """List the names of PyTorch and torchvision that scripts use and rushlight lacks. Nothing is run."""
    statuses = "The exit status is 0 if nothing is missing, 1 if something is, and 2 if a file could not be checked."
    parser = argparse.ArgumentParser(prog="rushlight check", description=main.__doc__, epilog=statuses)
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="a script, a notebook, or a folder of them")
    installed = "an installed package, or a part of one, by the name that imports it"
    parser.add_argument("-p", "--package", action="append", default=[], metavar="NAME", help=installed)
    own_vision = "check torchvision's names against rushlight.vision even where torchvision is installed"
    parser.add_argument("--own-vision", action="store_true", help=own_vision)
    args = parser.parse_args(argv)
    for name in args.package:
        args.paths += _package(name) or parser.error(f"no package {name!r} is installed")
    report = _Report(args.own_vision)
    for given in args.paths:
        for path in _files(given, report):
            report.files += 1
            try:
                with warnings.catch_warnings(action="ignore"):  # about the script's own style
                    trees = _parse(path, report)
            except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
                report.cannot_read(path, error)
                continue
            for place, found in zip(trees, uses_in(list(trees.values())), strict=True):
                report.add(place, found)
    if not report.files:
        parser.error("there is no .py or .ipynb file to check")
    print(report.summary())
    return 2 if report.unread else 1 if report.uses else 0
