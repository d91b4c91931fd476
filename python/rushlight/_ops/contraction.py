"""Sums of products over labelled dimensions."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from rushlight._C import Tensor

from ._common import unpack_varargs
from ._define import operation
from ._sizes import always_equal, sym_max, sym_min

__all__ = ["einsum"]

Labels = Sequence[Hashable]

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


@operation(aliases="args")
def einsum(*args: Any) -> Tensor:
    """Einstein summation by an equation such as `"bij,bjk->bik"`. Operands are contracted from left to right.

    A subscript that is missing after `->` is summed over. With no arrow, each subscript that occurs twice is summed
    over. `...` stands for the remaining dimensions, which broadcast. Each operand may instead be followed by a list of
    integers as its subscripts.
    """
    if len(args) < 2:
        raise ValueError("expected an equation and at least one operand")
    equation, operands = (args[0], unpack_varargs(args[1:])) if isinstance(args[0], str) else _from_sublists(args)
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands):
        raise RuntimeError(f"{equation!r} has {len(terms)} operands, but {len(operands)} were given")
    labels = []
    for term, operand in zip(terms, operands, strict=True):
        labels.append(_labels(term, operand.dim() - len(term.replace("...", ""))))
        if len(labels[-1]) != operand.ndim:
            raise RuntimeError(f"the subscripts {term!r} do not match the dimensions of shape {list(operand.shape)}")
    used = [label for term in labels for label in term]
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if used.count(letter) == 1)
    result = _labels(output, len({label for label in used if isinstance(label, int)}))
    if len(set(result)) < len(result) or not set(result) <= set(used):
        raise RuntimeError(f"each output subscript of {equation!r} must occur once in the output, and in some operand")
    return contract(operands, labels, result)


def _from_sublists(args: tuple[Any, ...]) -> tuple[str, tuple[Tensor, ...]]:
    def spelled(sublist: Sequence[Any]) -> str:
        if not all(label is ... or (isinstance(label, int) and 0 <= label < len(_LETTERS)) for label in sublist):
            raise ValueError(f"labels must be from 0 to {len(_LETTERS) - 1}, not {list(sublist)}")
        return "".join("..." if label is ... else _LETTERS[label] for label in sublist)

    output = "->" + spelled(args[-1]) if len(args) % 2 else ""
    return ",".join(map(spelled, args[1::2])) + output, args[:-1:2]


def _labels(term: str, unnamed: int) -> list[Hashable]:
    """The letters, with `...` as `unnamed` numbers that count from the right, as broadcasting does."""
    before, dots, after = term.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise RuntimeError(f"{term!r} must be letters, with at most one '...'")
    return [*before, *range(-unnamed if dots else 0, 0), *after]


def contract(operands: Sequence[Tensor], labels: Sequence[Labels], result: Labels) -> Tensor:
    """Multiplies the operands, lining up equal labels, and sums over the labels that `result` lacks."""
    sizes: dict[Hashable, int] = {}
    may_broadcast = False
    terms = [_without_repeats(operand, list(term)) for operand, term in zip(operands, labels, strict=True)]
    for operand, term in terms:
        for label, size in zip(term, operand.shape, strict=True):
            known = sizes.setdefault(label, size)
            if known is size or always_equal(known, size):
                continue
            may_broadcast = True
            # As one product, since in a trace each comparison of its own would leave a guard.
            if (known - 1) * (size - 1) * (known - size) != 0:
                shapes = " and ".join(str(list(part.shape)) for part in operands)
                raise RuntimeError(f"sizes {known} and {size} must agree in shapes {shapes}")
            sizes[label] = sym_max(known, size) * sym_min(known * size, 1)
    for place, (operand, term) in enumerate(terms if may_broadcast else ()):
        # An operand is constant along a dimension that it broadcasts, so it needs no such label.
        own_sizes = dict(zip(term, operand.shape, strict=True))
        kept = [label for label in term if not always_equal(own_sizes[label], 1) or always_equal(sizes[label], 1)]
        if len(kept) < len(term):
            operand = operand.reshape([own_sizes[label] for label in kept])
        # A trace does not know which other dimensions will broadcast.
        if not all(always_equal(own_sizes[label], sizes[label]) for label in kept):
            operand = operand.expand([sizes[label] for label in kept])
        terms[place] = operand, kept

    total, own = terms[0]
    for place, (operand, term) in enumerate(terms[1:], 2):
        needed = {*result, *(label for _, later in terms[place:] for label in later)}
        left, right = _summed_to(total, own, {*needed, *term}), _summed_to(operand, term, {*needed, *own})
        total, own = _multiplied(*left, *right, needed, sizes)
    total, own = _summed_to(total, own, set(result))
    return total.permute([own.index(label) for label in result])


def _without_repeats(operand: Tensor, term: list[Hashable]) -> tuple[Tensor, list[Hashable]]:
    """Takes the diagonal over dimensions that share a label."""
    for second, label in enumerate(term):
        if (first := term.index(label)) < second:
            if operand.shape[first] != operand.shape[second]:
                raise RuntimeError(
                    f"subscript {label!r} is repeated for dimensions of different sizes in shape {list(operand.shape)}"
                )
            others = [other for dim, other in enumerate(term) if dim not in (first, second)]
            return _without_repeats(operand.diagonal(0, first, second), [*others, label])
    return operand, term


def _summed_to(operand: Tensor, term: list[Hashable], needed: set[Hashable]) -> tuple[Tensor, list[Hashable]]:
    dims = [dim for dim, label in enumerate(term) if label not in needed]
    return operand.sum(dims) if dims else operand, [label for label in term if label in needed]


def _multiplied(
    left: Tensor, ours: Labels, right: Tensor, theirs: Labels, needed: set[Hashable], sizes: dict[Hashable, int]
) -> tuple[Tensor, list[Hashable]]:
    """One batched matrix product, or an element-wise one if nothing is summed."""
    batch = [label for label in ours if label in theirs and label in needed]
    summed = [label for label in ours if label in theirs and label not in needed]
    rows, columns = [label for label in ours if label not in theirs], [label for label in theirs if label not in ours]

    def grouped(operand: Tensor, term: Labels, *groups: Labels) -> Tensor:
        ordered = operand.permute([term.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(sizes[label] for label in group) for group in groups])

    left, right = grouped(left, ours, batch, rows, summed), grouped(right, theirs, batch, summed, columns)
    product = left.bmm(right) if summed else left * right
    labels = batch + rows + columns
    return product.reshape([sizes[label] for label in labels]), labels
