"""The gradients of a convolution by its input and by its weight, as functions of their own.

Each takes the settings of the convolution and the gradient of its output, and is differentiable in turn.
"""

from collections.abc import Sequence

from rushlight._C import Tensor

from rushlight import _C
from rushlight._ops._common import require_rank
from rushlight._ops._define import operation
from rushlight.nn.functional._shared import Ints

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


@operation()
def conv1d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv1d` by its input, whose shape is `input_size`."""
    require_rank("the weight", weight, 3)
    return _C.conv_input_grad(input_size, weight, grad_output, stride, padding, dilation, groups)


@operation()
def conv1d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv1d` by its weight, whose shape is `weight_size`."""
    require_rank("the input", input, 3)
    return _C.conv_weight_grad(input, weight_size, grad_output, stride, padding, dilation, groups)


@operation()
def conv2d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` by its input, whose shape is `input_size`."""
    require_rank("the weight", weight, 4)
    return _C.conv_input_grad(input_size, weight, grad_output, stride, padding, dilation, groups)


@operation()
def conv2d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` by its weight, whose shape is `weight_size`."""
    require_rank("the input", input, 4)
    return _C.conv_weight_grad(input, weight_size, grad_output, stride, padding, dilation, groups)


@operation()
def conv3d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv3d` by its input, whose shape is `input_size`."""
    require_rank("the weight", weight, 5)
    return _C.conv_input_grad(input_size, weight, grad_output, stride, padding, dilation, groups)


@operation()
def conv3d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv3d` by its weight, whose shape is `weight_size`."""
    require_rank("the input", input, 5)
    return _C.conv_weight_grad(input, weight_size, grad_output, stride, padding, dilation, groups)
