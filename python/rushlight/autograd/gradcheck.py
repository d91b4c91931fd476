"""Checking derivatives against finite differences. Use float64 or complex128 inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd._passes import grad
from rushlight.autograd.grad_mode import enable_grad

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]


class GradcheckError(RuntimeError):
    """A derivative differs from the finite differences."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _as_real(tensor: Tensor) -> Tensor:
    """A complex element counts as its two parts, whose gradients are the parts of its own."""
    return _C.view_as_real(tensor) if tensor.is_complex() else tensor


def _float_outputs(func: Callable[..., Any], inputs: Sequence[Any]) -> list[Tensor]:
    outputs = _as_tuple(func(*inputs))
    parts = [_as_real(output.to_dense()) for output in outputs if isinstance(output, Tensor)]
    return [part for part in parts if part.is_floating_point()]


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return _C.cat([_as_real(tensor.detach().to_dense()).reshape(-1).to(_C.float64) for tensor in tensors])


def _numerical(func: Callable[..., Any], inputs: Sequence[Any], varied: Tensor, eps: float) -> Tensor:
    """The Jacobian, with a row for each element of `varied`."""
    data, rows = _as_real(varied.data), []
    for index in itertools.product(*map(range, data.shape)):
        original, ends = data[index].item(), []
        try:
            for step in (eps, -eps):
                data[index] = original + step
                ends.append(_flat(_float_outputs(func, inputs)))
        finally:
            data[index] = original
        rows.append((ends[0] - ends[1]) / (2 * eps))
    return _C.stack(rows)


def _analytical(outputs: Sequence[Tensor], varied: Sequence[Tensor]) -> Tensor:
    """The Jacobian, with a row for each element of all of `varied`."""
    columns = []
    for output in outputs:
        for position in range(output.numel()):
            weights = _C.zeros(output.numel(), dtype=output.dtype, device=output.device)
            weights[position] = 1
            if output.requires_grad:
                found = grad(output, varied, weights.view(output.shape), retain_graph=True, materialize_grads=True)
            else:
                found = tuple(map(_C.zeros_like, varied))
            columns.append(_flat(found))
    return _C.stack(columns, 1)


def _by_tangents(func: Callable[..., Any], inputs: Sequence[Any], varied: Tensor, is_batched: bool) -> Tensor:
    """The Jacobian in forward mode, with a row for each element of `varied`."""
    from rushlight.func import jvp, vmap

    def row(unit: Tensor) -> Tensor:
        def of_varied(dual: Tensor) -> list[Tensor]:
            return _float_outputs(func, [dual if own is varied else own for own in inputs])

        return _flat(jvp(of_varied, (varied,), (_C.view_as_complex(unit) if varied.is_complex() else unit,))[1])

    parts = _as_real(varied.detach())
    units = parts.new_ones(parts.numel()).diag().view(-1, *parts.shape)
    return vmap(row, randomness="same")(units) if is_batched else _C.stack([row(unit) for unit in units])


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the gradients of `func(*inputs)` match central differences, for each input that requires grad.

    Two backward passes must also agree within `nondet_tol`. `check_forward_ad` checks forward mode too, and
    `check_batched_forward_grad` does so under `vmap`. The whole Jacobian is always compared, so the other options for
    quicker or further checks change nothing.
    """
    if not check_forward_ad and (check_batched_forward_grad or not check_backward_ad):
        raise ValueError("gradcheck: check_batched_forward_grad=True and check_backward_ad=False need check_forward_ad")
    inputs = _as_tuple(inputs)
    places = [place for place, value in enumerate(inputs) if isinstance(value, Tensor) and value.requires_grad]
    if not places:
        raise ValueError("gradcheck: at least one input must require grad")
    places = [place for place in places if inputs[place].numel()]
    varied, outputs = [inputs[place] for place in places], _float_outputs(func, inputs)
    if not varied or not any(output.numel() for output in outputs):
        return True
    jacobians: dict[str, Sequence[Tensor]] = {}
    if check_backward_ad:
        first, second = _analytical(outputs, varied), _analytical(outputs, varied)
        if (change := (first - second).abs().max().item()) > nondet_tol:
            if not raise_exception:
                return False
            raise GradcheckError(
                f"backward is not deterministic: two passes differ by {change}, and nondet_tol is {nondet_tol}"
            )
        jacobians["backward"] = first.split([_as_real(tensor).numel() for tensor in varied])
    if check_forward_ad:
        jacobians["forward mode"] = [_by_tangents(func, inputs, tensor, False) for tensor in varied]
    if check_batched_forward_grad:
        jacobians["forward mode under vmap"] = [_by_tangents(func, inputs, tensor, True) for tensor in varied]
    for place, tensor, *found in zip(places, varied, *jacobians.values(), strict=True):
        numerical = _numerical(func, inputs, tensor, eps)
        for way, analytical in zip(jacobians, found, strict=True):
            agrees = (analytical - numerical).abs() <= atol + rtol * numerical.abs()
            if agrees.all():
                continue
            if not raise_exception:
                return False
            row, column = (~agrees).nonzero()[0].tolist()
            raise GradcheckError(
                f"Jacobian mismatch at element {row} of input {place} and element {column} of the outputs: {way} "
                f"gives {analytical[row, column].item()}, and finite differences give {numerical[row, column].item()}"
            )
    return True


@enable_grad()
def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """`gradcheck` of the gradients of `func`, as functions of `inputs` and of `grad_outputs`, random by default."""
    inputs = _as_tuple(inputs)
    options.pop("gen_non_contig_grad_outputs", None)
    options["check_forward_ad"] = options.pop("check_fwd_over_rev", False)
    options["check_backward_ad"] = options.pop("check_rev_over_rev", True)
    if grad_outputs is None:
        generator = _C.Generator()
        grad_outputs = [
            (_C.rand(y.shape, dtype=y.dtype, device="cpu", generator=generator) * 2 - 1).to(y.device).requires_grad_()
            for y in _float_outputs(func, inputs)
        ]

    def gradients(*arguments: Any) -> tuple[Tensor, ...]:
        own, weights = arguments[: len(inputs)], arguments[len(inputs) :]
        pairs = [pair for pair in zip(_float_outputs(func, own), weights, strict=True) if pair[0].requires_grad]
        varied = [value for value in own if isinstance(value, Tensor) and value.requires_grad]
        outputs = [output for output, _ in pairs]
        return grad(outputs, varied, [weight for _, weight in pairs], create_graph=True, materialize_grads=True)

    return gradcheck(gradients, inputs + _as_tuple(grad_outputs), **options)
