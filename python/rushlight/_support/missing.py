"""What a public module says that it has, and what it says when it is asked for a name that it lacks."""

import sys
from functools import cache, partial
from types import ModuleType
from typing import NoReturn

# PyTorch has removed these functions, and each has a successor in `linalg`.
_REMOVED = {"symeig": "eigh", **{name: name for name in "cholesky eig lstsq matrix_rank qr solve".split()}}


class NotImplementedYet(NotImplementedError, AttributeError):
    """A name that PyTorch has and rushlight lacks. `hasattr` answers False for it."""


def reason(owner: str, name: str) -> str | None:
    """Why the name is missing, if there is more to say than that it is."""
    if owner == "rushlight" and name in _REMOVED:
        return f"PyTorch has removed it, in favour of linalg.{_REMOVED[name]}"
    if (owner, name) == ("rushlight.func", "functionalize"):
        return "it is not implemented in rushlight. The other transforms support in-place operations without it"
    return None


def nearest(owner: object, name: str) -> str | None:
    """The public name of a module or class that is spelled most like `name`, if any is close."""
    from difflib import get_close_matches

    names = [other for other in dir(owner) if other != name and not other.startswith("_")]
    if isinstance(owner, type):  # `Tensor` lists its missing methods too
        names = [other for other in names if hasattr(owner, other)]
    # Where two names differ in case alone, the one that starts as `name` does wins.
    lowered = {other.lower(): other for other in sorted(names, key=lambda other: other[0] == name[:1])}
    close = get_close_matches(name.lower(), lowered)
    return lowered[min(close, key=lambda other: other[0] != name[0].lower())] if close else None


@cache  # scripts ask `hasattr` in loops
def _message(owner: str, name: str) -> str:
    if owner not in sys.modules:
        return f"{owner}.{name} is not implemented in rushlight"
    text = f"module {owner!r} has no attribute {name!r}: it is not implemented in rushlight"
    other = nearest(sys.modules[owner], name)
    return text if other is None else f"{text}. The nearest name is {other!r}"


def missing_attribute(owner: str, name: str) -> AttributeError:
    """The error for a module's `__getattr__` to raise."""
    if name.startswith("_"):
        return AttributeError(f"module {owner!r} has no attribute {name!r}")
    if why := reason(owner, name):
        return NotImplementedYet(f"{owner}.{name}: {why}")
    # With `name` given and no `obj`, Python adds no second suggestion.
    return AttributeError(_message(owner, name), name=name)


def _refuse(module: str, name: str) -> NoReturn:
    raise missing_attribute(module, name)


def _listed(module: str) -> list[str]:
    """A module's names, less the public-looking ones that it only imports or keeps for itself."""
    own = vars(sys.modules[module])
    hidden_anyway = [name for name in own if name.startswith("_")]
    below = [name for name in own if f"{module}.{name}" in sys.modules]
    return list({*own.get("__all__", own), *hidden_anyway, *below})


def explain_missing_names(package: str, public_name: str | None = None) -> None:
    """Give a module, and the public ones loaded below it, a `__getattr__` that raises `missing_attribute`.

    They also get a `__dir__` that follows their `__all__`, so that neither completion nor that error offers a helper.
    It is the last line of each module that `import rushlight` does not load. One that stands in a private package
    gives the name that users know it by.
    """
    if public_name is not None:
        sys.modules[public_name] = sys.modules[package]
        package = public_name
    for name, module in sys.modules.copy().items():
        if f"{name}.".startswith(f"{package}.") and "._" not in name and isinstance(module, ModuleType):
            vars(module).setdefault("__getattr__", partial(_refuse, name))
            vars(module).setdefault("__dir__", partial(_listed, name))
