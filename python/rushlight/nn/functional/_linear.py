"""Linear maps and convolutions."""

from math import prod

from rushlight._C import Tensor, conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d, linear
from rushlight._ops._common import require_rank, require_real, require_same_dtype, upcast
from rushlight._ops._define import operation
from rushlight._ops._derivatives import in_blocks

__all__ = [
    "bilinear",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_tbc",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "linear",
]
TOP_LEVEL = ["bilinear", "conv_tbc"]


@operation(autocast="off")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, over the inputs' last dimensions."""
    require_rank("the weight", weight, 3)
    require_same_dtype(input1, input2, weight)
    if bias is not None and not weight.is_complex():
        require_real(bias)
    outputs, first, second = weight.shape
    batch = tuple(input1.shape[:-1])
    if input1.shape != (*batch, first) or input2.shape != (*batch, second):
        raise RuntimeError(
            f"a weight of shape {list(weight.shape)} takes inputs of one batch shape with {first} and {second} "
            f"features, not shapes {list(input1.shape)} and {list(input2.shape)}"
        )
    if bias is not None and bias.shape != (outputs,):
        raise RuntimeError(f"{outputs} outputs need a bias of that length, not shape {list(bias.shape)}")

    def formula(left: Tensor, right: Tensor, matrices: Tensor) -> Tensor:
        halfway = linear(right, matrices.flatten(0, 1)).unflatten(-1, (outputs, first))
        return (halfway * left.unsqueeze(-2)).sum(-1)

    rows = [upcast(side).reshape(prod(batch), side.shape[-1]) for side in (input1, input2)]
    result = in_blocks(formula, rows, [upcast(weight)], 0, outputs * first).reshape(*batch, outputs)
    return (result if bias is None else result + bias).to(input1.dtype)


@operation()
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of an input shaped `(time, batch, in)` with a weight shaped `(kernel, in, out)`."""
    require_rank("the input", input, 3)
    require_rank("the weight", weight, 3)
    return conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad).permute(2, 0, 1).contiguous()
