"""Rules for the operations behind layers."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from rushlight.onnx._arithmetic import variance
from rushlight.onnx._builder import RULES, Builder, Term, Unsupported, known, rule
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


def _brought_inside(g: Builder, positions: Term, size: Term, padding_mode: str, align_corners: bool) -> Term:
    if padding_mode == "zeros":
        return positions
    last = g("Sub", size, 1)
    if padding_mode == "reflection":
        edge, span = (0, g("Max", last, 1)) if align_corners else (-0.5, size)
        phase = g("Mod", g("Abs", g("Sub", positions, edge)), g("Mul", span, 2), fmod=1)
        positions = g("Add", g("Min", phase, g("Sub", g("Mul", span, 2), phase)), edge)
    return g("Min", g("Max", positions, 0), last)


def _grid_taps(
    g: Builder, coordinates: Term, size: Term, mode: str, padding: str, aligned: bool
) -> list[tuple[Term, Any]]:
    """The pixels along one dimension that each coordinate reads, each with its weight."""
    positions = g("Mul", g("Add", coordinates, 1), g("Div", g("Sub", size, int(aligned)), 2))
    positions = positions if aligned else g("Sub", positions, 0.5)
    positions = positions if mode == "bicubic" else _brought_inside(g, positions, size, padding, aligned)
    if mode == "nearest":
        return [(g("Round", positions), 1)]
    low, taps = g("Floor", positions), []
    for step in range(-1, 3) if mode == "bicubic" else range(2):
        pixel, weight = g("Add", low, step), g.constant(0, low.dtype)
        distance = g("Abs", g("Sub", positions, pixel))
        for term in (-1, 1) if mode != "bicubic" else (1.25, -2.25, 0, 1) if step in (0, 1) else (-0.75, 3.75, -6, 3):
            weight = g("Add", g("Mul", weight, distance), term)
        taps.append((_brought_inside(g, pixel, size, padding, aligned) if mode == "bicubic" else pixel, weight))
    return taps


@rule("grid_sample")
def _grid_sample(g: Builder, input: Term, grid: Term, mode: str, padding_mode: str, align_corners: bool) -> Term:
    # ONNX Runtime's bicubic mode treats the edges in another way.
    if g.opset >= 16 and input.rank == 4 and input.dtype == "float32" and mode != "bicubic":
        name = "linear" if mode == "bilinear" and g.opset >= 20 else mode
        return g("GridSample", input, grid, mode=name, padding_mode=padding_mode, align_corners=int(align_corners))
    (batch, channels, *sizes), lengths = g.sizes(input), g.sizes(grid)[1:-1]
    count = g.product(lengths)
    points = g.reshape(grid, [batch, 1, count, len(sizes)])
    terms = [(g.constant(0, "int64"), g.constant(1, input.dtype))]
    for dim, size in enumerate(sizes):
        coordinates, limit = g("Gather", points, g.constant(-1 - dim, "int64"), axis=3), g.cast(size, input.dtype)
        taps = []
        for pixel, weight in _grid_taps(g, coordinates, limit, mode, padding_mode, align_corners):
            inside = g("And", g("GreaterOrEqual", pixel, 0), g("Less", pixel, limit))
            taps.append((g.cast(g("Where", inside, pixel, 0), "int64"), g("Mul", g.cast(inside, input.dtype), weight)))
        terms = [
            (g("Add", g("Mul", offset, g.cast(size, "int64")), step), g("Mul", weight, share))
            for offset, weight in terms
            for step, share in taps
        ]
    planes, shape = g.reshape(input, [batch, channels, g.product(sizes)]), [batch, channels, count]
    parts = [g("Mul", g("GatherElements", planes, g.expand(offset, shape), axis=2), weight) for offset, weight in terms]
    return g.reshape(reduce(partial(g, "Add"), parts), [batch, channels, *lengths])


@rule("resample")
def _resample(g: Builder, input: Term, dim: int, taps: Term, weights: Term) -> Term:
    if not input.is_float:
        sums = _resample(g, g.cast(input, "float32"), dim, taps, weights)
        return g.cast(g("Clip", g("Floor", g("Add", sums, 0.5)), 0, 255), input.dtype)
    dim %= input.rank
    factors = g.reshape(g.cast(weights, input.dtype), g.sizes(weights) + [1] * (input.rank - dim - 1))
    return g.reduce("ReduceSum", g("Mul", g("Gather", input, taps, axis=dim), factors), [dim], False)


@rule("resample_dims")
def _resample_dims(
    g: Builder, input: Term, dims: list[int], taps: list[Term], weights: list[Term], skip_equal: bool
) -> Term:
    x, passes = input, list(zip(dims, taps, weights, strict=True))
    shrinks = input.is_float and math.prod(g.traced_shape) < math.prod(g.example_shapes[input.name])
    for dim, own_taps, own_weights in passes if shrinks else passes[::-1]:
        count, length = g.sizes(own_taps)
        skips = skip_equal and g.number("==", g.size(x, dim), length)
        if isinstance(skips, Term):
            first = g.cast(g("Equal", g("Unsqueeze", g.count_to(count), [1]), 0), own_weights.dtype)
            own_taps = replace(g("Where", skips, g.count_to(length), own_taps), dims=own_taps.dims)
            own_weights = replace(g("Where", skips, first, own_weights), dims=own_weights.dims)
        if skips is not True:
            x = _resample(g, x, dim, own_taps, own_weights)
    return x


def _each(setting: list[int], rank: int) -> list[int]:
    return list(known(setting, "window")) * (rank // len(setting))


def _batched(function: Any, rank: int, g: Builder, input: Term, **arguments: Any) -> Any:
    """ONNX's convolutions and pools need a batch dimension."""
    if input.rank == rank + 2:
        return function(rank, g, input, **arguments)
    results = function(rank, g, g("Unsqueeze", input, [0]), **arguments)
    return [g("Squeeze", result, [0]) for result in (results if isinstance(results, list) else [results])]


