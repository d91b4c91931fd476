"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from __future__ import annotations

from rushlight._C import Tensor

from ._composed import ComposedOptimizer
from ._fused import Group, Rate, State, real_view
from .optimizer import ParamsT

__all__ = ["Rprop"]


class Rprop(ComposedOptimizer):
    """Rprop, which uses only the gradient's sign, with a step size for each weight that starts at `lr`.

    The step size is multiplied by `etas[1]` while the sign stays the same, and is limited to `step_sizes`. When the
    sign changes, it is multiplied by `etas[0]`, and that weight skips one update.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: etas must satisfy 0 < etas[0] < 1 < etas[1], not {etas}")
        super().__init__(
            params,
            lr=lr,
            etas=etas,
            step_sizes=step_sizes,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        return "prev", "step_size"

    def _new_state(self, param: Tensor, group: Group) -> State:
        state = super()._new_state(param, group)
        real_view(state["step_size"]).fill_(float(group["lr"]))
        return state

    def _update(self, group: Group, param: Tensor, grad: Tensor, state: State) -> None:
        grad = grad.detach()  # only its sign counts, and that has no slope
        agreement, (shrink, grow) = grad * state["prev"], group["etas"]
        turned, held = agreement < 0, agreement > 0
        factors = agreement.fill_(1).masked_fill_(held, grow).masked_fill_(turned, shrink)
        state["step_size"].mul_(factors).clamp_(*group["step_sizes"])
        state["prev"].copy_(grad).masked_fill_(turned, 0)
        param.sub_(state["prev"].sign().mul_(state["step_size"]))
