"""Modules that hold other modules, or parameters, as a list or a dictionary does."""

from __future__ import annotations

import operator
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Iterator, KeysView, Mapping
from itertools import groupby, islice
from typing import Any, Self

from rushlight._C import Tensor
from rushlight.nn.modules._global_hooks import _global_module_registration_hooks
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

__all__ = ["Container", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


def _wrap_index(container: Any, index: int, room: int = 0) -> int:
    """`index` counted from the front. `room` allows places past the end."""
    index, length = operator.index(index), len(container)
    if not -length <= index < length + room:
        raise IndexError(f"{type(container).__name__}: index {index} is out of range for {length} entries")
    return index + length if index < 0 else index


def _listed(container: Module, values: Any) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, Tensor):
        raise TypeError(f"{type(container).__name__} takes an iterable of entries, not a {type(values).__name__}")
    return list(values)


def _pairs(container: Module, entries: Any) -> list[tuple[str, Any]]:
    if isinstance(entries, Mapping | ModuleDict | ParameterDict):
        return list(entries.items())
    pairs = [tuple(_listed(container, pair)) for pair in _listed(container, entries)]
    for pair in pairs:
        if len(pair) != 2:
            raise ValueError(f"{type(container).__name__} takes pairs of a name and a value, not {len(pair)} items")
    return pairs


def _require_modules(container: Module, modules: Iterable[Any]) -> None:
    for module in modules:
        if module is not None and not isinstance(module, Module):
            raise TypeError(f"{type(container).__name__} holds modules, not a {type(module).__name__}")


class _ModuleSequence(Module):
    """Children in order. Inserting or deleting one numbers them all anew."""

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, idx: int | slice) -> Any:
        raise NotImplementedError

    def _get_item_by_idx(self, iterator: Iterable[Any], idx: int) -> Any:
        return next(islice(iterator, _wrap_index(self, idx), None))

    def _get_abs_string_index(self, idx: int) -> str:
        return str(_wrap_index(self, idx))

    def _name_at(self, index: int) -> str:
        return self._get_item_by_idx(self._modules, index)

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {}
        self.extend(modules)

    def __setitem__(self, idx: int, module: Module) -> None:
        setattr(self, self._name_at(idx), module)

    def __delitem__(self, idx: int | slice) -> None:
        modules = list(self)
        del modules[idx if isinstance(idx, slice) else _wrap_index(self, idx)]
        self._renumber(modules)

    def append(self, module: Module) -> Self:
        """Add `module` at the end."""
        number = len(self)
        while str(number) in self._modules:  # a slice keeps the numbers that it had
            number += 1
        self.add_module(str(number), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add `modules` at the end."""
        modules = _listed(self, modules)
        _require_modules(self, modules)
        for module in modules:
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Add `module` before the one at `index`."""
        _require_modules(self, [module])
        modules = list(self)
        modules.insert(_wrap_index(self, index, room=1), module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove what is at `key`, and return it."""
        removed = self[key]
        del self[key]
        return removed

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)


class Sequential(_ModuleSequence):
    """Calls its modules in order, each on the previous one's output. Takes modules, or one `OrderedDict` of them."""

    def __init__(self, *args: Module | OrderedDict[str, Module]) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], OrderedDict) else enumerate(args)
        for name, module in named:
            _require_modules(self, [module])
            self.add_module(str(name), module)  # type: ignore[arg-type]

    def forward(self, input: Any) -> Any:
        for module in self if type(self) is not Sequential else self._modules.values():  # a subclass may choose
            input = module(input)
        return input

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)(OrderedDict(list(self._modules.items())[idx]))
        return self._modules[self._name_at(idx)]

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"only a Sequential can be added to a Sequential, not a {type(other).__name__}")
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        if operator.index(times) < 1:
            raise ValueError(f"a Sequential must be repeated at least once, not {times} times")
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def __imul__(self, times: int) -> Self:
        return self.extend(list(self * times)[len(self) :])


