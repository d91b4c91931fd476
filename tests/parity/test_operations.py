"""What the operator samples miss: extreme values, sparse tensors, decompositions, seeds and the older API."""

import math

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

pytestmark = pytest.mark.filterwarnings("ignore")

INF, NAN = math.inf, math.nan
EXTREMES = [-INF, -3e38, -100.0, -1.0, -1e-30, -0.0, 0.0, 1e-30, 0.25, 0.5, 1.0, 100.0, 3e38, INF, NAN]
GAPS = [
    [1.0, NAN, 3.0, 3.0],
    [NAN, NAN, NAN, NAN],
    [-INF, 2.0, INF, 0.0],
    [-INF, -INF, -INF, -INF],
    [5.0, 1.0, 1.0, 7.0],
]


def described(value):
    if isinstance(value, (tuple, list)):
        return [part for item in value for part in described(item)]
    if not hasattr(value, "is_sparse"):
        return [(type(value).__name__, np.array(value))]
    dense = value.detach().to_dense()
    return [(f"{value.dtype} {value.layout}", (dense.double() if dense.is_floating_point() else dense).numpy())]


def agree(program, rtol=1e-5, atol=1e-6):
    """Runs `program` on each library from one seed, and compares the kinds, shapes and values of its results."""
    results = []
    for library in (rl, torch):
        library.manual_seed(7)
        results.append(described(program(library)))
    for (kind, actual), (wanted_kind, expected) in zip(*results, strict=True):
        assert (kind, actual.shape) == (wanted_kind, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def with_gradients(lib, function, *inputs, order=1):
    """The result, followed by the gradients of a weighted sum of it, and so on up to `order`."""
    inputs = [input.requires_grad_() for input in inputs]
    latest = function(*inputs)
    latest = list(latest) if isinstance(latest, tuple) else [latest]
    results = list(latest)
    for _ in range(order):
        parts = [part.to_dense() for part in latest]
        total = sum((part * lib.rand(part.shape, dtype=part.dtype)).sum() for part in parts)
        latest = lib.autograd.grad(total, inputs, create_graph=True)
        results += latest
    return results


def programs(*sources):
    """Parametrises a test over expressions, which show in its name."""
    return pytest.mark.parametrize("source", sources)


def evaluated(source, lib, **names):
    return eval(source, {"lib": lib, "inf": INF, "nan": NAN, "np": np, **names})


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
@programs(
    *(f"x.{name}()" for name in ("frac", "logit", "nan_to_num", "square", "isinf", "isfinite", "isneginf")),
    *(f"x.{name}(y)" for name in ("fmax", "fmin", "logaddexp", "logaddexp2", "xlogy", "heaviside", "logical_xor")),
    "x.isclose(y, equal_nan=True)",
    "x[:-1].signbit()",
    "x.logit(0.1)",
    "x.nan_to_num(1, 2, 3)",
    "x.clamp(-10, 10).sinc()",
    "lib.isin(x, y[3:])",
    "lib.special.entr(x)",
    "lib.special.xlog1py(x, y)",
    "lib.bucketize(x, y[:-1, 0], right=True)",
)
def test_extreme_elements(source, dtype):
    def program(lib):
        x = lib.tensor(EXTREMES).to(getattr(lib, dtype))
        return evaluated(source, lib, x=x, y=x[:, None])

    tolerance = 1e-2 if "16" in dtype else 1e-5
    agree(program, tolerance, tolerance)


@programs(
    *(f"x.{name}(1)" for name in ("nansum", "nanmean", "logsumexp", "median", "count_nonzero")),
    *(f"x.norm({order}, 1)" for order in ("0", "1", "2", "3", "0.5", "-1", "inf", "-inf")),
    "x.nanmedian(1).values, x[::2].nanmedian(1).indices",
    "x.median(), x.nanmedian(), x[:0].median(), x.aminmax(dim=1), x.kthvalue(4)[0]",
    "x.quantile(lib.tensor([0, 0.3, 1]), 1), x.nanquantile(0.5, 1, True, interpolation='nearest')",
    "x[2:].unique(return_inverse=True, return_counts=True), x.unique(), x.unique_consecutive(return_counts=True)",
    "x.histc(4, 0, 4), x[:0].logsumexp(0), x[:, :0].norm(dim=1)",
    "lib.addmm(x[:4], lib.eye(4), lib.eye(4), beta=0), lib.addr(x, lib.ones(5), lib.ones(4), beta=0)",
    "lib.ldexp(lib.tensor([1e-30, 3.0]), lib.tensor([100, -2]))",
)
def test_reductions_over_nan_and_infinity(source):
    agree(lambda lib: evaluated(source, lib, x=lib.tensor(GAPS)))


@programs(
    "lib.randint(3, (40, 7)).unique(dim=0, return_inverse=True, return_counts=True)",
    "(lib.randint(-90, 90, (40, 70)) * 3).t().unique(return_inverse=True, return_counts=True)",
    "lib.randint(9, (2000,)).int().unique(), (lib.randint(9, (2000,)) << 61).unique(return_counts=True)",
    "lib.randint(2, (3, 30, 1)).unique(dim=1, return_inverse=True)",
    "lib.einsum('...ii,j...->...j', lib.rand(2, 1, 3, 3), lib.rand(5, 4))",
    "lib.einsum('ij,jk,kl', [lib.rand(2, 1), lib.rand(3, 4), lib.rand(4, 0)])",
    "lib.einsum(lib.rand(2, 3), [0, 1], lib.rand(5, 3), [..., 1], [..., 0])",
    "lib.tensordot(lib.rand(2, 3, 4), lib.rand(4, 2, 5), ([0, 2], [1, 0]))",
    "lib.cdist(lib.rand(300, 50), lib.rand(400, 50), 1.0), lib.cdist(lib.rand(2, 30, 3), lib.rand(4, 3) + 1)",
    "lib.repeat_interleave(lib.tensor([2, 0, 3])), lib.rand(2, 3).repeat_interleave(lib.tensor([0, 2]), axis=0)",
    "lib.zeros(7, 3).fill_diagonal_(2, wrap=True), lib.zeros(3, 3, 3).fill_diagonal_(1)",
    "lib.linspace(0, 1, 1001), lib.linspace(-5, 9, 4, dtype=lib.int32), lib.logspace(0, 3, 4, dtype=lib.int64)",
    "lib.linspace(0, 1, 3, out=lib.empty(0, dtype=lib.float64)), lib.eye(2, out=lib.empty(0, dtype=lib.int8))",
    "lib.linalg.matrix_power(lib.rand(2, 3, 3), 5), lib.rand(2, 2).matrix_power(0)",
    "lib.ones(4000).bfloat16().nanmean(), lib.ones(4000).half().norm(1), lib.ones(4000).bfloat16().logsumexp(0)",
    "2 in lib.arange(3), 5 in lib.arange(3), reversed(lib.eye(2, 3)), lib.rand(2, 3).nbytes, lib.numel(lib.eye(2))",
    "lib.rand(2, 3).nansum(axis=1, keepdims=True), lib.rand(3).clip_(0.3, 0.6), lib.rand(2, 3).swapaxes(0, 1)",
    "lib.asarray([1, 2], dtype=lib.int8), lib.asarray(np.ones(2), copy=False), lib.asarray(lib.eye(2), copy=True)",
    "lib.frombuffer(bytes(range(9)), dtype=lib.int16, offset=1), lib.frombuffer(bytearray(4), dtype=lib.bfloat16)",
    "lib.block_diag(lib.tensor(1.0), lib.ones(2).half()), lib.nan_to_num_(lib.tensor([nan]))",
    "+lib.rand(2), lib.rand(2).addcmul_(0.5, lib.rand(2), lib.rand(2)), lib.rand(2).addcdiv(2, *lib.rand(2, 2))",
    "lib.eye(2).new_zeros(size=(2, 1)), lib.eye(2).long().new_ones(2, 3), lib.eye(2).new_tensor([1, 2])",
)
def test_shapes_and_options_that_no_sample_has(source):
    agree(lambda lib: evaluated(source, lib))


@programs(
    *(f"x.norm({order})" for order in ("1", "2", "3", "0.5", "inf")),
    "(x * 0).norm(), (x * 0).norm(3), lib.cdist(x[:, None], x[:, None])",
    "x.sinc(), x.median(), x.logaddexp(x.flip(0)), x.xlogy(x + 1), x.nan_to_num()",
    "x.index_fill(0, lib.tensor([1, 1]), x[3])",
    "x.fmax(x.flip(0)), x.fmin(x.flip(0).masked_fill(x == 0, nan))",
    "x.clamp(0, 2), x.clamp_min(0.5), x.clamp_max(x.flip(0)), x.clamp(x.flip(0), x + 1), x.clamp(x[1], x[2])",
)
def test_gradients_at_zeros_and_ties(source):
    def program(lib):
        return with_gradients(lib, lambda x: evaluated(source, lib, x=x), lib.tensor([0.0, 2, 2, 2, 0.5]).double())

    agree(program)


@programs(
    "lib.linalg.cholesky(a @ a.mT + lib.eye(4)), lib.linalg.cholesky(a @ a.mT + lib.eye(4), upper=True)",
    "(*lib.linalg.qr(a), *lib.linalg.qr(a[..., :2]), *lib.linalg.qr(a[..., :2, :]))",
    "lib.linalg.solve_triangular(a + 3 * lib.eye(4), a[0], upper=True, left=False)",
    "lib.linalg.svdvals(a), lib.linalg.svdvals(a[..., :3]), lib.linalg.matrix_norm(a, 'nuc'), lib.linalg.norm(a[0], 2)",
    "lib.linalg.vector_norm(a, 3, (0, 2)), lib.linalg.cross(a[0, :, :3], a[1, :, 1:])",
    "a.logsumexp(1), a.sinc(), a.lerp(a.mT, a.sigmoid()), a.logaddexp(a.mT), a.renorm(2, 0, 1.0)",
)
def test_second_derivatives(source):
    def program(lib):
        return with_gradients(lib, lambda a: evaluated(source, lib, a=a), lib.rand(2, 4, 4).double(), order=2)

    agree(program, 1e-6, 1e-8)


@programs(
    "s.to_dense(), s.coalesce().values(), (s + s * 2).to_dense(), dense[:3] + s",
    "lib.sparse.mm(s, dense), lib.sparse.mm(s.t(), dense[:3])",
    "lib.spmm(s, dense)",
    "lib.sparse.addmm(dense[:3], s, dense, beta=2, alpha=3), lib.sparse.addmm(dense[0], s, dense)",
    "lib.sparse.sum(s), lib.sparse.sum(s, 0).to_dense(), lib.sparse.sum(s, (0, 1)), dense.sum()",
    "lib.sparse.mm(dense.to_sparse(), dense), s.to_dense()",
)
def test_sparse_tensors_and_their_gradients(source):
    def program(lib):
        def function(values, dense):
            s = lib.sparse_coo_tensor([[2, 0, 2, 1], [3, 1, 3, 0]], values, (3, 4))
            return evaluated(source, lib, s=s, dense=dense)

        return with_gradients(lib, function, lib.rand(4), lib.rand(4, 4))

    agree(program)


@programs(
    "lib.sparse_coo_tensor([[0, 4]], [[1, 2], [3, 4]]), lib.sparse_coo_tensor([[1], [2]], [3], dtype=lib.float64)",
    "lib.sparse_coo_tensor(lib.empty(2, 0), [], (2, 3)), lib.eye(3).to_sparse().norm(), lib.eye(3).to_sparse().type()",
    "[lib.sparse.sum(lib.rand(2, 3, 4).to_sparse(2), dim) for dim in (0, 2, (0, 1), (1, 2))]",
)
def test_making_and_summing_sparse_tensors(source):
    agree(lambda lib: evaluated(source, lib))


@programs(
    "lib.randint(10, (50,)), lib.randint(-5, 2**40, (3, 3)), lib.randint(high=3, size=(4,), dtype=lib.float32)",
    "lib.randint(7, size=(5,)), lib.randint_like(lib.eye(3), 5), lib.randint_like(lib.eye(3), low=2, high=9)",
    "lib.normal(1.0, 2.0, (40,)), lib.normal(lib.arange(5.0), 0.5), lib.normal(3, lib.rand(20))",
    "lib.normal(lib.rand(4, 1), lib.rand(5)), lib.normal(lib.rand(3))",
    "lib.bernoulli(lib.rand(100)), lib.rand(50).double().bernoulli(), lib.empty(50).bernoulli_(lib.rand(50))",
    "lib.multinomial(lib.rand(3, 9), 20, True), lib.multinomial(lib.rand(3, 9), 4), lib.rand(8, 9).multinomial(1)",
    "lib.empty(20).cauchy_(1, 2), lib.empty(20).geometric_(0.2), lib.empty(5).log_normal_()",
    "lib.randint(9, (4,), generator=lib.Generator().manual_seed(1)), lib.rand(2)",
)
def test_a_seed_gives_the_same_numbers(source):
    agree(lambda lib: evaluated(source, lib))


@pytest.mark.parametrize(
    ("source", "cumulative"),
    [
        ("x.cauchy_(1, 2)", lambda t: 0.5 + math.atan((t - 1) / 2) / math.pi),
        ("x.log_normal_(0.5, 2)", lambda t: 0.5 + math.erf((math.log(t) - 0.5) / 8**0.5) / 2),
        ("x.geometric_(0.3)", lambda t: 1 - 0.7 ** math.floor(t)),
        ("x.bernoulli_(0.3)", lambda t: 0.7 if t < 1 else 1),
        ("lib.tensor([1.0, 0, 3, 4]).expand(len(x), 4).multinomial(2)[:, 0]", lambda t: [1, 1, 4, 8][int(t)] / 8),
        ("lib.tensor([1.0, 0, 3, 4]).multinomial(len(x), True)", lambda t: [1, 1, 4, 8][int(t)] / 8),
    ],
)
def test_draws_follow_their_distribution(source, cumulative):
    rl.manual_seed(0)
    draws = evaluated(source, rl, x=rl.empty(20_000))
    for point in (0.5, 1.5, 2.5, 3.5):
        assert (draws <= point).double().mean().item() == pytest.approx(cumulative(point), abs=0.015)


@pytest.mark.parametrize("name", ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8"])
def test_limits_of_dtypes(name):
    kind, extra = ("finfo", ["eps", "tiny", "smallest_normal", "resolution"]) if "float" in name else ("iinfo", [])
    ours, theirs = (getattr(lib, kind)(getattr(lib, name)) for lib in (rl, torch))
    assert repr(ours) == repr(theirs)
    for field in ["bits", "dtype", "min", "max", *extra]:
        assert getattr(ours, field) == getattr(theirs, field)


@programs(
    "lib.FloatTensor([[1, 2]]), lib.LongTensor([1.5]), lib.BoolTensor([0, 2]), lib.DoubleTensor(np.ones(2))",
    "lib.FloatTensor(2, 3).zero_(), lib.ByteTensor(lib.Size([2])).zero_(), lib.IntTensor(), lib.LongTensor(range(3))",
    "lib.FloatTensor(lib.eye(2)), lib.eye(2).new(3).zero_(), lib.eye(2).long().new([4, 5]), lib.eye(2).new()",
    "[isinstance(x, lib.FloatTensor) for x in (lib.eye(1), lib.eye(1).long(), 1.0)], lib.HalfTensor.dtype.itemsize",
    "lib.eye(2).type(), lib.eye(2).type(lib.LongTensor), lib.eye(2).type('torch.BoolTensor'), lib.eye(2).type(lib.int)",
    "lib.eye(2).type(lib.eye(1).double().type()), lib.eye(2).type_as(lib.arange(2)), lib.eye(2).cpu().get_device()",
)
def test_tensor_types(source):
    agree(lambda lib: evaluated(source, lib))


@programs(
    "lib.addmm(a, a, a), lib.einsum('ij,jk', a, a), lib.tensordot(a, a, 1), a.addbmm(a[None], a[None])",
    "a.mv(a[0]), a[0].dot(a[0]), a.bfloat16().trace(), lib.cdist(a.bfloat16(), a.bfloat16()), a.clone().addmm_(a, a)",
)
def test_autocast_rules(source):
    def program(lib):
        with lib.autocast("cpu"):
            return evaluated(source, lib, a=lib.rand(3, 3))

    agree(program, 2e-2)


@programs(
    "lib.square(3)",
    "lib.isnan([1.0])",
    "lib.hstack([x, None])",
    "lib.einsum('ij,jk', x, x)",
    "lib.einsum('i->j', x[0])",
    "lib.einsum('i.', x)",
    "lib.finfo(lib.int32)",
    "lib.iinfo(lib.float32)",
    "lib.FloatTensor(x.long())",
    "lib.randint(3, 3, (2,))",
    "lib.randint(3, 5)",
    "lib.linspace(0, 1, -1)",
    "lib.normal(x, -x - 1)",
    "x.bernoulli_(1.5)",
    "x[0].index_add_(0, lib.tensor([0, 5]), lib.ones(2))",
    "x.index_fill_(0, lib.tensor([0, 2]), 1)",
    "x.masked_scatter_(x >= 0, lib.ones(2))",
    "x.addcmul_(lib.ones(4, 2, 3), x)",
    "x.long().addcdiv_(x, x)",
    "x.lerp_(x.double(), 0.5)",
    "x.clone().requires_grad_().square_()",
    "lib.square(x.clone().requires_grad_(), out=x)",
    "x.take(lib.tensor([6]))",
    "x.quantile(1.5)",
    "x.median(2)",
    "x.repeat_interleave(-1)",
    "x.type('FloatTensor')",
    "x.long().norm()",
    "x[0].mT",
    "lib.asarray(x, dtype=lib.int8, copy=False)",
    "lib.frombuffer(bytes(3), dtype=lib.int16)",
)
def test_bad_input_raises_the_same_type_and_changes_nothing(source):
    with pytest.raises(Exception) as expected:
        evaluated(source, torch, x=torch.arange(6.0).view(2, 3))
    x = rl.arange(6.0).view(2, 3)
    with pytest.raises(expected.type):
        evaluated(source, rl, x=x)
    assert x.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_16_bit_floats_add_up_in_float32_at_a_repeated_index():
    total, index, ones = rl.zeros(1).bfloat16(), rl.zeros(1024).long(), rl.ones(1024).bfloat16()
    assert total.scatter_reduce(0, index, ones, "sum").item() == 1024
    assert total.index_add_(0, index, ones).item() == 1024


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64], ids=str)
def test_whole_powers_are_exact(dtype):
    powers = rl.arange(1, 11, dtype=dtype)[:, None] ** rl.arange(8, dtype=dtype)
    assert powers.tolist() == [[base**exponent for exponent in range(8)] for base in range(1, 11)]


def test_an_error_names_the_outermost_operation():
    with pytest.raises(RuntimeError, match=r"^addmv: shapes \[2, 3\] and \[2\]"):
        rl.addmv(rl.ones(2), rl.ones(2, 3), rl.ones(2))
    with pytest.raises(IndexError, match=r"^index_add_: "):
        rl.ones(2).index_add_(0, rl.tensor([2]), rl.ones(1))


@programs("lib.symeig", "lib.qr")
def test_what_pytorch_has_removed_names_its_successor(source):
    with pytest.raises(NotImplementedError, match=r"in favour of linalg\.(eigh|qr)$"):
        evaluated(source, rl)
