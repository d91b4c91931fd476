"""The base of the optimizers that have no native rule, and update one parameter at a time."""

from __future__ import annotations

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import set_grad_enabled

from ._fused import Commits, FusedOptimizer, Group, State, check_fit, real_view


class ComposedOptimizer(FusedOptimizer):
    """All of the work is held back until every parameter has been checked, so a bad one changes nothing here either."""

    _takes_complex = True

    def _update(self, group: Group, param: Tensor, grad: Tensor, state: State) -> None:
        """Update the parameter and its state in place. The tensors are real, and the step is counted already."""
        raise NotImplementedError

    def _check(self, group: Group, param: Tensor, state: State) -> None:
        check_fit(param, *(state[name] for name in self._buffers(group) if name))

    def _plan(self, group: Group, batches: list[tuple[Any, ...]], commits: Commits) -> None:
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            if grad.layout != _C.strided:
                self._plan_sparse(group, param, grad, commits)
            if not (param.dtype.is_floating_point or (param.dtype.is_complex and self._takes_complex)):
                raise RuntimeError(f"{type(self).__name__} does not take parameters of {param.dtype}")
            check_fit(param, grad)
            state = self._state_of(param, group, commits)
            self._check(group, param, state)
            commits.append((self._apply, group, param, grad, state))

    def _apply(self, group: Group, param: Tensor, grad: Tensor, state: State) -> None:
        with set_grad_enabled(bool(self.defaults.get("differentiable"))):
            if "step" in state:
                state["step"].add_(1)
            if param.dtype.is_complex:
                param, grad = real_view(param), real_view(grad)
                state = state | {name: real_view(state[name]) for name in self._buffers(group) if name}
            self._update(group, param, -grad if group.get("maximize") else grad, state)
