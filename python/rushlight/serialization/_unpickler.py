"""The two ways to read a checkpoint's pickle: with only what is allowed, or trusting it."""

from __future__ import annotations

import io
import pickle
import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from rushlight import _C
from rushlight._as_torch._version import _Version
from rushlight._as_torch.importer import our_name
from rushlight._C import Tensor
from rushlight._support import tuples as _tuples
from rushlight._support.aliases import own_module
from rushlight.memory._lasting import HoldsState
from rushlight.nn.modules._tables import Hooks, Members
from rushlight.nn.parameter import Parameter

from . import _names
from ._counterparts import attribute, counterpart
from ._errors import CheckpointError, damaged
from ._foreign import adopt
from ._interpreter import Interpreter, checked_keys, modern_name

Allowed = Any  # a class or function, or one with the full name that files give it
Persistent = Callable[[Any], Any]
_COPIES_PER_BYTE = 16
_MAY_HAVE_FOREIGN_STATE = re.compile(rb"Generator|\n(Parameter|Variable|\w{3,8}Tensor)\n")


def _encode(text: str, encoding: str) -> bytes:
    if encoding not in ("latin1", "latin-1"):
        raise ValueError("bytes are stored as Latin-1")
    return str.encode(text, "latin1")


def _given(*kinds: Any) -> Callable[..., bool]:
    return lambda *values: len(values) <= len(kinds) and all(map(isinstance, values, kinds))


def _keys(items: object = ()) -> bool:
    return isinstance(items, list | tuple) and checked_keys(items) is not None


def _pairs(items: object = ()) -> bool:
    """Python 2 passed an `OrderedDict` its items."""
    if not isinstance(items, list | tuple) or not all(isinstance(pair, list | tuple) for pair in items):
        return False
    return _keys([pair[0] for pair in items])


def _named_result(operation: object, fields: object, tensors: object) -> bool:
    names = (operation, *fields) if type(fields) is tuple else (None,)
    return type(tensors) is tuple and all(type(name) is str and not name.startswith("_") for name in names)


def _checks_its_own(*arguments: object) -> bool:
    return True


# What a file may call, with the arguments that it may pass: `bytearray(10**12)` is not a value that was saved.
_CALLS: dict[Any, Callable[..., bool]] = {
    OrderedDict: _pairs,
    Counter: lambda counts: type(counts) is dict,
    set: _keys,
    frozenset: _keys,
    bytes: _given(),
    bytearray: lambda *values: _given(bytes)(*values) or values[1:] == ("latin-1",),
    complex: _given(float, float),
    str: _given(str),
    _Version: _given(str),
    _encode: _given(str, str),
    _C.Size: _given(tuple | list),
    _C.device: _given(str, int),
    _tuples.named_result: _named_result,
    Parameter: _given(Tensor, bool),
    Members: _given(HoldsState),
    Hooks: _given(HoldsState),
    **dict.fromkeys((_names.blank_variable, *_names.TENSOR_TYPES.values()), _given()),
    _names.rebuild_device_tensor: _checks_its_own,
    _names.get_layout: _checks_its_own,
    _names.rebuild_tensor: _checks_its_own,
    _names.rebuild_untyped_tensor: _checks_its_own,
    _names.rebuild_sparse_tensor: _checks_its_own,
    _names.rebuild_meta_tensor: _checks_its_own,
    _names.rebuild_parameter: _checks_its_own,
    _names.rebuild_parameter_with_state: _checks_its_own,
    _names.rebuild_from_type: _checks_its_own,
}
_CHECK_BY_ID = {id(function): check for function, check in _CALLS.items()}
_PLAIN_NAMES: dict[str, Any] = {
    "_codecs.encode": _encode,
    **{
        f"{cls.__module__}.{cls.__name__}": cls
        for cls in (OrderedDict, Counter, set, frozenset, bytes, bytearray, complex, str, Members, Hooks)
    },
}


def by_name(allowed: Iterable[Allowed]) -> dict[str, Any]:
    names = {}
    for entry in allowed:
        if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str):
            names[entry[1]] = entry[0]
        elif hasattr(entry, "__module__") and hasattr(entry, "__qualname__"):
            for module in (entry.__module__, own_module(entry)):
                names[f"{module}.{entry.__qualname__}"] = entry
        else:
            raise TypeError(f"expected a class, a function, or a pair of one and its full name, not {entry!r}")
    return names


def look_up(module: str, name: str, allowed: dict[str, Any]) -> Any:
    """What a name stands for if it is allowed, or else `None`. Nothing is imported."""
    for found in (
        _names.known_global(module, name),
        _PLAIN_NAMES.get(f"{module}.{name}"),
        allowed.get(f"{module}.{name}"),
    ):
        if found is not None:
            return found
    if our_name(module) != module and (namesakes := [key for key in allowed if key.endswith(f".{name}")]):
        with suppress(NotImplementedError):
            found = counterpart(module, name, sys.modules.get)
            if any(allowed[key] is found for key in namesakes):
                return found
    return allowed.get(f"{our_name(module)}.{name}")


