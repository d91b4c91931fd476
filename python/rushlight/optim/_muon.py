"""Muon (Jordan et al., 2024)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight import _C, linalg
from rushlight._C import Tensor

from ._composed import ComposedOptimizer
from ._fused import Group, Rate, State
from .optimizer import ParamsT

__all__ = ["Muon"]

# What the rate is multiplied by, for a matrix of so many rows and columns.
_SCALINGS: dict[str, Callable[[int, int], float]] = {
    "original": lambda rows, columns: max(rows / columns, 1) ** 0.5,
    "match_rms_adamw": lambda rows, columns: 0.2 * max(rows, columns) ** 0.5,
    "spectral_unclamped": lambda rows, columns: (rows / columns) ** 0.5,
}
_MOST_ITERATIONS = 99


def _orthogonalized(matrix: Tensor, group: Group) -> Tensor:
    """The matrix with its singular values s brought near 1, by iterating s = a s + b s³ + c s⁵ in bfloat16."""
    (a, b, c), tall = group["ns_coefficients"], matrix.shape[0] > matrix.shape[1]
    x = (matrix.t() if tall else matrix).to(_C.bfloat16)  # so that the Gram matrix is the smaller one
    x = x / linalg.vector_norm(x).clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.t()
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x.t() if tall else x


def _check_scaling(name: str | None) -> None:
    if name is not None and name not in _SCALINGS:
        raise ValueError(f"Muon: adjust_lr_fn must be None or one of {', '.join(_SCALINGS)}, not {name!r}")


def _check_matrix(param: Tensor) -> None:
    if param.ndim != 2:
        raise ValueError(f"Muon takes matrices only, not shape {list(param.shape)}: give the others to AdamW")


class Muon(ComposedOptimizer):
    """Momentum whose step is first made nearly orthogonal, for the weight matrices of hidden layers.

    b = momentum * b + (1 - momentum) * g
    u = momentum * b + (1 - momentum) * g if nesterov else b
    p -= lr * (weight_decay * p + scale * orthogonalized(u))

    `adjust_lr_fn` chooses the scale: sqrt(max(rows / columns, 1)) for "original" or None, sqrt(rows / columns) for
    "spectral_unclamped", and 0.2 * sqrt(max(rows, columns)) for "match_rms_adamw".
    """

    _takes_complex = False

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        _check_scaling(adjust_lr_fn)
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )

    def _check_new(self, params: list[Any]) -> None:
        super()._check_new(params)
        for param in params:
            _check_matrix(param)

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return ("momentum_buffer",)

    def _new_state(self, param: Tensor, group: Group) -> State:
        return {"momentum_buffer": _C.zeros_like(param)}

    def _check(self, group: Group, param: Tensor, state: State) -> None:
        super()._check(group, param, state)
        _check_matrix(param)
        _check_scaling(group["adjust_lr_fn"])
        coefficients, steps = group["ns_coefficients"], group["ns_steps"]
        if len(coefficients) != 3 or steps > _MOST_ITERATIONS:
            raise ValueError(
                f"Muon needs 3 ns_coefficients and at most {_MOST_ITERATIONS} ns_steps, not {coefficients} and {steps}"
            )

    def _update(self, group: Group, param: Tensor, grad: Tensor, state: State) -> None:
        if not param.numel():
            return
        lr, momentum = float(group["lr"]), group["momentum"]
        mean = state["momentum_buffer"].lerp_(grad, 1 - momentum)
        update = _orthogonalized(grad.lerp(mean, momentum) if group["nesterov"] else mean, group)
        scale = _SCALINGS[group["adjust_lr_fn"] or "original"](*param.shape)
        param.mul_(1 - lr * float(group["weight_decay"])).sub_(update, alpha=lr * scale)
