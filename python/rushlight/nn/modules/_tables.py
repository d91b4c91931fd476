"""Dictionaries that keep their module up to date, so that reading `self.weight` or calling it needs no search."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any, Self
from weakref import ref


class Table(dict[Any, Any]):
    """A dictionary that tells its owner of each write. It holds the owner weakly, so the two form no cycle."""

    __slots__ = ("__weakref__", "owner")

    def __init__(self, owner: Any) -> None:
        self.owner = ref(owner)

    def report(self, owner: Any, key: Any) -> None:
        """Bring `owner` up to date after `key` was set or removed."""
        raise NotImplementedError

    def __setitem__(self, key: Any, value: Any) -> None:
        dict.__setitem__(self, key, value)
        if (owner := self.owner()) is not None:
            self.report(owner, key)

    def __delitem__(self, key: Any) -> None:
        dict.__delitem__(self, key)
        if (owner := self.owner()) is not None:
            self.report(owner, key)

    # dict's own versions of the methods below would bypass the two above.
    update = MutableMapping.update
    setdefault = MutableMapping.setdefault
    clear = MutableMapping.clear

    def pop(self, key: Any, *default: Any) -> Any:
        if key not in self:
            return dict.pop(self, key, *default)
        value = self[key]
        del self[key]
        return value

    def popitem(self) -> tuple[Any, Any]:
        if not self:
            raise KeyError("the dictionary is empty")
        key = next(reversed(self))
        return key, self.pop(key)

    def __ior__(self, other: Any) -> Self:  # type: ignore[misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        owner = self.owner()
        maker = (dict, ()) if owner is None else (type(self), (owner,))
        return *maker, None, None, iter(self.items())


class Members(Table):
    """A module's parameters, buffers or children. Each is also a plain attribute of the module."""

    __slots__ = ()

    def report(self, owner: Any, key: str) -> None:
        if key in self:
            owner.__dict__[key] = self[key]
        else:
            owner.__dict__.pop(key, None)


class Hooks(Table):
    """A module's hooks of one kind, in the order in which they run."""

    __slots__ = ()

    def report(self, owner: Any, key: Any) -> None:
        owner._hooks_changed()
