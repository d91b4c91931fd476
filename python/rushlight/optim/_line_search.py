"""A search along a line for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from rushlight._C import Tensor

_DECREASE = 1e-4
_CURVATURE = 0.9
_SMALLEST_MOVE = 1e-9


class Point(NamedTuple):
    """The objective at `length` times the direction: its value, its gradient, and its slope along the line."""

    length: float
    loss: float
    grad: Tensor
    slope: float


def _cubic_minimum(a: Point, b: Point, lowest: float, highest: float) -> float:
    """Where, within the bounds, the cubic through two points and their slopes is least; the middle if nowhere."""
    left, right = (a, b) if a.length <= b.length else (b, a)
    width = right.length - left.length
    try:
        bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        root = math.sqrt(bend * bend - left.slope * right.slope)
        length = right.length - width * (right.slope + root - bend) / (right.slope - left.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        length = math.nan
    return (lowest + highest) / 2 if math.isnan(length) else min(max(length, lowest), highest)


def strong_wolfe(probe: Callable[[float], Point], start: Point, length: float, reach: float, budget: int) -> Point:
    """The best point found with a probe at `length` and at most `budget` more.

    `reach` is the direction's largest component, which turns a length into a change of the weights.
    """

    def too_high(point: Point) -> bool:
        return not point.loss <= start.loss + _DECREASE * point.length * start.slope

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Stride outwards until two points enclose an acceptable one.
    behind, point, spent = start, probe(length), 0
    while spent < budget and not too_high(point) and not (spent > 1 and point.loss >= behind.loss):
        if flat(point):
            return point
        if point.slope >= 0:
            break
        nearest = point.length + 0.01 * (point.length - behind.length)
        behind, point, spent = point, probe(_cubic_minimum(behind, point, nearest, 10 * point.length)), spent + 1
    if spent == budget:
        behind = start

    best, other = (point, behind) if point.loss < behind.loss else (behind, point)
    crept = False
    for _ in range(spent, budget):
        lowest, highest = sorted((best.length, other.length))
        if (highest - lowest) * reach < _SMALLEST_MOVE:
            break
        length, margin = _cubic_minimum(best, other, lowest, highest), 0.1 * (highest - lowest)
        # A trial close to an end hardly narrows the interval, so two in a row are not allowed.
        near_end = min(length - lowest, highest - length) < margin
        crept = near_end and not crept and lowest < length < highest
        if near_end and not crept:
            length = min(max(length, lowest + margin), highest - margin)
        point = probe(length)
        if too_high(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.length - best.length) >= 0 else other
    return best
