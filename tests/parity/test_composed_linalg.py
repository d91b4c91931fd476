"""What the operator samples miss in the composed parts of `linalg`: large sizes, lost rank and second derivatives."""

import numpy
import pytest

import rushlight as rl
from arrays import assert_strictly_close
from rushlight import linalg
from rushlight.testing import assert_close

torch = pytest.importorskip("torch")
each_dtype = pytest.mark.parametrize("dtype", ["float64", "complex128"])


def arrays(dtype, *shapes):
    random = numpy.random.default_rng(0)
    parts = [random.standard_normal((2, *shape)) for shape in shapes]
    return [part[0] + 1j * part[1] if dtype == "complex128" else part[0] for part in parts]


def agree(source, *values, gradients=True, tolerance=1e-8):
    """Compares results, and the gradients of a weighted sum of them. The source calls its library `T`."""
    found = []
    for library in (rl, torch):
        inputs = [library.tensor(value, requires_grad=gradients) for value in values]
        results = eval(f"({source})", {"T": library, "L": library.linalg, **dict(zip("abc", inputs, strict=False))})
        results = list(results) if isinstance(results, tuple) else [results]
        if gradients:
            weighted = [own * library.tensor(arrays("float64", own.shape)[0]) for own in results if own.requires_grad]
            results += library.autograd.grad(sum(own.real.sum() for own in weighted), inputs)
        found.append([own.detach().resolve_conj().numpy() for own in results])
    for ours, theirs in zip(*found, strict=True):
        assert_strictly_close(ours, theirs, tolerance, tolerance)


@each_dtype
@pytest.mark.parametrize("driver", ["gels", "gelsy", "gelsd"])
@pytest.mark.parametrize("shapes", [[(70, 40), (70, 3)], [(2, 40, 70), (2, 40)], [(1, 150, 140), (2, 150, 1)]])
def test_lstsq_of_large_systems(shapes, driver, dtype):
    agree(f"L.lstsq(a, b, driver='{driver}')", *arrays(dtype, *shapes))


@each_dtype
@pytest.mark.parametrize(("rows", "columns"), [(5, 4), (70, 40), (40, 70)])
def test_matrices_that_lack_rank(rows, columns, dtype):
    source = "*L.lstsq(a @ b, c, driver='gelsd'), L.pinv(a @ b), L.matrix_rank(a @ b)"
    values = arrays(dtype, (rows, 3), (3, columns), (rows, 2))
    agree(source, *values)
    a, b, c = map(rl.tensor, values)
    assert_close(linalg.lstsq(a @ b, c)[::2], linalg.lstsq(a @ b, c, driver="gelsd")[::2])


@each_dtype
@pytest.mark.parametrize(
    "source",
    [
        "L.householder_product(a, b)",
        "L.householder_product(a, b[..., :129])",
        "T.ormqr(a, b, c), T.ormqr(a, b, c, transpose=True)",
        "T.ormqr(a, b, c.mH, False), T.ormqr(a, b, c.mH, False, True)",
    ],
)
def test_reflections_in_several_blocks(source, dtype):
    A, other = arrays(dtype, (2, 150, 135), (2, 150, 2))
    packed, tau = (own.numpy() for own in torch.geqrf(torch.tensor(A)))
    agree(source, packed, tau, *[other] * ("c" in source.replace("product", "")))


@each_dtype
@pytest.mark.parametrize("scale", [1e-30, 1e-4, 0.1, 1, 30])
def test_matrix_exp_at_any_norm(scale, dtype):
    agree("T.matrix_exp(a)", arrays(dtype, (2, 6, 6))[0] * scale, tolerance=1e-10)


@pytest.mark.parametrize(
    "source",
    [
        "L.matrix_rank(a, atol=0.0), L.matrix_rank(a, atol=1e-30), L.matrix_rank(a, 0.0), L.matrix_rank(a, rtol=0.6)",
        "L.matrix_rank(a, atol=T.tensor([0, 1e-30, 1.5])), L.matrix_rank(a, T.tensor([0, 1.5]), True)",
        "L.pinv(a, 0.6), L.pinv(-a, atol=T.tensor([0.5, 1.5]), hermitian=True), a.pinverse(), a.pinverse(0.6)",
        "tuple(L.cond(m, p) for m in (a, a[:2, :2], a[:0, :0]) for p in (None, -2, 1, -1, 'fro', 'nuc', T.inf))",
        "T.vander(a[0]), T.vander(a.diag(), 2, True), T.vander(a[0], 0), T.vander(a[0].int(), 1), T.vander(a[0] > 0)",
        "*L.lstsq(a[:, :0], a, driver='gelsd'), *L.lstsq(a[:0], a[:0]), *L.lstsq(a, a, 0.6), *L.lstsq(a, a[0], -1.0)",
        "*T.svd(a[:2], compute_uv=False), L.matrix_sqrth(a - T.eye(3)), T.chain_matmul(a), T.chain_matmul(a, a, a)",
    ],
)
@pytest.mark.filterwarnings("ignore:.*chain_matmul")
def test_tolerances_and_edges(source):
    agree(source, numpy.diag([2, 1, 1e-20]), gradients=False)


def outer_products(values, vectors):
    return values, vectors @ vectors.mH


