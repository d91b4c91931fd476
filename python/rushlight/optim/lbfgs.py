"""Limited-memory BFGS (Nocedal, 1980)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import enable_grad, no_grad

from ._fused import Group, Rate, State, check_options, real_view
from ._line_search import Point, strong_wolfe
from .optimizer import Optimizer, ParamsT

__all__ = ["LBFGS"]


def _largest(vector: Tensor) -> float:
    return vector.abs().max().item()


class _Objective:
    """The loss to minimize, as a function of all the parameters laid end to end."""

    def __init__(self, group: Group, closure: Callable[[], Any]) -> None:
        self.params: list[Tensor] = group["params"]
        self.closure, self.maximize = closure, group.get("maximize", False)
        self.evaluations = 0
        self.first_result: Any = None

    def position(self) -> Tensor:
        return _C.cat([real_view(param).reshape(-1) for param in self.params])

    def move_to(self, position: Tensor) -> None:
        params = [*map(real_view, self.params)]
        for param, part in zip(params, position.split([param.numel() for param in params]), strict=True):
            param.copy_(part.view_as(param))

    def evaluate(self) -> tuple[float, Tensor]:
        with enable_grad():
            result = self.closure()
        if not self.evaluations:
            self.first_result = result
        self.evaluations += 1
        grads = [_C.zeros_like(param) if param.grad is None else param.grad.to_dense() for param in self.params]
        loss, grad = float(result), _C.cat([real_view(grad).reshape(-1) for grad in grads])
        return (-loss, -grad) if self.maximize else (loss, grad)

    def search(self, start: Point, direction: Tensor, length: float, budget: int) -> Point:
        """Move along `direction` to a point that meets the strong Wolfe conditions."""
        origin = self.position()

        def probe(length: float) -> Point:
            self.move_to(origin.add(direction, alpha=length))
            loss, grad = self.evaluate()
            return Point(length, loss, grad, (grad @ direction).item())

        found = strong_wolfe(probe, start, length, _largest(direction), budget)
        self.move_to(origin.add(direction, alpha=found.length))
        return found


def _remember(state: State, grad: Tensor, history_size: int) -> None:
    """Add the last move and the change in the gradient to the history, if they show positive curvature."""
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = change @ move
    if curvature > 1e-10:
        for name, newest in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[name] = [*state[name], newest][-history_size:]
        state["H_diag"] = curvature / (change @ change)


def _newton_direction(state: State, grad: Tensor, history_size: int) -> Tensor:
    """Minus the gradient times the inverse Hessian that the history implies, by the two-loop recursion."""
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction = -grad
    weights: list[Tensor] = []
    for change, move, inverse_curvature in reversed(history):
        weights.insert(0, (move @ direction) * inverse_curvature)
        direction.sub_(change, alpha=weights[0].item())
    direction.mul_(state["H_diag"])
    for (change, move, inverse_curvature), weight in zip(history, weights, strict=True):
        direction.add_(move, alpha=(weight - (change @ direction) * inverse_curvature).item())
    state["al"] = weights + [None] * (history_size - len(weights))
    return direction


class LBFGS(Optimizer):
    """L-BFGS, a quasi-Newton method that estimates the curvature from its last `history_size` updates.

    One `step` makes up to `max_iter` iterations and about `max_eval` calls of the closure. It ends early when no
    gradient exceeds `tolerance_grad`, or when the weights or the loss change by less than `tolerance_change`.
    `line_search_fn` is None, for a step size of `lr`, or "strong_wolfe". All parameters form one group.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
            "maximize": maximize,
        }
        check_options("LBFGS", defaults)
        if history_size < 1:
            raise ValueError(f"LBFGS: history_size must be at least 1, not {history_size}")
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add the parameter group. LBFGS supports only one."""
        if self.param_groups:
            raise ValueError("LBFGS takes a single parameter group")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Minimize `closure`, which clears the gradients, recomputes them and returns the loss.

        Returns the closure's first result. If the closure raises, the weights and the state are restored.
        """
        (group,) = self.param_groups
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn must be None or 'strong_wolfe', not {group['line_search_fn']!r}")
        objective = _Objective(group, closure)
        state = {"func_evals": 0, "n_iter": 0} | self.state.get(objective.params[0], {})
        with no_grad():
            origin = objective.position()
            try:
                self._descend(group, objective, state)
            except BaseException:
                objective.move_to(origin)
                raise
        state["func_evals"] += objective.evaluations
        self.state[objective.params[0]] = state
        return objective.first_result

    def _descend(self, group: Group, objective: _Objective, state: State) -> None:
        loss, grad = objective.evaluate()
        tolerance = group["tolerance_change"]
        for moves_left in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            length = float(group["lr"])
            if state["n_iter"] == 0:
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
                direction = -grad
                length /= max(1.0, grad.abs().sum().item())
            else:
                _remember(state, grad, group["history_size"])
                direction = _newton_direction(state, grad, group["history_size"])
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
            slope = (grad @ direction).item()
            if slope > -tolerance:
                return

            if group["line_search_fn"]:
                budget = group["max_eval"] - objective.evaluations
                state["t"], loss, grad, _ = objective.search(Point(0.0, loss, grad, slope), direction, length, budget)
            else:
                objective.move_to(objective.position().add_(direction, alpha=length))
                if moves_left:
                    loss, grad = objective.evaluate()
            stalled = _largest(direction) * abs(state["t"]) <= tolerance or abs(loss - state["prev_loss"]) < tolerance
            if stalled or objective.evaluations >= group["max_eval"]:
                return
