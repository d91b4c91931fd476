"""Rules for linear layers, activations, norms, attention, recurrent layers and losses."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from rushlight.onnx._builder import RULES, Builder, Term, Unsupported, known, rule
from rushlight.onnx._reductions import variance
from rushlight.onnx._shapes import flatten, triangle

RULES["matmul"] = lambda g, input, other: g("MatMul", g.cast(input, g.dtype), g.cast(other, g.dtype))
RULES["mm"] = RULES["bmm"] = lambda g, input, mat2: RULES["matmul"](g, input, mat2)


@rule("linear")
def _linear(g: Builder, input: Term, weight: Term, bias: Term | None) -> Term:
    if input.rank == weight.rank == 2 and bias is not None and input.is_float:
        return g("Gemm", input, weight, bias, transB=1)
    product = g("MatMul", input, g.transpose(weight, 0, -1))
    return product if bias is None else g("Add", product, bias)


RULES["hardsigmoid"] = lambda g, input: g("HardSigmoid", input, alpha=1 / 6, beta=0.5)
RULES["hardswish"] = lambda g, input: g("Mul", input, RULES["hardsigmoid"](g, input))
RULES["hardtanh"] = lambda g, input, min_val, max_val: RULES["clamp"](g, input, min_val, max_val)
RULES["mish"] = lambda g, input: g("Mul", input, g("Tanh", g("Softplus", input)))


@rule("elu")
def _elu(g: Builder, input: Term, alpha: float, scale: float, rate: float) -> Term:
    alpha, scale, rate = map(float, known([alpha, scale, rate], "setting"))
    if scale == rate == 1:
        return g("Elu", input, alpha=alpha)
    below = g("Mul", g("Sub", g("Exp", g("Mul", input, rate)), 1), alpha)
    return g("Mul", g("Where", g("Greater", input, 0), input, below), scale)


@rule("softplus")
def _softplus(g: Builder, input: Term, beta: Any, threshold: Any) -> Term:
    beta, threshold = (g.cast(setting, input.dtype) for setting in (beta, threshold))
    scaled = g("Mul", input, beta)
    return g("Where", g("Greater", scaled, threshold), input, g("Div", g("Softplus", scaled), beta))


@rule("huber")
def _huber(g: Builder, input: Term, delta: Any, scale: Any) -> Term:
    distance = g("Abs", input)
    near = g("Min", distance, g.cast(delta, input.dtype))
    return g("Mul", g("Mul", near, g("Sub", distance, g("Mul", near, 0.5))), g.cast(scale, input.dtype))


@rule("threshold")
def _threshold(g: Builder, input: Term, threshold: Any, value: Any) -> Term:
    return g("Where", g("LessOrEqual", input, g.cast(threshold, input.dtype)), g.cast(value, input.dtype), input)


@rule("shrink")
def _shrink(g: Builder, input: Term, limit: Any, soft: bool) -> Term:
    limit = g.cast(limit, input.dtype)
    moved = g("Sub", input, g("Mul", g("Sign", input), limit)) if soft else input
    return g("Where", g("LessOrEqual", g("Abs", input), limit), 0, moved)


@rule("distances")
def _distances(g: Builder, input: Term, other: Term | None, p: float) -> Term:
    gaps = g("Abs", g("Sub", g("Unsqueeze", input, [2]), g("Unsqueeze", other or input, [1])))
    lengths = g.reduce({1: "ReduceSum", 2: "ReduceL2"}.get(known(p, "p"), "ReduceMax"), gaps, [3], False)
    if other is not None:
        return lengths
    rows, count = g.count_to(g.size(input, 1)), g.product([g.size(input, 1)] * 2)
    is_above = g.reshape(g("Less", g("Unsqueeze", rows, [1]), rows), [count])
    return g("Compress", g.reshape(lengths, [g.size(input, 0), count]), is_above, axis=1)


def _scaled(g: Builder, x: Term, spread: Term, eps: Any, weight: Term | None, bias: Term | None) -> Term:
    result = g("Div", x, g("Sqrt", g("Add", spread, g.cast(eps, x.dtype))))
    result = result if weight is None else g("Mul", result, g.cast(weight, x.dtype))
    return result if bias is None else g("Add", result, g.cast(bias, x.dtype))


def _normalised(g: Builder, x: Term, dims: list[int], eps: Any, weight: Term | None, bias: Term | None) -> Term:
    centred = g("Sub", x, g.reduce("ReduceMean", x, dims, True))
    return _scaled(g, centred, variance(g, x, dims, True, 0), eps, weight, bias)


@rule("batch_norm")
def _batch_norm(
    g: Builder,
    input: Term,
    running_mean: Term,
    running_var: Term,
    weight: Term | None,
    bias: Term | None,
    training: bool,
    momentum: Any,
    eps: Any,
) -> Term:
    if training:
        weight, bias = (vector and g.reshape(vector, [-1] + [1] * (input.rank - 2)) for vector in (weight, bias))
        return _normalised(g, input, [0, *range(2, input.rank)], eps, weight, bias)
    channels = g.sizes(running_mean)
    weight, bias = (
        vector or g.expand(g.constant(n, running_mean.dtype), channels) for vector, n in ((weight, 1), (bias, 0))
    )
    return g("BatchNormalization", input, weight, bias, running_mean, running_var, epsilon=float(known(eps, "eps")))


@rule("group_norm")
def _group_norm(g: Builder, input: Term, num_groups: Any, weight: Term | None, bias: Term | None, eps: Any) -> Term:
    sizes = g.sizes(input)
    groups = g.reshape(input, [sizes[0], num_groups, -1])
    result = g.reshape(_normalised(g, groups, [2], eps, None, None), sizes)
    for op, vector in (("Mul", weight), ("Add", bias)):
        if vector is not None:
            result = g(op, result, g.cast(g.reshape(vector, [-1] + [1] * (input.rank - 2)), input.dtype))
    return result


@rule("layer_norm")
def _layer_norm(
    g: Builder, input: Term, normalized_shape: list[Any], weight: Term | None, bias: Term | None, eps: Any
) -> Term:
    if g.opset < 17 or weight is None or weight.dtype != input.dtype or isinstance(eps, Term):
        return _normalised(g, input, list(range(-len(normalized_shape), 0)), eps, weight, bias)
    return g(
        "LayerNormalization", input, weight, *[bias] if bias else [], axis=-len(normalized_shape), epsilon=float(eps)
    )


@rule("rms_norm")
def _rms_norm(g: Builder, input: Term, normalized_shape: list[Any], weight: Term | None, eps: Any) -> Term:
    x = input if input.dtype == "float64" else g.cast(input, "float32")
    squares = g.reduce("ReduceMean", g("Mul", x, x), list(range(-len(normalized_shape), 0)), True)
    return _scaled(g, x, squares, 2.0 ** (-52 if x.dtype == "float64" else -23) if eps is None else eps, weight, None)


@rule("scaled_dot_product_attention")
def _attention(
    g: Builder,
    query: Term,
    key: Term,
    value: Term,
    attn_mask: Term | None,
    dropout_p: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Term:
    if dropout_p:
        raise Unsupported("dropout in training mode")
    if enable_gqa:
        key, value = (_share_heads(g, part, g.size(query, -3)) for part in (key, value))
    if scale is None:
        scale = g.number("**", g.size(query, -1), -0.5)
    scores = g("Mul", g("MatMul", query, g.transpose(key, -2, -1)), g.cast(scale, query.dtype))
    if is_causal:
        scores = g("Where", triangle(g, g.size(query, -2), g.size(key, -2), 0, False), scores, -math.inf)
    if attn_mask is None:
        return g("MatMul", g("Softmax", scores, axis=-1), value)
    if attn_mask.dtype == "bool":
        scores = g("Where", attn_mask, scores, -math.inf)
    else:
        scores = g("Add", scores, g.cast(attn_mask, scores.dtype))
    # A query that may see no key gives zeros.
    sees_none = g("Equal", g.reduce("ReduceMax", scores, [-1], True), -math.inf)
    return g("MatMul", g("Where", sees_none, 0, g("Softmax", scores, axis=-1)), value)


def _share_heads(g: Builder, x: Term, heads: Any) -> Term:
    *lead, own, rows, columns = g.sizes(x)
    return flatten(
        g, g.expand(g("Unsqueeze", x, [-3]), [*lead, own, g.number("//", heads, own), rows, columns]), -4, -3
    )


# ONNX's node, its order of our gates, and its settings.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "tanh": ("RNN", [0], {"activations": ["Tanh"]}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
}


@rule("recurrent")
def _recurrent(
    g: Builder,
    cell: str,
    input: Term,
    batch_sizes: Any,
    h0: Term,
    c0: Term | None,
    w_ih: Term,
    w_hh: Term,
    b_ih: Term | None,
    b_hh: Term | None,
    w_hr: Term | None,
    reverse: bool,
) -> list[Term]:
    if w_hr is not None:
        raise Unsupported("an LSTM with proj_size")
    lengths = None
    if batch_sizes is not None:
        # ONNX takes a padded batch and its lengths. The padding is never read, so any row may stand there.
        counts = batch_sizes if isinstance(batch_sizes, Term) else g.ints(batch_sizes)
        filled = g("Less", g.count_to(g.size(h0, 0)), g("Unsqueeze", counts, [1]))
        ones = g.cast(filled, "int64")
        rows = g("Sub", g("CumSum", g.reshape(ones, [-1]), 0), 1)
        input = g("Gather", input, g.reshape(rows, g.sizes(filled)), axis=0)
        lengths = g.cast(g.reduce("ReduceSum", ones, [0], False), "int32")
    op, gates, settings = _CELLS[cell]
    hidden = known(g.size(w_hh, 1), "hidden size")

    def reordered(*parts: Term) -> Term:
        blocks = [g.slice(part, 0, gate * hidden, (gate + 1) * hidden) for part in parts for gate in gates]
        return g("Unsqueeze", g("Concat", *blocks, axis=0), [0])

    zeros = g.constant([0] * (len(gates) * hidden), input.dtype)
    weights = reordered(w_ih), reordered(w_hh), reordered(b_ih or zeros, b_hh or zeros)
    states = [g("Unsqueeze", state, [0]) for state in (h0, c0) if state is not None]
    direction = "reverse" if reverse else "forward"
    output, *last = g.many(
        op, 1 + len(states), input, *weights, lengths, *states, hidden_size=hidden, direction=direction, **settings
    )
    output = g("Squeeze", output, [1])
    if batch_sizes is not None:
        output = g("Compress", g.reshape(output, [-1, hidden]), g.reshape(filled, [-1]), axis=0)
    return [output, *(g("Squeeze", state, [0]) for state in last)]


def _loss(
    op: str,
    g: Builder,
    input: Term,
    target: Term,
    weight: Any,
    ignore_index: int,
    reduction: str,
    label_smoothing: float = 0,
) -> Term:
    if label_smoothing or target.is_float or input.rank < 2:
        raise Unsupported("a loss with label smoothing, class probabilities or no batch")
    return g(op, input, target, *[weight] if weight else [], ignore_index=ignore_index, reduction=reduction)


RULES["nll_loss"] = partial(_loss, "NegativeLogLikelihoodLoss")
RULES["cross_entropy"] = partial(_loss, "SoftmaxCrossEntropyLoss")


@rule("mse_loss")
def _mse_loss(g: Builder, input: Term, target: Term, reduction: str) -> Term:
    difference = g("Sub", g.cast(input, g.dtype), g.cast(target, g.dtype))
    squares = g("Mul", difference, difference)
    return squares if reduction == "none" else g.reduce(f"Reduce{reduction.title()}", squares, [], False)
