"""The base of the optimizers whose update is one native call for all parameters."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, TypeAlias

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import enable_grad, set_grad_enabled

from ._recorded import check_recordable, recorded_step
from .optimizer import Optimizer, ParamsT

Group: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]
Rate: TypeAlias = float | Tensor
Progress: TypeAlias = tuple[list[Any], list[Tensor] | None]
"""Each parameter's phase, which is all that its numbers depend on, and the counters for the native call to raise."""
Commits: TypeAlias = list[tuple[Any, ...]]
"""Calls, as `(function, *arguments)`, that are held back until the native update has succeeded."""

_AT_LEAST_0 = {
    "lr",
    "eps",
    "weight_decay",
    "momentum",
    "momentum_decay",
    "lr_decay",
    "alpha",
    "initial_accumulator_value",
}


def check_options(owner: str, options: dict[str, Any]) -> None:
    """Raise a ValueError for a setting outside its range."""

    def require(name: str, value: Any, wanted: str, holds: Callable[[float], bool]) -> None:
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"{owner}: a tensor for {name} must have 1 element, not {value.numel()}")
        if not holds(value.item() if isinstance(value, Tensor) else value):
            raise ValueError(f"{owner}: {name} must be {wanted}, not {value}")

    for name, value in options.items():
        if name in _AT_LEAST_0:
            for part in value if isinstance(value, tuple | list) else [value]:
                if part is not None or part is value:
                    require(name, part, "at least 0", lambda number: number >= 0)
        elif name == "rho":
            require(name, value, "from 0 to 1", lambda number: 0 <= number <= 1)
        elif name == "betas":
            for index in range(2):
                require(f"betas[{index}]", value[index], "at least 0 and below 1", lambda number: 0 <= number < 1)


def host_number(value: float) -> Tensor:
    """A 0-dim tensor on the CPU, so that reading it never waits for a device."""
    wide = _C.get_default_dtype() == _C.float64
    return _C.full((), value, dtype=_C.float64 if wide else _C.float32, device="cpu")


def real_view(tensor: Tensor) -> Tensor:
    """A complex weight is optimized as two real ones."""
    return _C.view_as_real(tensor) if tensor.dtype.is_complex else tensor


def check_fit(param: Tensor, *others: Tensor, shape: tuple[int, ...] | None = None) -> None:
    """Make for an update in Python the check that the native call makes for its own."""
    for other in others:
        if (other.shape, other.dtype, other.device) != (shape or param.shape, param.dtype, param.device):
            found, wanted = (f"{each.dtype} {list(each.shape)} on {each.device}" for each in (other, param))
            raise RuntimeError(f"optimizer step: a gradient or state of {found} does not fit a parameter of {wanted}")


