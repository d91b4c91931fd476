"""The arguments of a call as a graph stores them. This follows the conversions in the bindings' `arguments.rs`."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.jit._symbols import Symbol
from rushlight.jit._values import Value, dtype_name, paused

if TYPE_CHECKING:
    from rushlight.jit._recorder import Recorder

_BUILTIN_TYPES = {complex: "complex128", float: "float64", int: "int64", bool: "bool"}


class Listed(list[int]):
    """A vector's values on their way to an operation that takes a list, which in the graph reads the vector."""

    def __init__(self, tensor: Tensor) -> None:
        with paused():
            super().__init__(tensor.tolist())
        self.tensor = tensor


def values_in(stored: Any) -> Iterator[Value]:
    if isinstance(stored, Value):
        yield stored
    elif isinstance(stored, list | dict):
        for item in stored.values() if isinstance(stored, dict) else stored:
            yield from values_in(item)


def _is_number(item: Any) -> bool:
    return isinstance(item, int | float | complex) or any(base.__name__ == "generic" for base in type(item).__mro__)


def number(recorder: Recorder, item: Any) -> Any:
    if isinstance(item, Tensor):
        item = recorder.measure(item, "item", None, item.item())
    if isinstance(item, Symbol):
        if item._recorder() is recorder:
            return item._value
        item = item._number
    if not isinstance(item, int | float | complex):
        item = item.item() if _is_number(item) else operator.index(item)
    if isinstance(item, complex):
        return {"real": number(recorder, item.real), "imag": number(recorder, item.imag)}
    if isinstance(item, float):
        return float(item) if math.isfinite(item) else repr(float(item))
    return item if isinstance(item, bool) else int(item)


def _index(recorder: Recorder, item: Any) -> Any:
    if item is None or item is ...:
        return item and "..."
    if isinstance(item, slice):
        return [None if end is None else _bound(number(recorder, end)) for end in (item.start, item.stop, item.step)]
    if isinstance(item, Tensor):
        return recorder.value_of(item)
    if _is_number(item) or not hasattr(item, "__len__"):
        return number(recorder, item)
    listed = recorder.tensor(item, None, None, False)
    is_untyped = listed.numel() == 0 and listed.is_floating_point()
    return recorder.value_of(listed.long() if is_untyped else listed)


def _bound(end: Any) -> Any:
    return end if isinstance(end, Value) else max(-(1 << 63), min(int(end), (1 << 63) - 1))


def stored_form(recorder: Recorder, kind: str, item: Any) -> Any:
    """JSON's types, with a `Value` for whatever the graph computes."""
    if item is None and kind != "Indices":
        return None
    match kind:
        case "Tensor" | "TensorOrNumber" if isinstance(item, Tensor):
            return recorder.value_of(item)
        case "TensorOrNumber" if not _is_number(item):
            return recorder.value_of(recorder.tensor(item, None, None, False))
        case "Bool" | "Int" | "Float" | "Scalar" | "TensorOrNumber":
            return number(recorder, item)
        case "Ints" | "Sizes" if isinstance(item, Listed):
            return recorder.value_of(item.tensor)
        case "Ints" | "Sizes":
            return [number(recorder, size) for size in (item if isinstance(item, tuple | list) else (item,))]
        case "Tensors":
            return [recorder.value_of(tensor) for tensor in item]
        case "Indices":
            is_tuple = isinstance(item, list) and len(item) < 32 and not all(map(_is_number, item))
            return [_index(recorder, entry) for entry in (item if is_tuple or isinstance(item, tuple) else (item,))]
        case "Text":
            return str(item)
        case "DType":
            return _BUILTIN_TYPES.get(item) or dtype_name(item)
        case "MemoryFormat":
            return repr(item).removeprefix("torch.")
        case "Device":
            return None  # wherever the model runs
        case "Generator" if item is _C.default_generator:
            return None
    raise recorder.cannot_record(f"an argument that is a {kind}")
