"""What a communication hook is given."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight._C import Tensor


def parts_of(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [part.view(x.shape) for part, x in zip(flat.split([x.numel() for x in tensors]), tensors, strict=True)]


class GradBucket:
    """This rank's gradients of some parameters, one after the other in a vector, and not yet divided."""

    __module__ = "rushlight.distributed"

    def __init__(self, index: int, buffer: Tensor, parameters: Sequence[Tensor], is_last: bool) -> None:
        self._index, self._buffer, self._parameters, self._is_last = index, buffer, parameters, is_last

    def index(self) -> int:
        """Its number within the backward pass."""
        return self._index

    def buffer(self) -> Tensor:
        """The vector."""
        return self._buffer

    def set_buffer(self, buffer: Tensor) -> None:
        """Replace the vector."""
        self._buffer = buffer

    def gradients(self) -> list[Tensor]:
        """Views of the vector, in the parameters' shapes."""
        return parts_of(self._buffer, self._parameters)

    def parameters(self) -> list[Tensor]:
        """The parameters whose gradients it holds."""
        return list(self._parameters)

    def is_last(self) -> bool:
        """Whether no other is expected in this backward pass."""
        return self._is_last
