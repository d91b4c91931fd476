"""Derivatives of sampled functions."""

from collections.abc import Sequence

from rushlight import _C
from rushlight._C import Tensor

from ._common import Dims, Operand, common_type, wrap_dims
from ._define import operation

__all__ = ["gradient"]


def _slopes(f: Tensor, spacing: Operand, dim: int, edge_order: int) -> Tensor:
    length = f.shape[dim]
    if length <= edge_order:
        raise RuntimeError(f"dimension {dim} of shape {list(f.shape)} needs at least {edge_order + 1} samples")

    def stretch(values: Tensor, start: int | None, end: int | None) -> Tensor:
        return values[(slice(None),) * dim + (slice(start, end),)]

    def steps(values: Tensor, distance: int = 1) -> Tensor:
        return stretch(values, distance, None) - stretch(values, None, -distance)

    dtype = common_type(f, spacing)
    f = f.to(dtype if dtype.is_floating_point or dtype.is_complex else _C.get_default_dtype())
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.ndim != 1 or spacing.shape[0] != length:
            raise RuntimeError(f"dimension {dim} needs {length} coordinates, not shape {list(spacing.shape)}")
        x = spacing.view([length if other == dim else 1 for other in range(f.ndim)])
        # The parabola through each three points, in Newton's form.
        gaps = steps(x)
        chords = steps(f) / gaps
        bends = steps(chords) / steps(x, 2)
        middle = stretch(chords, None, -1) + bends * stretch(gaps, None, -1)
        first, last = stretch(chords, None, 1), stretch(chords, -1, None)
        if edge_order == 2:
            first = first - stretch(bends, None, 1) * stretch(gaps, None, 1)
            last = last + stretch(bends, -1, None) * stretch(gaps, -1, None)
    else:
        middle = steps(f, 2) / (2 * spacing)
        first, last = steps(stretch(f, None, 2)) / spacing, steps(stretch(f, -2, None)) / spacing
        if edge_order == 2:
            first, last = 2 * first - stretch(middle, None, 1), 2 * last - stretch(middle, -1, None)
    return _C.cat([first, middle, last], dim)


@operation()
def gradient(
    input: Tensor, *, spacing: Operand | Sequence[Operand] | None = 1, dim: Dims | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimates the gradient of `input` along each of `dim`, by default all, with second-order central differences.

    `spacing` is the distance between samples, or a list with a distance or a vector of coordinates for each dimension.
    At the two ends the differences are one-sided, and of `edge_order` 1 or 2.
    """
    if edge_order not in (1, 2):
        raise RuntimeError(f"edge_order must be 1 or 2, not {edge_order}")
    if input.dtype in (_C.bool, _C.uint8):
        raise RuntimeError(f"expected signed numbers, not {input.dtype}")
    dims = range(input.ndim) if dim is None else wrap_dims(dim, input.ndim)
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    if len(spacings) != len(dims):
        raise RuntimeError(f"expected a spacing for each of {len(dims)} dimensions, not {len(spacings)}")
    return tuple(_slopes(input, own, dim, edge_order) for own, dim in zip(spacings, dims, strict=True))