def _convolve(
    rank: int,
    g: Builder,
    input: Term,
    weight: Term,
    bias: Term | None,
    stride: list[int],
    padding: Any,
    dilation: list[int],
    groups: int,
    output_padding: list[int] | None = None,
) -> Term:
    dilations = _each(dilation, rank)
    if padding == "same":
        reach = [gap * (size - 1) for gap, size in zip(dilations, known(g.sizes(weight)[2:], "kernel"), strict=True)]
        pads = [total // 2 for total in reach] + [total - total // 2 for total in reach]
    else:
        pads = _each([0] if padding == "valid" else padding, rank) * 2
    settings = {
        "strides": _each(stride, rank),
        "pads": pads,
        "dilations": dilations,
        "group": known(groups, "group count"),
    }
    operands = [input, weight] if bias is None else [input, weight, bias]
    if output_padding is None:
        return g("Conv", *operands, **settings)
    if not any(isinstance(extra, Term) for extra in output_padding):
        return g("ConvTranspose", *operands, output_padding=_each(output_padding, rank), **settings)
    # ONNX takes only a fixed amount, so this adds the most that a stride allows, and cuts off the rest.
    most = [step - 1 for step in settings["strides"]]
    result = g("ConvTranspose", *operands, output_padding=most, **settings)
    for dim, (extra, added) in enumerate(zip(output_padding * (rank // len(output_padding)), most, strict=True), 2):
        g.require(g.number("<=", extra, added), "output_padding is less than the stride")
        result = g.slice(result, dim, 0, g.number("+", g.size(result, dim), g.number("-", extra, added)))
    return result


def _pool(
    op: str,
    rank: int,
    g: Builder,
    input: Term,
    kernel_size: list[int],
    stride: list[int] | None,
    padding: list[int],
    ceil_mode: bool,
    dilation: list[int] | None = None,
    return_indices: bool = False,
    count_include_pad: bool = False,
    divisor_override: int | None = None,
) -> Any:
    if (return_indices and ceil_mode) or divisor_override is not None:
        raise Unsupported("pooling with divisor_override, or with both return_indices and ceil_mode")
    pads, gaps = _each(padding, rank), _each(dilation or [1], rank)
    kernel = kernel_size * (rank // len(kernel_size))
    strides = stride * (rank // len(stride)) if stride else list(kernel)
    # A window that follows a dynamic size, as in `avg_pool2d(x, x.shape[2:])`, is a reduction if it spans the input.
    for dim, taps in enumerate(kernel):
        if (
            isinstance(taps, Term)
            and not (pads[dim] or gaps[dim] > 1 or return_indices)
            and g.traced_shape[dim - rank] == 1
        ):
            g.require(g.number("==", taps, g.size(input, dim + 2)), "a window of dynamic size spans its input")
            input = g.reduce("ReduceMax" if op == "MaxPool" else "ReduceMean", input, [dim + 2], True)
            kernel[dim] = strides[dim] = 1
    kernel, strides = _each(kernel, rank), _each(strides, rank)
    settings: dict[str, Any] = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}
    if op == "MaxPool":
        settings["dilations"] = gaps
    if return_indices:
        values, places = g.many(op, 2, input, **settings)
        return [values, g("Mod", places, g.cast(g.product(g.sizes(input)[2:]), "int64"))]
    if not ceil_mode:
        return g(op, input, **settings, **({"count_include_pad": 1} if count_include_pad else {}))
    # Runtimes disagree on the last window: whether it may start in the padding, and what it is divided by.
    x = input
    if count_include_pad:
        x, settings["pads"] = g("Pad", input, [0, 0, *pads] * 2), [0] * (2 * rank)
    result = replace(g(op, x, ceil_mode=1, **settings), dims=(*input.shape[:2], *[None] * rank))
    for dim, (pad, step) in enumerate(zip(pads, strides, strict=True), 2):
        result = g.slice(result, dim, 0, g.number("//", g.number("+", g.size(input, dim), pad + step - 1), step))
    return result


def _adaptive_pool(
    op: str, rank: int, g: Builder, input: Term, output_size: list[Any], return_indices: bool = False
) -> Term:
    lengths = output_size * (rank // len(output_size))
    if return_indices or 0 in lengths:
        raise Unsupported("pooling with return_indices, or to an output size of 0")
    if lengths == [1] * rank:
        return g(f"Global{op}", input)
    sizes = g.sizes(input)[2:]
    if all(isinstance(n, int) for n in sizes + lengths) and not any(n % m for n, m in zip(sizes, lengths, strict=True)):
        kernel = [n // m for n, m in zip(sizes, lengths, strict=True)]
        return g(op, input, kernel_shape=kernel, strides=kernel)
    # Windows of unequal sizes, a dimension at a time, as rows of a mask.
    x = input
    for dim, (size, length) in enumerate(zip(sizes, lengths, strict=True), 2):
        n, m, places = g.cast(size, "int64"), g.cast(length, "int64"), g.count_to(size)
        scaled = g("Mul", g("Unsqueeze", g.count_to(length), [1]), n)
        inside = g(
            "And", g("GreaterOrEqual", places, g("Div", scaled, m)), g("Less", g("Mul", places, m), g("Add", scaled, n))
        )
        rows = g("Unsqueeze", g.transpose(x, dim, -1), [-2])
        if op == "MaxPool":
            pooled = g.reduce("ReduceMax", g("Where", inside, rows, -math.inf), [-1], False)
        else:
            counts = g.reduce("ReduceSum", g.cast(inside, x.dtype), [-1], False)
            pooled = g("Div", g.reduce("ReduceSum", g("Where", inside, rows, 0), [-1], False), counts)
        x = g.transpose(pooled, dim, -1)
    return x


for _rank in (1, 2, 3):
    RULES[f"conv{_rank}d"] = RULES[f"conv_transpose{_rank}d"] = partial(_batched, _convolve, _rank)
    for _name, _op in (("max", "MaxPool"), ("avg", "AveragePool")):
        RULES[f"{_name}_pool{_rank}d"] = partial(_batched, partial(_pool, _op), _rank)
        RULES[f"adaptive_{_name}_pool{_rank}d"] = partial(_batched, partial(_adaptive_pool, _op), _rank)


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
