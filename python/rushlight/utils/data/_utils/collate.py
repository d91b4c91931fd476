"""Turning a list of samples into a batch."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from rushlight import _C
from rushlight._C import Tensor

_TEXT = (str, bytes)
_NUMPY = (np.ndarray, np.generic)
_NUMBER_KINDS = "biufc"

# Scripts import these two for their own variants of `default_collate`.
np_str_obj_array_pattern = re.compile("[OSUa]")
default_collate_err_msg_format = (
    "default_collate: a batch must contain tensors, NumPy arrays, numbers, strings, dicts or lists; found {}."
    " Convert it in the dataset (an image with ToTensor), or pass a collate_fn"
)

_Rules = dict[Any, Callable[..., Any]] | None


def _mapping_like(model: Mapping[Any, Any], entries: dict[Any, Any]) -> Any:
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(entries)  # type: ignore[call-arg]
        copied = copy.copy(model)
        copied.update(entries)
        return copied
    except TypeError:
        return entries


def _sequence_like(model: Sequence[Any], items: list[Any]) -> Any:
    """As in PyTorch, a plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    if isinstance(model, list) and type(model) is not list:
        copied = copy.copy(model)
        copied[:] = items
        return copied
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
        return _C.as_tensor(data)
    return _map_parts(default_convert, data)


def collate(batch: Sequence[Any], *, collate_fn_map: _Rules = None) -> Any:
    """Collates by the rule for the first sample's type, or else for a base of it, or else part by part."""
    if len(batch) == 0:
        raise ValueError("default_collate: the batch is empty")
    first, rules = batch[0], collate_fn_map or {}
    rule = rules.get(type(first)) or next((rules[kind] for kind in rules if isinstance(first, kind)), None)
    if rule is not None:
        return rule(batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        columns = {key: [sample[key] for sample in batch] for key in first}
        return _mapping_like(first, {key: collate(column, collate_fn_map=rules) for key, column in columns.items()})
    if not isinstance(first, Sequence) or isinstance(first, str):
        raise TypeError(default_collate_err_msg_format.format(type(first)))
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(
            f"default_collate: each sample should be of equal size, but their lengths are {sorted(lengths)}:"
            " pad them in a collate_fn"
        )
    return _sequence_like(first, [collate(column, collate_fn_map=rules) for column in zip(*batch, strict=True)])


def collate_tensor_fn(batch: Sequence[Any], *, collate_fn_map: _Rules = None) -> Any:
    return _C.stack(list(batch))


def collate_numpy_array_fn(batch: Sequence[Any], *, collate_fn_map: _Rules = None) -> Any:
    if batch[0].dtype.kind not in _NUMBER_KINDS:
        raise TypeError(default_collate_err_msg_format.format(f"an array of {batch[0].dtype}"))
    return collate([_C.as_tensor(array) for array in batch], collate_fn_map=collate_fn_map)


def collate_float_fn(batch: Sequence[Any], *, collate_fn_map: _Rules = None) -> Any:
    return _C.tensor(batch, dtype=_C.float64)


def collate_int_fn(batch: Sequence[Any], *, collate_fn_map: _Rules = None) -> Any:
    return _C.tensor(batch)


collate_numpy_scalar_fn = collate_int_fn


def collate_str_fn(batch: Sequence[Any], *, collate_fn_map: _Rules = None) -> Any:
    return batch


default_collate_fn_map: dict[Any, Callable[..., Any]] = {
    Tensor: collate_tensor_fn,
    np.ndarray: collate_numpy_array_fn,
    float: collate_float_fn,
    (np.bool_, np.number): collate_numpy_scalar_fn,
    int: collate_int_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
}
_USUAL_RULES = dict(default_collate_fn_map)


def has_usual_rules() -> bool:
    """Whether `default_collate` still treats tensors and numbers as a dataset's native batches assume."""
    return _USUAL_RULES.items() <= default_collate_fn_map.items()


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers along a new first dimension, within any nesting of dicts, lists and tuples.

    Python floats become float64, and strings stay strings.
    """
    return collate(batch, collate_fn_map=default_collate_fn_map)
