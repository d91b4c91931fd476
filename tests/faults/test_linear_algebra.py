"""Calls of linear algebra that real programs stopped at, and values that plainer methods get wrong."""

import math

import pytest

import rushlight as rl
from rushlight import linalg
from rushlight.testing import assert_close


def test_polar():
    assert rl.polar(rl.tensor([2.0]), rl.tensor([0.0])).real.tolist() == [2.0]


def test_lstsq():
    A, B = rl.tensor([[1.0, 0.0], [0.0, 2.0], [0.0, 0.0]]), rl.tensor([[3.0], [8.0], [1.0]])
    assert linalg.lstsq(A, B).solution.flatten().tolist() == pytest.approx([3, 4])
    assert linalg.lstsq(A, B, driver="gels").residuals.tolist() == pytest.approx([1])


def test_svd():
    assert rl.svd(rl.diag(rl.tensor([1.0, 3.0]))).S.tolist() == pytest.approx([3, 1])


def test_matrix_exp():
    assert rl.matrix_exp(rl.tensor([[0.0, 1.0], [0.0, 0.0]])).flatten().tolist() == pytest.approx([1, 1, 0, 1])


@pytest.mark.parametrize(("dtype", "error"), [(rl.float32, 2e-5), (rl.float64, 1e-13)])
@pytest.mark.parametrize(
    ("a", "b", "d"),
    [(1, 1e8, -1), (-1e6, 1, -0.5), (-50, 3, -60), (1e-20, 1e-20, -1e-20), (60, 1, 1), (-3e38, 3e38, 1)],
)
def test_matrix_exp_keeps_each_entry_of_a_badly_scaled_triangle(a, b, d, dtype, error):
    slope = math.exp(max(a, d)) * -math.expm1(-abs(a - d)) / abs(a - d)
    expected = rl.tensor([[math.exp(a), b * slope], [0, math.exp(d)]], dtype=dtype)
    assert_close(rl.tensor([[a, b], [0, d]], dtype=dtype).matrix_exp(), expected, rtol=error, atol=0)


def test_matrix_exp_treats_each_matrix_of_a_batch_alone():
    rl.manual_seed(0)
    scales = rl.tensor([1e-9, 1, 20, math.inf, math.nan]).view(-1, 1, 1)
    batch = rl.randn(3, 3) * scales
    results = batch.matrix_exp()
    assert_close(results[:3], rl.stack([matrix.matrix_exp() for matrix in batch[:3]]))
    assert results[3:].isnan().all()
    assert rl.full((2, 2), 1e30).matrix_exp().isposinf().all()


def test_a_traced_matrix_exp_takes_other_norms_or_refuses():
    turn = rl.tensor([[0.0, -1.0], [1.0, 0.0]], dtype=rl.float64)
    traced = rl.jit.trace(rl.matrix_exp, turn / 100)
    assert traced(turn * 1000)[:, 0].tolist() == pytest.approx([math.cos(1000), math.sin(1000)])
    with pytest.raises(RuntimeError):
        traced(turn * 1e12)


@pytest.mark.parametrize(
    "function", [linalg.pinv, linalg.matrix_sqrth, lambda A: linalg.polar(A).U, lambda A: linalg.lstsq(A, A.mT)[0]]
)
def test_gradients_exist_where_singular_values_repeat(function):
    A = rl.eye(3, dtype=rl.float64, requires_grad=True)
    call = (lambda A: function(A + A.mT)) if function is linalg.matrix_sqrth else function
    assert rl.autograd.gradcheck(call, A) and rl.autograd.gradgradcheck(call, A)


@pytest.mark.parametrize("side", [3, 50])
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("function", [linalg.pinv, linalg.matrix_rank, linalg.polar, lambda A: linalg.lstsq(A, A)])
def test_a_matrix_that_is_not_finite_is_refused(function, value, side):
    A = rl.eye(side)
    A[1, 0] = value
    with pytest.raises(linalg.LinAlgError):
        function(A)


def test_singular_matrices_are_refused_where_rank_is_needed():
    A = rl.diag(rl.tensor([1.0, 0.0, 2.0]))
    with pytest.raises(linalg.LinAlgError, match="full rank"):
        linalg.lstsq(A, A, driver="gels")
    with pytest.raises(linalg.LinAlgError, match="singular"):
        rl.cholesky_inverse(A)
    assert linalg.cond(A, 1) == linalg.cond(A) == math.inf


def solved_in_many_ways(A):
    packed, tau = A.geqrf()
    square = A.mT @ A + rl.eye(A.shape[-1])
    return (
        linalg.householder_product(packed, tau),
        rl.ormqr(packed, tau, A, transpose=True),
        A.mT.cholesky_solve(linalg.cholesky(square)),
        linalg.tensorinv(square[0, None]),
        linalg.tensorsolve(square[0, None], A[0, :1]),
        linalg.lstsq(A.mT, square).solution,
        *linalg.lstsq(A, A.flip(-2), driver="gels")[:2],
    )


def test_traced_solvers_take_other_sizes():
    rl.manual_seed(0)
    traced = rl.jit.trace(solved_in_many_ways, rl.randn(2, 5, 3, dtype=rl.float64))
    for shape in [(1, 2, 1), (3, 150, 130)]:
        A = rl.randn(shape, dtype=rl.float64)
        assert_close(traced(A), solved_in_many_ways(A))
