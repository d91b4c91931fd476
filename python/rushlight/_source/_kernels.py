"""Follows a primitive through each back end's `match` to its kernel."""

from __future__ import annotations

import re
from functools import cache

from rushlight._source._text import RUST, Place, files, functions, items

_FAMILIES = RUST / "cuda/src/families"


def _called_for(primitive: str, dispatcher: str, folder: str) -> list[Place]:
    (file,) = files(dispatcher)
    arms = file.search(rf"^ +(?:\w+(?: \{{ \.\. \}})? \| )*({primitive})\b[^=\n]*=>")
    calls = [call for arm in arms for call in re.findall(r"(\w+)::([a-z_]+)\(", arm.code)]
    patterns = [(f"{folder}/**/{module}{rest}", name) for module, name in calls for rest in (".rs", "/*.rs")]
    found = [place for pattern, name in patterns for place in functions(pattern).get(name, [])]
    return [place for place in found if re.match(r"pub(\(crate\))? ", place.text)]


@cache
def on_cpu(primitive: str, variant: str | None = None) -> list[Place]:
    rows = items("cpu/src/elementwise/*.rs", r"^ +(?:\w+::)?([A-Z]\w+)(?:\(\w+\))? => (?:Some\()?(?:vectors|numbers)!")
    return rows.get(variant or "") or _called_for(primitive, "cpu/src/lib.rs", "cpu/src")


def _launched_from(launcher: Place, seen: set[Place]) -> list[Place]:
    """The `__global__` functions that a host function launches, itself or through its family's other functions."""
    seen.add(launcher)
    (file,) = files(launcher.path.relative_to(RUST).as_posix())
    kernels = []
    for name in dict.fromkeys(re.findall(r"\b([A-Z][A-Z_]+)\[", launcher.code)):
        for source, function in re.findall(
            rf'static {name}: Kernel =\s+Kernel::new\(\s*source!\("(\w+)"\),\s+"(\w+)"', file.text
        ):
            kernels += items(f"cuda/kernels/{source}.cu", r"__global__[^;{]*?\b(?!__)(\w+)\(").get(function, [])
    for name in dict.fromkeys(re.findall(r"(?<![.\w])(\w+)\(", launcher.code)):
        for callee in functions("cuda/src/families/**/*.rs").get(name, []):
            related = callee.path == launcher.path or callee.path.parent == launcher.path.parent != _FAMILIES
            if related and callee not in seen:
                kernels += _launched_from(callee, seen)
    return kernels


@cache
def on_cuda(primitive: str, variant: str | None = None) -> list[Place]:
    # Adding and subtracting are the kernel with a factor.
    variant = "AddScaled" if variant in ("Add", "Sub") else variant
    if rows := items("cuda/kernels/*.cu", r"^ROW\((\w+),").get(variant or ""):
        return rows
    launchers = _called_for(primitive, "cuda/src/run.rs", "cuda/src")
    return launchers + [kernel for launcher in launchers for kernel in _launched_from(launcher, set())]
