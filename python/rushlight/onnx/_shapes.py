"""Rules for views, joins and indexing."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from rushlight.onnx._builder import LAST, RULES, Builder, Term, Unsupported, known, rule, with_sizes

# The caller converts each result to its traced dtype.
for _name in ("alias", "clone", "contiguous", "to", "detach"):
    RULES[_name] = lambda g, input, **_: input
RULES["reshape"] = lambda g, input, shape: g.reshape(input, shape)
RULES["view_as"] = RULES["reshape_as"] = lambda g, input, other: g.reshape(input, g.sizes(other))
RULES["expand_as"] = lambda g, input, other: g.expand(input, g.sizes(other))
RULES["unsqueeze"] = lambda g, input, dim: g("Unsqueeze", input, [known(dim, "dimension")])
RULES["transpose"] = lambda g, input, dim0, dim1: g.transpose(input, dim0, dim1)
RULES["t"] = lambda g, input: g.transpose(input, 0, -1)
RULES["permute"] = lambda g, input, dims: g.permute(input, known(dims, "dimension"))
RULES["select"] = lambda g, input, dim, index: g("Gather", input, g.cast(index, "int64"), axis=dim)


@rule("view")
def _view(g: Builder, input: Term, size: Any = None, dtype: str | None = None) -> Term:
    if dtype is not None:
        raise Unsupported("a view as another dtype")
    return g.reshape(input, size)


@rule("flatten")
def flatten(g: Builder, input: Term, start_dim: int, end_dim: int) -> Term:
    sizes = g.sizes(input) or [1]
    start, end = start_dim % len(sizes), end_dim % len(sizes) + 1
    if start == 1 and end == len(sizes):
        return g("Flatten", input, axis=1)
    return g.reshape(input, [*sizes[:start], g.product(sizes[start:end]), *sizes[end:]])


@rule("unflatten")
def _unflatten(g: Builder, input: Term, dim: int, sizes: list[Any]) -> Term:
    own, dim = g.sizes(input), dim % input.rank
    rest = g.product(size for size in sizes if size != -1)
    return g.reshape(
        input, [*own[:dim], *(g.number("//", own[dim], rest) if n == -1 else n for n in sizes), *own[dim + 1 :]]
    )


@rule("squeeze")
def _squeeze(g: Builder, input: Term, dim: list[int] | None = None) -> Term:
    """An ONNX value has one rank, so it drops the dimensions that the example dropped."""
    dims = range(input.rank) if dim is None or not input.rank else [own % input.rank for own in dim]
    axes = [own for own in dims if g.example_shapes[input.name][own] == 1]
    for own in dims if dim is not None else ():
        if own not in axes:
            g.require(
                g.number(">", g.size(input, own), 1) if g.example_shapes[input.name][own] else True,
                "squeeze drops nothing",
            )
    return g("Squeeze", input, axes) if axes else input


@rule("expand")
def _expand(g: Builder, input: Term, size: list[Any]) -> Term:
    return g.expand(input, [g.size(input, dim) if n == -1 else n for dim, n in enumerate(size, -len(size))])


@rule("repeat")
def _repeat(g: Builder, input: Term, repeats: list[Any]) -> Term:
    sizes = [1] * (len(repeats) - input.rank) + g.sizes(input)
    return g("Tile", g.reshape(input, sizes), repeats)


@rule("cat")
def _cat(g: Builder, tensors: list[Term], dim: int) -> Term:
    parts = [g.cast(part, g.dtype) for part in tensors if part.rank == len(g.traced_shape)]
    return g("Concat", *parts, axis=dim)


@rule("stack")
def _stack(g: Builder, tensors: list[Term], dim: int) -> Term:
    return _cat(g, [g("Unsqueeze", part, [dim]) for part in tensors], dim)


@rule("flip")
def _flip(g: Builder, input: Term, dims: list[int]) -> Term:
    result = input
    for dim in dims if input.rank else ():
        result = g.slice(result, dim, -1, -LAST, -1)
    return replace(result, dims=input.dims)


@rule("constant_pad_nd")
def pad(g: Builder, input: Term, pad: list[Any], value: Any) -> Term:
    untouched = [0] * (input.rank - len(pad) // 2)
    amounts = [*untouched, *pad[::2][::-1], *untouched, *pad[1::2][::-1]]
    dtype = "int32" if input.dtype == "bool" else input.dtype
    return g("Pad", g.cast(input, dtype), amounts, g.cast(value, dtype))


def triangle(g: Builder, rows: Any, columns: Any, diagonal: Any, upper: bool) -> Term:
    """True on and above, or on and below, a diagonal."""
    offsets = g("Sub", g.count_to(columns), g("Unsqueeze", g.count_to(rows), [1]))
    return g("GreaterOrEqual" if upper else "LessOrEqual", offsets, g.cast(diagonal, "int64"))


def _triangular(upper: bool, g: Builder, input: Term, diagonal: Any) -> Term:
    kept = triangle(g, g.size(input, -2), g.size(input, -1), diagonal, upper)
    return g.where(kept, input, g.constant(0, input.dtype))


RULES["triu"], RULES["tril"] = partial(_triangular, True), partial(_triangular, False)


@rule("narrow")
def _narrow(g: Builder, input: Term, dim: int, start: Any, length: Any) -> Term:
    if isinstance(start, Term):
        return g.slice(g.slice(input, dim, start, LAST), dim, 0, length)
    start = g.number("+", g.size(input, dim), start) if start < 0 else start
    return g.slice(input, dim, start, g.number("+", length, start))


@rule("split_with_sizes")
def _split_with_sizes(g: Builder, input: Term, split_sizes: list[Any], dim: int) -> list[Term]:
    parts = g.many("Split", len(split_sizes), input, split_sizes, axis=dim)
    sizes = list(input.shape)
    dim %= input.rank
    return [with_sizes(part, [*sizes[:dim], n, *sizes[dim + 1 :]]) for part, n in zip(parts, split_sizes, strict=True)]


@rule("split")
def _split(
    g: Builder,
    dim: int,
    input: Any = None,
    tensor: Any = None,
    split_size: Any = None,
    split_size_or_sections: Any = None,
) -> list[Term]:
    x, each = input or tensor, split_size_or_sections if split_size is None else split_size
    if not isinstance(each, list):
        count = g.traced_count
        last = g.number("-", g.size(x, dim), g.number("*", each, count - 1))
        g.require(g.number("<=", last, each), f"a split gives no more than {count} parts")
        if count > 1:
            g.require(g.number(">", last, 0), f"a split gives no fewer than {count} parts")
        each = [*[each] * (count - 1), last]
    return _split_with_sizes(g, x, each, dim)


@rule("chunk")
def _chunk(g: Builder, input: Term, chunks: Any, dim: int) -> list[Term]:
    return _split(
        g, dim, input, split_size=g.number("//", g.number("+", g.size(input, dim), g.number("-", chunks, 1)), chunks)
    )


@rule("unbind")
def _unbind(g: Builder, input: Term, dim: int) -> list[Term]:
    g.require(g.number("==", g.size(input, dim), g.traced_count), f"unbind gives {g.traced_count} parts")
    return [g("Gather", input, g.constant(place, "int64"), axis=dim) for place in range(g.traced_count)]


@rule("unfold")
def _unfold(g: Builder, input: Term, dimension: int, size: Any, step: Any) -> Term:
    dim = dimension % input.rank
    count = g.number("+", g.number("//", g.number("-", g.size(input, dim), size), step), 1)
    starts = g("Unsqueeze", g("Mul", g.count_to(count), g.cast(step, "int64")), [1])
    windows = g("Gather", input, g("Add", starts, g.count_to(size)), axis=dim)
    return g.permute(windows, [own for own in range(windows.rank) if own != dim + 1] + [dim + 1])


@rule("diagonal")
def _diagonal(g: Builder, input: Term, offset: int, dim1: int, dim2: int) -> Term:
    pair = [dim1 % input.rank, dim2 % input.rank]
    x = g.permute(input, [own for own in range(input.rank) if own not in pair] + pair)
    x = g.slice(x, -1 if known(offset, "offset") >= 0 else -2, abs(offset), LAST)
    rows, columns = (g.cast(g.size(x, dim), "int64") for dim in (-2, -1))
    places = g("Mul", g.count_to(g("Min", rows, columns)), g("Add", columns, 1))
    return g("Gather", flatten(g, x, -2, -1), places, axis=-1)


# Indexing


@rule("index_select")
def _index_select(g: Builder, input: Term, dim: int, index: Term) -> Term:
    return g("Gather", input, index if index.rank else g.reshape(index, [1]), axis=dim)


RULES["embedding"] = lambda g, input, weight, **_: g("Gather", weight, input)
RULES["gather"] = lambda g, input, dim, index, **_: g("GatherElements", input, index, axis=dim)
_COMBINATIONS = {"add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}


@rule("scatter", "scatter_combine")
def _scatter(
    g: Builder, input: Term, dim: int, index: Term, reduce: str | None, src: Any = None, value: Any = None
) -> Term:
    updates = g.cast(value if src is None else src, input.dtype)
    if updates.rank:
        updates = g("Slice", updates, [0] * index.rank, g.sizes(index))
    else:
        updates = g.expand(updates, g.sizes(index))
    if reduce in ("amax", "amin") and g.opset < 18:
        raise Unsupported(f"scattering with {reduce} below opset 18")
    return g(
        "ScatterElements", input, index, updates, axis=dim, **({"reduction": _COMBINATIONS[reduce]} if reduce else {})
    )


RULES["scatter_add"] = lambda g, input, dim, index, src: _scatter(g, input, dim, index, "add", src)


@rule("sum_rows")
def _sum_rows(g: Builder, table: Term, picks: Term, places: Term, count: Any, factors: Term | None, **_: Any) -> Term:
    width, wide = g.size(table, 1), "float64" if table.dtype == "float64" else "float32"
    terms = g.cast(g("Gather", table, picks), wide)
    if factors is not None:
        terms = g("Mul", terms, g.reshape(g.cast(factors, wide), [g.size(picks, 0), 1]))
    index = g.expand(g.reshape(places, [g.size(picks, 0), 1]), [g.size(picks, 0), width])
    return g.cast(_scatter(g, g.expand(g.constant(0, wide), [count, width]), 0, index, "add", terms), table.dtype)


@rule("sum_bags")
def _sum_bags(g: Builder, table: Term, picks: Term, starts: Term, factors: Term | None, **_: Any) -> Term:
    # Each bag after the first marks where it begins, and a pick's bag is the number of marks so far.
    count, cuts = g.size(picks, 0), g.slice(g.cast(starts, "int64"), 0, 1, LAST)
    blank, one = g.expand(g.constant(0, "int64"), [g.number("+", count, 1)]), g.constant(1, "int64")
    marks = _scatter(g, blank, 0, cuts, "add", g.expand(one, g.sizes(cuts)))
    places = g.slice(g("CumSum", marks, g.constant(0, "int64")), 0, 0, -1)
    return _sum_rows(g, table, picks, places, g.size(starts, 0), factors)


@rule("nonzero")
def _nonzero(g: Builder, input: Term, as_tuple: bool) -> Any:
    if not input.rank:
        raise Unsupported("the positions in a 0-dim tensor")
    rows = replace(g("NonZero", g.cast(input, "bool")), dims=(input.rank, None))
    return (
        [g("Gather", rows, g.constant(dim, "int64")) for dim in range(input.rank)]
        if as_tuple
        else g.transpose(rows, 0, 1)
    )


def _is_mask(index: Any) -> bool:
    return isinstance(index, Term) and index.dtype in ("bool", "uint8")


@rule("__getitem__")
def _getitem(g: Builder, input: Term, indices: list[Any]) -> Term:
    if any(isinstance(index, bool) or (_is_mask(index) and not index.rank) for index in indices):
        raise Unsupported("True or False as an index")
    used = sum(index.rank if _is_mask(index) else index is not None and index != "..." for index in indices)
    x, dim, skipped, pending = input, 0, input.rank - used, dict[int, Term]()
    for index in indices:
        if index is None:
            x, dim = g("Unsqueeze", x, [dim]), dim + 1
        elif index == "...":
            dim, skipped = dim + skipped, 0
        elif isinstance(index, list):
            start, stop, step = (
                default if end is None else end for end, default in zip(index, (0, LAST, 1), strict=True)
            )
            x, dim = x if (start, stop, step) == (0, LAST, 1) else g.slice(x, dim, start, stop, step), dim + 1
        elif not isinstance(index, Term) or not index.rank:
            x = g("Gather", x, g.cast(index, "int64"), axis=dim)
        else:
            for positions in _nonzero(g, index, True) if _is_mask(index) else [g.cast(index, "int64")]:
                pending[dim], dim = positions, dim + 1
    return _pick(g, x, pending) if pending else x


def _pick(g: Builder, x: Term, pending: dict[int, Term]) -> Term:
    """Merges the indexed dimensions into one, and their indices into positions in it."""
    dims = list(pending)
    if len(dims) == 1:
        return g("Gather", x, pending[dims[0]], axis=dims[0])
    merged = g.constant(0, "int64")
    for dim, index in pending.items():
        size = g.cast(g.size(x, dim), "int64")
        merged = g("Add", g("Mul", merged, size), g("Where", g("Less", index, 0), g("Add", index, size), index))
    first = dims[0]
    if dims[-1] - first >= len(dims):  # indices that stand apart put their dimensions first
        x, first = g.permute(x, dims + [dim for dim in range(x.rank) if dim not in dims]), 0
    return g("Gather", flatten(g, x, first, first + len(dims) - 1), merged, axis=first)


@rule("index_put")
def _index_put(g: Builder, input: Term, indices: list[Any], values: Any, accumulate: bool) -> Term:
    values = g.cast(values, input.dtype)
    if len(indices) == 1 and _is_mask(mask := indices[0]) and not values.rank and not accumulate:
        return g.where(g.reshape(g.cast(mask, "bool"), g.sizes(mask) + [1] * (input.rank - mask.rank)), values, input)
    return g.put(input, _getitem(g, g.positions(input), indices), values, accumulate)


RULES["__setitem__"] = lambda g, input, indices, value: _index_put(g, input, indices, value, False)
