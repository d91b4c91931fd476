"""What PyTorch's operator samples leave out: sizes that are cut into blocks, hard matrices, faults and threads."""

import math

import numpy as np
import pytest

import rushlight as rl
from rushlight import linalg

DTYPES = [rl.float32, rl.float64, rl.complex64, rl.complex128]


def noise(*shape, dtype=rl.float64):
    values = np.random.default_rng(0).standard_normal((2, *shape))
    return rl.tensor(values[0] + 1j * values[1] if dtype.is_complex else values[0], dtype=dtype)


def eye(side, like):
    return rl.eye(side).to(like.dtype)


def assert_near(actual, expected, scale=None):
    """Within the roundings that a stable method makes, beside the largest element."""
    scale = expected.abs().max().item() if scale is None else scale
    limit = 12 * math.sqrt(max(expected.shape[-2:])) * rl.finfo(expected.dtype.to_real()).eps * scale
    assert (actual - expected).abs().max().item() <= limit


def assert_orthonormal(columns):
    assert_near(columns.mH @ columns, eye(columns.shape[-1], columns))


def check_qr(A, mode="reduced"):
    Q, R = linalg.qr(A, mode)
    assert_orthonormal(Q)
    assert_near(Q @ R, A, R.abs().max().item())
    assert rl.equal(R, R.triu()) and rl.equal(R, linalg.qr(A, "r").R if mode == "reduced" else R)


def check_svd(A, full_matrices=False):
    U, S, Vh = linalg.svd(A, full_matrices)
    assert_orthonormal(U)
    assert_orthonormal(Vh.mH)
    assert_near(U[..., : S.shape[-1]] * S.unsqueeze(-2) @ Vh[..., : S.shape[-1], :], A, S.max().item())
    assert_near(linalg.svdvals(A), S)
    assert (S.diff() <= 0).all() and (S >= 0).all()


def check_eigh(A):
    values, vectors = linalg.eigh(A)
    assert_orthonormal(vectors)
    assert_near(vectors * values.unsqueeze(-2) @ vectors.mH, A, values.abs().max().item())
    assert_near(linalg.eigvalsh(A.triu(), "U"), values)
    assert (values.diff() >= 0).all()


def check_eig(A):
    values, vectors = linalg.eig(A)
    scale = A.abs().sum(-1).max().item()
    assert_near(A.to(vectors.dtype) @ vectors, vectors * values.unsqueeze(-2), 4 * scale)
    lengths = vectors.abs().square().sum(-2)
    assert_near(lengths, rl.ones_like(lengths))


def check_lu(A):
    P, L, U = linalg.lu(A)
    assert_near(P @ L @ U, A, U.abs().max().item())
    assert L.abs().max() <= 2**0.5 + 1e-6


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [(7, 1, 1), (7, 2, 2), (7, 3, 3), (7, 4, 4), (2, 37, 37), (203, 203), (90, 70), (61, 290), (9, 1)],
)
def test_factors_give_the_matrix_back(shape, dtype):
    A = noise(*shape, dtype=dtype)
    check_lu(A)
    check_qr(A)
    check_qr(A, "complete")
    check_svd(A)
    if shape[-2] != shape[-1]:
        check_svd(A, full_matrices=True)
        return
    check_eigh(A + A.mH)
    check_eig(A[..., :90, :90])
    definite = A @ A.mH + eye(shape[-1], A)
    L, U = linalg.cholesky(definite.tril()), linalg.cholesky(definite.triu(), upper=True)
    assert_near(L @ L.mH, definite)
    assert_near(U.mH @ U, definite)
    assert rl.equal(L, L.tril())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "side", "sides"), [((7,), 3, 2), ((7,), 4, 40), ((), 203, 1), ((), 203, 140)])
def test_solutions_solve(batch, side, sides, dtype):
    A, B = noise(*batch, side, side, dtype=dtype), noise(*batch, side, sides, dtype=dtype)

    def check(matrix, X, B=B):
        assert_near(matrix @ X, B, (matrix.abs() @ X.abs()).max().item())

    check(A, linalg.solve(A, B))
    check(A.mT, linalg.solve(A, B.mT, left=False).mT)
    check(A.mH, linalg.lu_solve(*linalg.lu_factor(A), B, adjoint=True))
    check(A, linalg.inv(A), eye(side, A))
    mild = A / side + eye(side, A)
    check(mild.triu(), linalg.solve_triangular(mild, B, upper=True))
    check(mild.tril(-1) + eye(side, A), linalg.solve_triangular(mild, B, upper=False, unitriangular=True))
    for hermitian, whole in ((True, A + A.mH), (False, A + A.mT)):
        check(whole, linalg.ldl_solve(*linalg.ldl_factor(whole.tril(), hermitian=hermitian), B, hermitian=hermitian))
    sign, size = np.linalg.slogdet(A.numpy().astype(complex))
    np.testing.assert_allclose(linalg.slogdet(A).sign.numpy(), sign, atol=2e-3)
    np.testing.assert_allclose(linalg.slogdet(A).logabsdet.numpy(), size, atol=2e-3)


