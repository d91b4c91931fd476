"""A call of every native operation that has a derivative, in float64."""

import math

import rushlight as rl
from rushlight import _C


def randn(*shape):
    return rl.randn(shape, dtype=rl.float64)


def inside(low, high, *shape):
    return rl.rand(shape, dtype=rl.float64) * (high - low) + low


def with_zeros(*shape):
    x = randn(*shape)
    x.view(-1)[1::4] = 0
    return x


def seeded(function):
    def repeatable(*args):
        rl.manual_seed(0)
        return function(*args)

    return repeatable


def ints(*values):
    return rl.tensor(values)


def weighted_targets():
    return ints(2, -100, 0), rl.tensor([0.5, 2, 1], dtype=rl.float64)


def sparse(values):
    return _C.sparse_from_parts(ints([0, 2, 0, 1], [1, 0, 1, 2]), values, (3, 3))


def compressed(values, by_columns=False):
    """Its middle line is empty, and the last is unsorted and has a place twice."""
    return _C.sparse_from_compressed(ints(0, 1, 1, 4), ints(1, 2, 0, 2), values, (3, 3), by_columns)


def written_through_views(x, y):
    z = x.clone()
    z[1].mul_(y)
    z.t()[0] = y[:2].exp()
    return z * z[0]


CASES = {}


def case(name, function, *inputs, covers=""):
    """Each input is a shape to draw from the normal distribution, or a function that makes the tensor."""
    CASES[name] = (function, inputs, {name.split(":")[0], *covers.split()})


for name in "neg abs sign floor ceil round trunc exp exp2 expm1 sin cos atan sinh cosh tanh asinh erf erfc".split():
    case(name, getattr(_C, name), (2, 3))
for name in ["sigmoid", "silu", "gelu", "relu", "leaky_relu", "clone", "t", "tril", "triu", "squeeze", "flatten"]:
    case(name, getattr(_C, name), (2, 3))
for name in "reciprocal sqrt rsqrt log log2 log10 log1p tan asin acos atanh erfinv lgamma digamma".split():
    case(name, getattr(_C, name), lambda: inside(0.2, 0.8, 2, 3))
for name in "add sub mul div floor_divide remainder fmod maximum minimum atan2 hypot copysign nextafter".split():
    case(name, getattr(_C, name), (2, 3), lambda: inside(0.5, 2, 3))
for name in "add_ sub_ mul_ div_ floor_divide_ remainder_ fmod_ atan2_ hypot_ copysign_".split():
    case(name, lambda a, b, name=name: getattr(a.clone(), name)(b), (2, 3), lambda: inside(0.5, 2, 3))
for name in "sum mean var std amax amin max min prod cumsum cumprod logcumsumexp cummax cummin sort".split():
    case(name, lambda x, name=name: getattr(_C, name)(x, 1), (2, 5, 2))
case("view_as_complex", lambda x: rl.view_as_complex(x).exp(), (3, 2))
case("view_as_real", lambda x: rl.view_as_real(x * (1 + 2j)).prod(-1), (3,))
case("conj_physical", lambda x: (x + 1j).sin().conj_physical_().conj_physical() * x, (3,), covers="conj_physical_")
for name in ["softmax", "log_softmax", "unsqueeze", "unbind"]:
    case(name, lambda x, name=name: getattr(_C, name)(x, 1), (2, 3, 2))
for rank in (1, 2, 3):
    size, kernel = (5, 4, 3)[:rank], (2,) * rank
    convolve, transposed = getattr(_C, f"conv{rank}d"), getattr(_C, f"conv_transpose{rank}d")
    case(f"conv{rank}d", lambda *a, f=convolve: f(*a, 2, 1, 2, 2), (1, 2, *size), (4, 1, *kernel), (4,))
    case(f"conv_transpose{rank}d", lambda *a, f=transposed: f(*a, 2, 1, 1), (1, 2, *kernel), (2, 1, *kernel), (1,))
    for kind in ("max", "avg"):
        pool, adaptive = getattr(_C, f"{kind}_pool{rank}d"), getattr(_C, f"adaptive_{kind}_pool{rank}d")
        case(f"{kind}_pool{rank}d", lambda x, f=pool: f(x, 3, 2, 1, ceil_mode=True), (1, *size))
        case(f"adaptive_{kind}_pool{rank}d", lambda x, f=adaptive: f(x, 2), (1, *size))
