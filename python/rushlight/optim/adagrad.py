"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from __future__ import annotations

from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._fused import Commits, FusedOptimizer, Group, Rate, State, host_number, real_view
from .optimizer import ParamsT

__all__ = ["Adagrad"]


class Adagrad(FusedOptimizer):
    """Adagrad, which scales each weight's step by its accumulated squared gradients. It supports sparse gradients.

    s += g²
    p -= lr / (1 + (t - 1) * lr_decay) * g / (sqrt(s) + eps)
    """

    _rule = "adagrad"

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            eps=eps,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )
        # Made now, so that it can be shared between processes before the first step.
        for group in self.param_groups:
            self.state.update({param: self._new_state(param, group) for param in group["params"]})

    def share_memory(self) -> None:
        """Move the sums to shared memory, for processes that train one model together."""
        for state in self.state.values():
            state["sum"].share_memory_()

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return ("sum",)

    def _new_state(self, param: Tensor, group: Group) -> State:
        total = _C.empty_like(param)
        real_view(total).fill_(self.defaults["initial_accumulator_value"])
        return {"step": host_number(0.0), "sum": total}

    def _numbers(self, group: Group, phase: Any) -> tuple[float, ...]:
        return float(group["lr"]) / (1 + (phase - 1) * group["lr_decay"]), group["eps"]

    def _plan_sparse(self, group: Group, param: Tensor, grad: Tensor, commits: Commits) -> tuple[Tensor, Tensor, State]:
        self._refuse_sparse_decay(group)
        return self._gather_rows(group, param, grad, commits)