def hard_matrix(kind, side, dtype):
    A, steps = noise(side, side, dtype=dtype), rl.arange(side, dtype=rl.float64)
    Q, limits = linalg.qr(A).Q, rl.finfo(dtype.to_real())
    grades = (limits.eps ** (3 * steps / side)).to(dtype)
    beside = rl.ones(side - 1).diag(1).to(dtype)
    return {
        "zeros": lambda: A * 0,
        "ones": lambda: A * 0 + 1,
        "identity": lambda: eye(side, A),
        "shift": lambda: beside,
        "cycle": lambda: eye(side, A).roll(1, 0),
        "orthogonal": lambda: Q,
        "low rank": lambda: A[:, :2] @ A[:2],
        "repeated rows": lambda: A[:2].repeat(side, 1)[:side],
        "zero columns": lambda: A * (steps % 2).to(dtype),
        "two clusters": lambda: Q * (steps % 2 + 1).to(dtype) @ Q.mH,
        "graded values": lambda: Q * grades @ Q.mH,
        "graded columns": lambda: A * grades,
        "graded diagonal": lambda: grades.diag(),
        "Hilbert": lambda: (1 / (steps + steps[:, None] + 1)).to(dtype),
        "Wilkinson": lambda: (steps - side // 2).abs().diag().to(dtype) + beside + beside.mT,
        "huge": lambda: A * limits.max**0.9,
        "small": lambda: A * limits.tiny**0.8,
    }[kind]()


HARD = """zeros, ones, identity, shift, cycle, orthogonal, low rank, repeated rows, zero columns, two clusters,
graded values, graded columns, graded diagonal, Hilbert, Wilkinson, huge, small""".replace("\n", " ").split(", ")


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64, rl.complex128])
@pytest.mark.parametrize("side", [4, 12, 101])
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("check", [check_lu, check_qr, check_svd, check_eigh, check_eig])
def test_hard_matrices(check, kind, side, dtype):
    A = hard_matrix(kind, side, dtype)
    check(A + A.mH if check is check_eigh else A)


def test_eigenvalues_survive_bad_scaling_and_hidden_triangles():
    A, sizes = noise(6, 6), 1e6 ** rl.arange(6, dtype=rl.float64)
    assert_near(linalg.eigvals(A * sizes / sizes[:, None]).abs().sort().values, linalg.eigvals(A).abs().sort().values)
    order = [3, 0, 5, 1, 4, 2]
    assert linalg.eigvals((A.tril(-1) + eye(6, A))[order][:, order]).tolist() == [1] * 6


FUNCTIONS = {
    "lu_factor": linalg.lu_factor,
    "solve": lambda A: [linalg.solve(A, A.mT)],
    "inv": linalg.inv_ex,
    "cholesky": lambda A: linalg.cholesky_ex(A + A.shape[-1] * 4 * eye(A.shape[-1], A)),
    "qr": linalg.qr,
    "eigh": linalg.eigh,
    "svd": linalg.svd,
    "eig": lambda A: linalg.eig(A[..., :40, :40]),
    "ldl_factor": linalg.ldl_factor,
}


