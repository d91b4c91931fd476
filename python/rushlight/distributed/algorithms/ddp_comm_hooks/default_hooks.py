"""Hooks that average the gradients, as they are or in 16 bits. Their state is a process group, or None."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.distributed._bucket import GradBucket
from rushlight.distributed._collectives import all_reduce
from rushlight.distributed._engine import ReduceOp
from rushlight.distributed._world import Group, required
from rushlight.futures import Future

__all__ = [
    "allreduce_hook",
    "bf16_compress_hook",
    "bf16_compress_wrapper",
    "fp16_compress_hook",
    "fp16_compress_wrapper",
]

_Hook = Callable[[Any, GradBucket], Future[Tensor]]


def _combined(tensor: Tensor, op: ReduceOp, group: Group) -> Future[Tensor]:
    work = all_reduce(tensor, op, required(group), async_op=True)
    assert work is not None
    return work.get_future().then(lambda done: done.value()[0])


def allreduce_hook(process_group: Group, bucket: GradBucket) -> Future[Tensor]:
    """The average, with the same bits as without a hook."""
    return _combined(bucket.buffer(), ReduceOp.AVG, process_group)


def _sum_of_shares(dtype: _C.dtype, group: Group, bucket: GradBucket) -> Future[Tensor]:
    # Divided first, since the sum might not fit.
    whole = bucket.buffer()
    shares = whole.div_(required(group).size()).to(dtype)
    return _combined(shares, ReduceOp.SUM, group).then(lambda done: whole.copy_(done.value()))


def fp16_compress_hook(process_group: Group, bucket: GradBucket) -> Future[Tensor]:
    """The average, which travels as float16."""
    return _sum_of_shares(_C.float16, process_group, bucket)


def bf16_compress_hook(process_group: Group, bucket: GradBucket) -> Future[Tensor]:
    """The average, which travels as bfloat16."""
    return _sum_of_shares(_C.bfloat16, process_group, bucket)


def _narrowed(dtype: _C.dtype, hook: _Hook, state: object, bucket: GradBucket) -> Future[Tensor]:
    whole = bucket.buffer()
    bucket.set_buffer(whole.to(dtype))
    return hook(state, bucket).then(lambda done: whole.copy_(done.value()))


def fp16_compress_wrapper(hook: _Hook) -> _Hook:
    """A hook that gives `hook` the bucket in float16."""
    return partial(_narrowed, _C.float16, hook)


def bf16_compress_wrapper(hook: _Hook) -> _Hook:
    """A hook that gives `hook` the bucket in bfloat16."""
    return partial(_narrowed, _C.bfloat16, hook)
