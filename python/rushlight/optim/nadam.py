"""Adam with Nesterov momentum (Dozat, 2016)."""

from __future__ import annotations

from typing import Any

from rushlight._C import Tensor

from ._fused import Commits, FusedOptimizer, Group, Progress, Rate, State, host_number
from .optimizer import ParamsT

__all__ = ["NAdam"]


def _momentum_at(group: Group, step: float) -> float:
    return float(group["betas"][0]) * (1 - 0.5 * 0.96 ** (step * group["momentum_decay"]))


class NAdam(FusedOptimizer):
    """Adam with Nesterov momentum. With Adam's `m` and `v`:

    mu(t) = beta1 * (1 - 0.96^(t * momentum_decay) / 2),  P(t) = mu(1) * ... * mu(t)
    d = mu(t + 1) * m / (1 - P(t + 1)) + (1 - mu(t)) * g / (1 - P(t))
    p -= lr * d / (sqrt(v / (1 - beta2^t)) + eps)
    """

    _rule = "adam"

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 2e-3,
        betas: tuple[Rate, Rate] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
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
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
        )

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return "exp_avg", "exp_avg_sq"

    def _new_state(self, param: Tensor, group: Group) -> State:
        state = super()._new_state(param, group)
        return {"step": state["step"], "mu_product": host_number(1.0)} | state

    def _progress(self, group: Group, params: list[Tensor], states: list[State], commits: Commits) -> Progress:
        """The phase is the count of steps and the product of the momenta, both with this step."""
        steps, counters = super()._progress(group, params, states, commits)
        phases = []
        for step, state in zip(steps, states, strict=True):
            product = state["mu_product"].item() * _momentum_at(group, step)
            commits.append((state["mu_product"].fill_, product))
            phases.append((step, product))
        return phases, counters

    def _numbers(self, group: Group, phase: Any) -> tuple[float, ...]:
        step, product = phase
        lr, (beta1, beta2) = float(group["lr"]), map(float, group["betas"])
        now, ahead = _momentum_at(group, step), _momentum_at(group, step + 1)
        rates = lr * ahead / (1 - product * ahead), lr * (1 - now) / (1 - product)
        return beta1, beta2, group["eps"], *rates, (1 - beta2**step) ** -0.5, True
