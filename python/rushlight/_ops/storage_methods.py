"""Methods about where a tensor's memory is: shared, pinned, or in use by a stream."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._define import operation


@operation(method=True, aliases="input")
def share_memory_(input: Tensor) -> Tensor:
    """Moves the storage, which all views share, to shared memory. Returns this tensor."""
    from rushlight._tensor.sharing import share

    share([input])
    return input


@operation(method=True)
def is_shared(input: Tensor) -> bool:
    """Whether the storage is in shared memory."""
    return _C.shared_mapping(input) is not None


@operation(method=True)
def is_pinned(input: Tensor) -> bool:
    """Whether the tensor is in pinned (page-locked) memory, which allows fast copies to a GPU."""
    return _C.is_pinned_tensor(input)


@operation(method=True, aliases="input")
def pin_memory(input: Tensor) -> Tensor:
    """A copy in pinned (page-locked) memory, or the tensor itself if it is already pinned."""
    return _C.pinned_tensor(input)


@operation(method=True)
def record_stream(input: Tensor, stream: Any) -> None:
    """Marks the tensor as in use by `stream`, so that its memory is not reused until the stream's work is done."""
    _C.cuda_record_stream(input, stream._id)
