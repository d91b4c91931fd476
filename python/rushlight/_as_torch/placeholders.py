"""Makes the objects for the names in `table.py`."""

import re
from abc import ABCMeta
from enum import Enum
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from rushlight._as_torch.table import ONLY_IMPORTABLE, WORKING
from rushlight._support.missing import NotImplementedYet, missing_attribute


def _by_name(table: dict[str, str]) -> dict[str, dict[str, str]]:
    """Each module's names, with what follows each in its row."""
    return {module: dict(re.findall(r"(\w+)(\S*)", row)) for module, row in table.items()}


_ONLY_IMPORTABLE, _WORKING = _by_name(ONLY_IMPORTABLE), _by_name(WORKING)
MODULES = {name.rsplit(".", up)[0] for name in (*ONLY_IMPORTABLE, *WORKING) for up in range(name.count(".") + 1)}
_PACKAGES = {name.rpartition(".")[0] for name in MODULES}
# One object for a name that several modules of a package offer, so that `isinstance` agrees.
_made: dict[tuple[str, ...], object] = {}


def _error_message(name: str) -> str:
    advice = ". Install torchvision to use it" if name.startswith("torchvision.") else ""
    return f"{name} is not implemented in rushlight: the name can only be imported{advice}"


class _ClassType(ABCMeta):
    _only_importable: str

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        raise NotImplementedYet(_error_message(cls._only_importable))


class _Class(metaclass=_ClassType):
    _only_importable = ""

    def __new__(cls, *args: Any, **kwargs: Any) -> "_Class":
        raise NotImplementedError(_error_message(cls._only_importable))

    def __class_getitem__(cls, item: object) -> type:
        return cls


class _Description:
    _fields: list[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self).update(zip(self._fields, args, strict=False), **kwargs)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))


class _Value:
    """Equal to nothing else. The class is named after it, so that the error of whatever is given it says why."""

    _only_importable: str

    def __repr__(self) -> str:
        return self._only_importable

    def __getattr__(self, name: str) -> NoReturn:
        raise NotImplementedYet(_error_message(self._only_importable))


def _placeholder(module: str, name: str, form: str) -> object:
    full_name = f"{module}.{name}"
    members = {"__module__": module, "__doc__": _error_message(full_name), "_only_importable": full_name}
    parts = re.findall(r"\w+", form)
    if form == ".":
        return type(f"{full_name} (not implemented in rushlight)", (_Value,), members)()
    if form.startswith("("):
        choices: Any = Enum(name, parts, module=module)  # type: ignore[misc]
        setattr(choices, "_only_importable", full_name)  # noqa: B010
        return choices
    if form.startswith("{"):
        return type(name, (_Description,), {**members, "_fields": parts})
    if name.endswith(("Error", "Exception")):
        return type(name, (RuntimeError,), members)
    if name.lstrip("_")[0].isupper():
        return _ClassType(name, (_Class,), members)

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(_error_message(full_name))

    for key, value in {**members, "__name__": name, "__qualname__": name}.items():
        setattr(refuse, key, value)
    return refuse


def is_only_importable(value: object) -> bool:
    """Whether this is a placeholder."""
    return not isinstance(value, ModuleType) and bool(getattr(value, "_only_importable", None))


def names_in(module: str) -> list[str]:
    """What the table adds to a module, apart from further modules."""
    return [*_WORKING.get(module, ()), *_ONLY_IMPORTABLE.get(module, ())]


def look_up(module: str, name: str) -> object | None:
    """What the table has for an attribute of one of PyTorch's modules."""
    if (source := _WORKING.get(module, {}).get(name)) is not None:
        home, _, other = source.removeprefix("=").partition(":")
        return getattr(import_module(f"rushlight.{home or '_as_torch.internals'}"), other or name)
    if (form := _ONLY_IMPORTABLE.get(module, {}).get(name)) is not None:
        key = (*module.split(".")[:2], name)
        if key not in _made:
            _made.setdefault(key, _placeholder(module, name, form))
        return _made[key]
    if f"{module}.{name}" in MODULES:
        return empty_module(f"{module}.{name}")
    # Python imports nothing from below a module without this.
    return [] if name == "__path__" and module in _PACKAGES else None


def extend(module: ModuleType, their_name: str) -> None:
    """Have a module fall back on the table."""
    own = vars(module).get("__getattr__")

    def __getattr__(name: str) -> object:
        try:
            if own is None:
                raise missing_attribute(module.__name__, name)
            return own(name)
        except AttributeError:
            if (found := look_up(their_name, name)) is None:
                raise
        vars(module)[name] = found
        return found

    vars(module)["__getattr__"] = __getattr__


@cache
def empty_module(name: str) -> ModuleType:
    """A module that has only what the table gives it."""
    from importlib.machinery import ModuleSpec

    module = ModuleType(name, f"Stands for PyTorch's {name}, most of which rushlight does not implement.")
    module.__spec__ = ModuleSpec(name, None, is_package=True)
    vars(module).update(__path__=[], __all__=[other for other in names_in(name) if not other.startswith("_")])
    extend(module, name)
    return module