@pytest.mark.parametrize("shape", [(1001, 3, 3), (45, 17, 17), (2, 300, 300)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_bits_depend_neither_on_threads_nor_on_the_rest_of_the_batch(name, shape):
    A, before, results = noise(*shape, dtype=rl.float32), rl.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            rl.set_num_threads(threads)
            results.append(FUNCTIONS[name](A))
        alone = FUNCTIONS[name](A[1].clone())
    finally:
        rl.set_num_threads(before)
    for first, second, third, single in zip(*results, alone, strict=True):
        assert rl.equal(first, second) and rl.equal(first, third) and rl.equal(first[1], single)


def test_traced_solvers_take_other_sizes():
    def solutions(A, B):
        return (
            *(linalg.solve(A, B), linalg.solve(A, B[..., 0]), *linalg.solve_ex(A, B.mT, left=False)),
            *(linalg.lu_solve(*linalg.lu_factor(A), B), linalg.ldl_solve(*linalg.ldl_factor(A), B)),
            *(linalg.solve_triangular(A, B, upper=True), *rl.triangular_solve(B, A), B.lu_solve(*A.lu())),
        )

    traced, others = rl.jit.trace(solutions, (noise(2, 3, 3), noise(2, 3, 5))), (noise(3, 7, 7), noise(3, 7, 2))
    assert all(rl.equal(*pair) for pair in zip(traced(*others), solutions(*others), strict=True))


def test_a_singular_matrix_is_reported_and_spoils_no_other():
    A = rl.tensor([[[2.0, 0], [0, 4]], [[1, 2], [2, 4]], [[0, 1], [0, 1]]])
    inverse, info = linalg.inv_ex(A)
    assert inverse[0].tolist() == [[0.5, 0], [0, 0.25]] and info.dtype == rl.int32
    assert info.tolist() == linalg.solve_ex(A, A).info.tolist() == linalg.lu_factor_ex(A).info.tolist() == [0, 2, 1]
    with pytest.raises(linalg.LinAlgError, match="matrix 1 of the batch is singular"):
        linalg.inv_ex(A, check_errors=True)
    with pytest.raises(RuntimeError, match="a pivot is 0"):
        linalg.lu_factor(A)


def test_extra_precision_does_not_hide_a_singular_matrix():
    for side in (3, 4):
        assert linalg.inv_ex(rl.arange(1.0, side * side + 1).view(side, side)).info == 3
    assert linalg.inv_ex(rl.tensor([[1.0, 1], [1, 1 + 2**-23]])).info == 0


def test_a_pivot_that_underflows_is_reported():
    A = rl.tensor([[1.0, 1e-30], [1e-30, 0]])
    LU, _, info = linalg.lu_factor_ex(A)
    assert LU[1, 1] == 0 and info == 2 and linalg.lu_factor_ex(A.double()).info == 0


@pytest.mark.parametrize(("side", "place"), [(4, 2), (9, 0), (200, 150)])
def test_info_names_the_place_of_the_fault(side, place):
    A = noise(side, side)
    definite = A @ A.mT + eye(side, A)
    A[:, place] = definite[:, place] = definite[place] = 0
    LU, _, info = linalg.lu_factor_ex(A)
    assert info == linalg.cholesky_ex(definite).info == place + 1 and LU.isfinite().all()
    assert linalg.ldl_factor_ex(definite).info > 0 and linalg.det(A) == 0
    with pytest.raises(linalg.LinAlgError, match=f"not positive-definite: its leading minor of order {place + 1} "):
        linalg.cholesky(definite)


@pytest.mark.parametrize("dtype", [rl.float32, rl.complex128])
@pytest.mark.parametrize("side", [1, 3, 70])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_values_that_are_not_finite(value, side, dtype):
    A = eye(side, noise(1, dtype=dtype)).repeat(3, 1, 1)
    A[1, -1, 0] = value
    for function in (linalg.eigh, linalg.eigvalsh, linalg.eig, linalg.eigvals, linalg.svd, linalg.svdvals):
        with pytest.raises(linalg.LinAlgError, match="matrix 1 of the batch has non-finite values"):
            function(A)
    for results in (linalg.lu_factor_ex(A)[:1], linalg.qr(A)[1:], linalg.ldl_factor_ex(A)[:1]):
        assert results[0].isfinite().flatten(1).all(1).tolist() == [True, False, True]
    if side > 1:
        assert (linalg.cholesky_ex(A).info != 0).tolist() == [False, True, False]


@pytest.mark.parametrize("side", [3, 70])
def test_lu_without_row_exchanges(side):
    A = noise(side, side) + side * rl.eye(side)
    A[1, 0] = 2 * side
    P, L, U = linalg.lu(A, pivot=False)
    assert_near(L @ U, A)
    assert P.shape == (0,) and linalg.lu_factor(A, pivot=False).pivots.tolist() == list(range(1, side + 1))


@pytest.mark.parametrize("side", [2, 5])
@pytest.mark.parametrize("pivots", [[0, 2], [1, 6], [-(2**31), 2], [1, -1], [1]])
@pytest.mark.parametrize("solve", [linalg.lu_solve, linalg.ldl_solve, lambda LU, pivots, _: rl.lu_unpack(LU, pivots)])
def test_bad_pivots_are_refused(solve, pivots, side):
    with pytest.raises(RuntimeError, match="pivots"):
        solve(rl.eye(side), rl.tensor(pivots + [1] * (side - 2), dtype=rl.int32), rl.eye(side))


def test_int64_pivots_do_not_wrap():
    assert rl.equal(linalg.ldl_solve(rl.eye(2), rl.tensor([1, 2]), rl.eye(2)), rl.eye(2))
    with pytest.raises(RuntimeError, match="pivots must be between"):
        linalg.ldl_solve(rl.eye(2), rl.tensor([2**32 + 1, 2]), rl.eye(2))


@pytest.mark.parametrize("dtype", [rl.float64, rl.complex128])
def test_the_gradient_of_a_singular_determinant_is_the_cofactors(dtype):
    A = noise(2, 3, 3, dtype=dtype)
    A[1, :, 1] = 0
    assert rl.autograd.gradcheck(linalg.det, A.requires_grad_()) and rl.autograd.gradgradcheck(linalg.det, A)


def rebuilt(left, values, right):
    return left * values.square().unsqueeze(-2) @ right


COMPLEX_CASES = {
    "lu_factor": lambda A: (linalg.lu_factor(A[:2]).LU, linalg.lu_factor(A[:, :2]).LU),
    "lu_solve": lambda A: [
        linalg.lu_solve(A, rl.tensor([3, 3, 3], dtype=rl.int32), A.exp(), left=left, adjoint=adjoint)
        for left in (False, True)
        for adjoint in (False, True)
    ],
    "solve": lambda A: (linalg.solve(A, A.exp()), linalg.solve(A, A.exp(), left=False), linalg.inv(A)),
    "det": lambda A: (linalg.det(A), *linalg.slogdet(A), A.logdet()),
    "cholesky": lambda A: (linalg.cholesky(A @ A.mH), linalg.cholesky(A @ A.mH, upper=True)),
    "solve_triangular": lambda A: linalg.solve_triangular(A, A.exp(), upper=True, left=False),
    "qr": lambda A: (*linalg.qr(A[:2]), *linalg.qr(A[:, :2])),
    "eigh": lambda A: (lambda values, vectors: (values, vectors.abs()))(*linalg.eigh(A + A.mH)),
    "eig": lambda A: (lambda values, vectors: (values, vectors.abs()))(*linalg.eig(A)),
    "svd": lambda A: (rebuilt(*linalg.svd(A[:2], False)), rebuilt(*linalg.svd(A[:, :2], False))),
}


@pytest.mark.parametrize("name", COMPLEX_CASES)
def test_complex_derivatives_to_second_order(name):
    def in_pairs(parts):
        results = COMPLEX_CASES[name](rl.view_as_complex(parts))
        results = [results] if isinstance(results, rl.Tensor) else results
        return rl.cat([(rl.view_as_real(own) if own.is_complex() else own).flatten() for own in results]).sin().sum()

    parts = noise(3, 3, 2).add(rl.eye(3).unsqueeze(-1)).requires_grad_()
    assert rl.autograd.gradcheck(in_pairs, parts) and rl.autograd.gradgradcheck(in_pairs, parts)


@pytest.mark.parametrize(("function", "place"), [(linalg.eigh, 1), (linalg.eig, 1), (linalg.svd, 0)])
def test_a_loss_may_not_depend_on_an_arbitrary_phase(function, place):
    with pytest.raises(RuntimeError, match="phase"):
        function(noise(3, 3, dtype=rl.complex128).requires_grad_())[place].imag.sum().backward()


@pytest.mark.parametrize(
    "function",
    [rl.geqrf, linalg.ldl_factor, lambda A: [linalg.ldl_solve(rl.eye(2), rl.tensor([1, 2]), A)]],
)
def test_a_missing_derivative_raises(function):
    with pytest.raises(NotImplementedError, match="derivative"):
        function(rl.eye(2, requires_grad=True))[0].sum().backward()


@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16])
def test_16_bit_matrices_are_computed_in_float32(dtype):
    A = (noise(6, 6) + 4 * rl.eye(6)).to(dtype)
    for function in (linalg.inv, linalg.det, linalg.svdvals, linalg.eigvalsh, lambda A: linalg.qr(A).Q):
        assert rl.equal(function(A), function(A.float()).to(dtype))
