"""Overlaps of boxes, worked out on the host in blocks."""

from typing import Any

import numpy as np

from rushlight import _C
from rushlight._C import Tensor

_PAIRS_AT_ONCE = 1 << 16


def on_host(name: str, boxes: Tensor, columns: int) -> Any:
    """A row for each box, in float32 or float64."""
    if boxes.ndim != 2 or boxes.shape[1] != columns:
        raise RuntimeError(f"{name} must have the shape [N, {columns}], not {list(boxes.shape)}")
    return (boxes if boxes.dtype == _C.float64 else boxes.float()).numpy(force=True)


def _overlaps(first: Any, second: Any, threshold: float) -> Any:
    """Which pairs overlap by more. Each argument has rows for the left, top, right, bottom and area."""
    first = first[..., None]
    shared, heights = (np.minimum(first[i + 2], second[i + 2]) - np.maximum(first[i], second[i]) for i in (0, 1))
    np.maximum(shared, 0, out=shared)
    shared *= np.maximum(heights, 0, out=heights)
    return shared / (first[4] + second[4] - shared) > np.float64(threshold)


def nms(dets: Tensor, scores: Tensor, threshold: float) -> Tensor:
    corners = on_host("the boxes", dets, 4)
    if scores.shape != dets.shape[:1]:
        raise RuntimeError(
            f"scores must be 1-d with one score for each of the {len(corners)} boxes, not of shape {list(scores.shape)}"
        )
    if dets.dtype != scores.dtype or not dets.is_floating_point():
        raise RuntimeError(
            f"boxes and scores must have the same floating-point dtype, not {dets.dtype} and {scores.dtype}"
        )
    order = scores.detach().sort(descending=True, stable=True)[1].numpy(force=True)
    kept = [order[:0]]
    with np.errstate(all="ignore"):
        left, top, right, bottom = corners[order].T
        rest = np.stack([left, top, right, bottom, (right - left) * (bottom - top)])
        while len(order):
            # The best few settle among themselves, and those that stay then strike from all the others at once.
            count = min(len(order), 64, _PAIRS_AT_ONCE // len(order) + 4)
            best, stays = rest[:, :count], np.ones(count, bool)
            strikes = np.triu(_overlaps(best, best, threshold), 1)
            for row in np.flatnonzero(strikes.any(1)):
                if stays[row]:
                    stays &= ~strikes[row]
            kept.append(order[:count][stays])
            others = count + np.flatnonzero(~_overlaps(best[:, stays], rest[:, count:], threshold).any(0))
            order, rest = order[others], rest.take(others, axis=1)
    return _C.tensor(np.concatenate(kept), device=dets.device)


def _shared_areas(first: Any, second: Any) -> Any:
    """For pairs of rotated boxes. Pressed into the first box, the second's outline encloses just what they share."""
    (x, y, width, height, angle), (other_x, other_y, other_width, other_height, other_angle) = first.T, second.T
    corners = (
        np.array([[-1], [1], [1], [-1]]) * other_width / 2 + np.array([[-1], [-1], [1], [1]]) * other_height * 0.5j
    )
    corners *= np.exp(1j * np.radians(angle - other_angle))
    corners += (other_x - x + 1j * (other_y - y)) * np.exp(1j * np.radians(angle))
    starts, half = np.stack([corners.real, corners.imag]), np.abs([width, height])[:, None] / 2
    edges = np.roll(starts, -1, axis=1) - starts
    # A pressed edge bends where it crosses the lines of the first box's sides.
    bends = np.nan_to_num(np.concatenate([(half - starts) / edges, (-half - starts) / edges, starts[:1] * 0]))
    along = np.sort(bends.clip(0, 1), axis=0).swapaxes(0, 1)
    points = (starts[:, :, None] + edges[:, :, None] * along).reshape(2, 20, -1)
    xs, ys = points.clip(-half, half)
    return np.abs((xs * np.roll(ys, -1, axis=0) - ys * np.roll(xs, -1, axis=0)).sum(0)) / 2


def rotated_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Each box is its centre, its width and height, and an angle in degrees."""
    first, second = (on_host("rotated boxes", boxes, 5).astype(np.float64) for boxes in (boxes1, boxes2))
    result = np.empty(len(first) * len(second), np.float32)
    step = _PAIRS_AT_ONCE // 16
    with np.errstate(all="ignore"):
        for start in range(0, result.size, step):
            rows, columns = np.divmod(np.arange(start, min(start + step, result.size)), len(second))
            one, other = first[rows], second[columns]
            shared, areas = _shared_areas(one, other), np.stack([own[:, 2] * own[:, 3] for own in (one, other)])
            result[start : start + step] = np.where(areas.min(0) < 1e-14, 0, shared / (areas.sum(0) - shared))
    return _C.tensor(result.reshape(len(first), len(second)), device=boxes1.device)
