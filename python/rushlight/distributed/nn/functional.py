"""Collectives that return new tensors, and whose gradient is that of the sum of all ranks' losses."""

from __future__ import annotations

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd.function import Function, once_differentiable
from rushlight.distributed import _collectives
from rushlight.distributed._engine import ReduceOp
from rushlight.distributed._world import Group, get_rank, required

__all__ = ["all_gather", "all_reduce", "broadcast"]


class _AllReduce(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, op: ReduceOp, group: Group) -> Tensor:
        ctx.op, ctx.group = op, group
        _collectives.all_reduce(result := tensor.clone(), op, group)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if ctx.op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise NotImplementedError(f"all_reduce has a gradient for SUM and AVG only, not {ctx.op.name}")
        return all_reduce(grad, ctx.op, ctx.group), None, None


class _AllGather(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group) -> tuple[Tensor, ...]:
        ctx.group = group
        parts = [tensor.new_empty(tensor.shape) for _ in range(required(group).size())]
        _collectives.all_gather(parts, tensor, group)
        return tuple(parts)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        _collectives.reduce_scatter(own := grads[0].new_empty(grads[0].shape), list(grads), group=ctx.group)
        return own, None


class _Broadcast(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, src: int, group: Group) -> Tensor:
        ctx.src, ctx.group = src, group
        _collectives.broadcast(result := tensor.clone(), src, group)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        _collectives.reduce(total := grad.clone(), ctx.src, group=ctx.group)
        return total if get_rank() == ctx.src else _C.zeros_like(total), None, None


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """The combination of every rank's tensor."""
    result: Tensor = _AllReduce.apply(tensor, op, group)
    return result


def all_gather(tensor: Tensor, group: Group = None) -> tuple[Tensor, ...]:
    """Every rank's tensor, all of one shape."""
    return tuple(_AllGather.apply(tensor, group))


def broadcast(tensor: Tensor, src: int, group: Group = None) -> Tensor:
    """Rank `src`'s tensor."""
    result: Tensor = _Broadcast.apply(tensor, src, group)
    return result
