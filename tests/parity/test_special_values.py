"""Values and gradients at NaN, infinity, zero, boundaries and ties, also under infinite or NaN incoming gradients."""

import itertools
import math

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

pytestmark = pytest.mark.filterwarnings("ignore")

NAN, INF = math.nan, math.inf
MANY = [NAN, INF, -INF, 0.0, -0.0, 0.25, 0.5, -0.5, 0.75, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 6.0, 25.0, -25.0]
FEW = [NAN, INF, -INF, 0.0, 0.5, 1.0, -1.0, 2.0]
INCOMING = [1.5, 0.0, NAN, INF]


def named(names, pattern):
    return [pattern.format(name) for name in names.split()]


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


# Each case is an expression. `T` is the library, `F` its `nn.functional`, and `x`, `y` and `z` take every combination
# of the values.
ELEMENTWISE = [
    *named(
        """abs acos acosh asin asinh atan atanh ceil cos cosh deg2rad digamma erf erfc erfinv exp exp2 expm1 floor frac
        lgamma log log10 log1p log2 logit nan_to_num neg rad2deg reciprocal relu round rsqrt sigmoid sign sin sinc sinh
        sqrt square tan tanh trunc special.entr special.ndtr""",
        "T.{}(x)",
    ),
    *named(
        """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6 rrelu selu silu
        softplus softshrink softsign tanhshrink""",
        "F.{}(x)",
    ),
    *named("celu elu hardsigmoid hardswish hardtanh leaky_relu mish relu relu6 selu silu", "F.{}(x * 1, inplace=True)"),
    *named("0 1 2 3 -1 -2 0.5 -0.5 1.5", "x ** {}"),
    *named("0 1 2 0.5", "{} ** x"),
    *named(
        """add atan2 clamp_max clamp_min copysign div fmax fmin fmod hypot ldexp logaddexp logaddexp2 maximum minimum
        mul pow float_power remainder sub xlogy special.xlog1py""",
        "T.{}(x, y)",
    ),
    *named("binary_cross_entropy_with_logits huber_loss kl_div l1_loss mse_loss", "F.{}(x, y, reduction='none')"),
    *named("poisson_nll_loss smooth_l1_loss", "F.{}(x, y, reduction='none')"),
    *lines("""
        x.clamp(-1, 1)
        x.clamp(1, 1)
        x.clamp(2, 1)
        x.clamp(min=0)
        x.clamp(max=0)
        x.clamp(min=NAN)
        x.clamp(-INF, INF)
        x.clamp_min(0)
        x.clamp_max(0)
        x.clamp(min=y)
        x.clamp(max=y)
        x.clamp(y, z)
        x.logit(0.25)
        x.polygamma(1)
        x.round(decimals=1)
        x.copysign(-1)
        x.xlogy(2)
        T.xlogy(0, x)
        x.div(y, rounding_mode='floor')
        x.div(y, rounding_mode='trunc')
        x.detach().heaviside(y.detach())
        x.addcmul(y, z, value=2)
        x.addcdiv(y, z, value=2)
        x.lerp(y, z)
        x.lerp(y, 0.25)
        x.lerp(y, 1.0)
        x.lerp(y, 0.0)
        T.where(x > 0, x, y)
        x.masked_fill(x > 0, 1)
        F.gelu(x, approximate='tanh')
        F.threshold(x, 0.5, 2)
        F.softplus(x, 2, 1)
        F.softshrink(x, 0)
        F.prelu(x[None], y)[0]
        F.glu(T.stack([x, y], 1))[:, 0]
        F.dropout(x, 1.0)
        F.dropout(x, 1 - 1e-12)
        F.dropout1d(x[:, None], 1.0)[:, 0]
        F.alpha_dropout(x, 1.0, True)
        F.binary_cross_entropy(x, y, reduction='none')
        F.binary_cross_entropy_with_logits(x, y, pos_weight=T.tensor(2.0), reduction='none')
        F.multilabel_soft_margin_loss(x[:, None], y[:, None], reduction='none')
        F.soft_margin_loss(x, y.detach(), reduction='none')
        F.kl_div(x, y, reduction='none', log_target=True)
        F.poisson_nll_loss(x, y, log_input=False, reduction='none')
        F.poisson_nll_loss(x, y, full=True, reduction='none')
        F.gaussian_nll_loss(x, y, z.abs(), reduction='none')
        F.hinge_embedding_loss(x, y.detach(), reduction='none')
        F.margin_ranking_loss(x, y, z.detach(), reduction='none')
        F.triplet_margin_loss(x[:, None], y[:, None], z[:, None], reduction='none')
    """),
]

