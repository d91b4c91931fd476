"""Rules for convolution and pooling."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

from rushlight.onnx._builder import RULES, Builder, Term, Unsupported, known


def _per_dimension(setting: list[int], rank: int) -> list[int]:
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
    dilations = _per_dimension(dilation, rank)
    if padding == "same":
        reach = [gap * (size - 1) for gap, size in zip(dilations, known(g.sizes(weight)[2:], "kernel"), strict=True)]
        pads = [total // 2 for total in reach] + [total - total // 2 for total in reach]
    else:
        pads = _per_dimension([0] if padding == "valid" else padding, rank) * 2
    settings = {
        "strides": _per_dimension(stride, rank),
        "pads": pads,
        "dilations": dilations,
        "group": known(groups, "group count"),
    }
    operands = [input, weight] if bias is None else [input, weight, bias]
    if output_padding is None:
        return g("Conv", *operands, **settings)
    if not any(isinstance(extra, Term) for extra in output_padding):
        return g("ConvTranspose", *operands, output_padding=_per_dimension(output_padding, rank), **settings)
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
    pads, gaps = _per_dimension(padding, rank), _per_dimension(dilation or [1], rank)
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
    kernel, strides = _per_dimension(kernel, rank), _per_dimension(strides, rank)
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
