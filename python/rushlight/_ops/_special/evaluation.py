"""How a special function is evaluated: as polynomials, over pieces of its domain, in blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rushlight import _C
from rushlight._C import Tensor

from .._common import Operand, accumulation_type, as_tensors, can_branch_on_values, common_type, floating
from .._derivatives import Derivative, Formula, in_blocks, with_derivatives
from ..creation import tensor
from ..shapes import broadcast_tensors

# The elements that a formula keeps in use for each of its result's, roughly.
_WORKING_ELEMENTS = 8


class Fit:
    """A polynomial in the distance from `center`, with coefficients for float32 and for float64."""

    def __init__(self, center: float, single: str, double: str) -> None:
        self.center = center
        self.single, self.double = ([*map(float, reversed(text.split()))] for text in (single, double))

    def __call__(self, x: Tensor, is_short: bool = False) -> Tensor:
        """With `is_short`, a float64 result is only as good as float32 needs."""
        coefficients = self.single if is_short or x.dtype == _C.float32 else self.double
        return _C.polynomial(x, tensor(coefficients, dtype=x.dtype, device=x.device), self.center)


class Piece(NamedTuple):
    """A formula and where it applies. `inside` is a point of that region, with a number for each operand."""

    region: Tensor
    formula: Formula
    inside: tuple[float, ...]


def piecewise(operands: Sequence[Tensor], *pieces: Piece) -> Tensor:
    """Each formula in its region. The operands are of one shape, and the regions cover it without overlap."""
    if not can_branch_on_values(operands[0]):
        # Other elements get a harmless value, so that no infinity reaches the derivative of the steps.
        parts = [
            formula(*(_C.where(region, x, point) for x, point in zip(operands, inside, strict=True)))
            for region, formula, inside in pieces
        ]
        result = parts.pop()
        for piece, part in zip(pieces, parts, strict=False):
            result = _C.where(piece.region, part, result)
        return result
    counts = [int(piece.region.sum()) for piece in pieces[1:]]
    counts.insert(0, operands[0].numel() - sum(counts))
    most = pieces[counts.index(max(counts))]
    # Picking out nearly all elements would cost more than computing the others in vain.
    is_dominant = max(counts) * 4 >= sum(counts) * 3
    result = most.formula(*operands) if is_dominant else _C.empty_like(operands[0])
    for piece, count in zip(pieces, counts, strict=True):
        if count and not (is_dominant and piece is most):
            places = piece.region.nonzero()[:, 0]
            result.scatter_(0, places, piece.formula(*(x.index_select(0, places) for x in operands)))
    return result


def split(is_first: Tensor, first: Formula, second: Formula, x: Tensor, inside: tuple[float, float]) -> Tensor:
    """`piecewise` for two pieces of a function of one operand."""
    return piecewise([x], Piece(is_first, first, inside[:1]), Piece(~is_first, second, inside[1:]))


def _blockwise(formula: Formula, *operands: Tensor) -> Tensor:
    if len(operands) > 1:
        operands = tuple(broadcast_tensors(*operands))
    if _C.recorder() is not None:
        return formula(*operands)
    first = operands[0]
    result = in_blocks(formula, [x.reshape(-1) for x in operands], [], 0, _WORKING_ELEMENTS)
    if first.ndim != 1 and first.is_contiguous():
        return result.view(first.shape).detach()
    return result if first.ndim == 1 else _C.empty_like(first).copy_(result.view(first.shape))


def differentiable(formula: Formula, *derivatives: Derivative) -> Formula:
    """An element-wise formula with its derivatives. Outside a trace, it is given vectors that fit the cache."""
    return partial(with_derivatives, partial(_blockwise, formula), derivatives)


def without_gradient(formula: Formula) -> Formula:
    """As `differentiable`, for a function whose result PyTorch leaves out of the graph."""
    return lambda *operands: _blockwise(formula, *(x.detach() for x in operands))


def result_dtype(*operands: Operand) -> _C.dtype:
    """The floating-point dtype of a function of these operands, which must be real."""
    if not any(isinstance(operand, Tensor) for operand in operands):
        raise TypeError("at least one argument must be a tensor")
    dtype = common_type(*operands)
    if dtype.is_complex:
        raise NotImplementedError(f"expected real numbers, not {dtype}")
    return floating(dtype)


def evaluate(function: Formula, *operands: Operand) -> Tensor:
    """The function in float32 or float64, rounded to a 16-bit type only at the end."""
    dtype = result_dtype(*operands)
    return function(*as_tensors(accumulation_type(dtype), *operands)).to(dtype)


def in_float64(formula: Callable[..., Tensor]) -> Formula:
    """For a formula that cancels digits. It is told by `is_short` whether those of float32 are enough."""

    def widened(*operands: Tensor) -> Tensor:
        dtype = operands[0].dtype
        return formula(*(x.to(_C.float64) for x in operands), is_short=dtype == _C.float32).to(dtype)

    return widened
