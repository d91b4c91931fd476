"""The native update as a composite of operations, for `differentiable=True`.

Each rule takes its numbers, the gradient and its three buffers, and returns the change to subtract from the parameter,
followed by the new buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import enable_grad

_Numbers = Sequence[float]
_Outcome = tuple[Any, ...]


def _blend(old: Tensor, new: Tensor, keep: float) -> Tensor:
    return keep * old + (1 - keep) * new


def _sgd(numbers: _Numbers, g: Tensor, velocity: Tensor | None, *_: None) -> _Outcome:
    lr, momentum, dampening, nesterov, first = numbers
    if velocity is None:
        return (lr * g,)
    velocity = g if first else momentum * velocity + (1 - dampening) * g
    return lr * (g + momentum * velocity if nesterov else velocity), velocity


def _adam(numbers: _Numbers, g: Tensor, m: Tensor, v: Tensor, v_max: Tensor | None) -> _Outcome:
    beta1, beta2, eps, m_rate, g_rate, root_scale, adaptive = numbers
    m, v = _blend(m, g, beta1), _blend(v, g * g, beta2)
    v_max = None if v_max is None else v_max.maximum(v)
    divisor = (v if v_max is None else v_max).sqrt() * root_scale + eps if adaptive else 1
    return (m_rate * m + g_rate * g) / divisor, m, v, v_max


def _adamax(numbers: _Numbers, g: Tensor, m: Tensor, u: Tensor, _: None) -> _Outcome:
    beta1, beta2, eps, rate = numbers
    m, u = _blend(m, g, beta1), (beta2 * u).maximum(g.abs() + eps)
    return rate * m / u, m, u


def _adadelta(numbers: _Numbers, g: Tensor, v: Tensor, u: Tensor, _: None) -> _Outcome:
    lr, rho, eps = numbers
    v = _blend(v, g * g, rho)
    delta = (u + eps).sqrt() / (v + eps).sqrt() * g
    return lr * delta, v, _blend(u, delta * delta, rho)


def _adagrad(numbers: _Numbers, g: Tensor, total: Tensor, *_: None) -> _Outcome:
    rate, eps = numbers
    total = total + g * g
    return rate * g / (total.sqrt() + eps), total


def _rmsprop(numbers: _Numbers, g: Tensor, v: Tensor, velocity: Tensor | None, mean: Tensor | None) -> _Outcome:
    lr, alpha, eps, momentum = numbers
    v, mean = _blend(v, g * g, alpha), None if mean is None else _blend(mean, g, alpha)
    delta = g / ((v if mean is None else v - mean * mean).sqrt() + eps)
    velocity = None if velocity is None else momentum * velocity + delta
    return lr * (delta if velocity is None else velocity), v, velocity, mean


_RULES: dict[str, Callable[..., _Outcome]] = {
    "sgd": _sgd,
    "adam": _adam,
    "adamax": _adamax,
    "adadelta": _adadelta,
    "adagrad": _adagrad,
    "rmsprop": _rmsprop,
}


def check_recordable(owner: str, group: dict[str, Any]) -> None:
    """Refuse what would lose a gradient in silence."""
    for name, setting in group.items():
        values = setting if isinstance(setting, tuple) else [setting]
        if any(isinstance(value, Tensor) and value.requires_grad for value in values):
            raise NotImplementedError(f"{owner}: differentiable=True cannot compute a gradient for the option {name}")
    for param in group["params"]:
        if param.grad is not None and param.grad.layout != _C.strided:
            raise NotImplementedError(f"{owner}: differentiable=True needs dense gradients")
        if param.grad is not None and param.is_leaf and param.requires_grad:
            raise RuntimeError(f"{owner}: differentiable=True cannot change a leaf in place: optimize a clone of it")


@enable_grad()
def recorded_step(batches: list[tuple[Any, ...]]) -> None:
    """What `_C.optimizer_step` does. Everything is computed before anything is written."""
    writes: list[tuple[Tensor, Tensor]] = []
    for rule, numbers, maximize, weight_decay, shrink, params, grads, states, counters in batches:
        for place, (param, grad) in enumerate(zip(params, grads, strict=True)):
            buffers = [state[place] if state else None for state in (*states, None, None, None)[:3]]
            # Derivatives save their operands, which are about to be overwritten.
            old = [None if buffer is None else buffer.clone() for buffer in buffers]
            direction = (-grad if maximize else grad) + weight_decay * param
            change, *new = _RULES[rule](numbers, direction, *old)
            pairs = zip([param, *buffers], [param * shrink - change, *new], strict=False)
            writes += [(target, value) for target, value in pairs if target is not None]
        writes += [(counter, counter + 1) for counter in counters or ()]
    for target, value in writes:
        if target.shape != value.shape:
            raise RuntimeError(f"optimizer step: state of shape {list(value.shape)} does not fit {list(target.shape)}")
    for target, value in writes:
        _C.write_back(target, value)
