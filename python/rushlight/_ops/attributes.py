"""Questions about a tensor, its derived properties, and Python's protocols."""

from collections.abc import Callable
from typing import Any, TypeGuard

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.frames import warn

from ._common import Dims, Operand, returned_bool, unpack_varargs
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
    return input.contiguous().view(unpack_varargs(sizes))


@operation(method=True, aliases="input")
def resize_as(input: Tensor, tensor: Tensor) -> Tensor:
    """A deprecated alias of `reshape_as`."""
    return resize(input, tensor.shape)


@in_place_method()
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: _C.memory_format | None = None) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return input.resize_(the_template.shape, memory_format=memory_format)


@operation(method=True)
def __contains__(input: Tensor, element: Operand) -> bool:
    """Whether any element equals `element`."""
    if not isinstance(element, (Tensor, int, float)) and not hasattr(element, "__float__"):
        raise RuntimeError(f"the left operand of `in` must be a tensor or a number, not {type(element).__name__}")
    return returned_bool(input.eq(element).any())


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
