"""Composed operations that are not differentiated step by step: for exact gradients at special values, or for memory.

A trace records the plain steps in both cases, so that its sizes stay free and the traced model can be trained.
"""

from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import Function, enable_grad, grad

from ._common import is_recorded
from ._define import operation

Formula = Callable[..., Tensor]
Derivative = Callable[..., Tensor]
Results = Callable[..., tuple[Tensor, ...]]
Gradients = Callable[..., Sequence[Tensor | None]]

# Elements of working memory in a block. On the CPU it stays in the cache; a GPU needs more to be busy.
_BLOCKS = {"cpu": 1 << 20, "cuda": 1 << 25, "meta": 1 << 62}


class _Formula(Function):
    @staticmethod
    def forward(ctx: Any, formula: Formula, derivatives: Sequence[Derivative], *operands: Tensor) -> Tensor:
        ctx.derivatives = derivatives
        ctx.save_for_backward(*operands)
        return formula(*operands)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        wanted = zip(ctx.derivatives, ctx.needs_input_grad[2:], strict=True)
        return None, None, *(rule(incoming, *ctx.saved_tensors) if needed else None for rule, needed in wanted)


def with_derivatives(formula: Formula, derivatives: Sequence[Derivative], *operands: Tensor) -> Tensor:
    """`formula(*operands)`, where each operand's gradient is its `derivative(incoming gradient, *operands)`."""
    if _C.recorder() is not None or not any(map(is_recorded, operands)):
        return formula(*operands)
    return _Formula.apply(formula, derivatives, *operands)


class _FromResult(Function):
    @staticmethod
    def forward(ctx: Any, formula: Results, gradients: Gradients, *operands: Tensor) -> tuple[Tensor, ...]:
        result, *facts = formula(*operands)
        ctx.gradients = gradients
        ctx.save_for_backward(result, *operands)
        ctx.mark_non_differentiable(*facts)
        return result, *facts

    @staticmethod
    def backward(ctx: Any, incoming: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.gradients(ctx.needs_input_grad[2:], incoming, *ctx.saved_tensors)


def with_gradients(formula: Results, gradients: Gradients, *operands: Tensor) -> tuple[Tensor, ...]:
    """`with_derivatives` for a costly formula, whose gradients share work. Only its first result has a derivative.

    `gradients(which are needed, incoming gradient, that result, *operands)` gives one, or None, for each operand.
    """
    if _C.recorder() is not None or not any(map(is_recorded, operands)):
        return formula(*operands)
    return _FromResult.apply(formula, gradients, *operands)


class _Blocks:
    """Runs a formula on stretches of `length` entries of `dim` of its first `cut` operands, and all of the others."""

    def __init__(self, formula: Formula, dim: int, cut: int, total: int, length: int) -> None:
        self.formula, self.dim, self.cut, self.total = formula, dim, cut, total
        self.stretches = [(start, min(length, total - start)) for start in range(0, total, length)]

    def pieces(self, operands: Sequence[Tensor], stretch: tuple[int, int]) -> list[Tensor]:
        # Each is a view of its own, so that a tensor that is given twice gets each of its two gradients once.
        return [
            operand.narrow(self.dim, *stretch) if place < self.cut else operand.view(operand.shape)
            for place, operand in enumerate(operands)
        ]

    def result(self, operands: Sequence[Tensor]) -> Tensor:
        whole = None
        for stretch in self.stretches:
            part = self.formula(*self.pieces(operands, stretch))
            if whole is None:
                shape = list(part.shape)
                shape[self.dim] = self.total
                whole = part.new_empty(shape)
            whole.narrow(self.dim, *stretch).copy_(part)
        assert whole is not None
        return whole


@operation(autocast="off")
def _block_gradients(blocks: _Blocks, operands: Sequence[Tensor], wanted: list[int], incoming: Tensor) -> list[Tensor]:
    totals, recorded = [operands[place].new_zeros(operands[place].shape) for place in wanted], _C.is_grad_enabled()
    for stretch in blocks.stretches:
        with enable_grad():
            pieces = blocks.pieces(operands, stretch)
            part = blocks.formula(*pieces)
        inputs, share = [pieces[place] for place in wanted], incoming.narrow(blocks.dim, *stretch)
        for place, total, found in zip(wanted, totals, grad(part, inputs, share, create_graph=recorded), strict=True):
            (total.narrow(blocks.dim, *stretch) if place < blocks.cut else total).add_(found)
    return totals


class _Blockwise(Function):
    """Keeps only the operands, and computes each block again for its gradient."""

    @staticmethod
    def forward(ctx: Any, blocks: _Blocks, *operands: Tensor) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(*operands)
        return blocks.result(operands)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        operands = ctx.saved_tensors
        wanted = [place for place, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        found = dict(zip(wanted, _block_gradients(ctx.blocks, operands, wanted, incoming), strict=True))
        return None, *map(found.get, range(len(operands)))


def in_blocks(
    formula: Formula, cut: Sequence[Tensor], shared: Sequence[Tensor], dim: int, cost: int, length: int | None = None
) -> Tensor:
    """`formula(*cut, *shared)` in bounded memory, where an entry of the result's `dim` needs only that entry of `cut`.

    `cost` is the number of elements that the formula works on for one entry. It must not follow autocast.
    A `length` sets the number of entries in a block.
    """
    if _C.recorder() is not None:
        return formula(*cut, *shared)
    # Each block makes a whole gradient of the shared operands, which must not outweigh its own work.
    room = max(_BLOCKS[cut[0].device.type], sum(operand.numel() for operand in shared))
    total = cut[0].shape[dim]
    if length is None:
        length = total if total * cost <= 2 * room else max(room // max(cost, 1), 1)
    if total <= length:
        return formula(*cut, *shared)
    return _Blockwise.apply(_Blocks(formula, dim, len(cut), total, length), *cut, *shared)