# `r` has one row for each combination of three values, and `s` is a row of ordinary numbers.
ROWWISE = [
    *named(
        """sum mean prod amax amin var std nansum nanmean logsumexp softmax log_softmax cumsum cumprod logcumsumexp""",
        "r.{}(1)",
    ),
    *named("max min median nanmedian cummax cummin", "r.{}(1)[0]"),
    *named("max min median nanmedian prod", "T.stack([row.{}() for row in r])"),
    *named("0 1 2 3 0.5 -1 INF -INF", "T.linalg.vector_norm(r, {}, 1)"),
    *named("0 1 2 3 INF", "T.cdist(r, s, {})"),
    *named("1 2 INF", "T.stack([F.pdist(T.stack([row, s[0]]), {}) for row in r])"),
    *named("sum prod mean amax amin", "r[:, :1].scatter_reduce(1, T.zeros(len(r), 2).long(), r[:, 1:], '{}')"),
    *lines("""
        r.sort(dim=1, stable=True)[0]
        T.stack(T.aminmax(r, dim=1), 1)
        r.quantile(0.5, 1)
        r.nanquantile(0.25, 1)
        r.renorm(2, 0, 1.5)
        T.cdist(r, s, compute_mode='donot_use_mm_for_euclid_dist')
        F.normalize(r)
        F.cosine_similarity(r, s)
        F.pairwise_distance(r, s)
        F.cosine_embedding_loss(r, s.expand_as(r), -T.ones(len(r)), reduction='none')
        F.cross_entropy(r, T.zeros(len(r)).long(), reduction='none')
        F.cross_entropy(r, T.zeros(len(r)).long(), reduction='none', label_smoothing=0.1)
        F.cross_entropy(r, T.full((len(r),), -100), reduction='none')
        F.cross_entropy(r, s.abs().expand_as(r), reduction='none')
        F.nll_loss(r, T.zeros(len(r)).long(), reduction='none')
        F.embedding_bag(T.arange(r.numel()).view(-1, 3), r.reshape(-1, 1), mode='mean')
    """),
]


# PyTorch's own arithmetic decides where in a row that is not finite these have NaN. They have one in the same rows.
BY_ROW = ("prod", "vector_norm", "logcumsumexp", "cdist(r, s, 2)")
# In a row that is not finite, PyTorch loses a NaN that these keep.
KEEPS_MORE = (*BY_ROW, "sinc", "pow", "cdist(r, s, INF)", "renorm")
# PyTorch's gradient overflows on the way to a finite limit.
KEEPS_LIMIT = ("F.soft_margin_loss",)


def outcome(library, case, operands, incoming, strided=False):
    """The result and the gradients, each with one row for each row of the operands."""
    leaves = {name: library.tensor(array) for name, array in operands.items()}
    if strided:
        leaves = {name: library.stack([leaf, leaf], -1)[..., 0] for name, leaf in leaves.items()}
    ordinary = library.tensor([[0.5, 0.0, 2.0]], dtype=next(iter(leaves.values())).dtype)
    scope = {"T": library, "F": library.nn.functional, "NAN": NAN, "INF": INF, "s": ordinary}
    result = eval(case, scope | {name: leaf.requires_grad_() for name, leaf in leaves.items()})
    if result.requires_grad:
        result.backward(library.full_like(result, incoming))
    found = {"value": result}
    for name, leaf in leaves.items():
        found[f"d{name}"] = library.zeros_like(leaf) if leaf.grad is None else leaf.grad
    return {name: tensor.detach().numpy().reshape(len(tensor), -1) for name, tensor in found.items()}


def rows_agree(case, name, actual, expected, is_ordinary):
    close, lost, invalid = np.isclose(actual, expected, 1e-4, 1e-5, True), ~np.isfinite(actual), ~np.isfinite(expected)
    # Whether an infinity stays so or turns into NaN in a gradient or a loss depends on the order of the arithmetic.
    same = close | (lost & invalid & (name != "value" or "reduction" in case))
    agree = same.all(1)
    if any(part in case for part in KEEPS_MORE):
        agree |= ~is_ordinary & (same | lost).all(1)
    if any(part in case for part in BY_ROW) and name != "value":
        agree |= ~is_ordinary & lost.any(1)
    if any(part in case for part in KEEPS_LIMIT) and name != "value":
        agree |= ~is_ordinary & invalid.any(1)
    return agree


def differences(case, operands):
    """A line for each incoming gradient and result in which some rows differ."""
    table = np.column_stack(list(operands.values()))
    for incoming in INCOMING:
        ours, theirs = (outcome(library, case, operands, incoming) for library in (rl, torch))
        # At NaN, some of PyTorch's vector loops disagree with its plain ones. Either answer is PyTorch's.
        plain = outcome(torch, case, operands, incoming, strided=True)
        is_ordinary = np.isfinite(table).all(1) & math.isfinite(incoming)
        for name, actual in ours.items():
            agree = [rows_agree(case, name, actual, side[name], is_ordinary) for side in (theirs, plain)]
            rows = np.flatnonzero(~agree[0] & ~agree[1])
            if shown := [
                f"{table[i].tolist()}: {actual[i]} not {theirs[name][i]}" for i in rows[:: len(rows) // 3 + 1]
            ]:
                yield f"{name} under {incoming}, {len(rows)} rows: {'; '.join(shown)}"


def combinations(case, dtype):
    if case in ROWWISE:
        values = FEW[:5] if "for row" in case else FEW
        return {"r": np.array(list(itertools.product(values, repeat=3)), dtype)}
    names = [name for name in "xyz" if name in compile(case, "case", "eval").co_names]
    values = FEW if len(names) > 1 else MANY
    if "binary_cross_entropy(" in case:
        values = [0.0, 0.25, 0.5, 1.0]
    elif "gamma(" in case:
        # At the poles, PyTorch gives what rounding leaves of them.
        values = [NAN, 0.25, -0.5, 1.0, 25.0]
    table = np.array(list(itertools.product(values, repeat=len(names))), dtype)
    return dict(zip(names, table.T.copy(), strict=True))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", ELEMENTWISE + ROWWISE)
def test_special_values(case, dtype):
    assert not list(differences(case, combinations(case, dtype)))