class Restricted(Interpreter):
    """Makes tensors, plain data, and what the user has allowed."""

    def __init__(self, persistent: Persistent, allowed: dict[str, Any], size: int, **text_options: str) -> None:
        super().__init__(**text_options)
        self._budget = _COPIES_PER_BYTE * size
        self._persistent, self._allowed = persistent, allowed
        self._allowed_ids = set(map(id, allowed.values()))
        # The objects that the file made from the user's classes. It may alter these, and no other.
        self._made: dict[int, Any] = {}

    def load(self, source: io.BytesIO) -> Any:
        value = self.run(source)
        adopt(self._made.values())
        return value

    def find(self, module: str, name: str) -> Any:
        found = look_up(module, name, self._allowed)
        if found is None:
            raise CheckpointError(
                f"Weights only load failed: the checkpoint needs {f'{module}.{name}'[:200]!r}, which is not allowed, "
                "since loading it could run code from the file. If you trust that class or function, load inside "
                f"`with rushlight.serialization.safe_globals([{name[:100] if name.isidentifier() else '...'}]):`. "
                "If you trust the whole file, pass weights_only=False"
            )
        return found

    def _charge(self, values: tuple[Any, ...]) -> None:
        """A call copies its arguments, and a few bytes can ask for the same large one to be copied again."""
        self._budget -= sum(len(value) for value in values if isinstance(value, str | bytes | list | tuple | dict))
        if self._budget < 0:
            raise damaged("its pickle makes far more than it holds")

    def _is_built_in(self, function: Any, arguments: tuple[Any, ...]) -> bool:
        check = _CHECK_BY_ID.get(id(function))
        if check is not None:
            self._charge(arguments)
        if check is not None and check(*arguments):
            return True
        if id(function) not in self._allowed_ids:
            raise damaged("its pickle makes a call that no saved value needs")
        return False

    def _note(self, made: Any) -> Any:
        if not isinstance(made, type) and id(made) not in self._allowed_ids and id(made) not in _CHECK_BY_ID:
            self._made[id(made)] = made
        return made

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        is_built_in, made = self._is_built_in(function, arguments), function(*arguments)
        is_blank_tensor = not arguments and isinstance(made, Tensor)  # the oldest files fill it afterwards
        return made if is_built_in and not is_blank_tensor else self._note(made)

    def create(self, cls: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not isinstance(cls, type):
            raise TypeError("only a class has instances")
        if self._is_built_in(cls, arguments):
            return cls(*arguments)
        return self._note(cls.__new__(cls, *arguments, **keywords))

    def build(self, target: Any, state: Any) -> None:
        is_metadata = type(target) is OrderedDict and type(state) is dict
        self._charge((state,) if is_metadata else ())
        if is_metadata and any(hasattr(OrderedDict, name) for name in state):
            raise damaged("its pickle replaces a method of a dictionary")
        if not is_metadata and id(target) not in self._made:
            raise damaged(f"its pickle alters a {type(target).__name__} that it did not make")
        _names.set_state(target, state)

    def persistent(self, identity: Any) -> Any:
        return self._persistent(identity)

    def container(self, target: Any, kind: type) -> Any:
        if not isinstance(target, kind) and id(target) not in self._made:
            raise damaged(f"its pickle puts items into a {type(target).__name__}")
        return target


@cache
def _trusting_type(base: type) -> type:
    class Trusting(base):
        def find_class(self, module: str, name: str) -> Any:
            found = _names.known_global(module, name)
            if found is not None:
                return found
            if our_name(module) != module:
                return counterpart(module, name)
            found = super().find_class(*modern_name(module, name))
            return attribute if found is getattr else found

        def persistent_load(self, identity: Any) -> Any:
            return self.persistent(identity)

    return Trusting


class _StateTranslating(pickle._Unpickler):
    """Python's own unpickler, since the C one lets nobody see a state before it is set. It is much slower."""

    stack: list[Any]
    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012

    def _build(self) -> None:
        if _names.has_foreign_state(*self.stack[-2:]):
            _names.set_state(self.stack[-2], self.stack.pop())
        else:
            pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]

    dispatch[pickle.BUILD[0]] = _build  # type: ignore[assignment]


def load_trusting(data: bytes, persistent: Persistent, pickle_module: Any, options: dict[str, Any]) -> Any:
    base = (pickle_module or pickle).Unpickler
    if base is pickle.Unpickler and _MAY_HAVE_FOREIGN_STATE.search(data):
        base = _StateTranslating
    unpickler = _trusting_type(base)(io.BytesIO(data), **options)
    unpickler.persistent = persistent
    value = unpickler.load()
    adopt(unpickler.memo.copy().values())
    return value
