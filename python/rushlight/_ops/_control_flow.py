"""Control flow as functions, which PyTorch has for its compiler's sake."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from rushlight._C import Tensor, where

from ._common import whole_batch

R = TypeVar("R")


def cond(
    pred: float | Tensor, true_fn: Callable[..., R], false_fn: Callable[..., R], operands: Sequence[Any] = ()
) -> R:
    """`true_fn(*operands) if pred else false_fn(*operands)`. As with `if`, a trace holds only the branch taken."""
    if not (pred.numel() == 1 if isinstance(pred, Tensor) else isinstance(pred, int | float)):
        raise RuntimeError(f"cond: pred must be a bool, a number or a tensor of one element, not {pred!r}")
    if not (callable(true_fn) and callable(false_fn) and isinstance(operands, tuple | list)):
        raise RuntimeError("cond: expected two functions, and a tuple or list of their operands")
    if isinstance(pred, Tensor) and whole_batch(pred) is not pred:
        from rushlight.utils._pytree import tree_map

        # Under `vmap` the samples may disagree, so both branches run.
        return tree_map(partial(where, pred.reshape(()) != 0), true_fn(*operands), false_fn(*operands))
    return (true_fn if pred else false_fn)(*operands)
