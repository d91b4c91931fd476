"""The `_foreach_` operations: each applies one operation to every tensor of a list.

The core does most of them in one launch, for floats that need no gradient. Anything else is a loop over the list.
"""

from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._common import Operand, upcast
from ._define import operation
from .arithmetic import addcdiv, addcdiv_, addcmul, addcmul_
from .norms import vector_norm

_UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg reciprocal
    round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc""".split()

# The names under which each argument after the first may be given. Each is one value for all, or a list of them.
_OTHER = ("other", "scalar", "scalars")
_TERMS = [("tensor1",), ("tensor2",), ("value", "scalars")]
_Names = Sequence[tuple[str, ...]]


def _method(name: str) -> Callable[..., Tensor]:
    return lambda input, *args, **kwargs: getattr(input, name)(*args, **kwargs)


def _with_value(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, tensor1, tensor2, value=1: function(input, tensor1, tensor2, value=value)


def _sum_of_powers(input: Tensor, ord: float = 2, dtype: _C.dtype | None = None) -> Tensor:
    input = input.to(dtype or input.dtype)
    return upcast(input).abs().pow(ord).sum().to(input.dtype)


def _norm(input: Tensor, ord: float = 2, dtype: _C.dtype | None = None) -> Tensor:
    return vector_norm(input, ord, dtype=dtype)


def _both(name: str, names: _Names, method: str | None = None) -> dict[str, tuple[Callable[..., Tensor], _Names]]:
    return {name + suffix: (_method((method or name) + suffix), names) for suffix in ("", "_")}


_TABLE: dict[str, tuple[Callable[..., Tensor], _Names]] = {
    **{key: row for name in _UNARY for key, row in _both(name, []).items()},
    **{
        key: row for name in "add sub mul div clamp_min clamp_max".split() for key, row in _both(name, [_OTHER]).items()
    },
    **_both("maximum", [_OTHER], "clamp_min"),
    **_both("minimum", [_OTHER], "clamp_max"),
    **_both("lerp", [("tensors1",), ("weight", "weights")]),
    **{function.__name__: (_with_value(function), _TERMS) for function in (addcmul, addcmul_, addcdiv, addcdiv_)},
    "clone": (_method("clone"), []),
    "copy_": (_method("copy_"), [("src",), ("non_blocking",)]),
    "max": (_method("max"), []),
    "mm": (_method("mm"), [("mat2",)]),
    "norm": (_norm, [("ord",), ("dtype",)]),
    "pow": (_C.pow, [("exponent",)]),
    "pow_": (_method("pow_"), [("exponent",)]),
    "powsum": (_sum_of_powers, [("ord",), ("dtype",)]),
    "zero_": (_method("zero_"), []),
}


def _columns(arguments: list[Any], names: _Names) -> list[Sequence[Any]]:
    """Each argument as one value for each tensor."""
    if names is _TERMS and len(arguments) == 4 and isinstance(arguments[3], Tensor) and arguments[3].ndim:
        arguments[3] = arguments[3].tolist()
    elif len(arguments) > 1 and isinstance(other := arguments[1], Tensor) and other.ndim:
        raise RuntimeError(f"expected a list of tensors or a 0-dim tensor, not one of shape {list(other.shape)}")
    lengths = [len(argument) for argument in arguments if isinstance(argument, (tuple, list))]
    if not lengths:
        raise TypeError(f"expected a list of tensors, not {type(arguments[0]).__name__}")
    if not lengths[0] or len(set(lengths)) > 1:
        raise RuntimeError(f"the lists must be equally long and not empty, but their lengths are {lengths}")
    return [argument if isinstance(argument, (tuple, list)) else [argument] * lengths[0] for argument in arguments]


def _batched(name: str, arguments: list[Any], options: dict[str, Any]) -> Sequence[Tensor] | None:
    """The results from the core's short cut, or None if that does not apply."""
    if name == "norm":
        tensors, order, dtype = arguments + [2, None][len(arguments) - 1 :]
        return None if options or dtype is not None else _C.foreach_norm(tensors, order, False)
    if name == "copy_" and all(isinstance(flag, bool) for flag in arguments[2:]):
        arguments = arguments[:2]  # `non_blocking` means nothing within one device
    if name.removesuffix("_") in ("add", "sub") and len(arguments) == 2 and list(options) == ["alpha"]:
        return _C.foreach(name, [*arguments, options["alpha"]]) if type(options["alpha"]) in (int, float) else None
    return None if options else _C.foreach(name, arguments)


def total_norm(tensors: Sequence[Tensor], order: float) -> Tensor:
    """The norm of all elements of some dense tensors, on the device of the first."""
    if not _C.overloaded_arguments(tensors) and (found := _C.foreach_norm(tensors, order, True)):
        return found[0]
    return vector_norm(_C.stack([vector_norm(tensor, order).to(tensors[0].device) for tensor in tensors]), order)


def _for_each(name: str, single: Callable[..., Tensor], names: _Names) -> Callable[..., Any]:
    def function(self: Sequence[Tensor] | Operand, *args: Any, **options: Any) -> Any:
        arguments = [self, *args]
        if len(args) > len(names):
            raise TypeError(f"expected at most {len(names) + 1} positional arguments, not {len(arguments)}")
        for spellings in names[len(args) :]:
            if (given := next((key for key in spellings if key in options), None)) is None:
                break
            arguments.append(options.pop(given))
        if name != "pow" and not isinstance(self, (tuple, list)):
            raise TypeError(f"expected a list of tensors, not {type(self).__name__}")
        columns = _columns(arguments, names)
        if (results := _batched(name, arguments, options)) is None:
            results = [single(*row, **options) for row in zip(*columns, strict=True)]
        return self if name.endswith("_") else tuple(results)

    function.__name__ = function.__qualname__ = f"_foreach_{name}"
    function.__doc__ = f"`{name}` of each tensor in a list. If an operand is a list too, the two are paired up."
    target = "self" if name.endswith("_") else ""
    return operation(writes=target, aliases=target, autocast=None if name == "mm" else "off")(function)


__all__ = [f"_foreach_{name}" for name in _TABLE]
globals().update({f"_foreach_{name}": _for_each(name, *row) for name, row in _TABLE.items()})


def scale_(tensors: Sequence[Tensor], factor: Tensor) -> None:
    """Multiplies tensors on any devices by a tensor of one element."""
    by_device: dict[_C.device, list[Tensor]] = {}
    for tensor in tensors:
        by_device.setdefault(tensor.device, []).append(tensor)
    for device, own in by_device.items():
        local = factor.to(device)
        if _C.overloaded_arguments(own) or _C.foreach("mul_", [own, local.reshape(())]) is None:
            for tensor in own:
                tensor.mul_(local)
