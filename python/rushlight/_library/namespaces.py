"""The objects under `ops`: namespaces, and operators with all their overloads."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from rushlight._library import aten
from rushlight._library.operators import OPERATORS, Operator, OpOverload


def _overloads(name: str) -> Mapping[str, OpOverload]:
    return aten.overloads(name.removeprefix("aten::")) if name.startswith("aten::") else OPERATORS.get(name, {})


class OpOverloadPacket:
    """An operator, such as `ops.aten.add`. A call goes to the first overload that fits."""

    def __init__(self, name: str) -> None:
        self._qualified_op_name, self.__name__ = name, name.partition("::")[2]

    def overloads(self) -> list[str]:
        return list(_overloads(self._qualified_op_name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.overloads())

    def __getattr__(self, name: str) -> OpOverload:
        if (found := _overloads(self._qualified_op_name).get(name)) is None:
            raise AttributeError(f"the operator {self} has no overload {name!r} in rushlight, only {self.overloads()}")
        return found

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        overloads, refusals = list(_overloads(self._qualified_op_name).values()), []
        for overload in overloads:
            if len(overloads) > 1 and isinstance(overload, Operator):
                try:
                    overload._schema.bind(args, kwargs)
                except RuntimeError as refusal:
                    refusals.append(f"\n  {refusal}")
                    continue
            return overload(*args, **kwargs)
        raise RuntimeError(f"no overload of {self} takes these arguments{''.join(refusals)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return packet, (self._qualified_op_name,)

    def __str__(self) -> str:
        return self._qualified_op_name.replace("::", ".")

    def __repr__(self) -> str:
        return f"<OpOverloadPacket(op='{self}')>"


@cache
def packet(name: str) -> OpOverloadPacket:
    return OpOverloadPacket(name)


class Namespace:
    """The operators whose names start with `name::`. It has exactly those that can be called."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> OpOverloadPacket:
        if name.startswith("__") or not _overloads(f"{self.__name__}::{name}"):
            owner = vars(self).get("__name__")
            why = "is not implemented in rushlight" if owner == "aten" else "has not been defined"
            raise AttributeError(f"the operator {owner}::{name} {why}")
        return packet(f"{self.__name__}::{name}")

    def __dir__(self) -> list[str]:
        start = f"{self.__name__}::"
        defined = [name.removeprefix(start) for name in OPERATORS if name.startswith(start)]
        return [name for name in (aten.NAMES if start == "aten::" else defined) if hasattr(self, name)]

    def __iter__(self) -> Iterator[str]:
        return iter(dir(self))

    def __repr__(self) -> str:
        return f"<the operators of {self.__name__}>"


@cache
def namespace(name: str) -> Namespace:
    return Namespace(name)
