"""Deformable convolution: the moved taps are interpolated into columns, a few images at a time, and multiplied."""

from typing import Any

from rushlight import _C, autograd
from rushlight._as_torch.vision.regions import weighted_rows
from rushlight._C import Tensor
from rushlight._ops._common import upcast

_VALUES_AT_ONCE = 1 << 22


def _check(input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any) -> None:
    *geometry, groups, offset_groups, use_mask = settings
    strides, pads, dilations = geometry[:2], geometry[2:4], geometry[4:]
    if not input.is_floating_point() or {own.dtype for own in (weight, offset, mask, bias)} != {input.dtype}:
        raise RuntimeError("the input, weight, offset, mask and bias must have the same floating-point dtype")
    if input.ndim != 4 or weight.ndim != 4 or min(*strides, *dilations, groups, offset_groups) < 1 or min(pads) < 0:
        raise RuntimeError(
            "expected a 4-d input and weight, positive strides, dilations and groups, and non-negative padding"
        )
    channels = input.shape[1]
    if channels != weight.shape[1] * groups or len(weight) % groups or channels % offset_groups:
        raise RuntimeError(
            f"{channels} channels and a weight of shape {list(weight.shape)} cannot be split into {groups} groups, "
            f"with {offset_groups} groups of offsets"
        )
    axes = zip(input.shape[2:], weight.shape[2:], strides, pads, dilations, strict=True)
    size = [
        (length + 2 * pad - dilation * (taps - 1) - 1) // stride + 1 for length, taps, stride, pad, dilation in axes
    ]
    if min(*size, *weight.shape[2:]) < 1:
        raise RuntimeError(f"a kernel of {list(weight.shape[2:])} does not fit images of {list(input.shape[2:])}")
    count = offset_groups * weight.shape[2] * weight.shape[3]
    wanted = [("offset", offset, [len(input), 2 * count, *size]), ("bias", bias, [len(weight)])]
    for name, tensor, shape in wanted + [("mask", mask, [len(input), count, *size])] * use_mask:
        if list(tensor.shape) != shape:
            raise RuntimeError(f"the {name} must have the shape {shape}, not {list(tensor.shape)}")


def _neighbours(at: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The pixels before and after each position and their weights, in a new last dimension."""
    low = at.detach().floor()
    places, beyond = _C.stack([low, low + 1], -1), at - low
    inside = (places >= 0) & (places < length)
    return places.masked_fill(~inside, 0).long(), _C.stack([1 - beyond, beyond], -1) * inside


def _convolved(input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any) -> Tensor:
    *geometry, groups, offset_groups, use_mask = settings
    (count, channels, height, width), kernel, size = input.shape, weight.shape[2:], offset.shape[2:]
    # By image, place in the result, group of offsets and tap.
    moves = offset.permute(0, 2, 3, 1).reshape(count, *size, offset_groups, *kernel, 2)
    found = []
    for axis, (stride, pad, dilation) in enumerate((geometry[::2], geometry[1::2])):
        starts, taps = (_C.arange(own[axis], device=input.device) for own in (size, kernel))
        usual = (starts * stride - pad).view(-1, *[1] * (4 - axis)) + (taps * dilation).view(-1, *[1] * (1 - axis))
        found.append(_neighbours(moves[..., axis] + usual, input.shape[2 + axis]))
    (ys, y_weights), (xs, x_weights) = found
    if use_mask:
        y_weights = y_weights * mask.permute(0, 2, 3, 1).reshape(*moves.shape[:-1], 1)
    planes = _C.arange(count * offset_groups, device=input.device).view(count, 1, 1, offset_groups, 1, 1, 1)
    rows = ((planes * height + ys) * width)[..., None] + xs[..., None, :]
    weights = y_weights[..., None] * x_weights[..., None, :]
    table = input.reshape(count * offset_groups, channels // offset_groups, -1).transpose(1, 2).flatten(0, 1)
    columns = weighted_rows(table.contiguous(), rows.reshape(-1, 4), weights)
    columns = columns.view(count * size.numel(), offset_groups, kernel.numel(), -1).transpose(2, 3)
    columns = columns.reshape(count, size.numel(), groups, -1).permute(0, 2, 3, 1)
    products = weight.reshape(groups, len(weight) // groups, -1) @ columns
    return products.reshape(count, len(weight), *size) + bias[:, None, None]


def _parts(input: Tensor, weight: Tensor, offset: Tensor) -> list[slice]:
    each = input.shape[1] * weight.shape[2:].numel() * offset.shape[2:].numel() + 8 * offset.shape[1:].numel()
    step = _VALUES_AT_ONCE // each + 1
    return [slice(start, start + step) for start in range(0, len(input), step)]


def convolve(input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any) -> Tensor:
    _check(input, weight, offset, mask, bias, *settings)
    result = input.new_empty((len(input), len(weight), *offset.shape[2:]))
    for part in _parts(input, weight, offset):
        result[part] = _convolved(*map(upcast, (input[part], weight, offset[part], mask[part], bias)), *settings)
    return result


def backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    """The gradients of the five tensors. The columns are made again, since keeping them would cost much memory."""
    tensors, settings = arguments[:5], arguments[5:]
    totals = [upcast(_C.zeros_like(tensor)) for tensor in tensors]
    for part in _parts(*tensors[:3]):
        shares = part, slice(None), part, part, slice(None)
        with autograd.enable_grad():
            leaves = [upcast(own.detach()[share]).requires_grad_() for own, share in zip(tensors, shares, strict=True)]
            found = autograd.grad(_convolved(*leaves, *settings), leaves, upcast(grad[part]), materialize_grads=True)
        for total, share, gradient in zip(totals, shares, found, strict=True):
            total[share] += gradient
    return [total.to(grad.dtype) for total in totals]
