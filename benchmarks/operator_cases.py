"""A call of each operator of the conformance check, at a size that programs use, for `operators.py`.

The usual input is 500 by 1,000 in float32, a batch of images has about as many elements, and a matrix to factorise has
a side of 128. A case gives the arguments from an `Inputs`, with any keywords as a last dict. Layers and losses have a
second case, with backward.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ROWS, COLUMNS = SHAPE = 500, 1000
COUNT = ROWS * COLUMNS
SIDE = 128
# By the number of spatial dimensions.
BATCHES = {1: (8, 64, 1024), 2: (8, 32, 48, 48), 3: (4, 16, 16, 24, 24)}


class Case(NamedTuple):
    operator: str
    arguments: Callable
    # The places of the arguments whose gradients are computed too.
    differentiated: tuple


CASES = {}


def case(operators, arguments, label="", backward=()):
    for operator in operators.split():
        name = f"{operator} {label}".strip()
        CASES[name] = Case(operator, arguments, ())
        if backward:
            CASES[f"{name} +backward"] = Case(operator, arguments, backward)


def layer(names, arguments, label="", backward=(0,)):
    case(" ".join(f"F.{name}" for name in names.split()), arguments, label, backward)


def under(prefix, names):
    return " ".join(f"{prefix}.{name}" for name in names.split())


@functools.lru_cache(32)
def drawn(method, seed, shape):
    return getattr(np.random.default_rng(seed), method)(shape, dtype=np.float32)


class Inputs:
    """Makes tensors of one library. The n-th tensor of a kind is the same in every library."""

    def __init__(self, library):
        self.library, self.seed = library, 0

    def draw(self, method, shape):
        self.seed += 1
        return drawn(method, self.seed, shape)

    def tensor(self, array):
        return self.library.tensor(np.asarray(array))

    def normal(self, *shape):
        return self.tensor(self.draw("standard_normal", shape))

    def uniform(self, *shape, low=0.01, high=0.99):
        return self.tensor(self.draw("random", shape) * np.float32(high - low) + np.float32(low))

    def integers(self, bound, *shape):
        return self.tensor((self.draw("random", shape).astype(np.float64) * bound).astype(np.int64))

    def permutation(self, count):
        return self.tensor(self.draw("random", (count,)).argsort())

    def between(self, low, high):
        return self.uniform(*SHAPE, low=low, high=high)

    def complex(self, *shape):
        return self.library.complex(self.normal(*shape), self.normal(*shape))

    def signs(self, *shape):
        return self.normal(*shape).sign()

    def batch(self, dims=2):
        return self.normal(*BATCHES[dims])

    def ordered(self, count):
        return self.normal(count).sort().values

    def sparse(self):
        return (self.x * (self.unit < 0.02)).to_sparse_csr()

    x = property(lambda self: self.normal(*SHAPE))
    vector = property(lambda self: self.normal(COUNT))
    unit = property(lambda self: self.uniform(*SHAPE))
    positive = property(lambda self: self.between(0.1, 10))
    whole = property(lambda self: self.integers(1000, *SHAPE) + 1)
    mask = property(lambda self: self.x > 0)
    with_nans = property(lambda self: self.x.masked_fill(self.unit < 0.05, float("nan")))
    # Well conditioned, with a determinant that float32 holds.
    square = property(lambda self: self.normal(SIDE, SIDE) / (3 * SIDE**0.5) + self.library.eye(SIDE))
    definite = property(lambda self: (lambda matrix: (matrix + matrix.T) / 2)(self.square))
    right_sides = property(lambda self: self.normal(SIDE, 32))


# Element-wise functions of one tensor.
case(
    """abs asinh atan ceil cos cosh deg2rad exp frac floor i0 frexp neg positive rad2deg round sin sinc sinh sign sgn
    signbit tan tanh trunc exp2 expm1 reciprocal square isfinite isinf isposinf isneginf isreal isnan sigmoid erf erfc
    bfloat16 bool char double half int long short cdouble cfloat chalf clone zero_""",
    lambda m: [m.x],
)
case("log log10 log2 log1p rsqrt sqrt digamma lgamma byte", lambda m: [m.positive])
case("acos asin atanh erfinv logit special.ndtri special.entr", lambda m: [m.unit])
case("acosh", lambda m: [m.positive + 1])
case("float", lambda m: [m.whole])
case("to", lambda m: [m.x, m.library.float64])
case("nan_to_num", lambda m: [m.with_nans])
case("bitwise_not", lambda m: [m.whole])
case("logical_not", lambda m: [m.mask])
case("conj conj_physical real imag angle view_as_real resolve_neg", lambda m: [m.complex(*SHAPE)])
case("resolve_conj", lambda m: [m.complex(*SHAPE).conj()])
case("F.silu.complex", lambda m: [m.complex(*SHAPE)])
case("fill", lambda m: [m.x, 2.0])
for name, decimals in {"0": 0, "3": 3, "neg_3": -3}.items():
    case(f"round.decimals_{name}", lambda m, n=decimals: [m.x * 10.0 ** (2 - n), {"decimals": n}])
for order in range(5):
    case(f"polygamma.polygamma_n_{order}", lambda m, n=order: [n, m.positive])
case("special.polygamma.special_polygamma_n_0", lambda m: [0, m.positive])
for order in (1, 3, 5):
    case(f"mvlgamma.mvlgamma_p_{order}", lambda m, p=order: [m.positive + 2, p])
case(under("special", "i0e i1 i1e ndtr log_ndtr erfcx airy_ai spherical_bessel_j0"), lambda m: [m.x * 2])
case(
    under(
        "special",
        """bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1 modified_bessel_k0
        modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1""",
    ),
    lambda m: [m.positive],
)

# Element-wise functions of several.
case(
    """add sub mul atan2 clamp_max clamp_min complex copysign div.no_rounding_mode true_divide eq ne ge gt le lt fmax
    fmin fmod remainder floor_divide logaddexp logaddexp2 max.binary maximum min.binary minimum heaviside isclose
    nextafter rsub hypot __radd__ __rdiv__ __rmul__ __rmod__ __rsub__""",
    lambda m: [m.x, m.x],
)
for mode in ("trunc", "floor"):
    case(f"div.{mode}_rounding", lambda m, mode=mode: [m.x, m.x, {"rounding_mode": mode}])
case("pow float_power polar", lambda m: [m.positive, m.x])
case("__rpow__ xlogy special.xlog1py", lambda m: [m.x, m.positive])
case("igamma igammac", lambda m: [m.positive, m.positive])
case("special.zeta", lambda m: [m.positive + 1, m.positive])
case("bitwise_and bitwise_or bitwise_xor __rand__ __ror__ __rxor__ gcd lcm", lambda m: [m.whole, m.whole])
case("bitwise_left_shift bitwise_right_shift", lambda m: [m.whole, m.integers(8, *SHAPE)])
case("ldexp", lambda m: [m.x, m.integers(8, *SHAPE)])
case("logical_and logical_or logical_xor", lambda m: [m.mask, m.mask])
for name in [
    *(f"{kind}chebyshev_polynomial_{letter}" for kind in ("", "shifted_") for letter in "tuvw"),
    *("hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"),
]:
    case(f"special.{name}", lambda m: [m.unit, 5])
case("addcmul addcdiv", lambda m: [m.x, m.x, m.positive, {"value": 0.5}])
case("clamp", lambda m: [m.x, -1.0, 1.0])
case("lerp", lambda m: [m.x, m.x, 0.3])
case("where", lambda m: [m.mask, m.x, m.x])
case("masked_fill", lambda m: [m.x, m.mask, 0.0])
case("allclose equal", lambda m: [x := m.x, x.clone()])

# Reductions, scans and orderings.
case(
    """amax amin argmax argmin mean std var sum linalg.vector_norm max.reduction_with_dim min.reduction_with_dim
    var_mean std_mean aminmax logsumexp logcumsumexp cumsum cummax cummin median softmax log_softmax
    diff gradient trapz trapezoid cumulative_trapezoid""",
    lambda m: [m.x, {"dim": 1}],
)
case("max.reduction_no_dim min.reduction_no_dim norm linalg.norm msort trace", lambda m: [m.x])
case("std.unbiased var.unbiased var_mean.unbiased std_mean.unbiased", lambda m: [m.x, True])
case("prod cumprod", lambda m: [m.between(0.9, 1.1), 1])
case("all any count_nonzero", lambda m: [m.mask, 1])
case("nanmean nansum nanmedian", lambda m: [m.with_nans, 1])
case("softmax.with_dtype log_softmax.with_dtype", lambda m: [m.x, 1, m.library.float64])
case("norm.fro", lambda m: [m.x, "fro"])
case("norm.inf", lambda m: [m.x, float("inf")])
case("linalg.norm.subgradients_at_zero", lambda m: [m.x, 1, 1])
case("dist", lambda m: [m.x, m.x])
case("renorm", lambda m: [m.x, 2, 0, 1.0])
case("sum_to_size", lambda m: [m.x, (1, COLUMNS)])
case("sort argsort", lambda m: [m.x, {"dim": 1, "stable": True}])
case("topk kthvalue", lambda m: [m.x, 10])
case("quantile", lambda m: [m.x, 0.9, 1])
case("nanquantile", lambda m: [m.with_nans, 0.9, 1])
case("mode", lambda m: [m.integers(50, *SHAPE)])
case("unique bincount", lambda m: [m.whole.flatten()])
case("unique_consecutive", lambda m: [m.integers(3, COUNT)])
case("isin", lambda m: [m.whole, m.integers(1000, 100)])
case("bucketize", lambda m: [m.x, m.ordered(100)])
case("searchsorted", lambda m: [m.ordered(1000), m.x])
case("histc", lambda m: [m.integers(100, COUNT) + 0.5, 100, 0, 100])
case("histogram", lambda m: [m.integers(100, COUNT) + 0.5, 100, {"range": (0.0, 100.0)}])
case("histogramdd", lambda m: [m.integers(20, COUNT // 2, 2) + 0.5, [20, 20], {"range": [0.0, 20.0] * 2}])
case("cov corrcoef", lambda m: [m.normal(100, 5000)])

# Views and queries, which do no work on elements, and their copying forms.
case("item", lambda m: [m.normal()])
case("broadcast_shapes", lambda m: [(8, 1, 48), (32, 1)])
case("T H mT mH t t_copy ravel flatten atleast_1d atleast_2d atleast_3d alias_copy", lambda m: [m.x])
case("diagonal diagonal_copy linalg.diagonal unbind unbind_copy", lambda m: [m.x])
case("view_as_complex", lambda m: [m.normal(*SHAPE, 2)])
case("view view_copy reshape", lambda m: [m.x, (COLUMNS, ROWS)])
case("view_as reshape_as resize_as_", lambda m: [m.x, m.normal(COLUMNS, ROWS)])
case("resize_", lambda m: [m.x, (COLUMNS, ROWS)])
case("expand expand_copy broadcast_to", lambda m: [m.normal(COLUMNS), SHAPE])
case("expand_as broadcast_tensors", lambda m: [m.normal(COLUMNS), m.x])
case("transpose transpose_copy movedim", lambda m: [m.x, 0, 1])
case("permute permute_copy", lambda m: [m.batch(), (0, 2, 3, 1)])
case("contiguous", lambda m: [m.x.T])
case("squeeze squeeze_copy", lambda m: [m.x[None]])
case("squeeze.multiple", lambda m: [m.x[None, :, None], (0, 2)])
case("unsqueeze unsqueeze_copy", lambda m: [m.x, 1])
case("unflatten", lambda m: [m.x, 1, (10, 100)])
case("narrow narrow_copy", lambda m: [m.x, 1, 100, 800])
case("select", lambda m: [m.x, 1, 100])
case("unfold unfold_copy", lambda m: [m.x, 1, 20, 10])
case("chunk unsafe_chunk tensor_split hsplit vsplit", lambda m: [m.x, 4])
case("dsplit", lambda m: [m.batch(), 4])
case("split unsafe_split", lambda m: [m.x, 125])
case("split.list_args split_with_sizes split_with_sizes_copy", lambda m: [m.x, [100, 150, 250]])
case("as_strided as_strided.partial_views as_strided_copy", lambda m: [m.x, (400, 800), (COLUMNS, 1), 7])
case("meshgrid.variadic_tensors", lambda m: [m.normal(ROWS), m.normal(COLUMNS), {"indexing": "ij"}])
case("meshgrid.list_of_tensors", lambda m: [[m.normal(ROWS), m.normal(COLUMNS)], {"indexing": "ij"}])

# Joining, rearranging and indexing.
case("cat stack hstack vstack dstack column_stack", lambda m: [[m.x, m.x]])
case("block_diag", lambda m: [m.normal(200, 200) for _ in range(4)])
case("repeat tile", lambda m: [m.normal(250, 250), (2, 4)])
case("repeat_interleave", lambda m: [m.normal(ROWS, 250), 4, 1])
case("repeat_interleave", lambda m: [m.normal(4000, 64), m.integers(5, 4000), 0], "by counts")
case("fliplr flipud rot90 tril triu fft.fftshift fft.ifftshift", lambda m: [m.x])
case("flip", lambda m: [m.batch(), [3]])
case("roll", lambda m: [m.x, 7, 1])
case("diag diag_embed diagflat", lambda m: [m.normal(700)])
case("combinations", lambda m: [m.normal(700)])
case("cartesian_prod outer", lambda m: [m.normal(ROWS), m.normal(COLUMNS)])
case("constant_pad_nd", lambda m: [m.batch(), [2, 2, 2, 2]])
case("diagonal_scatter", lambda m: [m.x, m.normal(ROWS)])
case("select_scatter", lambda m: [m.x, m.normal(ROWS), 1, 7])
case("slice_scatter", lambda m: [m.x, m.normal(ROWS, 400), 1, 100, 500])
case("as_strided_scatter", lambda m: [m.x, m.normal(400, 800), (400, 800), (COLUMNS, 1), 7])
case("masked_select", lambda m: [m.x, m.mask])
case("masked_scatter", lambda m: [m.x, m.mask, m.x])
case("nonzero argwhere", lambda m: [m.mask])
case("nonzero_static", lambda m: [m.mask, {"size": COUNT // 2}])
case("to_sparse", lambda m: [m.x * (m.unit < 0.02)])
case("unravel_index", lambda m: [m.integers(COUNT, COUNT), SHAPE])
case("__getitem__", lambda m: [m.x, m.integers(ROWS, ROWS)], "rows")
case("__getitem__", lambda m: [m.x, (m.integers(ROWS, COUNT), m.integers(COLUMNS, COUNT))], "elements")
case("__getitem__", lambda m: [m.x, m.mask], "mask")
case("index_put", lambda m: [m.x, (m.integers(ROWS, COUNT), m.integers(COLUMNS, COUNT)), m.vector, True])
case("index_select", lambda m: [m.x, 0, m.integers(ROWS, ROWS)])
case("index_fill", lambda m: [m.x, 0, m.integers(ROWS, 100), 1.0])
case("index_copy", lambda m: [m.x, 0, m.permutation(ROWS), m.x])
case("index_add", lambda m: [m.x, 0, m.integers(ROWS, ROWS), m.x])
case("gather", lambda m: [m.x, 1, m.whole - 1])
case("take_along_dim", lambda m: [m.x, m.whole - 1, 1])
case("take", lambda m: [m.x, m.integers(COUNT, COUNT)])
case("put", lambda m: [m.x, m.permutation(COUNT), m.vector])
case("scatter scatter_add", lambda m: [m.x, 1, m.whole - 1, m.x])
for how in ("prod", "mean", "amin", "amax"):
    case(f"index_reduce.{how}", lambda m, how=how: [m.x, 0, m.integers(ROWS, ROWS), m.x, how])
for how in ("sum", "prod", "mean", "amin", "amax"):
    case(f"scatter_reduce.{how}", lambda m, how=how: [m.x, 1, m.whole - 1, m.x, how])

# New tensors, and random numbers.
case("empty zeros ones randn", lambda m: [SHAPE])
case("empty_like zeros_like ones_like randn_like rand_like cauchy exponential log_normal uniform", lambda m: [m.x])
case("normal.in_place", lambda m: [m.x, 1.0])
case("new_empty new_zeros new_ones", lambda m: [m.x, SHAPE])
case("full", lambda m: [SHAPE, 2.0])
case("full_like", lambda m: [m.x, 2.0])
case("new_full", lambda m: [m.x, SHAPE, 2.0])
case("empty_strided", lambda m: [SHAPE, (1, ROWS)])
case("new_empty_strided", lambda m: [m.x, SHAPE, (1, ROWS)])
case("empty_permuted", lambda m: [SHAPE, (1, 0)])
case("scalar_tensor", lambda m: [2.0])
case("arange", lambda m: [COUNT])
case("eye", lambda m: [700])
case("tril_indices triu_indices", lambda m: [700, 700])
case("linspace logspace", lambda m: [0, 1, COUNT])
case("linspace.tensor_overload logspace.tensor_overload", lambda m: [m.tensor(0.0), m.tensor(1.0), COUNT])
case("randint", lambda m: [1000, SHAPE])
case("randint_like", lambda m: [m.whole, 1000])
case("geometric", lambda m: [m.x, 0.3])
case("bernoulli", lambda m: [m.unit])
case("normal", lambda m: [m.x, m.positive])
case("normal.number_mean", lambda m: [0.0, m.positive])
case("multinomial", lambda m: [m.unit, 1])
case("multinomial", lambda m: [m.unit, 100, True], "with replacement")
# A window has the length of a frame of sound.
case(under("signal.windows", "hamming hann bartlett blackman cosine exponential gaussian"), lambda m: [2048])
case(under("signal.windows", "kaiser general_hamming nuttall"), lambda m: [2048])
case("signal.windows.general_cosine", lambda m: [2048, {"a": [0.46, 0.23, 0.31]}])

# Products and distances.
case("mm matmul", lambda m: [m.x, m.normal(COLUMNS, 256)])
for dtype in ("int64", "int32", "uint8"):
    case("mm", lambda m, to=dtype: [m.integers(4, 256, 256).to(getattr(m.library, to)) for _ in "ab"], dtype)
case("bmm", lambda m: [m.integers(100, 32, 64, 64) for _ in "ab"], "int64")
case("mv", lambda m: [m.whole, m.integers(100, COLUMNS)], "int64")
case("dot", lambda m: [m.integers(100, COUNT) for _ in "ab"], "int64")
case("__rmatmul__", lambda m: [m.normal(COLUMNS, 256), m.x])
case("addmm", lambda m: [m.normal(256), m.x, m.normal(COLUMNS, 256)])
case("mv", lambda m: [m.x, m.normal(COLUMNS)])
case("addmv", lambda m: [m.normal(ROWS), m.x, m.normal(COLUMNS)])
case("addr", lambda m: [m.x, m.normal(ROWS), m.normal(COLUMNS)])
case("dot vdot", lambda m: [m.vector, m.vector])
case("linalg.vecdot", lambda m: [m.x, m.x])
case("inner", lambda m: [m.x, m.normal(256, COLUMNS)])
case("bmm", lambda m: [m.normal(32, 128, 64), m.normal(32, 64, 128)])
case("addbmm baddbmm", lambda m: [m.normal(128, 128), m.normal(32, 128, 64), m.normal(32, 64, 128)])
case("einsum", lambda m: ["bqhd,bkhd->bhqk", m.normal(4, 128, 8, 64), m.normal(4, 128, 8, 64)])
case("tensordot", lambda m: [m.batch(), m.normal(48, 48, 64)])
case("linalg.multi_dot", lambda m: [[m.x, m.normal(COLUMNS, 64), m.normal(64, 256)]])
case("kron", lambda m: [m.normal(25, 25), m.normal(32, 32)])
case("cross linalg.cross", lambda m: [m.normal(100_000, 3), m.normal(100_000, 3), {"dim": 1}])
case("cdist", lambda m: [m.normal(ROWS, 64), m.normal(COLUMNS, 64)], backward=(0, 1))
case("cdist", lambda m: [m.normal(ROWS, 64), m.normal(ROWS, 64), 1.0], "p=1", backward=(0, 1))
case("sparse.sampled_addmm", lambda m: [m.sparse(), m.normal(ROWS, 64), m.normal(64, COLUMNS)])
case("sparse.mm.reduce", lambda m: [m.sparse(), m.normal(COLUMNS, 64), "mean"])

# Factorisations and Fourier transforms.
case(
    "geqrf lu matrix_exp svd pinverse logdet "
    + under(
        "linalg",
        """det cond eig eigvals qr polar slogdet lu_factor lu_factor_ex lu inv inv_ex matrix_rank pinv pinv.singular svd
        svdvals""",
    ),
    lambda m: [m.square],
)
case("norm.nuc", lambda m: [m.square, "nuc"])
case("linalg.matrix_norm", lambda m: [m.x])
case(
    under("linalg", "matrix_sqrth cholesky cholesky_ex eigh eigvalsh ldl_factor ldl_factor_ex"), lambda m: [m.definite]
)
case("linalg.matrix_rank.hermitian linalg.pinv.hermitian", lambda m: [m.definite, {"hermitian": True}])
case("linalg.solve linalg.solve_ex", lambda m: [m.square, m.right_sides])
case("linalg.lstsq linalg.lstsq.grad_oriented", lambda m: [m.normal(1000, 64), m.normal(1000, 8)])
case("linalg.solve_triangular", lambda m: [m.square.triu(), m.right_sides, {"upper": True}])
case("triangular_solve", lambda m: [m.right_sides, m.square.triu()])
case("cholesky_inverse", lambda m: [m.square.tril()])
case("cholesky_solve", lambda m: [m.right_sides, m.square.tril()])
case("lu_unpack", lambda m: m.library.linalg.lu_factor(m.square))
case("lu_solve", lambda m: [m.right_sides, *m.library.linalg.lu_factor(m.square)])
case("linalg.lu_solve", lambda m: [*m.library.linalg.lu_factor(m.square), m.right_sides])
case("linalg.ldl_solve", lambda m: [*m.library.linalg.ldl_factor(m.definite), m.right_sides])
case("linalg.householder_product", lambda m: m.library.geqrf(m.square))
case("ormqr", lambda m: [*m.library.geqrf(m.square), m.right_sides])
case("linalg.matrix_power", lambda m: [m.square, 5])
case("linalg.tensorinv", lambda m: [m.square.view(8, 16, 8, 16)])
case("linalg.tensorsolve", lambda m: [m.square.view(8, 16, 8, 16), m.normal(8, 16)])
case("linalg.vander", lambda m: [m.uniform(50_000), {"N": 10}])
case("svd_lowrank pca_lowrank", lambda m: [m.x, 16])
case(under("fft", "fft fft2 fftn ifft ifft2 ifftn"), lambda m: [m.complex(512, 512)])
case(under("fft", "rfft rfft2 rfftn ihfft ihfft2 ihfftn"), lambda m: [m.normal(512, 512)])
case(under("fft", "irfft irfft2 irfftn hfft hfft2 hfftn"), lambda m: [m.library.fft.rfft2(m.normal(512, 512))])
case("stft", lambda m: [m.normal(8, 32_000), 400, 160, {"window": m.library.hann_window(400), "return_complex": True}])
case("istft", lambda m: [m.complex(8, 201, 201), 400, 160, {"window": m.library.hann_window(400)}])

# Activations, dropout and norms.
layer(
    """relu elu celu selu silu hardsigmoid logsigmoid mish softsign tanhshrink softshrink hardshrink hardtanh relu6
    softplus hardswish leaky_relu gelu glu normalize""",
    lambda m: [m.x],
)
layer("threshold", lambda m: [m.x, 0.1, -1.0])
layer("prelu", lambda m: [m.batch(), m.uniform(32)], backward=(0, 1))
layer("softmin", lambda m: [m.x, 1])
layer("softmin.with_dtype", lambda m: [m.x, 1, {"dtype": m.library.float64}], backward=())
layer("rrelu dropout alpha_dropout", lambda m: [m.x, {"training": True}])
layer("dropout2d feature_alpha_dropout.with_train", lambda m: [m.normal(32, 64, 16, 16), {"training": True}])
layer("feature_alpha_dropout.without_train", lambda m: [m.batch()], backward=())
layer("dropout3d", lambda m: [m.normal(16, 64, 8, 8, 8)])
layer("batch_norm", lambda m: [m.batch(), None, None, m.normal(32), m.normal(32), True], backward=(0, 3, 4))
layer("instance_norm", lambda m: [m.batch()])
layer("group_norm", lambda m: [m.batch(), 8, m.normal(32), m.normal(32)], backward=(0, 2, 3))
layer("layer_norm rms_norm", lambda m: [m.x, (COLUMNS,), m.normal(COLUMNS)], backward=(0, 2))
layer("local_response_norm", lambda m: [m.batch(), 5])


def pooled(m, dims):
    return getattr(m.library.nn.functional, f"max_pool{dims}d")(m.batch(dims), 2, return_indices=True)


# Convolution, pooling and resampling.
for n in (1, 2, 3):
    layer(
        f"conv{n}d conv_transpose{n}d",
        lambda m, n=n: [m.batch(n), m.normal(*[BATCHES[n][1]] * 2, *[3] * n) / 16, {"padding": 1}],
        backward=(0, 1),
    )
    layer(f"avg_pool{n}d max_pool{n}d", lambda m, n=n: [m.batch(n), 3, 2, 1])
    layer(f"adaptive_avg_pool{n}d adaptive_max_pool{n}d", lambda m, n=n: [m.batch(n), 7])
    layer(f"max_unpool{n}d max_unpool{n}d.grad", lambda m, n=n: [*pooled(m, n), 2])
for n in (2, 3):
    layer(
        f"fractional_max_pool{n}d",
        lambda m, n=n: [m.batch(n), 2, {"output_ratio": (0.7,) * n, "_random_samples": m.uniform(*BATCHES[n][:2], n)}],
    )
for mode in ("constant", "reflect", "replicate", "circular"):
    layer(f"pad.{mode}", lambda m, mode=mode: [m.batch(), (2, 2, 2, 2), mode])
layer("pad.replicate_negative", lambda m: [m.batch(), (2, -2, -2, 2), "replicate"])
layer("unfold", lambda m: [m.normal(8, 16, 32, 32), 3, {"padding": 1}])
layer("pixel_shuffle pixel_unshuffle channel_shuffle", lambda m: [m.batch(), 2])
for mode, n in {"nearest": 2, "nearest-exact": 2, "linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.items():
    layer(f"interpolate.{mode}", lambda m, mode=mode, n=n: [m.batch(n)[:2].clone(), None, 2, mode])
layer("interpolate.area", lambda m: [m.batch(), 20, None, "area"])
layer("upsample_bilinear upsample_nearest", lambda m: [m.batch()[:2].clone(), None, 2])
for mode in ("bilinear", "bicubic"):
    shrunk = {"size": (224, 224), "mode": mode, "antialias": True}
    name = f"F.interpolate.{mode}"
    case(name, lambda m, how=shrunk: [m.uniform(1, 3, 375, 500), how], "antialiased")
    case(name, lambda m, how=shrunk: [m.integers(256, 1, 3, 375, 500).byte(), how], "antialiased uint8")
    case(
        name,
        lambda m, how=shrunk: [m.integers(256, 1, 375, 500, 3).byte().permute(0, 3, 1, 2), how],
        "antialiased uint8 channels-last",
    )


def warp(m, dims, channels=16):
    """A batch, and a grid that moves each place a little."""
    sides = (64, 64) if dims == 2 else (16, 24, 24)
    axes = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in sides), indexing="ij")
    return m.normal(4, channels, *sides), m.tensor(np.stack(axes[::-1], -1)) + m.normal(4, *sides, dims) / 16


layer("grid_sample", lambda m: [*warp(m, 2), {"align_corners": False}], backward=(0, 1))
layer("grid_sample", lambda m: [*warp(m, 2), "bicubic", "reflection", True], "bicubic", backward=(0, 1))
layer("grid_sample", lambda m: [*warp(m, 2, 3), "nearest", "border", False], "nearest")
for n in (2, 3):
    case(f"grid_sampler_{n}d", lambda m, n=n: [*warp(m, n, 3), 0, 0, False], backward=(0, 1))


def attention_arguments(m, width=256):
    x, weights = m.normal(128, 8, width), [m.normal(rows, width) / 16 for rows in (3 * width, width)]
    return [x, x, x, width, 8, weights[0], m.normal(3 * width), None, None, False, 0.0, weights[1], m.normal(width)]


# Linear layers, attention and embeddings.
layer("linear", lambda m: [m.x, m.normal(256, COLUMNS), m.normal(256)], backward=(0, 1, 2))
layer("bilinear", lambda m: [m.normal(256, 64), m.normal(256, 64), m.normal(32, 64, 64)], backward=(0, 1, 2))
layer("scaled_dot_product_attention", lambda m: [m.normal(4, 8, 128, 64) for _ in "qkv"], backward=(0, 1, 2))
layer("multi_head_attention_forward", attention_arguments, backward=(0, 5, 11))
layer("one_hot", lambda m: [m.integers(100, 5000), 100], backward=())
layer("embedding", lambda m: [m.integers(10_000, 32, 128), m.normal(10_000, 128)], backward=(1,))
for mode in ("mean", "sum", "max"):
    layer(
        "embedding_bag",
        lambda m, mode=mode: [
            m.integers(10_000, 10_240),
            m.normal(10_000, 64),
            m.library.arange(512) * 20,
            {"mode": mode},
        ],
        mode,
        backward=(1,),
    )


def ctc_arguments(m, steps=200, batch=16, classes=32, length=40):
    scores, targets = m.normal(steps, batch, classes).log_softmax(2), m.integers(classes - 1, batch, length) + 1
    return scores, targets, steps - m.integers(steps // 4, batch), length - m.integers(length // 4, batch)


def label_lists(m):
    return m.integers(100, 1000, 100).masked_fill(m.library.arange(100) >= 5, -1)


# Losses.
layer("mse_loss l1_loss smooth_l1_loss huber_loss cosine_similarity pairwise_distance", lambda m: [m.x, m.x])
layer("cross_entropy nll_loss multi_margin_loss", lambda m: [m.x, m.integers(COLUMNS, ROWS)])
layer("binary_cross_entropy", lambda m: [m.unit, m.mask.float()])
layer("binary_cross_entropy_with_logits multilabel_soft_margin_loss", lambda m: [m.x, m.mask.float()])
layer("soft_margin_loss hinge_embedding_loss", lambda m: [m.x, m.signs(*SHAPE)])
layer("margin_ranking_loss", lambda m: [m.x, m.x, m.signs(*SHAPE)])
layer("cosine_embedding_loss", lambda m: [m.x, m.x, m.signs(ROWS)])
layer("triplet_margin_loss triplet_margin_with_distance_loss", lambda m: [m.x, m.x, m.x])
layer("multilabel_margin_loss", lambda m: [m.normal(1000, 100), label_lists(m)])
layer("gaussian_nll_loss", lambda m: [m.x, m.x, m.positive], backward=(0, 2))
layer("poisson_nll_loss kl_div", lambda m: [m.x, m.unit])
layer("pdist", lambda m: [m.normal(ROWS, 64)])
layer("ctc_loss", ctc_arguments)
for name, reduction in {"": None, ".chunked": "mean", ".chunked_none": "none"}.items():
    layer(
        f"linear_cross_entropy{name}",
        lambda m, how=reduction: [
            *(m.normal(512, 128), m.normal(2000, 128) / 8, m.integers(2000, 512)),
            {"reduction": how, "options": m.library.nn.LinearCrossEntropyOptions()} if how else {},
        ],
        backward=(0, 1),
    )
