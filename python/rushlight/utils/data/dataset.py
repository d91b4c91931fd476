"""Collections of samples, and ways to cut and join them."""

from __future__ import annotations

import math
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

from rushlight import _C
from rushlight._C import Generator, Tensor, default_generator

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

_Sample = TypeVar("_Sample", covariant=True)


class Dataset(Generic[_Sample]):
    """Samples by position. A subclass defines `__getitem__`, and usually `__len__`.

    It may also define `__getitems__(indices)`, which a loader then calls for the list of a whole batch's samples.
    """

    def __getitem__(self, index: Any) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__")

    def __add__(self, other: Dataset[_Sample]) -> Dataset[_Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Sample], Iterable[_Sample]):
    """A stream of samples. A subclass defines `__iter__`, and shares the work among workers by `get_worker_info`."""

    def __add__(self, other: Dataset[_Sample]) -> Dataset[_Sample]:
        return ChainDataset([self, other])


def _common_length(owner: object, parts: Iterable[Any]) -> int:
    lengths = [len(part) for part in parts]
    if len(set(lengths)) != 1:
        raise ValueError(f"{type(owner).__name__} needs one or more parts of the same length, not lengths {lengths}")
    return lengths[0]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is the tuple of each tensor's row `i`."""

    def __init__(self, *tensors: Tensor) -> None:
        _common_length(self, tensors)
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])

    def _native_batch(self, indices: list[int]) -> list[Tensor] | None:
        if not all(isinstance(tensor, Tensor) and tensor.layout == _C.strided for tensor in self.tensors):
            return None
        rows = _C.tensor(indices, device="cpu")
        return [tensor.index_select(0, rows.to(tensor.device)).contiguous() for tensor in self.tensors]


class StackDataset(Dataset[Any]):
    """Datasets side by side. A sample is a tuple of theirs, or a dict if they were given by keyword."""

    def __init__(self, *args: Dataset[Any], **kwargs: Dataset[Any]) -> None:
        if args and kwargs:
            raise ValueError("StackDataset takes its datasets either by position or by keyword, not both")
        self._length = _common_length(self, args or kwargs.values())
        self.datasets = args or kwargs

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: part[index] for name, part in self.datasets.items()}
        return tuple(part[index] for part in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[_Sample]):
    """Datasets end to end."""

    def __init__(self, datasets: Iterable[Dataset[_Sample]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset needs at least one dataset")
        if any(isinstance(part, IterableDataset) for part in self.datasets):
            raise TypeError("ConcatDataset cannot index an IterableDataset: use ChainDataset")
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> _Sample:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} samples")
        position = index % len(self)
        part = bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - self.cumulative_sizes[part - 1] if part else position]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """Streams, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets: Iterable[Any] = datasets

    def _streams(self) -> Iterator[Any]:
        for part in self.datasets:
            if not isinstance(part, IterableDataset):
                raise TypeError(f"ChainDataset joins IterableDatasets, not a {type(part).__name__}: use ConcatDataset")
            yield part

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class Subset(Dataset[_Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: int | list[int]) -> _Sample:
        return self.dataset[[self.indices[one] for one in index] if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: list[int]) -> list[_Sample]:
        together = getattr(self.dataset, "__getitems__", None)
        if callable(together) and type(self).__getitem__ is Subset.__getitem__:
            return together([self.indices[index] for index in indices])
        return [self[index] for index in indices]

    def __len__(self) -> int:
        return len(self.indices)


def _counts_from_fractions(fractions: Sequence[float], total: int) -> list[int]:
    if not all(0 <= fraction <= 1 for fraction in fractions):
        raise ValueError(f"random_split: fractions must lie between 0 and 1, not {list(fractions)}")
    counts = [math.floor(total * fraction) for fraction in fractions]
    for extra in range(total - sum(counts)):
        counts[extra % len(counts)] += 1
    if 0 in counts:
        warnings.warn(f"random_split: part {counts.index(0)} gets none of the {total} samples", stacklevel=3)
    return counts


def random_split(
    dataset: Dataset[_Sample], lengths: Sequence[int | float], generator: Generator | None = default_generator
) -> list[Subset[_Sample]]:
    """Deals the samples at random into subsets. `lengths` are counts, or fractions that add up to 1."""
    total = len(dataset)  # type: ignore[arg-type]
    counts = _counts_from_fractions(lengths, total) if math.isclose(sum(lengths), 1) else lengths
    if sum(counts) != total or any(count < 0 or count != int(count) for count in counts):
        raise ValueError(f"random_split: lengths {list(lengths)} do not divide up the dataset's {total} samples")
    order = _C.randperm(total, generator=generator, device="cpu").tolist()
    ends = list(accumulate(map(int, counts)))
    return [Subset(dataset, order[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
