"""The special functions that are also top-level names and methods. Their numerical methods are loaded on first use."""

from rushlight._C import Tensor

from ._common import common_type
from ._define import in_place_form, operation

__all__ = ["i0", "i0_", "igamma", "igammac"]


@operation(method=True, in_place=True, out=True, node="I0Backward0")
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    from ._special import bessel, evaluation

    return evaluation.evaluate(bessel.i0, input)


def _incomplete_gamma(input: Tensor, other: Tensor, is_upper: bool) -> Tensor:
    from ._special import evaluation, gamma

    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        raise TypeError("each operand must be a tensor")
    if not (dtype := common_type(input, other)).is_floating_point:
        raise NotImplementedError(f"expected a floating-point tensor, not {dtype}")
    return evaluation.evaluate(gamma.upper if is_upper else gamma.lower, input, other)


@operation(method=True, in_place=True, out=True, node="IgammaBackward0")
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularized lower incomplete gamma function, `P(input, other)`."""
    return _incomplete_gamma(input, other, False)


@operation(method=True, in_place=True, out=True, node="IgammacBackward0")
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, accurate where it is small."""
    return _incomplete_gamma(input, other, True)


i0_ = in_place_form(i0)
