"""Adam for sparse gradients."""

from __future__ import annotations

from typing import Any

from rushlight._C import Tensor

from ._fused import Commits, FusedOptimizer, Group, Progress, Rate, State
from .optimizer import ParamsT

__all__ = ["SparseAdam"]


class SparseAdam(FusedOptimizer):
    """Adam for sparse gradients, which updates only the rows that the gradient holds, in the weights, `m` and `v`.

    On those rows, `p -= lr * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + eps)`.
    """

    _rule = "adam"

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-3,
        betas: tuple[Rate, Rate] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)
        if not (lr > 0 and eps > 0):
            raise ValueError(f"SparseAdam: lr and eps must be above 0, not {lr} and {eps}")
        if any(param.is_sparse for group in self.param_groups for param in group["params"]):
            raise ValueError("SparseAdam: the parameters must be dense; only their gradients are sparse")
        if any(param.is_complex() for group in self.param_groups for param in group["params"]):
            raise ValueError("SparseAdam does not take complex parameters")

    def _upgrade(self, state: State) -> None:
        """The count is a plain number here."""

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return "exp_avg", "exp_avg_sq"

    def _new_state(self, param: Tensor, group: Group) -> State:
        return super()._new_state(param, group) | {"step": 0}

    def _plan(self, group: Group, batches: list[tuple[Any, ...]], commits: Commits) -> None:
        if any(param.grad is not None and not param.grad.is_sparse for param in group["params"]):
            raise RuntimeError("SparseAdam does not take dense gradients: use Adam for those parameters")
        super()._plan(group, batches, commits)

    def _plan_sparse(self, group: Group, param: Tensor, grad: Tensor, commits: Commits) -> tuple[Tensor, Tensor, State]:
        rows, values, state = self._gather_rows(group, param, grad, commits)
        state["step"] = state["step"] + 1
        commits.append((self._store_count, param, state["step"]))
        return rows, values, state

    def _store_count(self, param: Tensor, count: int) -> None:
        self.state[param]["step"] = count

    def _progress(self, group: Group, params: list[Tensor], states: list[State], commits: Commits) -> Progress:
        return [int(state["step"]) for state in states], None

    def _numbers(self, group: Group, phase: Any) -> tuple[float, ...]:
        beta1, beta2 = map(float, group["betas"])
        rate = float(group["lr"]) * (1 - beta2**phase) ** 0.5 / (1 - beta1**phase)
        return beta1, beta2, group["eps"], rate, 0.0, 1.0, True
