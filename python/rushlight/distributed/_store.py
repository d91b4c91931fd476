"""Keys and values that the processes of a job share: what every store does, and those that need no file or socket."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from operator import index
from typing import Any

from rushlight.distributed._errors import DistStoreError, QueueEmptyError
from rushlight.distributed._work import seconds

DEFAULT_TIMEOUT = timedelta(minutes=5)
LONGEST_REQUEST = 64 << 20
# The requests that may change a table.
WRITES = ("set", "add", "append", "compare_set", "delete", "push", "pop")
_REQUESTS = (*WRITES, "get", "check", "keys", "length")


class Table:
    """Answers requests, which are JSON lists of a method's name, keys and values. None means "not yet".

    Values are text with one character for each byte.
    """

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._queues: dict[str, deque[str]] = {}
        self._changed = threading.Condition()

    def answer(self, request: list[Any], patience: float = 0) -> Any:
        name, keys, values = request
        if name not in _REQUESTS:
            raise ValueError(f"a store has no operation {name!r}")
        with self._changed:
            # In a list, since 0 and False are answers too.
            found = self._changed.wait_for(
                lambda: None if (result := getattr(self, name)(keys, values)) is None else [result], patience
            )
            if found and name in WRITES:
                self._changed.notify_all()
        return found[0] if found else None

    def set(self, keys: list[str], values: list[str]) -> bool:
        self._values.update(zip(keys, values, strict=True))
        return True

    def get(self, keys: list[str], _: object) -> list[str] | None:
        return [self._values[key] for key in keys] if all(key in self._values for key in keys) else None

    def check(self, keys: list[str], _: object) -> bool | None:
        return all(key in self._values or self._queues.get(key) for key in keys) or None

    def add(self, keys: list[str], values: list[str]) -> int:
        try:
            total = int(self._values.get(keys[0], "0")) + int(values[0])
        except ValueError:
            raise ValueError(f"add: the value of {keys[0]!r} is not a whole number") from None
        self._values[keys[0]] = str(total)
        return total

    def append(self, keys: list[str], values: list[str]) -> bool:
        return self.set(keys, [self._values.get(keys[0], "") + values[0]])

    def compare_set(self, keys: list[str], values: list[str]) -> str:
        if self._values.get(keys[0], "") == values[0]:
            self._values[keys[0]] = values[1]
        return self._values.get(keys[0], values[0])

    def delete(self, keys: list[str], _: object) -> bool:
        return self._values.pop(keys[0], None) is not None

    def keys(self, *_: object) -> list[str]:
        return list(self._values)

    def push(self, keys: list[str], values: list[str]) -> bool:
        self._queues.setdefault(keys[0], deque()).extend(values)
        return True

    def pop(self, keys: list[str], _: object) -> str | None:
        return self._queues[keys[0]].popleft() if self._queues.get(keys[0]) else None

    def length(self, keys: list[str], _: object) -> int:
        return len(self._queues.get(keys[0], ()))


def _as_text(value: str | bytes) -> str:
    if not isinstance(value, str | bytes | bytearray):
        raise TypeError(f"a store's values are str or bytes, not {type(value).__name__}")
    return (value.encode() if isinstance(value, str) else value).decode("latin-1")


def _as_bytes(text: str) -> bytes:
    return text.encode("latin-1")


class Store:
    """The base of the stores. Keys are strings. Values are given as strings or bytes, and come back as bytes."""

    __module__ = "rushlight.distributed"

    _timeout = DEFAULT_TIMEOUT

    def _answer(self, request: list[Any], patience: float) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement this operation of a store")

    def _ask(self, name: str, keys: Sequence[str], *values: str | bytes, patience: float = 0) -> Any:
        if not isinstance(keys, list | tuple) or not all(isinstance(key, str) for key in keys):
            raise TypeError(f"a store's keys are strings, and several come in a list, not {keys!r}")
        texts = [*map(_as_text, values)]
        if sum(map(len, [*keys, *texts])) + len(keys) > LONGEST_REQUEST:
            raise ValueError(f"a store takes at most {LONGEST_REQUEST >> 20} MiB in one call")
        return self._answer([name, list(keys), texts], patience)

    def _await(self, name: str, keys: Sequence[str], timeout: timedelta | None = None) -> Any:
        timeout = self.timeout if timeout is None else timeout
        patience = seconds(timeout or timedelta.max)  # zero means no limit
        if (answer := self._ask(name, keys, patience=patience)) is None:
            missing = [key for key in keys if not self.check([key])] or keys
            raise DistStoreError(f"wait timeout after {patience:g} s: nobody set {', '.join(map(repr, missing))}")
        return answer

    @property
    def timeout(self) -> timedelta:
        """How long `get` and `wait` wait for a key."""
        return self._timeout

    def set_timeout(self, timeout: timedelta) -> None:
        """Change `timeout`."""
        if timeout != timedelta(0):
            seconds(timeout)
        self._timeout = timeout

    def set(self, key: str, value: str | bytes) -> None:
        """Give `key` a value, in place of any that it has."""
        self._ask("set", [key], value)

    def multi_set(self, keys: Sequence[str], values: Sequence[str | bytes]) -> None:
        """Set several keys at once."""
        if len(keys) != len(values):
            raise ValueError(f"multi_set got {len(keys)} keys and {len(values)} values")
        self._ask("set", keys, *values)

    def get(self, key: str) -> bytes:
        """The value of `key`, once it has one."""
        return _as_bytes(self._await("get", [key])[0])

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        """The values of `keys`, once all have one."""
        return [*map(_as_bytes, self._await("get", keys))]

    def add(self, key: str, amount: int) -> int:
        """Add to the counter `key`, which starts at 0, and return the sum."""
        return int(self._ask("add", [key], str(index(amount))))

    def append(self, key: str, value: str | bytes) -> None:
        """Lengthen the value of `key`, which starts empty."""
        self._ask("append", [key], value)

    def compare_set(self, key: str, expected_value: str | bytes, desired_value: str | bytes) -> bytes:
        """Set `key` if it has the expected value, where "" stands for none too, and return its value."""
        return _as_bytes(self._ask("compare_set", [key], expected_value, desired_value))

    def check(self, keys: Sequence[str]) -> bool:
        """Whether all the keys have values now."""
        return bool(self._ask("check", keys))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        """Wait until all the keys have values."""
        self._await("check", keys, timeout)

    def delete_key(self, key: str) -> bool:
        """Remove `key`, and return whether it was there."""
        return bool(self._ask("delete", [key]))

    def list_keys(self) -> list[str]:
        """The keys that have values."""
        return list(self._ask("keys", []))

    def num_keys(self) -> int:
        """How many keys have values."""
        return len(self.list_keys())

    def queue_push(self, key: str, value: str | bytes) -> None:
        """Put a value at the end of the queue `key`."""
        self._ask("push", [key], value)

    def queue_pop(self, key: str, block: bool = True) -> bytes:
        """Take the first value of the queue `key`."""
        if (text := self._await("pop", [key]) if block else self._ask("pop", [key])) is None:
            raise QueueEmptyError(f"the queue {key!r} is empty")
        return _as_bytes(text)

    def queue_len(self, key: str) -> int:
        """The length of the queue `key`."""
        return int(self._ask("length", [key]))

    def has_extended_api(self) -> bool:
        """Whether `append`, `multi_get` and `multi_set` work."""
        return type(self)._answer is not Store._answer

    def clone(self) -> Store:
        """The same keys, with a time-out of its own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> Any:
        raise TypeError("a store cannot be copied or pickled: make one in each process")


class HashStore(Store):
    """A store for the threads of one process."""

    __module__ = "rushlight.distributed"

    def __init__(self) -> None:
        self._table = Table()

    def _answer(self, request: list[Any], patience: float) -> Any:
        return self._table.answer(request, patience)


class PrefixStore(Store):
    """The keys of `store` that start with `prefix` and a slash."""

    __module__ = "rushlight.distributed"

    def __init__(self, prefix: str, store: Store) -> None:
        if not isinstance(store, Store):
            raise TypeError(f"PrefixStore wraps a Store, not {type(store).__name__}")
        self._prefix, self.underlying_store = prefix + "/", store

    @property
    def timeout(self) -> timedelta:
        return self.underlying_store.timeout

    def set_timeout(self, timeout: timedelta) -> None:
        self.underlying_store.set_timeout(timeout)

    def clone(self) -> Store:
        return PrefixStore(self._prefix[:-1], self.underlying_store.clone())

    def _answer(self, request: list[Any], patience: float) -> Any:
        name, keys, values = request
        answer = self.underlying_store._answer([name, [self._prefix + key for key in keys], values], patience)
        if name == "keys":
            return [key.removeprefix(self._prefix) for key in answer if key.startswith(self._prefix)]
        return answer
