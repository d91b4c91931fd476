"""Folds a batch norm in evaluation mode into the convolution or linear layer before it."""

from copy import deepcopy
from typing import Any, TypeVar

from rushlight._C import Tensor
from rushlight.autograd import no_grad
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"]

_Layer = TypeVar("_Layer", bound=Module)
_Pair = tuple[Parameter, Parameter]


@no_grad()
def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> _Pair:
    """The weight and bias of one convolution that does the work of both. `transpose` is for a transposed one."""
    scale = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
    outputs = conv_w.shape[int(transpose)]
    # A transposed weight has one group's outputs, and the groups follow each other along its first dimension.
    groups = max(len(scale) // outputs, 1) if transpose else 1
    if len(scale) not in (groups * outputs, 1) or len(conv_w) % groups:
        raise ValueError(f"a batch norm of {len(scale)} features cannot follow a weight of shape {list(conv_w.shape)}")
    spread = scale.view(groups, *[1] * transpose, -1, *[1] * (conv_w.dim() - 1 - transpose))
    weight = (conv_w.unflatten(0, (groups, -1)) * spread).flatten(0, 1).to(conv_w.dtype)
    bias = ((0 if conv_b is None else conv_b) - bn_rm) * scale + (0 if bn_b is None else bn_b)
    bias = bias.expand(groups * outputs).to((conv_w if conv_b is None else conv_b).dtype).contiguous()
    return Parameter(weight, conv_w.requires_grad), Parameter(bias, conv_b is not None and conv_b.requires_grad)


def fuse_linear_bn_weights(
    linear_w: Tensor,
    linear_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
) -> _Pair:
    """The weight and bias of one linear layer that does the work of both."""
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def fuse_conv_bn_eval(conv: _Layer, bn: Module, transpose: bool = False) -> _Layer:
    """A copy of `conv` that gives `bn(conv(x))`. Both must be in evaluation mode."""
    norm: Any = bn
    if conv.training or norm.training:
        raise AssertionError("layers can be fused only in evaluation mode: call eval() first")
    if norm.running_mean is None or norm.running_var is None:
        raise AssertionError("a batch norm without running statistics cannot be fused")
    fused: Any = deepcopy(conv)
    statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
    fused.weight, fused.bias = fuse_conv_bn_weights(fused.weight, fused.bias, *statistics, transpose)
    return fused


def fuse_linear_bn_eval(linear: _Layer, bn: Module) -> _Layer:
    """A copy of `linear` that gives `bn(linear(x))`. Both must be in evaluation mode."""
    return fuse_conv_bn_eval(linear, bn)
