"""Splitting a batch among devices and joining the results, through tuples, lists and dictionaries."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C, cuda
from rushlight._C import Tensor
from rushlight.nn.utils.rnn import PackedSequence

Device = int | str | _C.device


def as_device(device: Device) -> _C.device:
    """With its index. A number is a GPU's, and -1 is the CPU."""
    if isinstance(device, int):
        return _C.device("cpu") if device == -1 else _C.device("cuda", device)
    found = _C.device(device)
    return _C.device("cuda", cuda.current_device()) if found.type == "cuda" and found.index is None else found


def map_tensors(function: Callable[..., Any], *values: Any) -> Any:
    """The first value, with `function` of the corresponding tensors of all values in the place of each tensor.

    A container without tensors is passed on itself, so that the callee can fill it.
    """
    first = values[0]
    if isinstance(first, Tensor):
        return function(*values)
    is_record = dataclasses.is_dataclass(first) and not isinstance(first, type | dict)
    if not is_record and not isinstance(first, tuple | list | dict):
        if not all(value is first or (value == first) is True for value in values):
            raise TypeError(
                f"gather: the devices returned different {type(first).__name__}s: only tensors can be gathered"
            )
        return first
    tables: list[dict[Any, Any]] = [
        {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if is_record
        else (value if isinstance(value, dict) else dict(enumerate(value)))
        for value in values
    ]
    if any(table.keys() != tables[0].keys() for table in tables):
        raise ValueError(f"gather: the devices returned {type(first).__name__}s of different lengths or keys")
    mapped = {key: map_tensors(function, *(table[key] for table in tables)) for key in tables[0]}
    if all(mapped[key] is entry for key, entry in tables[0].items()):
        return first
    if isinstance(first, tuple):
        return type(first)(*mapped.values()) if hasattr(first, "_fields") else type(first)(mapped.values())
    result = copy.copy(first)
    for key, entry in mapped.items():
        if is_record:
            object.__setattr__(result, key, entry)
        else:
            result[key] = entry
    return result


def moved(value: Any, device: _C.device) -> Any:
    """`value` with its tensors on `device`."""
    return map_tensors(lambda tensor: tensor if tensor.device == device else tensor.to(device), value)


def scatter(inputs: Any, target_gpus: Sequence[Device], dim: int = 0) -> list[Any]:
    """Splits every tensor in `inputs` into one chunk for each device. A small batch uses fewer devices."""
    devices, chunks = [as_device(device) for device in target_gpus], {}

    def split(tensor: Tensor) -> Tensor:
        chunks[id(tensor)] = tensor.chunk(len(devices), dim) if tensor.dim() else ()
        return tensor

    if isinstance(inputs, PackedSequence):
        raise TypeError("scatter: a PackedSequence cannot be split: pass the padded batch, and pack it in forward")
    map_tensors(split, inputs)
    counts = {len(parts) for parts in chunks.values() if parts}
    if len(counts) > 1:
        raise ValueError(f"scatter: the tensors' sizes in dimension {dim} give different numbers of chunks")

    def share(place: int) -> Any:
        return map_tensors(lambda x: (chunks[id(x)][place] if x.dim() else x).to(devices[place]), inputs)

    return [share(place) for place in range(counts.pop() if counts else len(devices))]


def gather(outputs: Sequence[Any], target_device: Device, dim: int = 0) -> Any:
    """Concatenates the devices' outputs along `dim` on one device. Scalars are stacked into a vector."""
    device = as_device(target_device)

    def join(*parts: Tensor) -> Tensor:
        here = [part.to(device) for part in parts]
        return _C.cat(here, dim) if here[0].dim() else _C.stack(here)

    return map_tensors(join, *outputs)
