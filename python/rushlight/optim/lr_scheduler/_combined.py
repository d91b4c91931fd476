"""Schedules made of other schedules."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from ..optimizer import Optimizer, StateDict
from ._base import LRScheduler, set_rate
from ._plateau import ReduceLROnPlateau


class _Combined(LRScheduler):
    """A schedule made of others on the same optimizer."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        self._require(len(schedulers) > 0, "schedulers", "one or more", schedulers)
        for scheduler in schedulers:
            if not hasattr(scheduler, "optimizer"):
                raise TypeError(f"{type(self).__name__} combines schedulers, not {type(scheduler).__name__}")
            optimizer = optimizer or scheduler.optimizer
            usable = scheduler.optimizer is optimizer and not isinstance(scheduler, ReduceLROnPlateau)
            self._require(usable, "each scheduler", "on the same optimizer, and not need a metric", scheduler)
        self.optimizer, self._schedulers = schedulers[0].optimizer, list(schedulers)
        self._last_lr = self._rates()

    def _rewind(self) -> None:
        for scheduler in self._schedulers:
            scheduler._rewind()

    def _update_lr(self, epoch: Any = None) -> None:
        """Begin from the base rates, as when a `SequentialLR` hands over to this schedule."""
        for group in self.optimizer.param_groups:
            set_rate(group, group["initial_lr"])
        self._initial_step()

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: StateDict) -> None:
        saved, count = state_dict["_schedulers"], len(self._schedulers)
        self._require(len(saved) == count, "the number of saved schedulers", str(count), len(saved))
        for scheduler, state in zip(self._schedulers, saved, strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class ChainedScheduler(_Combined):
    """Steps all of `schedulers` at each step, in order."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)

    def step(self) -> None:  # type: ignore[override]
        """Step every scheduler."""
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = self._rates()


class SequentialLR(_Combined):
    """Runs `schedulers` one after another: at each of the `milestones` the next starts from its own beginning."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: list[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        self._require(len(milestones) == len(schedulers) - 1, "milestones", "one fewer than the schedulers", milestones)
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        # Making each scheduler has already applied its first step.
        self._rewind()
        self._update_lr()

    def step(self) -> None:  # type: ignore[override]
        """Step the active scheduler."""
        self.last_epoch += 1
        scheduler = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()

    def _initial_step(self) -> None:
        self._schedulers[0]._initial_step()
        self._last_lr = self._schedulers[0].get_last_lr()
