"""Rules for matrix products and convolutions, and for other operations on batches of matrices."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._nested import map_tensors

from .level import padded
from .rules import Call, decomposition, require, rule


@rule("matmul mm bmm")
def _matmul(call: Call, **arguments: Tensor) -> Any:
    level, (left, right) = call.level, arguments.values()
    require(left.ndim and right.ndim)
    if call.signature.name != "matmul":
        require(left.ndim == right.ndim == len(call.signature.name) and left.shape[:-2] == right.shape[:-2])
    # A batch of vectors is a matrix, so these are single products.
    if not level.has(right) and right.ndim <= 2:
        return level.physical(left) @ right
    if not level.has(left) and left.ndim <= 2 and right.ndim == 1:
        return level.physical(right) @ left.t()
    rank = max(left.ndim, right.ndim, 2)
    first, second = level.unwrap(left), level.unwrap(right)
    first, second = (
        first.unsqueeze(-2) if left.ndim == 1 else first,
        second.unsqueeze(-1) if right.ndim == 1 else second,
    )
    product = (padded(first, rank) if level.has(left) else first) @ (
        padded(second, rank) if level.has(right) else second
    )
    product = product.squeeze(-2) if left.ndim == 1 else product
    return product.squeeze(-1) if right.ndim == 1 else product


@rule("linear")
def _linear(call: Call, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    require(input.ndim and weight.ndim in (1, 2))
    if call.level.has_any((weight, bias)) or (bias is not None and bias.ndim >= weight.ndim):
        return _linear_in_parts(call, input, weight, bias)
    return call.on_batch()


@decomposition
def _linear_in_parts(call: Call, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = input @ weight.t()
    return product if bias is None else product + _bias_for(product, bias)


def _bias_for(product: Tensor, bias: Tensor) -> Tensor:
    require(bias.dtype == product.dtype or (not bias.is_meta and _C.get_autocast(bias.device) is not None))
    return bias.to(product.dtype)


@rule("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
def _convolution(call: Call, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int, **_: Any) -> Any:
    level, rank = call.level, int(call.signature.name[-2]) + 2
    require(weight.ndim == rank and input.ndim in (rank - 1, rank) and (bias is None or bias.ndim == 1))
    if not level.has(weight) and level.has(bias):
        return _with_bias_after(call, bias, rank)
    images = padded(level.physical(input), rank)
    if not level.has(weight):
        result = call(images.flatten(0, 1)).unflatten(0, images.shape[:2])
    else:
        # Each sample becomes groups of its own.
        kernels, biases = level.physical(weight), None if bias is None else level.physical(bias).flatten()
        side_by_side = images.transpose(0, 1).flatten(1, 2)
        result = call(side_by_side, weight=kernels.flatten(0, 1), bias=biases, groups=groups * level.batch_size)
        result = result.unflatten(1, (level.batch_size, -1)).transpose(0, 1)
    return result if input.ndim == rank else result.squeeze(1)


@decomposition
def _with_bias_after(call: Call, bias: Tensor, rank: int) -> Tensor:
    result = call(call.first, bias=None)
    require(bias.shape[0] == result.shape[1 - rank])
    return result + _bias_for(result, bias).view(-1, *[1] * (rank - 2))


# The parameters of the factorisations that hold a vector for each matrix.
_VECTORS = ("pivots", "LU_pivots", "tau")


@rule(family="linalg")
def _on_matrices(call: Call, **arguments: Any) -> Any:
    level, name = call.level, call.signature.name
    ranks = {key: 1 if key in _VECTORS else 2 for key, own in arguments.items() if isinstance(own, Tensor)}
    batch_ranks = [arguments[key].ndim - rank for key, rank in ranks.items()]
    require(level.batch_size and min(batch_ranks) >= 0)
    if name in ("linalg_solve_triangular", "linalg_solve_matrices"):
        # A matrix that the samples share is factorised once.
        result = call.signature.call(
            arguments | {key: level.aligned(arguments[key], max(batch_ranks) + 2) for key in ranks}
        )
        if isinstance(result, Tensor):
            return result
        solution, info = result
        shape = (level.batch_size, *call.first.shape[:-2])
        return type(result)([solution, info.reshape(shape) if level.has(call.first) else info.expand(shape)])
    batches = {key: padded(level.physical(arguments[key]), max(batch_ranks) + rank) for key, rank in ranks.items()}
    # A factor that was not asked for is an empty vector.
    return map_tensors(
        lambda own: level.physical(own) if own.shape == (0,) else own, call.signature.call(arguments | batches)
    )
