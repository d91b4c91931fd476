"""Schedules that rise and fall."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from .._fused import Group, Rate
from ..optimizer import Optimizer, StateDict
from ._base import LRScheduler, restore_attributes, saved_attributes, set_rate


def _set_momentum(group: Group, momentum: float, use_beta1: bool) -> None:
    if use_beta1:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


def _half_cosine(start: Rate, end: Rate, part: float) -> Any:
    return end + (start - end) * (1 + math.cos(math.pi * part)) / 2


class CosineAnnealingLR(LRScheduler):
    """`lr = eta_min + (base - eta_min) * (1 + cos(pi * t / T_max)) / 2`."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        rates = self._current_rates()
        if self._is_initial:
            return rates
        if self._step_count == 1 and self.last_epoch > 0:
            return self._get_closed_form_lr()
        before, now = (_half_cosine(1, 0, epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            # No ratio leads out of the trough.
            return [rate + (base - self.eta_min) * now for rate, base in zip(rates, self.base_lrs, strict=False)]
        return [self.eta_min + (rate - self.eta_min) * (now / before) for rate in rates]

    def _get_closed_form_lr(self) -> list[Any]:
        return [_half_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine annealing from `base` to `eta_min`, with restarts. The period starts at `T_0` and grows by `T_mult`."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            self._require(isinstance(value, int) and value > 0, name, "a positive integer", value)
        self._require(isinstance(eta_min, int | float), "eta_min", "a number", eta_min)
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [_half_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Update the learning rates, or set those for `epoch`, which may be fractional."""
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        else:
            epoch = epoch or 0
            self._require(epoch >= 0, "epoch", "at least 0", epoch)
            self.T_cur, self.T_i = epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._update_lr(math.floor(epoch))


class _Cycling(LRScheduler):
    """A schedule that can move the momentum, or Adam's first beta, against the rate."""

    def _prepare_momentum(self, cycle: bool, lowest: Any, highest: Any, last_epoch: int) -> list[tuple[Any, Any]]:
        self.cycle_momentum = cycle
        if not cycle:
            return []
        self.use_beta1 = "betas" in self.optimizer.defaults
        possible = self.use_beta1 or "momentum" in self.optimizer.defaults
        self._require(possible, "cycle_momentum", f"False for {type(self.optimizer).__name__}", cycle)
        bounds = list(
            zip(self._per_group("base_momentum", lowest), self._per_group("max_momentum", highest), strict=True)
        )
        if last_epoch == -1:
            for group, (low, high) in zip(self.optimizer.param_groups, bounds, strict=True):
                group.update(max_momentum=high, base_momentum=low)
        return bounds


class CyclicLR(_Cycling):
    """Cycles the learning rate linearly between `base_lr` and `max_lr`.

    `mode` scales the amplitude: "triangular" keeps it, "triangular2" halves it each cycle, and "exp_range" multiplies
    it by `gamma^t`. A `scale_fn` overrides `mode`, and gets the cycle's number or, with `scale_mode="iterations"`, `t`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | list[float],
        max_lr: float | list[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.8,
        max_momentum: float | list[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        base_lrs, self.max_lrs = self._per_group("base_lr", base_lr), self._per_group("max_lr", max_lr)
        self._require(step_size_up > 0, "step_size_up", "above 0", step_size_up)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        if scale_fn is None:
            self._choice("mode", mode, "triangular", "triangular2", "exp_range")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = mode, gamma, scale_mode, scale_fn
        if bounds := self._prepare_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch):
            self.base_momentums, self.max_momentums = map(list, zip(*bounds, strict=True))
        if last_epoch == -1:
            for group, rate in zip(optimizer.param_groups, base_lrs, strict=True):
                set_rate(group, rate)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        """The amplitude of cycle `x`, or at step `x`, as a fraction of the full amplitude."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[Any]:
        cycles, steps = divmod(self.last_epoch, self.total_size)
        part = steps / self.total_size
        height = part / self.step_ratio if part <= self.step_ratio else (1 - part) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(
                self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=False
            ):
                _set_momentum(group, high - (high - low) * height, self.use_beta1)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_scale_fn_custom": saved_attributes(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: StateDict) -> None:
        restore_attributes(self._scale_fn_custom, state_dict["_scale_fn_custom"])
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})


class OneCycleLR(_Cycling):
    """Rises from `max_lr / div_factor` to `max_lr`, then falls to `final_div_factor` times below where it began.

    The rise takes the fraction `pct_start` of `total_steps`, or of `epochs * steps_per_epoch`. With `three_phase`, the
    fall first mirrors the rise. `anneal_strategy` is "cos" or "linear".
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        whole = all(isinstance(count, int) and count > 0 for count in counts)
        self._require(whole, "total_steps, or else epochs and steps_per_epoch,", "whole and above 0", counts)
        self._require(
            isinstance(pct_start, float) and 0 <= pct_start <= 1, "pct_start", "a float from 0 to 1", pct_start
        )
        self.total_steps = math.prod(counts)
        peak = pct_start * self.total_steps - 1
        # Each corner is a step, and the group's keys for the rate and the momentum there.
        corners = [(0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        corners += [(2 * peak, "initial_lr", "max_momentum")] * three_phase
        corners += [(self.total_steps - 1, "min_lr", "max_momentum")]
        self._schedule_phases: list[dict[str, Any]] = [
            {
                "end_step": step,
                "start_lr": start[1],
                "end_lr": rate,
                "start_momentum": start[2],
                "end_momentum": momentum,
            }
            for start, (step, rate, momentum) in itertools.pairwise(corners)
        ]
        self._anneal_func_type = self._choice("anneal_strategy", anneal_strategy, "cos", "linear")
        highest = self._per_group("max_lr", max_lr)
        self._prepare_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch)
        if last_epoch == -1:
            for group, rate in zip(optimizer.param_groups, highest, strict=True):
                group.update(initial_lr=rate / div_factor, max_lr=rate, min_lr=rate / div_factor / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        step, start = self.last_epoch, 0.0
        self._require(step <= self.total_steps, "the number of steps", f"at most {self.total_steps}", step)
        for phase in self._schedule_phases:
            if step <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        part = (step - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1.0

        def between(group: Group, quantity: str) -> Any:
            first, last = group[phase[f"start_{quantity}"]], group[phase[f"end_{quantity}"]]
            return _half_cosine(first, last, part) if self._anneal_func_type == "cos" else first + (last - first) * part

        if self.cycle_momentum:
            for group in self.optimizer.param_groups:
                _set_momentum(group, between(group, "momentum"), self.use_beta1)
        return [between(group, "lr") for group in self.optimizer.param_groups]
