"""Choosing the integers and scales."""

from __future__ import annotations

from rushlight import _C
from rushlight._C import Tensor
from rushlight.nn import functional as F

GROUP = 32
# The stored form keeps this many rows together.
PANEL = 16
# A matrix is rounded in blocks of about this many values, which stay in the cache, so it is never copied whole.
_BLOCK, _BLOCK_ELSEWHERE = 1 << 17, 1 << 23
# No scale is less, so that a row of zeros divides safely.
_TINY = 1e-37
# Where the search puts a group's extreme value among the 4-bit integers. Beyond -8 and 7 it is clipped.
_PLACES = (-8.0, -7.0, -7.25, -7.5, -7.75, -8.25, -8.5, -8.75, -9.0, 7.0, 7.4)


def matrix_parts(weight: Tensor, bits: int, importance: Tensor | None) -> dict[str, Tensor]:
    """The stored form of `(outputs, inputs)`, in which a value is `integer * multiplier * scale`."""
    if bits not in (4, 8):
        raise ValueError(f"a weight can have 8 or 4 bits, not {bits}")
    columns = weight.shape[1]
    margin = (0, -columns % GROUP)
    if importance is not None:
        importance = F.pad(importance.to(weight.device), margin).view(-1, GROUP)
    blocks = []
    panels = (_BLOCK if weight.is_cpu else _BLOCK_ELSEWHERE) // (columns * PANEL)
    for rows in weight.split(max(panels, 1) * PANEL):
        groups = F.pad(rows.float(), margin).reshape(len(rows), -1, GROUP)
        multipliers, scales = _scales_for_8_bits(groups) if bits == 8 else _scales_for_4_bits(groups, importance)
        low, high = (-127, 127) if bits == 8 else (-8, 7)
        integers = (groups / (multipliers * scales)).round_().clamp_(low, high).to(_C.int8).flatten(1)[:, :columns]
        packed = _C.pack_quantized(integers, bits), _C.pack_multipliers(multipliers.flatten(1).to(_C.int8))
        blocks.append((*packed, scales.flatten()))
    return dict(zip(("values", "multipliers", "scales"), map(_C.cat, zip(*blocks, strict=True)), strict=True))


def _row_scales(steps: Tensor) -> Tensor:
    return (steps.abs().amax(1, keepdim=True) / 127).clamp_(min=_TINY)


def _scales_for_8_bits(groups: Tensor) -> tuple[Tensor, Tensor]:
    steps = groups.abs().amax(2, keepdim=True) / 127
    scales = _row_scales(steps)
    return (steps / scales).ceil_().clamp_(1, 127), scales  # up, so that nothing is clipped


def _scales_for_4_bits(groups: Tensor, importance: Tensor | None) -> tuple[Tensor, Tensor]:
    """The multipliers on either side of each group's best step are tried, since its error is jagged."""
    steps = _best_steps(groups, importance)
    scales = _row_scales(steps)
    wanted, scaled = steps / scales, groups / scales
    signs = _C.where(wanted < 0, -1.0, 1.0).float()
    lower, upper = (signs * size.clamp_(1, 127) for size in (wanted.abs().floor_(), wanted.abs().ceil_()))

    def error(multipliers: Tensor) -> Tensor:
        squares = (scaled / multipliers).round_().clamp_(-8, 7).mul_(multipliers).sub_(scaled).square_()
        return (squares if importance is None else squares.mul_(importance)).sum(2, keepdim=True)

    return _C.where(error(lower) < error(upper), lower, upper), scales


def _best_steps(groups: Tensor, importance: Tensor | None) -> Tensor:
    """For each of `_PLACES`, rounds and then fits the step by least squares. Gives the step with the least error."""
    high, low = groups.amax(2, keepdim=True), groups.amin(2, keepdim=True)
    extremes = _C.where(high > -low, high, low)
    unit = groups / _C.where(extremes == 0, 1.0, extremes)
    crosses, squares = [], []
    for place in _PLACES:
        integers = (unit * place).round_().clamp_(-8, 7)
        weighted = integers if importance is None else integers * importance
        crosses.append((weighted * unit).sum(2))
        squares.append(weighted.mul_(integers).sum(2))
    cross = _C.stack(crosses, 2)
    steps = cross / _C.stack(squares, 2).clamp_(min=_TINY)
    # The fit takes `steps * cross` off the squared error.
    return steps.gather(2, (steps * cross).argmax(2, keepdim=True)) * extremes


def kernel_parts(weight: Tensor) -> dict[str, Tensor]:
    """The int8 values of `(outputs, channels, height, width)`, and a scale for each output.

    The AVX2 kernel is fastest if the products of a few channels add up within 16 bits, which costs about half a bit.
    """
    weight = weight.float()
    outputs, channels, *window = weight.shape
    scales = weight.abs().amax((1, 2, 3)) / 127
    if channels > 1:
        padded = F.pad(weight, (0, 0, 0, 0, 0, channels % 2))
        # It adds the channels 0, 1, 4 and 5 of every eight, and the other four, or else each pair.
        shape, dims, room = ((-1, 2, 2, 2), (2, 4), 126) if channels % 8 == 0 else ((-1, 2), (2,), 127)
        sets = padded.reshape(outputs, *shape, *window)
        for side in (sets.clamp(min=0), -sets.clamp(max=0)):
            scales = _C.maximum(scales, side.sum(dims).flatten(1).amax(1) / room)
    scales = scales.clamp_(min=_TINY)
    return {"values": (weight / scales.view(-1, 1, 1, 1)).round_().to(_C.int8).contiguous(), "scales": scales}


def input_parts(low: Tensor, high: Tensor) -> dict[str, Tensor]:
    """The step and the zero of 256 values that reach from `low` to `high`, and hold 0 exactly."""
    low, high = low.float().clamp(max=0), high.float().clamp(min=0)
    step = (high / 255 - low / 255).clamp_(min=_TINY)
    return {"input_scale": step, "input_zero_point": (-low / step).round_().clamp_(0, 255).to(_C.uint8)}
