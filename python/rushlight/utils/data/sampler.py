"""Orders in which to visit a dataset. From the same seed they are PyTorch's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

from rushlight import _C, _ops
from rushlight._C import Generator

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_Index = TypeVar("_Index", covariant=True)
_Item = TypeVar("_Item")

# How many draws with replacement are made at a time. It decides how they interleave with others from one generator.
_DRAWS_AT_ONCE = 32


def _draw_seed(generator: Generator | None) -> int:
    return int(_C.empty((), dtype=_C.int64, device="cpu").random_(generator=generator))


def _positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value <= 0:
        raise ValueError(f"{name} should be a positive integer, not {value!r}")
    return int(value)


def _batches(items: Iterable[_Item], size: int, drop_last: bool) -> Iterator[list[_Item]]:
    remaining = iter(items)
    while len(batch := list(islice(remaining, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def _count_batches(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


class Sampler(Generic[_Index]):
    """An order of indices. A subclass defines `__iter__`, and usually `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        pass

    def __iter__(self) -> Iterator[_Index]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__")


class SequentialSampler(Sampler[int]):
    """0, 1, 2 and so on."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """A new permutation each time, or independent draws with `replacement`. `num_samples` may exceed the dataset."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"replacement should be True or False, not {replacement!r}")
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        if len(data_source) == 0:
            raise ValueError("the dataset is empty, so there is nothing to shuffle (num_samples=0)")
        _positive("num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        generator = Generator().manual_seed(_draw_seed(None)) if self.generator is None else self.generator
        run = _DRAWS_AT_ONCE if self.replacement else size
        full_runs, rest = divmod(self.num_samples, run)
        # The last permutation is drawn even if none of it is used, which leaves the generator where PyTorch does.
        for number in range(full_runs + 1):
            count = run if number < full_runs else rest
            if self.replacement:
                yield from _ops.randint(size, (count,), generator=generator, device="cpu").tolist()
            elif count or self.generator is not None:
                yield from _C.randperm(size, generator=generator, device="cpu")[:count].tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new order each time."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in _C.randperm(len(self), generator=self.generator, device="cpu").tolist():
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws index `i` with a probability in proportion to `weights[i]`."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        if not isinstance(replacement, bool):
            raise ValueError(f"replacement should be True or False, not {replacement!r}")
        self.weights = _C.as_tensor(weights, dtype=_C.float64, device="cpu")
        if self.weights.dim() != 1:
            raise ValueError(f"weights should be one number a sample, not of shape {list(self.weights.shape)}")
        self.num_samples = _positive("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from _ops.multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Cuts another sampler's indices into lists. `drop_last` leaves out a short one at the end."""

    def __init__(self, sampler: Sampler[int] | Iterable[int], batch_size: int, drop_last: bool) -> None:
        if not isinstance(drop_last, bool):
            raise ValueError(f"drop_last should be True or False, not {drop_last!r}")
        self.sampler, self.batch_size, self.drop_last = sampler, _positive("batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return _batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return _count_batches(len(self.sampler), self.batch_size, self.drop_last)  # type: ignore[arg-type]
