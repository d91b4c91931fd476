"""Moving and casting a module's tensors, so that parameters keep their identity and tied ones stay tied."""

from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import no_grad
from rushlight.nn.parameter import Parameter


def float_cast(dtype: _C.dtype) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor


def with_data(tensor: Any, data: Tensor) -> Any:
    """`tensor` with the elements of `data`. A change to or from the meta device needs a new tensor."""
    if tensor.is_meta == data.is_meta:
        if data is not tensor:
            tensor.data = data
        return tensor
    copied = Tensor._make_subclass(type(tensor), data, tensor.requires_grad)
    vars(copied).update(vars(tensor))
    return copied


class Conversion:
    """The function of one `_apply`. It remembers the parameters that it replaced, so that tied ones stay tied."""

    def __init__(self, fn: Callable[[Tensor], Tensor]) -> None:
        self._fn = fn
        self._replaced: dict[Parameter, Parameter] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        return self._fn(tensor)

    def parameter(self, parameter: Parameter) -> Parameter:
        if parameter in self._replaced:
            return self._replaced[parameter]
        with no_grad():
            grad = parameter.grad if parameter.is_leaf else None
            result: Parameter = with_data(parameter, self._fn(parameter))
            if grad is not None:
                grad = with_data(grad, self._fn(grad))
        if result is not parameter:
            result.grad, self._replaced[parameter] = grad, result
        return result