for reduce in ("sum", "prod", "amax", "amin"):
    merge = lambda x, s, how=reduce: _C.scatter_combine(x, 0, ints(0, 2, 0, 0, 1, 2), s, how)  # noqa: E731
    case(f"scatter_combine:{reduce}", merge, (3,), (lambda: with_zeros(6)) if reduce == "prod" else (6,))
for cell, gates in {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}.items():
    case(
        f"recurrent:{cell}",
        lambda x, h, c, *w, cell=cell: _C.recurrent(
            cell, x, [2, 2, 1], h, c if cell == "lstm" else None, *w, reverse=True
        ),
        *[(5, 2), (2, 2), (2, 2), (2 * gates, 2), (2 * gates, 2), (2 * gates,), (2 * gates,)],
    )
case(
    "recurrent:projected",
    lambda x, h, c, *w: _C.recurrent("lstm", x, None, h, c, *w),
    *[(2, 2, 1), (2, 1), (2, 2), (8, 1), (8, 1), (8,), (8,), (1, 2)],
)
for shape in [(2, 3, 2), (2, 2), (2, 3)]:
    case(f"linalg_qr:{shape}", _C.linalg_qr, shape)
    case(f"linalg_svdvals:{shape}", _C.linalg_svdvals, shape)
    case(f"linalg_svd:{shape}", lambda x: tuple(own.square() for own in _C.linalg_svd(x, False)), shape)
    case(f"linalg_lu_factor_ex:{shape}", lambda x: rl.lu_unpack(*x.lu())[1:], shape, covers="lu_unpack")
for reduction in ("none", "mean", "sum"):
    case(f"nll_loss:{reduction}", lambda x, r=reduction: _C.nll_loss(x, *weighted_targets(), reduction=r), (3, 3))
    case(
        f"cross_entropy:{reduction}",
        lambda x, r=reduction: _C.cross_entropy(x, *weighted_targets(), -100, r, 0.1),
        (3, 3),
    )
    case(f"mse_loss:{reduction}", lambda x, y, r=reduction: _C.mse_loss(x, y, r), (2, 3), (3,))

case("acosh", _C.acosh, lambda: inside(1.5, 3, 3))
case("polygamma", lambda x: _C.polygamma(1, x), lambda: inside(0.5, 3, 3))
for name in ["hardsigmoid", "hardswish", "mish"]:
    case(name, lambda x, name=name: getattr(_C, name)(x * 4), (9,))
case("elu", lambda x: _C.elu(x, 1.3, 0.7, 0.5), (9,))
case("softplus", lambda x: _C.softplus(x, 2, 1), (9,))
case("sum_rows", lambda x, f: _C.sum_rows(x, ints(0, 2, 2, 1), ints(1, 1, 0, 1), 3, f), (4, 2), (4,))
case("sum_bags", lambda x, f: _C.sum_bags(x, ints(0, 2, 2, 1), ints(0, 3, 3), f), (4, 2), (4,))
case("threshold", lambda x: _C.threshold(x, 0.1, 2) * x, (9,))
case("shrink", lambda x: _C.shrink(x, 0.4, False) * _C.shrink(x, 0.3, True), (9,))
case("nan_to_num", lambda x: _C.nan_to_num(x, 0, 1, 2) * x, (9,))
case("frac", lambda x: _C.frac(x * 3) * x, (9,))
case("prelu", _C.prelu, (2, 3), (3,))
case("lerp", lambda a, b: _C.lerp(a, b, 0.3) * _C.lerp(a, b, 0.9), (2, 3), (3,))
case("nansum", lambda x: _C.nansum(x, 1) ** 2, (2, 3))
case("sum_of_squares", lambda x: (_C.sum_of_squares(x, 0, True), _C.sum_of_squares(x)), (2, 3))
case("polynomial", lambda x: _C.polynomial(x, ints(2, -1, 3, 1).double(), 0.5), (5,))
for p in (1, 2, math.inf):
    case(f"distances {p}", lambda a, b, p=p: _C.distances(a, b, p), (2, 3, 2), (2, 2, 2), covers="distances")
    case(f"own distances {p}", lambda a, p=p: _C.distances(a, None, p), (2, 4, 2), covers="distances")
