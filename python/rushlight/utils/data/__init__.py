"""Collections of samples."""

from typing import Generic, TypeVar

__all__ = ["Dataset"]

_Sample = TypeVar("_Sample", covariant=True)


class Dataset(Generic[_Sample]):
    """Samples by position. A subclass defines `__getitem__`, and usually `__len__`."""

    def __getitem__(self, index: int) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__")
