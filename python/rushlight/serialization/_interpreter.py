"""Reads a pickle without `pickle`, whose readers trust sizes, and let a file alter any function that it may name."""

from __future__ import annotations

import pickletools
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections.abc import Callable, Iterable
from typing import Any

from ._errors import CheckpointError, damaged, newer, truncated
from ._placement import PlacementError

MAX_KEY_PARTS = 256
_LATEST_PROTOCOL = 5
_LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT NONE UNICODE SHORT_BINUNICODE BINUNICODE BINUNICODE8
    SHORT_BINBYTES BINBYTES BINBYTES8 BYTEARRAY8""".split()
)


def modern_name(module: str, name: str) -> tuple[str, str]:
    """Protocol 2 uses the names of Python 2."""
    return NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))


def checked_keys(keys: Iterable[Any]) -> list[Any]:
    """Hashing a tuple visits all that it holds, at any depth, however often that repeats."""
    keys = list(keys)
    for key in keys:
        pending, parts = [key], 0
        while pending:
            if isinstance(part := pending.pop(), tuple | frozenset):
                parts += len(part)
                if parts > MAX_KEY_PARTS:
                    raise CheckpointError(f"the checkpoint has a key of more than {MAX_KEY_PARTS} parts")
                pending += part
    return keys


class Interpreter:
    """The stack machine. A subclass says what names stand for, and what may be done with them."""

    def __init__(self, encoding: str = "utf-8", errors: str = "strict") -> None:
        self._encoding, self._errors = encoding, errors

    def find(self, module: str, name: str) -> Any:
        raise NotImplementedError

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def create(self, cls: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def build(self, target: Any, state: Any) -> None:
        raise NotImplementedError

    def persistent(self, identity: Any) -> Any:
        raise NotImplementedError

    def container(self, target: Any, kind: type) -> Any:
        """What receives the items that the pickle puts into `target`."""
        raise NotImplementedError

    def run(self, source: Any) -> Any:
        """The value of the pickle at the position of `source`, whose `read` allocates no more than there is."""
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        operations = pickletools.genops(source)
        while True:
            try:
                opcode, argument, _ = next(operations)
            except (ValueError, OverflowError, DeprecationWarning) as error:
                if not source.read(1):
                    raise truncated("it ends in the middle of a pickle") from None
                raise damaged(f"its pickle cannot be read ({str(error)[:100]})") from None
            name = opcode.name
            try:
                if name in _LITERALS:
                    self._stack.append(argument)
                elif name == "STOP":
                    return self._stack.pop()
                elif name == "BINPERSID":
                    identity = self._stack.pop()
                elif name in _STEPS:
                    _STEPS[name](self, argument)
                else:
                    raise damaged(f"its pickle has the instruction {name}, which no checkpoint uses")
            except (CheckpointError, PlacementError, NotImplementedError, MemoryError, OSError):
                raise
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
                raise damaged(f"the instruction {name} of its pickle failed ({str(error)[:200]})") from error
            if name == "BINPERSID":  # a missing device, or a fault in `map_location`, is no damage
                self._push(self.persistent(identity))

    def _push(self, value: Any) -> None:
        self._stack.append(value)

    def _take(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _mark(self, _: None) -> None:
        self._marked.append(self._stack)
        self._stack = []

    def _since_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _protocol(self, version: int) -> None:
        if version > _LATEST_PROTOCOL:
            raise newer(version, _LATEST_PROTOCOL)

    def _old_string(self, text: str) -> None:
        raw = text.encode("latin1")
        self._push(raw if self._encoding == "bytes" else raw.decode(self._encoding, self._errors))

    def _global(self, module: object, name: object) -> None:
        if type(module) is not str or type(name) is not str:
            raise TypeError("a name is no string")
        self._push(self.find(*modern_name(module, name)))

    def _extend(self, items: list[Any]) -> None:
        target = self.container(self._stack[-1], list)
        for item in items:
            type(target).append(target, item)

    def _set_items(self, items: list[Any]) -> None:
        target = self.container(self._stack[-1], dict)
        for key, value in zip(checked_keys(items[::2]), items[1::2], strict=True):
            target[key] = value

    def _add_items(self, items: list[Any]) -> None:
        set.update(self.container(self._stack[-1], set), checked_keys(items))

    def _build(self, _: None) -> None:
        state = self._stack.pop()
        self.build(self._stack[-1], state)

    def _reduce(self, function: Any, arguments: Any) -> None:
        if type(arguments) is not tuple:
            raise TypeError("the arguments are no tuple")
        self._push(self.call(function, arguments))

    def _new(self, cls: Any, arguments: Any, keywords: Any) -> None:
        if not isinstance(arguments, tuple) or type(keywords) is not dict:
            raise TypeError("the arguments are no tuple")
        self._push(self.create(cls, arguments, keywords))

    def _remember(self, index: int | None) -> None:
        self._memo[len(self._memo) if index is None else index] = self._stack[-1]

    def _marked_tuple(self, _: None) -> None:
        self._push(tuple(self._since_mark()))


_STEPS: dict[str, Callable[[Any, Any], object]] = {
    "PROTO": Interpreter._protocol,
    "FRAME": lambda self, _: None,
    "MARK": Interpreter._mark,
    "POP": lambda self, _: self._stack.pop() if self._stack else self._since_mark(),
    "POP_MARK": lambda self, _: self._since_mark(),
    "NEWTRUE": lambda self, _: self._push(True),
    "NEWFALSE": lambda self, _: self._push(False),
    **dict.fromkeys(("BINSTRING", "SHORT_BINSTRING"), Interpreter._old_string),
    **dict.fromkeys(("BINPUT", "LONG_BINPUT", "MEMOIZE"), Interpreter._remember),
    **dict.fromkeys(("BINGET", "LONG_BINGET"), lambda self, index: self._push(self._memo[index])),
    "EMPTY_TUPLE": lambda self, _: self._push(()),
    "TUPLE1": lambda self, _: self._push((self._stack.pop(),)),
    "TUPLE2": lambda self, _: self._push(tuple(self._take(2))),
    "TUPLE3": lambda self, _: self._push(tuple(self._take(3))),
    "TUPLE": Interpreter._marked_tuple,
    "EMPTY_LIST": lambda self, _: self._push([]),
    "APPEND": lambda self, _: self._extend(self._take(1)),
    "APPENDS": lambda self, _: self._extend(self._since_mark()),
    "EMPTY_DICT": lambda self, _: self._push({}),
    "SETITEM": lambda self, _: self._set_items(self._take(2)),
    "SETITEMS": lambda self, _: self._set_items(self._since_mark()),
    "EMPTY_SET": lambda self, _: self._push(set()),
    "ADDITEMS": lambda self, _: self._add_items(self._since_mark()),
    "FROZENSET": lambda self, _: self._push(frozenset(checked_keys(self._since_mark()))),
    "GLOBAL": lambda self, names: self._global(*names.split(" ")),
    "STACK_GLOBAL": lambda self, _: self._global(*self._take(2)),
    "REDUCE": lambda self, _: self._reduce(*self._take(2)),
    "NEWOBJ": lambda self, _: self._new(*self._take(2), {}),
    "NEWOBJ_EX": lambda self, _: self._new(*self._take(3)),
    "BUILD": Interpreter._build,
}


class Survey(Interpreter):
    """Lists the names and storages of a pickle, and makes nothing but plain data."""

    def __init__(self) -> None:
        super().__init__("latin1")
        self.names: list[tuple[str, str]] = []
        self.identities: list[Any] = []

    def find(self, module: str, name: str) -> Any:
        self.names.append((module, name))
        return module, name

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        return object()

    def create(self, cls: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return object()

    def build(self, target: Any, state: Any) -> None:
        pass

    def persistent(self, identity: Any) -> Any:
        self.identities.append(identity)
        return object()

    def container(self, target: Any, kind: type) -> Any:
        return target if type(target) is kind else kind()
