"""Rules for interpolation and grid sampling."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from rushlight.onnx._builder import Builder, Term, rule


def _apply_padding_mode(g: Builder, positions: Term, size: Term, padding_mode: str, align_corners: bool) -> Term:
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
    positions = positions if mode == "bicubic" else _apply_padding_mode(g, positions, size, padding, aligned)
    if mode == "nearest":
        return [(g("Round", positions), 1)]
    low, taps = g("Floor", positions), []
    for step in range(-1, 3) if mode == "bicubic" else range(2):
        pixel, weight = g("Add", low, step), g.constant(0, low.dtype)
        distance = g("Abs", g("Sub", positions, pixel))
        for term in (-1, 1) if mode != "bicubic" else (1.25, -2.25, 0, 1) if step in (0, 1) else (-0.75, 3.75, -6, 3):
            weight = g("Add", g("Mul", weight, distance), term)
        taps.append((_apply_padding_mode(g, pixel, size, padding, aligned) if mode == "bicubic" else pixel, weight))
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
