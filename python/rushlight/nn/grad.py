"""The gradients of a convolution with respect to its input and its weight, as separate functions.

Each takes the convolution's settings and the gradient of its output, and is itself differentiable.
"""

from collections.abc import Callable, Sequence

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import require_rank
from rushlight.nn.functional._shared import Ints, operation_named

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


def _gradients(rank: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    @operation_named(f"conv{rank}d_input")
    def by_input(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of the convolution by its input, whose shape is `input_size`."""
        require_rank("the weight", weight, rank + 2)
        return _C.conv_input_grad(input_size, weight, grad_output, stride, padding, dilation, groups)

    @operation_named(f"conv{rank}d_weight")
    def by_weight(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of the convolution by its weight, whose shape is `weight_size`."""
        require_rank("the input", input, rank + 2)
        return _C.conv_weight_grad(input, weight_size, grad_output, stride, padding, dilation, groups)

    return by_input, by_weight


conv1d_input, conv1d_weight = _gradients(1)
conv2d_input, conv2d_weight = _gradients(2)
conv3d_input, conv3d_weight = _gradients(3)
