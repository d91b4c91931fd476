"""Turns what the compiler knows, which is a file with a line or a name, into a stretch of Rust or CUDA source."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from rushlight import _C
from rushlight._source._place import Place, lines_of

_CHECKOUT = Path(__file__).parents[3]
# A checkout has the sources beside the package, and a wheel has a copy inside it.
RUST = _CHECKOUT / "rust" if (_CHECKOUT / "rust/bindings/build.rs").exists() else Path(__file__).parent / "rust"


def _path(compiled: str) -> Path:
    return RUST / compiled.replace("\\", "/").rpartition("rust/")[2]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _item(path: Path, first: int, symbol: str) -> Place:
    """An item goes on over the lines that are indented further, and those that close or reopen its brackets."""
    lines = lines_of(path)
    depth, last = _indent(lines[first - 1]), first
    for number, line in enumerate(lines[first:], first + 1):
        if not line.strip() or line.startswith(("#pragma", "#if", "#e")):
            continue
        if _indent(line) < depth or (_indent(line) == depth and not line.lstrip().startswith((*"])}{", "where"))):
            break
        last = number
    return Place(path, first, last, symbol)


def _spelled(path: Path, symbol: str, *spellings: str) -> list[Place]:
    """The items whose first line has one of these spellings of `symbol`."""
    wanted = [spelling.format(symbol) for spelling in spellings]
    return [
        _item(path, number, symbol)
        for number, line in enumerate(lines_of(path), 1)
        if any(text in line for text in wanted) and not line.lstrip().startswith("//")
    ]


@cache
def table_rows(file: str, name: str) -> list[Place]:
    """An element-wise operation's row, which also holds its derivative and gives its in-place form."""
    found = _spelled(_path(file), name.removesuffix("_"), "] {}: ", "    {}: ")
    return [place for place in found if _indent(place.text) == 4 and ";" in place.text]


@cache
def rows(file: str, name: str) -> list[Place]:
    """The rows of an operation's overloads. Those of `conv1d` to `conv3d` and the like are written once."""
    path = _path(file)
    return table_rows(file, name) + _spelled(path, name, "] {}(") or _spelled(path, name[:-2], 'concat!("{}",')


@cache
def statement(file: str, line: int) -> Place:
    return _item(_path(file), line, "finish")


@cache
def around(file: str, line: int) -> list[Place]:
    """The function that holds a line, unless that is in a row."""
    path = _path(file)
    for number in range(line, 0, -1):
        before, keyword, after = lines_of(path)[number - 1].partition("fn ")
        if keyword and "//" not in before:
            function = _item(path, number, after.partition("(")[0].partition("<")[0])
            if function.last >= line:
                return [function]
    return []


@cache
def function(qualified: str) -> list[Place]:
    """For a path such as `rushlight_cpu::norm::row::row_norm`."""
    crate, *modules, name = qualified.split("::")
    module = RUST.joinpath(crate.removeprefix("rushlight_"), "src", *modules)
    found = _spelled(module / "mod.rs" if module.is_dir() else module.with_suffix(".rs"), name, "fn {}(", "fn {}<")
    return [place for place in found if _indent(place.text) == 0]


@cache
def binding(name: str) -> list[Place]:
    """A function or method of `rushlight._C` that is no operation, and so has no record."""
    files = sorted((RUST / "bindings/src").glob("*.rs"), key=lambda path: (path.stem != "tensor", path))
    return next(filter(None, (_spelled(path, name, "fn {}(", "fn {}<", "fn r#{}(") for path in files)), [])


@cache
def cuda_kernel(file: str, name: str) -> list[Place]:
    found = _spelled(RUST / "cuda/kernels" / file, name, " {}(")
    return [place for place in found if "__global__" in "".join(lines_of(place.path)[place.line - 2 : place.line])][:1]


@cache
def elementwise(variant: str) -> tuple[list[Place], list[Place]]:
    """An element-wise function's rows for the CPU, and for CUDA."""
    cpu, cuda = map(_path, _C.ELEMENTWISE_FILES)
    on_cpu = _spelled(cpu, variant, " {} => ", "::{} => ", " {}(_) => ")
    return on_cpu, _spelled(cuda, variant, "  {}: ", "  {}(")
