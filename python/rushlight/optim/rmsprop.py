"""RMSprop (Hinton, 2012; centred as in Graves, 2013)."""

from __future__ import annotations

from typing import Any

from ._fused import FusedOptimizer, Group, Rate
from .optimizer import ParamsT

__all__ = ["RMSprop"]


class RMSprop(FusedOptimizer):
    """Divides the gradient by its running root mean square, or, if `centered`, by its running deviation.

    v = alpha * v + (1 - alpha) * g²
    a = alpha * a + (1 - alpha) * g if centered else 0
    b = momentum * b + g / (sqrt(v - a²) + eps)
    p -= lr * b
    """

    _rule = "rmsprop"

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            alpha=alpha,
            eps=eps,
            centered=centered,
            weight_decay=weight_decay,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        velocity = "momentum_buffer" if group["momentum"] > 0 else None
        return "square_avg", velocity, "grad_avg" if group["centered"] else None

    def _numbers(self, group: Group, phase: Any) -> tuple[float, ...]:
        return float(group["lr"]), group["alpha"], group["eps"], group["momentum"]
