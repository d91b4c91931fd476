"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992), with Bottou's schedule."""

from __future__ import annotations

from rushlight._C import Tensor

from ._composed import ComposedOptimizer
from ._fused import Group, Rate, State, host_number
from .optimizer import ParamsT

__all__ = ["ASGD"]


class ASGD(ComposedOptimizer):
    """Averaged SGD, with a decaying learning rate. The state "ax" is the mean of the weights since step `t0`.

    p -= eta * (grad + (weight_decay + lambd) * p)
    ax += mu * (p - ax)
    eta = lr / (1 + lambd * lr * t)^alpha,  mu = 1 / max(t - t0, 1)      (lr and 1 at first)
    """

    _host_state = ("step", "eta", "mu")

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lambd=lambd,
            alpha=alpha,
            t0=t0,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return ("ax",)

    def _new_state(self, param: Tensor, group: Group) -> State:
        state = super()._new_state(param, group)
        return {"step": state["step"], "eta": host_number(float(group["lr"])), "mu": host_number(1.0)} | state

    def _update(self, group: Group, param: Tensor, grad: Tensor, state: State) -> None:
        step, eta, mu = (state[name].item() for name in self._host_state)
        lr, lambd = float(group["lr"]), group["lambd"]
        param.mul_(1 - eta * (lambd + float(group["weight_decay"]))).sub_(grad, alpha=eta)
        if mu == 1:
            state["ax"].copy_(param)
        else:
            state["ax"].add_(param - state["ax"], alpha=mu)
        state["eta"].fill_(lr / (1 + lambd * lr * step) ** group["alpha"])
        state["mu"].fill_(1 / max(step - group["t0"], 1))