SECOND_ORDER = {
    "pinv": (lambda a, b: (linalg.pinv(a @ b), linalg.pinv((a @ b).mT)), (4, 2), (2, 3)),
    "lstsq": (lambda a, b, c: linalg.lstsq(a @ b, c).solution, (4, 2), (2, 3), (4, 2)),
    "residuals": (lambda a, b: linalg.lstsq(a, b, driver="gels")[:2], (3, 2), (3,)),
    "matrix_exp": (lambda a: linalg.matrix_exp(a * 2), (2, 2)),
    "matrix_sqrth": (lambda a: linalg.matrix_sqrth(a @ a.mH), (3, 3)),
    "polar": (lambda a: (*linalg.polar(a), *linalg.polar(a[:2])), (3, 2)),
    "cholesky_solve": (lambda a, b: (b.cholesky_solve(a.tril()), a.cholesky_solve(a.triu(), True)), (3, 3), (2, 3, 1)),
    "cholesky_inverse": (lambda a: rl.cholesky_inverse(a.tril()), (2, 2)),
    "householder_product": (linalg.householder_product, (3, 2), (2,)),
    "lobpcg": (lambda a, b: outer_products(*rl.lobpcg(a + a.mH, 1, b @ b.mH + rl.eye(3), tol=1e-13)), (3, 3), (3, 1)),
}


@each_dtype
@pytest.mark.parametrize("name", SECOND_ORDER)
def test_first_and_second_derivatives(name, dtype):
    """Along one direction, beside central differences."""
    function, *shapes = SECOND_ORDER[name]
    values = [rl.tensor(own) for own in arrays(dtype, *shapes, *shapes)]

    def derivatives(step):
        t = rl.tensor(step, dtype=rl.float64, requires_grad=True)
        results = function(*(start + t * way for start, way in zip(values, values[len(shapes) :], strict=False)))
        results = results if isinstance(results, tuple) else (results,)
        total = sum((own * rl.tensor(arrays(dtype, own.shape)[0])).real.sum() for own in results)
        (first,) = rl.autograd.grad(total, t, create_graph=True)
        return numpy.array([total.item(), first.item(), rl.autograd.grad(first, t)[0].item()])

    rl.manual_seed(0)
    slopes = (derivatives(1e-6) - derivatives(-1e-6)) / 2e-6
    numpy.testing.assert_allclose(derivatives(0.0)[1:], slopes[:2], rtol=1e-5)


@each_dtype
@pytest.mark.parametrize("shape", [(9, 6), (2, 6, 9)])
@pytest.mark.parametrize(
    "call", ["svd_lowrank(a, 3, 1)", "svd_lowrank(a, M=a.flip(-1))", "pca_lowrank(a, 2)", "pca_lowrank(a, 3, False, 0)"]
)
def test_low_rank_factors_follow_the_seed(call, shape, dtype):
    source = f"T.manual_seed(0) and (lambda U, S, V: (S, U * S[..., None, :] @ V.mH))(*T.{call})"
    agree(source, *arrays(dtype, shape), gradients="M=" not in call)


@pytest.mark.parametrize("shape", [(9, 6), (6, 9)])
def test_low_rank_factors_of_sparse_matrices(shape):
    A, M = map(rl.tensor, arrays("float64", shape, shape))
    for function in (rl.pca_lowrank, rl.svd_lowrank, lambda A: rl.svd_lowrank(A, M=M)):
        (U, S, V), (u, s, v) = function(A.relu().to_sparse()), function(A.relu())
        assert_close(U * S @ V.T, u * s @ v.T)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("kind", ["plain", "batch", "sparse", "general", "preconditioned"])
def test_lobpcg_finds_an_end_of_the_spectrum(kind, largest):
    rl.manual_seed(0)
    a, b = map(rl.tensor, arrays("float64", (2, 30, 40), (30, 90)))
    A = a @ a.mT if kind == "batch" else a[0] @ a[0].T
    B = b @ b.T if kind == "general" else rl.eye(30, dtype=rl.float64)
    options = {"general": {"B": B}, "preconditioned": {"iK": A.diagonal(0, -2, -1).reciprocal().diag_embed(), "n": 5}}
    E, X = rl.lobpcg(A.to_sparse() if kind == "sparse" else A, 3, largest=largest, **options.get(kind, {}))
    spectrum = numpy.sort(numpy.linalg.eigvals(numpy.linalg.solve(B.numpy(), A.numpy())).real)
    numpy.testing.assert_allclose(E.numpy(), spectrum[..., :-4:-1] if largest else spectrum[..., :3], 1e-8)
    assert_close(A @ X, B @ X * E.unsqueeze(-2), rtol=0, atol=1e-4)
    assert_close(X.mT @ B @ X, rl.eye(3, dtype=rl.float64).expand(*E.shape, 3))


def test_lobpcg_stops_when_told_to():
    A, steps = rl.arange(60.0).diag(), []

    def tracker(state):
        steps.append((state.ivars["istep"], state.ivars["converged_count"]))
        state.bvars["force_stop"] = len(steps) == 2

    rl.manual_seed(0)
    rl.lobpcg(A, 2, tracker=tracker)
    rl.lobpcg(A, 2, niter=3, tracker=tracker)
    assert steps == [(1, 0), (2, 0), (1, 0), (2, 0), (3, 0)]
    with pytest.raises(ValueError, match="60 rows"):
        rl.lobpcg(A, 21)


def test_matrix_exp_of_bfloat16_is_finite():
    # PyTorch gives NaN here, so its float64 result is the reference.
    rows = [[0.5, -2.0], [1.0, 3.0]]
    expected = torch.tensor(rows, dtype=torch.float64).matrix_exp().tolist()
    actual = rl.tensor(rows, dtype=rl.bfloat16).matrix_exp()
    rl.testing.assert_close(actual, rl.tensor(expected, dtype=rl.bfloat16))