class FusedOptimizer(Optimizer):
    """A subclass names its native rule and buffers, and works out the rule's numbers.

    A step first describes all its work without changing anything. The native call then checks the whole description
    before it writes, so a step that fails leaves the parameters and the state as they were.
    """

    _rule: str

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if "_init_group" in vars(cls) and cls.step is FusedOptimizer.step:
            raise NotImplementedError(f"{cls.__name__}._init_group would never be called: override step instead")
        super().__init_subclass__(**kwargs)

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        check_options(type(self).__name__, defaults)
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Older checkpoints lack the switches that came later, and hold their counts as plain numbers.
        for group in self.param_groups:
            for name, default in self.defaults.items():
                if default is None or isinstance(default, bool):
                    group.setdefault(name, default)
            for param in group["params"]:
                self._upgrade(self.state.get(param, {}))

    def _upgrade(self, state: State) -> None:
        for name in self._host_state:
            if isinstance(state.get(name), int | float):
                state[name] = host_number(state[name])

    def _buffers(self, group: Group) -> tuple[str | None, ...]:
        """The state's keys for the rule's buffers, with None for one that the group's options leave out."""
        raise NotImplementedError

    def _numbers(self, group: Group, phase: Any) -> tuple[float, ...]:
        """The rule's numbers for the parameters in `phase`."""
        raise NotImplementedError

    def _new_state(self, param: Tensor, group: Group) -> State:
        return {"step": host_number(0.0)} | {name: _C.zeros_like(param) for name in self._buffers(group) if name}

    def _progress(self, group: Group, params: list[Tensor], states: list[State], commits: Commits) -> Progress:
        """By default a parameter's phase is its count of steps, this one included."""
        counters = [state["step"] for state in states]
        return _C.next_counts(counters), counters

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. `closure`, if given, runs first, and its result is returned."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        batches: list[tuple[Any, ...]] = []
        commits: Commits = []
        recorded = self.defaults.get("differentiable")
        for group in self.param_groups:
            if recorded:
                check_recordable(type(self).__name__, group)
            self._plan(group, batches, commits)
        (recorded_step if recorded else _C.optimizer_step)(batches)
        for function, *arguments in commits:
            function(*arguments)
        return loss

    def _plan(self, group: Group, batches: list[tuple[Any, ...]], commits: Commits) -> None:
        names = self._buffers(group)
        known: Callable[[Tensor], Any] = self.state.get
        params, grads, states, has_complex = [], [], [], False
        for param in group["params"]:
            grad = param.grad
            if grad is None:
                continue
            state, is_sparse = known(param), False
            if not grad._is_dense_and_real:
                is_sparse, has_complex = grad.layout != _C.strided, has_complex or grad.dtype.is_complex
            if is_sparse:
                rows = self._plan_sparse(group, param, grad.detach(), commits)
                if rows is None:
                    continue
                param, grad, state = rows
            elif names and not state:
                state = self._state_of(param, group, commits)
            params.append(param)
            grads.append(grad)
            states.append(state)
        if not params:
            return

        phases, counters = self._progress(group, params, states, commits)
        buffers = [name and [*map(itemgetter(name), states)] for name in names]
        if has_complex:
            with set_grad_enabled(bool(self.defaults.get("differentiable"))):
                params, grads = [*map(real_view, params)], [*map(real_view, grads)]
                buffers = [column and [*map(real_view, column)] for column in buffers]
        decay, shrink = group.get("weight_decay", 0.0), 1.0
        if group.get("decoupled_weight_decay"):
            decay, shrink = 0.0, 1.0 - float(group["lr"]) * decay
        common = bool(group["maximize"]), decay, shrink
        if phases.count(phases[0]) == len(phases):
            batches.append((self._rule, self._numbers(group, phases[0]), *common, params, grads, buffers, counters))
            return
        members: dict[Hashable, list[int]] = {}
        for index, phase in enumerate(phases):
            members.setdefault(phase, []).append(index)
        for phase, chosen in members.items():
            part = [each and [each[index] for index in chosen] for each in (params, grads, *buffers, counters)]
            batches.append((self._rule, self._numbers(group, phase), *common, part[0], part[1], part[2:-1], part[-1]))

    def _state_of(self, param: Tensor, group: Group, commits: Commits) -> State:
        """The parameter's state, or a new one that is stored if the step succeeds."""
        state = self.state.get(param)
        if not state:
            state = self._new_state(param, group)
            commits.append((self.state.__setitem__, param, state))
        return state

    def _plan_sparse(
        self, group: Group, param: Tensor, grad: Tensor, commits: Commits
    ) -> tuple[Tensor, Tensor, State] | None:
        """Return dense stand-ins for the parameter, gradient and state, or None if `commits` does all the work."""
        raise RuntimeError(f"{type(self).__name__} does not take sparse gradients: use SparseAdam, Adagrad or SGD")

    def _gather_rows(self, group: Group, param: Tensor, grad: Tensor, commits: Commits) -> tuple[Tensor, Tensor, State]:
        """Copies of the rows that a sparse gradient touches, which are written back after their dense update."""
        state = self._state_of(param, group, commits)
        tables = {name: state[name] for name in self._buffers(group) if name}
        check_fit(param, grad, *tables.values())
        grad = grad.coalesce()
        places = grad.indices().unbind()

        def gather(table: Tensor) -> Tensor:
            rows = table[places]
            commits.append((table.index_put_, places, rows))
            return rows

        return gather(param.detach()), grad.values(), state | {name: gather(table) for name, table in tables.items()}

    def _refuse_sparse_decay(self, group: Group) -> None:
        if group["weight_decay"]:
            raise RuntimeError(f"{type(self).__name__}: weight_decay cannot be used with sparse gradients")
