"""Forward-mode differentiation with dual tensors, each of which carries a tangent beside its value."""

from __future__ import annotations

from typing import NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import missing as _missing
from rushlight._transforms.forward.calls import can_have_tangent
from rushlight._transforms.forward.level import Level

__all__ = ["UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual", "unpack_dual"]


class UnpackedDualTensor(NamedTuple):
    """What `unpack_dual` returns."""

    primal: Tensor
    tangent: Tensor | None


def _open_levels() -> list[Level]:
    return [mode for mode in _C.transforms() if isinstance(mode, Level)]


def _level(name: str, number: int | None) -> Level:
    levels = _open_levels()
    if not levels:
        raise RuntimeError(f"{name}: no dual level is open on this thread: call it inside `with dual_level():`")
    if number is not None and not 0 <= number < len(levels):
        raise RuntimeError(f"{name}: there is no level {number}, since only {len(levels)} are open")
    return levels[-1 if number is None else number]


def enter_dual_level() -> int:
    """Open a level on this thread, and return its number. Levels may be nested, for higher derivatives."""
    Level().__enter__()
    return len(_open_levels()) - 1


def exit_dual_level(*, level: int | None = None) -> None:
    """Close the innermost level. Its dual tensors become plain ones."""
    found = _level("exit_dual_level", level)
    if found is not _open_levels()[-1]:
        raise RuntimeError(f"exit_dual_level: level {level} is not the innermost one")
    found.__exit__(None, None, None)
    found.close()


class dual_level:
    """A context manager for forward-mode differentiation. Tangents are dropped when it exits. It yields the level."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """An alias of `tensor` that has this tangent, by default at the innermost level."""
    found = _level("make_dual", level)
    for name, value in (("tensor", tensor), ("tangent", tangent)):
        if not isinstance(value, Tensor):
            raise TypeError(f"make_dual: the {name} must be a tensor, not {type(value).__name__}")
        if not can_have_tangent(value):
            raise ValueError(f"make_dual: the {name} must be floating point or complex, not {value.dtype}")
    return found.make_dual(tensor, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The primal of a dual tensor, as an alias, and its tangent or `None`. Both are differentiable."""
    if level is None and not _open_levels():
        return UnpackedDualTensor(tensor, None)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"unpack_dual: expected a tensor, not {type(tensor).__name__}")
    found = _level("unpack_dual", level)
    tangent = found.tangent_of(tensor)
    return UnpackedDualTensor(tensor if tangent is None else found.primal_of(tensor), tangent)


_missing.explain_missing_names(__name__)
