"""Adadelta (Zeiler, 2012)."""

from __future__ import annotations

from typing import Any

from ._fused import FusedOptimizer, Group, Rate
from .optimizer import ParamsT

__all__ = ["Adadelta"]


class Adadelta(FusedOptimizer):
    """Scales the gradient by the ratio of recent steps' size to recent gradients' size.

    v = rho * v + (1 - rho) * g²
    d = sqrt(u + eps) / sqrt(v + eps) * g
    u = rho * u + (1 - rho) * d²
    p -= lr * d
    """

    _rule = "adadelta"

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            capturable=capturable,
            foreach=foreach,
            differentiable=differentiable,
        )

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return "square_avg", "acc_delta"

    def _numbers(self, group: Group, phase: Any) -> tuple[float, ...]:
        return float(group["lr"]), group["rho"], group["eps"]
