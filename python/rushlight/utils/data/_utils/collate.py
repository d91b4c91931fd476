"""Turning a list of samples into a batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import rushlight as rl
from rushlight._C import Tensor

_TEXT = (str, bytes)
_NUMPY = (np.ndarray, np.generic)
_NUMBER_KINDS = "biufc"


def _mapping_like(model: Mapping[Any, Any], entries: dict[Any, Any]) -> Any:
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(entries)  # type: ignore[call-arg]
        twin = copy.copy(model)
        twin.update(entries)
        return twin
    except TypeError:
        return entries


def _sequence_like(model: Sequence[Any], items: list[Any]) -> Any:
    """As in PyTorch, a plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    if isinstance(model, list) and type(model) is not list:
        twin = copy.copy(model)
        twin[:] = items
        return twin
    try:
        return type(model)(items)  # type: ignore[call-arg]
    except TypeError:
        return items


def _map_parts(function: Any, value: Any) -> Any:
    if isinstance(value, Mapping):
        return _mapping_like(value, {key: function(part) for key, part in value.items()})
    if isinstance(value, Sequence) and not isinstance(value, _TEXT):
        return _sequence_like(value, [function(part) for part in value])
    return value


def default_convert(data: Any) -> Any:
    """Makes tensors of the NumPy arrays and numbers in one sample. A loader without batching uses it."""
    if isinstance(data, _NUMPY) and data.dtype.kind in _NUMBER_KINDS:
        return rl.as_tensor(data)
    return _map_parts(default_convert, data)


def pinned(batch: Any) -> Any:
    """The batch with its tensors, and anything else that has a `pin_memory` method, in page-locked memory."""
    return batch.pin_memory() if hasattr(batch, "pin_memory") else _map_parts(pinned, batch)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers along a new first dimension, within any nesting of dicts, lists and tuples.

    Python floats become float64, and strings stay strings.
    """
    if len(batch) == 0:
        raise ValueError("default_collate: the batch is empty")
    first = batch[0]
    if isinstance(first, Tensor):
        return rl.stack(list(batch))
    if isinstance(first, _TEXT):
        return batch
    if isinstance(first, np.ndarray) and first.dtype.kind in _NUMBER_KINDS:
        return rl.stack([rl.as_tensor(array) for array in batch])
    if isinstance(first, float):
        return rl.tensor(batch, dtype=rl.float64)
    if isinstance(first, int | np.number | np.bool_):
        return rl.tensor(batch)
    if isinstance(first, Mapping):
        return _mapping_like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"default_collate: each sample should be of equal size, but their lengths are {sorted(lengths)}:"
                " pad them in a collate_fn"
            )
        return _sequence_like(first, [default_collate(column) for column in zip(*batch, strict=True)])
    found = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else type(first)
    raise TypeError(
        f"default_collate: a batch must contain tensors, NumPy arrays, numbers, strings, dicts or lists; found {found}."
        " Convert it in the dataset (an image with ToTensor), or pass a collate_fn"
    )
