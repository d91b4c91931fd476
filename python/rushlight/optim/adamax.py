"""Adamax (Kingma and Ba, 2015)."""

from __future__ import annotations

from typing import Any

from ._fused import FusedOptimizer, Group, Rate
from .optimizer import ParamsT

__all__ = ["Adamax"]


class Adamax(FusedOptimizer):
    """Adam with a decaying maximum in place of the root mean square.

    m = beta1 * m + (1 - beta1) * g
    u = max(beta2 * u, |g| + eps)
    p -= lr * m / (1 - beta1^t) / u
    """

    _rule = "adamax"

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 2e-3,
        betas: tuple[Rate, Rate] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return "exp_avg", "exp_inf"

    def _numbers(self, group: Group, phase: Any) -> tuple[float, ...]:
        beta1, beta2 = map(float, group["betas"])
        return beta1, beta2, group["eps"], float(group["lr"]) / (1 - beta1**phase)
