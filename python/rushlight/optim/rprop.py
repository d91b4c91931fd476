"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from __future__ import annotations

from rushlight._C import Tensor

from ._composed import ComposedOptimizer
from ._fused import Group, Rate, State, real_view
from .optimizer import ParamsT

__all__ = ["Rprop"]


class Rprop(ComposedOptimizer):
    """Moves each weight against its gradient's sign, by a length of its own that starts at `lr`.

    The length is multiplied by `etas[1]` while the sign holds, and stays within `step_sizes`. Where the sign turns, it
    is multiplied by `etas[0]`, and the weight rests for a step.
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
            raise ValueError(f"Rprop: etas must be a factor between 0 and 1 and one above 1, not {etas}")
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
