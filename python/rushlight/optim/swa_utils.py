"""Averages of a model's weights over training: plain (stochastic weight averaging) or exponential."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import no_grad
from rushlight.nn.common_types import _Device
from rushlight.nn.modules.batchnorm import _BatchNorm
from rushlight.nn.modules.module import Module

from .lr_scheduler import LRScheduler
from .optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

_Average = Callable[[Tensor, Tensor, Any], Tensor]
_MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _moved(decay: float | None, average: Tensor, current: Tensor, count: Any) -> Tensor:
    share = 1 / (int(count) + 1) if decay is None else 1 - decay
    return average.lerp(current, share) if average.is_floating_point() else average + (current - average) * share


def _move_all(rule: _Average, averages: Sequence[Tensor], currents: Sequence[Tensor], count: Any) -> None:
    with no_grad():
        for average, current in zip(averages, currents, strict=True):
            average.copy_(rule(average, current, count))


def get_swa_avg_fn() -> _Average:
    """An `avg_fn` for the plain mean."""
    return partial(_moved, None)


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """An `avg_fn` for an exponential moving average with this `decay`."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be from 0 to 1, not {decay}")
    return partial(_moved, decay)


def get_swa_multi_avg_fn() -> _MultiAverage:
    """`get_swa_avg_fn` as a `multi_avg_fn`."""
    return partial(_move_all, get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> _MultiAverage:
    """`get_ema_avg_fn` as a `multi_avg_fn`."""
    return partial(_move_all, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, whose parameters are the average of those given to `update_parameters`.

    `avg_fn(average, current, count)` returns the new average, and `multi_avg_fn` updates lists of them in place.
    Buffers are averaged with `use_buffers`, and otherwise copied.
    """

    def __init__(
        self,
        model: Module,
        device: _Device = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        from copy import deepcopy

        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel takes avg_fn or multi_avg_fn, not both")
        self.module = deepcopy(model) if device is None else deepcopy(model).to(device)
        self.register_buffer("n_averaged", _C.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Add the model's current weights to the average."""
        ours, theirs = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        if [tensor.shape for tensor in ours] != [tensor.shape for tensor in theirs]:
            raise ValueError(
                "update_parameters: the model's weights do not have the same shapes as the averaged model's"
            )
        theirs = [current.to(average.device) for average, current in zip(ours, theirs, strict=True)]
        averaged = len(ours) if self.use_buffers else len(list(model.parameters()))
        if self.n_averaged.is_meta or self.n_averaged == 0:
            averaged = 0
        else:
            update = self.multi_avg_fn or partial(_move_all, self.avg_fn or get_swa_avg_fn())
            update(ours[:averaged], theirs[:averaged], self.n_averaged)
        for average, current in zip(ours[averaged:], theirs[averaged:], strict=True):
            average.copy_(current)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: _Device = None) -> None:
    """Recompute the running statistics of each batch norm over `loader`, whose batches are or start with inputs."""
    norms = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    if not norms:
        return
    was_training = model.training
    try:
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in norms.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Anneals each rate to `swa_lr` over `anneal_epochs` steps, by a cosine or linearly, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        self._require(is_count, "anneal_epochs", "a non-negative integer", anneal_epochs)
        self.anneal_epochs = anneal_epochs
        self._anneal_strategy = self._choice("anneal_strategy", anneal_strategy, "cos", "linear")
        for group, rate in zip(optimizer.param_groups, self._per_group("swa_lr", swa_lr), strict=True):
            group["swa_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def _way_left(self, steps: int) -> float:
        done = min(max(steps, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[Any]:
        before, now = self._way_left(self._step_count - 2), self._way_left(self._step_count - 1)
        targets = [group["swa_lr"] for group in self.optimizer.param_groups]
        kept = now / before if before else 0
        return [target + (rate - target) * kept for rate, target in zip(self._current_rates(), targets, strict=True)]
