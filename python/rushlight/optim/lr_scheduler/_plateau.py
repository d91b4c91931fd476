"""A schedule that follows a metric."""

from __future__ import annotations

import math
from typing import SupportsFloat

from rushlight._C import Tensor

from ..optimizer import Optimizer
from ._base import LRScheduler, set_rate


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the learning rates by `factor` when a metric has not improved for more than `patience` steps.

    `mode` is "min" or "max". An improvement must exceed `threshold`, relative to the best value ("rel") or absolute
    ("abs"). After a reduction, `cooldown` steps are ignored. No rate goes below `min_lr`, or changes by less than
    `eps`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, "factor", "below 1", factor)
        self._init_is_better(mode, threshold, threshold_mode)
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.last_epoch = 0
        self._last_lr = self._rates()
        self._reset()

    def _init_is_better(self, mode: str, threshold: float, threshold_mode: str) -> None:
        self.mode = self._choice("mode", mode, "min", "max")
        self.threshold_mode = self._choice("threshold_mode", threshold_mode, "rel", "abs")
        self.threshold, self.mode_worse = threshold, math.inf if mode == "min" else -math.inf

    def _reset(self) -> None:
        """Forget the metrics seen so far."""
        self.best, self.cooldown_counter, self.num_bad_epochs = self.mode_worse, 0, 0

    def _is_better(self, a: float, best: float) -> bool:
        sign = 1 if self.mode == "max" else -1
        margin = sign * self.threshold
        return sign * a > sign * (best * (1 + margin) if self.threshold_mode == "rel" else best + margin)

    @property
    def in_cooldown(self) -> bool:
        """Whether the cooldown after a reduction is still running."""
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Record the metric's latest value, and reduce the learning rates if it has stopped improving."""
        value = float(metrics.detach() if isinstance(metrics, Tensor) else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_better(value, self.best):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._rates()

    def _reduce_lr(self, epoch: int) -> None:
        groups = self.optimizer.param_groups
        if len(groups) != len(self.min_lrs):
            if self.default_min_lr is None:
                raise RuntimeError(f"ReduceLROnPlateau has {len(self.min_lrs)} min_lrs for {len(groups)} groups")
            self.min_lrs = [self.default_min_lr] * len(groups)
        for group, floor in zip(groups, self.min_lrs, strict=True):
            lower = max(float(group["lr"]) * self.factor, floor)
            if float(group["lr"]) - lower > self.eps:
                set_rate(group, lower)
