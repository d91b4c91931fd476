"""Rectified Adam (Liu et al., 2020)."""

from __future__ import annotations

from typing import Any

from ._fused import FusedOptimizer, Group, Rate
from .optimizer import ParamsT

__all__ = ["RAdam"]


class RAdam(FusedOptimizer):
    """Rectified Adam, which limits the adaptive scaling in early steps. With Adam's `m` and `v`:

    N = 2 / (1 - beta2) - 1,  n = N - 2 * t * beta2^t / (1 - beta2^t)
    r = sqrt((n - 4) * (n - 2) * N / ((N - 4) * (N - 2) * n))
    p -= lr * m / (1 - beta1^t) * (r * sqrt(1 - beta2^t) / (sqrt(v) + eps) if n > 5 else 1)
    """

    _rule = "adam"

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-3,
        betas: tuple[Rate, Rate] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            decoupled_weight_decay=decoupled_weight_decay,
            differentiable=differentiable,
        )

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return "exp_avg", "exp_avg_sq"

    def _numbers(self, group: Group, phase: Any) -> tuple[float, ...]:
        beta1, beta2 = map(float, group["betas"])
        rate, filled = float(group["lr"]) / (1 - beta1**phase), 1 - beta2**phase
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * phase * beta2**phase / filled
        if length > 5:
            rate *= (filled * (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)) ** 0.5
        return beta1, beta2, group["eps"], rate, 0.0, 1.0, length > 5
