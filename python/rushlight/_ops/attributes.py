"""Questions about a tensor, its derived properties, and Python's protocols."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.frames import warn
from rushlight._tensor.storage import TypedStorage, UntypedStorage

from ._common import Dims, Number, Operand, answer, unpacked
from ._define import in_place_method, operation, view_property
from .shapes import adjoint, transposed_matrices

__all__ = [
    "get_device",
    "is_complex",
    "is_floating_point",
    "is_inference",
    "is_same_size",
    "is_signed",
    "is_tensor",
    "numel",
    "resize_as_",
]


def is_tensor(obj: Any) -> TypeGuard[Tensor]:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


@operation()
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


@operation()
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
    return input.is_floating_point()


@operation(method=True)
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one."""
    return input.dtype.is_complex


@operation(method=True)
def is_inference(input: Tensor) -> bool:
    """Always False: a tensor created under `inference_mode` is an ordinary tensor, and can be saved for backward."""
    return False


@operation(method=True)
def is_signed(input: Tensor) -> bool:
    """Whether the dtype holds negative numbers."""
    return input.dtype.is_signed


@operation(method=True)
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    return input.size() == other.size()


@operation(method=True)
def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, or -1 if it is not on a GPU."""
    return -1 if (index := input.device.index) is None else index


@operation(method=True)
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether the two have the same storage, offset, shape and strides."""
    first, second = ((_C.storage_state(x)[0], x.storage_offset(), x.shape, x.stride()) for x in (input, tensor))
    return first == second


@operation(method=True)
def dim_order(input: Tensor, *, ambiguity_check: bool | list[_C.memory_format] = False) -> tuple[int, ...]:
    """The dimensions in memory order, outermost first. An expanded dimension keeps its position.

    With `ambiguity_check`, it raises an error if the strides allow several orders. A list names the memory formats that
    may resolve the ambiguity.
    """
    if not isinstance(ambiguity_check, bool | list):
        raise TypeError(f"ambiguity_check must be a bool or a list of memory formats, not {ambiguity_check!r}")
    strides = input.stride()
    if ambiguity_check is not False and input.ndim > 1 and (1 in input.shape or len({0, *strides}) <= input.ndim):
        formats = (_C.contiguous_format, _C.channels_last, _C.channels_last_3d)
        fitting = [form for form in formats if input.is_contiguous(memory_format=form)]
        if ambiguity_check is True or len(fitting) != 1 or fitting[0] not in ambiguity_check:
            raise RuntimeError(f"shape {list(input.shape)} with strides {list(strides)} has no unique dim order")
    stored = (dim for dim, stride in enumerate(strides) if stride)
    ordered = iter(sorted(stored, key=lambda dim: (-strides[dim], -input.shape[dim])))
    return tuple(next(ordered) if stride else dim for dim, stride in enumerate(strides))


@operation(method=True, aliases="input")
def resize(input: Tensor, *sizes: Dims) -> Tensor:
    """A deprecated alias of `reshape`."""
    warn("resize and resize_as are deprecated: use reshape", UserWarning)
    return input.contiguous().view(unpacked(sizes))


@operation(method=True, aliases="input")
def resize_as(input: Tensor, tensor: Tensor) -> Tensor:
    """A deprecated alias of `reshape_as`."""
    return resize(input, tensor.shape)


@in_place_method()
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: _C.memory_format | None = None) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return input.resize_(the_template.shape, memory_format=memory_format)


