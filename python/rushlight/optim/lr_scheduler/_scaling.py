"""Schedules that multiply the rate by a function of the step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..optimizer import Optimizer, StateDict
from ._base import LRScheduler, restore_attributes, saved_attributes


class _Scaling(LRScheduler):
    """A schedule that multiplies every group's rate by the same number."""

    def _factor(self, epoch: int) -> float:
        """The rate at `epoch`, over the base rate."""
        raise NotImplementedError

    def _ratio(self, epoch: int) -> float:
        """The rate at `epoch`, over the one before."""
        raise NotImplementedError

    def get_lr(self) -> list[Any]:
        ratio = self._ratio(self.last_epoch)
        return [rate if ratio == 1 else rate * ratio for rate in self._current_rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaling):
    """`lr = base * gamma^(t // step_size)`."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size > 0, "step_size", "above 0", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _ratio(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ConstantLR(_Scaling):
    """`lr = base * factor` for the first `total_iters` steps, then `base`."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._require(0 <= factor <= 1, "factor", "from 0 to 1", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1

    def _ratio(self, epoch: int) -> float:
        return self.factor if epoch == 0 else 1 / self.factor if epoch == self.total_iters else 1


class LinearLR(_Scaling):
    """Changes linearly from `base * start_factor` to `base * end_factor` over `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor", "above 0 and at most 1", start_factor)
        self._require(0 <= end_factor <= 1, "end_factor", "from 0 to 1", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        part = min(epoch, self.total_iters) / self.total_iters
        return self.start_factor * (1 - part) + self.end_factor * part

    def _ratio(self, epoch: int) -> float:
        if epoch == 0:
            return self.start_factor
        return 1 if self._is_initial or epoch > self.total_iters else self._factor(epoch) / self._factor(epoch - 1)


class ExponentialLR(_Scaling):
    """`lr = base * gamma^t`."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _ratio(self, epoch: int) -> float:
        return 1 if self._is_initial else self.gamma


class PolynomialLR(_Scaling):
    """`lr = base * (1 - min(t, total_iters) / total_iters)^power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return (1 - min(epoch, self.total_iters) / self.total_iters) ** self.power

    def _ratio(self, epoch: int) -> float:
        left = self.total_iters - epoch
        return 1 if self._is_initial or left < 0 else (left / (left + 1)) ** self.power


class _ByFunction(LRScheduler):
    """A schedule given by one function of the step, or by one for each group. Only callable objects are saved."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: lr_lambda must be callable, not {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"lr_lambdas": [saved_attributes(function) for function in self.lr_lambdas]}

    def load_state_dict(self, state_dict: StateDict) -> None:
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=False):
            restore_attributes(function, attributes)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})

    def _times_function(self, rates: list[Any]) -> list[Any]:
        return [rate * function(self.last_epoch) for rate, function in zip(rates, self.lr_lambdas, strict=False)]


class LambdaLR(_ByFunction):
    """`lr = base * lr_lambda(t)`."""

    def get_lr(self) -> list[Any]:
        return self._times_function(self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """`lr *= lr_lambda(t)` at every step."""

    def get_lr(self) -> list[Any]:
        rates = self._current_rates()
        return rates if self._is_initial else self._times_function(rates)