class ModuleList(_ModuleSequence):
    """A list whose modules are registered as submodules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            if type(self) is not ModuleList or _global_module_registration_hooks:
                return type(self)(list(self)[idx])
            # Models slice their layers in each step, and these have been checked already.
            part = ModuleList()
            part._modules.update({str(place): module for place, module in enumerate(list(self)[idx])})
            return part
        return self._modules[self._get_abs_string_index(idx)]

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _printed_children(self) -> list[str]:
        lines, start = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class _Keyed(Module):
    """The dictionary methods, over `keys`, `__getitem__`, `__setitem__` and `__delitem__`."""

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: str) -> bool:
        return key in self.keys()

    def pop(self: Any, key: str) -> Any:
        """Remove the entry `key`, and return its value."""
        value = self[key]
        del self[key]
        return value

    def clear(self) -> None:
        """Remove every entry."""
        for key in list(self):
            self.pop(key)


class ModuleDict(_Keyed):
    """A dictionary whose modules are registered as submodules."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def keys(self) -> KeysView[str]:
        """The names, in order."""
        return self._modules.keys()

    def values(self) -> Iterable[Any]:
        """The modules, in order."""
        return self._modules.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """Pairs of a name and its module."""
        return self._modules.items()

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Add or replace entries."""
        pairs = _pairs(self, modules)
        _require_modules(self, (module for _, module in pairs))
        for key, module in pairs:
            self[key] = module


def _as_parameter(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _describe(entries: Iterable[tuple[Any, Any]], kind: Any) -> str:
    """One line for each entry of a parameter container. `kind` names a tensor's type."""

    def summary(value: Any) -> str:
        if not isinstance(value, Tensor):
            return f"Object of type: {type(value).__name__}"
        place = "" if value.is_cpu else f" ({value.device})"
        return f"Parameter containing: [{kind(value)} of size {'x'.join(map(str, value.shape))}{place}]"

    return "\n".join(f"  ({key}): {summary(value)}" for key, value in entries)


class ParameterList(Module):
    """A list whose tensors are made parameters and registered. Other values are kept as they are."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, str(place)) for place in range(self._size))

    def __getitem__(self, idx: int | slice) -> Any:
        return type(self)(list(self)[idx]) if isinstance(idx, slice) else getattr(self, str(_wrap_index(self, idx)))

    def __setitem__(self, idx: int, param: Any) -> None:
        setattr(self, str(_wrap_index(self, idx)), _as_parameter(param))

    def append(self, value: Any) -> Self:
        """Add `value` at the end."""
        setattr(self, str(self._size), _as_parameter(value))
        self._size += 1
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        """Add `values` at the end."""
        for value in [_as_parameter(value) for value in _listed(self, values)]:
            self.append(value)
        return self

    __iadd__ = extend

    def extra_repr(self) -> str:
        return _describe(enumerate(self), lambda tensor: tensor.dtype)


class ParameterDict(_Keyed):
    """A dictionary whose tensors are made parameters and registered. Other values are kept as they are."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"the keys of a ParameterDict must be strings, not {key!r}")
        if key not in self._keys and hasattr(self, key):
            raise KeyError(f"ParameterDict already has an attribute {key!r}")
        setattr(self, key, _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def keys(self) -> KeysView[str]:
        """The names, in order."""
        return self._keys.keys()

    def values(self) -> Iterable[Any]:
        """The values, in order."""
        return [self[key] for key in self]

    def items(self) -> Iterable[tuple[str, Any]]:
        """Pairs of a name and its value."""
        return [(key, self[key]) for key in self]

    def get(self, key: str, default: Any = None) -> Any:
        """The entry `key`, or `default`."""
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The entry `key`, after setting it to `default` if there was none."""
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        """Remove the last entry, and return it."""
        key, _ = dict(self._keys).popitem()
        return key, self.pop(key)

    def copy(self) -> ParameterDict:
        """Another dictionary of the same parameters."""
        return ParameterDict(self)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        """A new dictionary with `default` under each of `keys`."""
        return ParameterDict((key, default) for key in keys)

    def update(self, parameters: Any) -> None:
        """Add or replace entries. Those of a plain `dict` come sorted by name, as in PyTorch."""
        pairs = _pairs(self, parameters)
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            pairs.sort(key=operator.itemgetter(0))
        for key, value in pairs:
            self[key] = value

    def __ior__(self, other: ParameterDict) -> Self:
        self.update(other)
        return self

    def __or__(self, other: ParameterDict) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ror__(self, other: ParameterDict) -> ParameterDict:
        return ParameterDict(other).__ior__(self)

    def extra_repr(self) -> str:
        return _describe(self.items(), lambda tensor: tensor.type())


class Container(Module):
    """A deprecated way to build a module from named submodules. Subclass `Module` instead."""

    def __init__(self, **kwargs: Module) -> None:
        super().__init__()
        warnings.warn("nn.Container is obsolete: subclass nn.Module", FutureWarning, stacklevel=2)
        for name, module in kwargs.items():
            self.add_module(name, module)
