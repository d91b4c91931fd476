"""What takes a float weight's place: a module that holds the integers, and is passed to functions like a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

from rushlight import _C
from rushlight._C import Size, Tensor
from rushlight.nn import Module
from rushlight.utils._pytree import tree_map_only

FLOAT_TYPES = (_C.float32, _C.bfloat16, _C.float16)
_OPERATORS = "add sub mul truediv matmul pow".split()
_WRITING_OPERATORS = ("__setitem__", *(f"__i{name}__" for name in _OPERATORS))


class QuantizedWeight(Module):
    """A frozen, quantised weight. It has the `shape`, `dtype` and `device` of the tensor that it replaces.

    A function that has an integer kernel uses it. Any other function gets the result of `dequantize()`, and an in-place
    one raises an error. The integers and scales are buffers, so they are saved, moved and traced with the model.
    """

    __module__ = "rushlight.quantization"

    shape: Size
    dtype: _C.dtype
    requires_grad, grad, grad_fn, is_leaf, is_sparse, layout = False, None, None, True, False, _C.strided

    def __init__(self, shape: Sequence[int], dtype: _C.dtype, **parts: Tensor) -> None:
        super().__init__()
        self._buffers.update(parts)
        vars(self).update(shape=Size(shape), dtype=dtype)

    def dequantize(self) -> Tensor:
        """The values as a new float tensor."""
        raise NotImplementedError

    @property
    def bits(self) -> int:
        """8 or 4."""
        return 8

    def extra_repr(self) -> str:
        return f"int{self.bits}, shape={list(self.shape)}, dtype={self.dtype}"

    # What a tensor tells of itself

    @property
    def device(self) -> _C.device:
        """The device of the quantised values."""
        return self.scales.device

    @property
    def is_cuda(self) -> bool:
        """Whether the weight is on a GPU."""
        return self.scales.is_cuda

    @property
    def is_meta(self) -> bool:
        """Whether the weight is on the meta device."""
        return self.scales.is_meta

    @property
    def data(self) -> Self:
        """The weight itself, so that a write through `.data` raises an error too."""
        return self

    def detach(self) -> Self:
        """The weight itself."""
        return self

    contiguous = detach

    def size(self, dim: int | None = None) -> Any:
        """The shape, or one of its sizes."""
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    ndim = property(dim)

    def numel(self) -> int:
        """The number of elements."""
        return self.shape.numel()

    def __len__(self) -> int:
        return self.shape[0]

    # Devices and dtypes

    def _with(self, parts: dict[str, Any] | None = None, **changes: Any) -> Self:
        """Another view of the same integers."""
        view = object.__new__(type(self))
        vars(view).update(vars(self), _buffers={**self._buffers, **(parts or {})}, **changes)
        return view

    def _probe(self) -> Tensor:
        return _C.empty(0, dtype=self.dtype, device=self.device)

    def _cast(self, convert: Callable[[Tensor], Tensor]) -> Any:
        probe = convert(self._probe())
        if probe.dtype not in FLOAT_TYPES:
            return convert(self.dequantize())
        if probe.device == self.device:
            return self if probe.dtype == self.dtype else self._with(dtype=probe.dtype)
        moved = {name: part.to(probe.device) for name, part in self._buffers.items() if part is not None}
        return self._with(moved, dtype=probe.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A model's cast changes only `dtype`. `fn` sees the parts as bytes, so that it cannot round the scales."""
        dtype = fn(self._probe()).dtype
        for name, part in list(self._buffers.items()):
            if part is not None:
                raw = part.reshape(-1).view(_C.uint8)
                if (moved := fn(raw)).dtype != _C.uint8:  # `Module.type` casts integers too
                    moved = raw.to(moved.device)
                self._buffers[name] = part if moved is raw else moved.view(part.dtype).view(part.shape)
        vars(self)["dtype"] = dtype
        return self

    # Being used as a tensor

    def _integer_form(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result of the function `name` on the integers, or None if they have no kernel for this call."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "multi_head_attention_forward":
            return func.__wrapped__(*args, **kwargs)  # type: ignore[attr-defined]
        given = (*args, *kwargs.values())
        for weight in given:
            if isinstance(weight, QuantizedWeight) and (result := weight._integer_form(name, args, kwargs)) is not None:
                return result
        written = [kwargs.get("out"), *(given[:1] if _writes(name) or kwargs.get("inplace") else ())]
        tree_map_only(QuantizedWeight, QuantizedWeight._refuse, written)
        args, kwargs = tree_map_only(QuantizedWeight, lambda weight: weight.dequantize(), (tuple(args), kwargs))
        return func(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_buffers", ()) or name.startswith("_") or not hasattr(Tensor, name):
            return super().__getattr__(name)
        if _writes(name):
            return self._refuse
        return _widening(name).__get__(self) if callable(getattr(Tensor, name)) else getattr(self.dequantize(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data" or (name == "requires_grad" and value):
            self._refuse()
        super().__setattr__(name, value)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "a quantised weight cannot be changed or trained. Change the float model and quantise it again, or "
            "exclude this layer with the filter argument"
        )


def _writes(name: str) -> bool:
    return name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__"))


def _widening(name: str) -> Any:
    return lambda weight, *args, **kwargs: getattr(weight.dequantize(), name)(*args, **kwargs)


def _casting(name: str) -> Any:
    return lambda weight, *args, **kwargs: weight._cast(lambda tensor: getattr(tensor, name)(*args, **kwargs))


# A layer's code expects these to leave the weight as it is, as a tensor's do. A model's own go through `_apply`.
for _name in "to type type_as float double half bfloat16 cpu cuda".split():
    setattr(QuantizedWeight, _name, _casting(_name))
for _name in ("getitem", "iter", "neg", "abs", *_OPERATORS, *(f"r{name}" for name in _OPERATORS)):
    setattr(QuantizedWeight, f"__{_name}__", _widening(f"__{_name}__"))
for _name in _WRITING_OPERATORS:
    setattr(QuantizedWeight, _name, QuantizedWeight._refuse)
