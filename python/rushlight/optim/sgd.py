"""Stochastic gradient descent."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._fused import Commits, FusedOptimizer, Group, Progress, Rate, State, check_fit
from .optimizer import ParamsT

__all__ = ["SGD"]


class SGD(FusedOptimizer):
    """Stochastic gradient descent, with optional momentum. It supports sparse gradients.

    g = grad + weight_decay * p
    b = momentum * b + (1 - dampening) * g      (b = g at first)
    p -= lr * (g + momentum * b if nesterov else b)
    """

    _rule = "sgd"

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Rate = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(f"SGD: nesterov needs momentum above 0 and dampening 0, not {momentum} and {dampening}")
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _new_state(self, param: Tensor, group: Group) -> State:
        return {}

    def _progress(self, group: Group, params: list[Tensor], states: list[State], commits: Commits) -> Progress:
        """The phase says whether the momentum buffer is new, and so has yet to be filled."""
        if not group["momentum"]:
            return [False], None
        new = [state.get("momentum_buffer") is None for state in states]
        if True in new:
            for index in itertools.compress(range(len(new)), new):
                buffer = {"momentum_buffer": _C.empty_like(params[index])}
                commits.append((states[index].update, buffer))
                states[index] = buffer
        return new, None

    def _numbers(self, group: Group, phase: Any) -> tuple[float, ...]:
        return float(group["lr"]), group["momentum"], group["dampening"], bool(group["nesterov"]), phase

    def _plan_sparse(self, group: Group, param: Tensor, grad: Tensor, commits: Commits) -> None:
        self._refuse_sparse_decay(group)
        check_fit(param, grad)
        direction = -grad if group["maximize"] else grad
        if momentum := group["momentum"]:
            state = self._state_of(param, group, commits)
            if (velocity := state.get("momentum_buffer")) is None:
                velocity = direction.clone()
            else:
                check_fit(param, velocity)
                velocity = (velocity * momentum).add(direction, alpha=1 - group["dampening"])
            commits.append((state.__setitem__, "momentum_buffer", velocity))
            direction = (velocity * momentum).add(direction) if group["nesterov"] else velocity
        if param.layout == _C.strided:
            commits.append((functools.partial(param.detach().add_, alpha=-float(group["lr"])), direction))
        else:  # the sum may have other places
            commits.append((setattr, param, "data", param.detach().add(direction, alpha=-float(group["lr"]))))