for settings in [("bilinear", "zeros", False), ("bicubic", "reflection", True), ("nearest", "border", False)]:
    case(
        f"grid_sample {settings}",
        lambda x, grid, s=settings: _C.grid_sample(x, grid, *s),
        (2, 2, 2, 3),
        (2, 1, 3, 2),
        covers="grid_sample",
    )
case(
    "grid_sample 3d",
    lambda x, grid: _C.grid_sample(x, grid, "bilinear", "reflection", False),
    (1, 2, 2, 2, 3),
    (1, 1, 1, 3, 3),
    covers="grid_sample",
)
case("huber", lambda x: _C.huber(x, 0.6, 3), (9,))
case("hardtanh_", lambda x: _C.hardtanh_(x.clone(), -0.4, 0.6), (9,))
for dim in (0, 1):
    case(
        f"resample:{dim}",
        lambda x, dim=dim: _C.resample(x, dim, rl.tensor([[0, 0, 2, 2], [2, 0, 0, 2]]), rl.arange(8.0).view(2, 4)),
        (3, 3),
    )
case(
    "resample_dims",
    lambda x: _C.resample_dims(x, [0, 1], [rl.tensor([[0, 2], [1, 1]])] * 2, [rl.arange(4.0).view(2, 2)] * 2, True),
    (3, 3),
)
case("gelu:tanh", lambda x: _C.gelu(x, "tanh"), (5,))
case("pow", _C.pow, lambda: inside(0.5, 2, 2, 3), (3,))
case("pow:numbers", lambda x: (x**3, 2**x, x**0, x**2), lambda: with_zeros(4))
case("add:alpha", lambda a, b: (a.add(b, alpha=3), a.sub(b, alpha=0.5)), (3,), (3,))
case("where", lambda a, b: _C.where(a > 0, a, b), (2, 3), (3,))
case("masked_fill_", lambda x, value: x.clone().masked_fill_(x > 0, value), (2, 3), ())
case("masked_fill", lambda x, value: x.masked_fill(x > 0, value), (2, 3), ())
case("clamp", _C.clamp, (8,), (8,), (8,))
case("prod:zeros", lambda x: (x.prod(), x.prod(1), x.cumprod(1)), lambda: with_zeros(2, 5))
case("topk", lambda x: x.topk(2), (2, 4))
case("sum_to_size", lambda x: x.sum_to_size(1, 3), (2, 2, 3))
case("alias", lambda x: rl._C.alias(x) * x, (2, 3))
case("view", lambda x: x.view(3, 2) * x.t().reshape(3, 2), (2, 3), covers="view_as reshape reshape_as unflatten")
case("permute", lambda x: x.permute(2, 0, 1).transpose(0, 1).contiguous(), (2, 3, 2), covers="transpose contiguous to")
case("expand", lambda x: x.expand(2, 2, 3), (2, 1), covers="expand_as")
case("narrow", lambda x: (x.narrow(1, 1, 2), x.select(0, 1), x.diagonal(1)), (2, 3), covers="select diagonal")
case("unfold", lambda x: x.unfold(0, 3, 2), (6, 2))
case("as_strided", lambda x: x.as_strided((3, 2), (1, 2), 1), (2, 3))
case("split", lambda x: (x.split(2)[1], *x.chunk(2, 1)), (5, 2), covers="chunk split_with_sizes")
case("cat", lambda a, b: (_C.cat([a, b, a], 1), _C.stack([a, b], 1)), (2, 2), (2, 2), covers="stack")
case("repeat", lambda x: x.repeat(2, 1, 2).flip(0, 2), (2, 2), covers="flip")
case("constant_pad_nd", lambda x: _C.constant_pad_nd(x, (1, -1, 0, 2), 3), (2, 3))
case(
    "gather",
    lambda x: (x.gather(1, ints([0, 0], [2, 1])), x.index_select(0, ints(1, 1))),
    (2, 3),
    covers="index_select",
)
case(
    "scatter",
    lambda x, s: (x.scatter(0, ints(2, 0), s), x.scatter_add(0, ints(1, 1), s)),
    (3,),
    (3,),
    covers="scatter_add",
)
case("__getitem__", lambda x: (x[ints(0, 0), :, ints(1, -1)], x[x > 0], x[..., ::2]), (2, 2, 3))
case("index_put", lambda x, v: x.t().index_put((ints(0, 0), ints(1, 1)), v, True), (2, 3), (2,))
case("copy_", written_through_views, (2, 3), (3,))
case("fill_", lambda x, value: (x.clone().fill_(value), x.clone()[0].zero_(), x.clone().t_().exp_()), (2, 2), ())
case("embedding", lambda table: _C.embedding(ints([0, 2], [2, 1]), table), (3, 2))
case("matmul", _C.matmul, (2, 1, 2, 3), (2, 3, 2), covers="bmm")
case(
    "matmul:shared",
    lambda a, b, v: (a @ b, a @ b.t().contiguous().t(), a @ v, v @ b),
    (2, 2, 3),
    (3, 2),
    (3,),
    covers="mm",
)
case("linear", _C.linear, (2, 2, 3), (2, 3), (2,))
case("conv_input_grad", lambda w, g: _C.conv_input_grad((1, 2, 5), w, g, 2), (2, 2, 2), (1, 2, 2))
case("conv_weight_grad", lambda x, g: _C.conv_weight_grad(x, (2, 2, 2), g, 2), (1, 2, 5), (1, 2, 2))
case("batch_norm", lambda x, w, b: _C.batch_norm(x, None, None, w, b, True), (3, 2, 2), (2,), (2,))
case("batch_norm:eval", seeded(lambda *a: _C.batch_norm(a[0], randn(2), inside(1, 2, 2), *a[1:])), (3, 2), (2,), (2,))
case("group_norm", lambda x, w, b: _C.group_norm(x, 2, w, b), (2, 4, 3), (4,), (4,))
case("group_norm:plain", lambda x: _C.group_norm(x, 1), (2, 3))
case("layer_norm", lambda x, w, b: _C.layer_norm(x, (2, 2), w, b), (2, 2, 2), (2, 2), (2, 2))
case("layer_norm:shared", lambda x: _C.layer_norm(x, (3,), x * 2, x), (3,))
case("rms_norm", lambda x, w: _C.rms_norm(x, (3,), w, 1e-3), (2, 3), (3,))
case(
    "dropout",
    seeded(lambda x: _C.dropout(x, 0.5, True) * _C.feature_dropout(x, 0.3, True)),
    (2, 3, 2),
    covers="feature_dropout",
)
attend = _C.scaled_dot_product_attention
case("scaled_dot_product_attention", lambda q, k, v: attend(q, k, v, is_causal=True), (2, 3, 2), (2, 4, 2), (4, 1))
case("scaled_dot_product_attention:dropout", seeded(lambda x: attend(x, x, x, dropout_p=0.4)), (2, 3, 2))
case("scaled_dot_product_attention:mask", lambda x, mask: attend(x, x, x, mask), (3, 2), (3, 3))
case("linalg_cholesky", lambda x: _C.linalg_cholesky(x @ x.mT + rl.eye(3)), (2, 3, 3))
case("linalg_cholesky_ex", lambda x: _C.linalg_cholesky_ex(x @ x.mT + rl.eye(3), upper=True).L, (3, 3))
case("linalg_det", lambda x: (_C.linalg_det(x), _C.linalg_slogdet(x)[1]), (2, 3, 3), covers="linalg_slogdet")
case("linalg_inv_ex", lambda x: _C.linalg_inv_ex(x + 3 * rl.eye(3)).inverse, (2, 3, 3))
case("linalg_solve_matrices", lambda a, b: _C.linalg_solve_matrices(a + 3 * rl.eye(3), b).result, (3, 3), (2, 3, 1))
case("linalg_lu_solve", lambda a, b: _C.linalg_lu_solve(*(a + 3 * rl.eye(3).flip(0)).lu(), b), (3, 3), (2, 3, 1))
case("linalg_eigh", lambda x: _C.linalg_eigh(x + x.mT).eigenvectors.square(), (2, 3, 3))
case("linalg_eigvalsh", lambda x: _C.linalg_eigvalsh(x + x.mT), (2, 3, 3))
case("linalg_eig", lambda x: _C.linalg_eig(x).eigenvectors.abs(), (2, 3, 3))
case("linalg_eigvals", lambda x: rl.view_as_real(_C.linalg_eigvals(x)), (2, 3, 3))
case(
    "linalg_solve_triangular",
    lambda a, b: (
        _C.linalg_solve_triangular(a, b, upper=True),
        _C.linalg_solve_triangular(a, b, upper=False, left=False, unitriangular=True),
    ),
    lambda: inside(1, 2, 3, 3),
    (2, 3, 3),
)
case(
    "sparse_from_parts",
    lambda v: (sparse(v).coalesce().values(), sparse(v).t().to_dense()),
    (4,),
    covers="coalesce values to_dense",
)
case(
    "to_sparse",
    lambda x, v: (x.to_sparse() * sparse(v) + x, x.sparse_mask(sparse(v)).to_dense()),
    (3, 3),
    (4,),
    covers="sparse_mask",
)
case("mm:sparse", lambda v, x: (sparse(v) @ x, x.t() @ sparse(v), (sparse(v) + sparse(v * v)).sum()), (4,), (3, 2))
case("fft_c2c", lambda x: rl.view_as_real(_C.fft_c2c(_C.fft_c2c(x, 4, 0), 2, 1, "ortho", True)), (3, 3))
case("fft_r2c", lambda x: _C.fft_c2r(_C.fft_r2c(x, 6) ** 2, 5), (2, 4), covers="fft_c2r")
case(
    "sparse_from_compressed",
    lambda v, x: (
        compressed(v) @ x,
        x.t() @ compressed(v),
        compressed(v, True).to_dense(),
        compressed(v).sin().values(),
    ),
    (4,),
    (3, 2),
)
case(
    "to_sparse_compressed",
    lambda v, x: (compressed(v).to_sparse_csc().values(), (x.to_sparse_csr() @ sparse(v)).to_dense()),
    (4,),
    (3, 3),
)
case(
    "sparse_mm_extreme",
    lambda v, x: (_C.sparse_mm_extreme(compressed(v), x, True), _C.sparse_mm_extreme(sparse(v).t(), x, False)),
    (4,),
    (3, 2),
)
case(
    "sampled_mm",
    lambda v, a, b: _C.sparse_with_values(compressed(v), v * _C.sampled_mm(compressed(v, True), a, b)).to_dense(),
    (4,),
    (3, 2),
    (2, 3),
    covers="sparse_with_values",
)
