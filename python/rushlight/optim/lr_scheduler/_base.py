"""What all schedulers share."""

from __future__ import annotations

import types
import warnings
from typing import Any

from rushlight._C import Tensor
from rushlight.memory._lasting import HoldsState

from .._fused import Group, Rate
from ..optimizer import Optimizer, StateDict


def snapshot(rate: Rate) -> Any:
    return rate.detach().clone() if isinstance(rate, Tensor) else rate


def set_rate(group: Group, rate: Rate) -> None:
    if isinstance(group["lr"], Tensor):
        group["lr"].detach().fill_(float(rate))
    else:
        group["lr"] = rate


def saved_attributes(function: Any) -> dict[str, Any] | None:
    """What can be saved of a callable: an object's attributes, and nothing of a plain function."""
    return None if isinstance(function, types.FunctionType | None) else dict(getattr(function, "__dict__", {}))


def restore_attributes(function: Any, attributes: dict[str, Any] | None) -> None:
    if attributes and function is not None:
        vars(function).update(attributes)


class LRScheduler(HoldsState):
    """The base class of schedulers. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`.

    Creating a scheduler sets the learning rates for the step after `last_epoch`.
    """

    _get_lr_called_within_step = False
    _is_initial = False
    _last_lr: list[Any]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(f"resuming at last_epoch={last_epoch} needs 'initial_lr' in parameter group {index}")
        self.base_lrs = [snapshot(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__} needs an Optimizer, not {type(optimizer).__name__}")
        self.optimizer = optimizer

    def _require(self, holds: bool, name: str, wanted: str, value: Any) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {name} must be {wanted}, not {value!r}")

    def _choice(self, name: str, value: str, *choices: str) -> str:
        self._require(value in choices, name, " or ".join(map(repr, choices)), value)
        return value

    def _per_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = value if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, name, f"one value or one for each of the {count} parameter groups", value)
        return [snapshot(each) for each in values]

    def _rates(self) -> list[Any]:
        return [snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _initial_step(self) -> None:
        self._step_count = 0
        self._is_initial = True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _rewind(self) -> None:
        """Take back the count of the initial step."""
        self.last_epoch = max(self.last_epoch - 1, -1)

    def state_dict(self) -> StateDict:
        """Every attribute but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Load the state that `state_dict` returned. The current learning rates are in the optimizer's state."""
        vars(self).update(state_dict)

    def get_last_lr(self) -> list[Any]:
        """The learning rates that this scheduler last set, one for each parameter group."""
        return self._last_lr

    def get_lr(self) -> list[Any]:
        """Compute the learning rates for `last_epoch`. Only `step` should call it: use `get_last_lr` to read them."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def _current_rates(self) -> list[Any]:
        """The rates for a `get_lr` that builds on them, and so misleads when it is called a second time."""
        if not self._get_lr_called_within_step:
            warnings.warn(
                "get_lr() computes the rates for another step: use get_last_lr() to read the current rates",
                stacklevel=3,
            )
        return self._rates()

    def step(self, epoch: int | None = None) -> None:
        """Update the learning rates. `epoch`, which is deprecated, jumps to that step."""
        if self._step_count == 1 and not self.optimizer._opt_called:
            warnings.warn(
                "the scheduler stepped before its optimizer, so the first learning rate is skipped", stacklevel=2
            )
        if epoch is not None:
            warnings.warn("the epoch argument of a scheduler's step() is deprecated", stacklevel=2)
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            rates = self.get_lr() if epoch is None else self._get_closed_form_lr()
        finally:
            self._get_lr_called_within_step = False
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            set_rate(group, rate)
        self._last_lr = self._rates()

    def _get_closed_form_lr(self) -> list[Any]:
        """The rates for `last_epoch` after a jump."""
        return self.get_lr()
