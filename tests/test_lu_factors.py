"""What PyTorch's operator samples leave out: singular matrices, bad pivots and second derivatives."""

import pytest

import rushlight as rl
from rushlight import linalg


def test_a_singular_matrix_is_reported_and_spoils_no_other():
    A = rl.tensor([[[2.0, 0], [0, 4]], [[1, 2], [2, 4]], [[0, 1], [0, 1]]])
    inverse, info = linalg.inv_ex(A)
    assert inverse[0].tolist() == [[0.5, 0], [0, 0.25]] and info.dtype == rl.int32
    assert info.tolist() == linalg.solve_ex(A, A).info.tolist() == linalg.lu_factor_ex(A).info.tolist() == [0, 2, 1]
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.inv_ex(A, check_errors=True)
    with pytest.raises(RuntimeError, match="a pivot is 0"):
        linalg.lu_factor(A)


@pytest.mark.parametrize("pivots", [[0, 2], [1, 3], [1]])
def test_bad_pivots_are_refused(pivots):
    with pytest.raises(RuntimeError, match="pivots"):
        linalg.lu_solve(rl.eye(2), rl.tensor(pivots, dtype=rl.int32), rl.eye(2))


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
def test_second_derivatives(shape):
    rl.manual_seed(0)
    A = rl.randn(shape, dtype=rl.float64, requires_grad=True)
    assert rl.autograd.gradgradcheck(lambda A: linalg.lu_factor(A).LU, A)