@operation(method=True, writes="input", aliases="input source")
def set_(
    input: Tensor,
    source: Tensor | UntypedStorage | TypedStorage | None = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Makes this tensor share the memory of `source`, with its layout or the given one. No `source` empties it."""
    if source is None:
        source = input.new_empty(0)
    elif isinstance(source, UntypedStorage):
        source = TypedStorage(wrap_storage=source, dtype=input.dtype)
    if isinstance(source, TypedStorage):
        source = source._vector()
    if (source.dtype, source.device) != (input.dtype, input.device):
        raise RuntimeError(f"the source must be {input.dtype} on {input.device}, not {source.dtype} on {source.device}")
    if _C.is_grad_enabled() and (input.requires_grad or source.requires_grad):
        raise RuntimeError("this operation has no derivative, so call it under no_grad()")
    if size is not None:
        steps = stride or [math.prod(size[dim + 1 :]) for dim in range(len(size))]
        offset, storage = source.storage_offset() + storage_offset, source.untyped_storage()
        end = offset + 1 + sum((count - 1) * step for count, step in zip(size, steps, strict=False))
        if 0 not in size and end * input.itemsize > storage.nbytes() and storage.resizable():
            storage.resize_(end * input.itemsize)
        source = source.as_strided(size, steps, offset)
    input.data = source
    return input


def _replace_each(function: Callable[..., Number], input: Tensor, *others: Tensor) -> Tensor:
    for tensor in (input, *others):
        if tensor.requires_grad:
            raise RuntimeError("this operation has no derivative, so detach() the tensor first")
        if tensor.dtype != input.dtype:
            raise TypeError(f"the tensors must have the same dtype, not {input.dtype} and {tensor.dtype}")
    results = [*map(function, *(tensor.expand(input.shape).reshape(-1).tolist() for tensor in (input, *others)))]
    return input.copy_(_C.tensor(results, dtype=input.dtype, device="cpu").view(input.shape))


@in_place_method()
def apply_(input: Tensor, callable: Callable[[Any], Number]) -> Tensor:
    """Replace each element by the result of a Python function, which is slow."""
    return _replace_each(callable, input)


@in_place_method()
def map_(input: Tensor, other: Tensor, callable: Callable[[Any, Any], Number]) -> Tensor:
    """`apply_`, with the matching element of `other` as the second argument."""
    return _replace_each(callable, input, other)


@in_place_method()
def map2_(input: Tensor, x: Tensor, y: Tensor, callable: Callable[[Any, Any, Any], Number]) -> Tensor:
    """`apply_`, with the matching elements of `x` and `y` as further arguments."""
    return _replace_each(callable, input, x, y)


@in_place_method()
def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Fills the main diagonal in place. With `wrap`, a tall matrix's diagonal restarts after a gap of one row."""
    if input.ndim < 2 or (input.ndim > 2 and any(size != input.shape[0] for size in input.shape)):
        raise RuntimeError(
            f"expected a matrix, or a tensor whose dimensions all have the same size, not shape {list(input.shape)}"
        )
    if wrap and input.ndim == 2:
        rows = _C.arange(input.shape[0], device=input.device).unsqueeze(1) % (input.shape[1] + 1)
        return input.masked_fill_(rows == _C.arange(input.shape[1], device=input.device), fill_value)
    diagonal = input
    while diagonal.ndim > 1:
        diagonal = diagonal.diagonal()
    diagonal.fill_(fill_value)
    return input


@operation(method=True)
def __contains__(input: Tensor, element: Operand) -> bool:
    """Whether any element equals `element`."""
    if not isinstance(element, (Tensor, int, float)) and not hasattr(element, "__float__"):
        raise RuntimeError(f"the left operand of `in` must be a tensor or a number, not {type(element).__name__}")
    return answer(input.eq(element).any())


@operation(method=True)
def __reversed__(input: Tensor) -> Tensor:
    """A copy with dimension 0 reversed."""
    return input.flip(0)


def _reversed_dimensions(input: Tensor) -> Tensor:
    """A view with the dimensions in reverse order."""
    return input.t() if input.ndim == 2 else input.permute(list(range(input.ndim))[::-1])


def _transposed_matrix(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim > 2:
        raise RuntimeError(f"expected a matrix, not shape {list(input.shape)}; for a batch use mH")
    return adjoint(input)


def _nbytes(input: Tensor) -> int:
    """The number of bytes that the elements take up."""
    return input.numel() * input.element_size()


def _is_sparse_csr(input: Tensor) -> bool:
    """Whether the layout is `sparse_csr`."""
    return input.layout == _C.sparse_csr


def _never(input: Tensor) -> bool:
    """False, since there are no tensors of this kind."""
    return False


view_property("T", _reversed_dimensions)
view_property("mT", transposed_matrices)
view_property("H", _transposed_matrix)
view_property("mH", adjoint)

_PROPERTIES: dict[str, Callable[[Tensor], Any]] = {
    "itemsize": Tensor.element_size,
    "nbytes": _nbytes,
    **dict.fromkeys(("is_mps", "is_xpu", "is_nested", "is_quantized"), _never),
    "is_sparse_csr": _is_sparse_csr,
}
for _name, _getter in _PROPERTIES.items():
    setattr(Tensor, _name, property(_getter))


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
