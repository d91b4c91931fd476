"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum
from typing import Any, Protocol

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops.foreach import scale_, total_norm
from rushlight.amp.autocast_mode import _has_a_gpu
from rushlight.memory._lasting import HoldsState

__all__ = ["GradScaler", "OptState"]

_SETTINGS = ("growth_factor", "backoff_factor", "growth_interval")
_LARGEST_FLOAT32 = (2 - 2**-23) * 2.0**127


class _Optimizer(Protocol):
    """What a scaler needs of an optimizer."""

    param_groups: list[dict[str, Any]]
    step: Any


class OptState(Enum):
    """How far an optimizer has come in this iteration."""

    READY = 0
    UNSCALED = 1
    STEPPED = 2


def _refresh_per_optimizer_state() -> dict[str, Any]:
    return {"stage": OptState.READY, "found_inf_per_device": {}}


def _any_not_finite(tensors: list[Tensor], already: Tensor) -> Tensor:
    """1.0, or else `already`, on the tensors' device. The largest magnitude shows any NaN or infinity."""
    already, filled = already.to(tensors[0].device), [tensor for tensor in tensors if tensor.numel()]
    return already.where(total_norm(filled, math.inf) < math.inf, 1.0) if filled else already


class GradScaler(HoldsState):
    """Multiplies the loss by a scale before `backward`, and divides the gradients by it before the update.

    An iteration is `scaler.scale(loss).backward()`, `scaler.step(optimizer)`, `scaler.update()`. When a gradient is not
    finite, the step is skipped and the scale multiplied by `backoff_factor`. After `growth_interval` consecutive
    iterations with finite gradients, it is multiplied by `growth_factor`. With `enabled=False` the same calls train
    without scaling.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not _has_a_gpu():
            warnings.warn("GradScaler is disabled: there is no cuda device", stacklevel=2)
            enabled = False
        if enabled and not (growth_factor > 1 and backoff_factor < 1):
            raise AssertionError(
                f"GradScaler: growth_factor must be above 1 and backoff_factor below 1, "
                f"not {growth_factor} and {backoff_factor}"
            )
        self._device, self._enabled = device, enabled
        self._growth_factor, self._backoff_factor, self._growth_interval = (
            growth_factor,
            backoff_factor,
            growth_interval,
        )
        # The numbers serve until the first loss is scaled, which shows the device for the tensors.
        self._init_scale, self._init_growth_tracker = init_scale, 0
        self._scale: Tensor | None = None
        self._growth_tracker: Tensor | None = None
        self._per_optimizer_states: dict[int, dict[str, Any]] = defaultdict(_refresh_per_optimizer_state)

    def __getstate__(self) -> dict[str, Any]:
        numbers = {"_init_scale": self._scale_as_number(), "_init_growth_tracker": self._get_growth_tracker()}
        return vars(self) | numbers | {"_scale": None, "_growth_tracker": None, "_per_optimizer_states": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _per_optimizer_states=defaultdict(_refresh_per_optimizer_state))
        if "_has_scaled" in state:  # release 0.1 kept only numbers
            self._init_scale, self._init_growth_tracker = state["_scale"], state["_growth_tracker"]
            self._scale = self._growth_tracker = None

    def _lazy_init_scale_growth_tracker(self, dev: _C.device | str) -> None:
        self._scale = _C.full((), self._init_scale, dtype=_C.float32, device=dev)
        self._growth_tracker = _C.full((), self._init_growth_tracker, dtype=_C.int32, device=dev)

    def _check_scale_growth_tracker(self, funcname: str) -> tuple[Tensor, Tensor]:
        if self._scale is None or self._growth_tracker is None:
            raise AssertionError(
                f"GradScaler.{funcname}: no loss has been scaled yet: call scale(loss).backward() first"
            )
        return self._scale, self._growth_tracker

    def _get_scale_async(self) -> Tensor | None:
        return self._scale

    def _scale_as_number(self) -> float:
        return self._init_scale if self._scale is None else float(self._scale)

    def _get_growth_tracker(self) -> int:
        return self._init_growth_tracker if self._growth_tracker is None else int(self._growth_tracker)

    def _found_inf_per_device(self, optimizer: _Optimizer) -> dict[_C.device, Tensor]:
        return self._per_optimizer_states[id(optimizer)]["found_inf_per_device"]

    def scale(self, outputs: Any) -> Any:
        """Multiply a tensor, or each tensor in an iterable, by the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            if self._scale is None:
                self._lazy_init_scale_growth_tracker(outputs.device)
            # A copy, since the graph saves it and `update` writes to the scale.
            return outputs * self._check_scale_growth_tracker("scale")[0].to(outputs.device, copy=True)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"GradScaler.scale takes tensors, not {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if type(outputs) in (list, tuple) else scaled  # type: ignore[call-arg]

    def _unscale_grads_(
        self, optimizer: _Optimizer, inv_scale: Tensor, found_inf: Tensor, allow_fp16: bool
    ) -> dict[_C.device, Tensor]:
        """Multiply the gradients by `inv_scale`. Answers, for each device, 1.0 if one of them is not finite."""
        params = dict.fromkeys(param for group in optimizer.param_groups for param in group["params"])
        grads = [param.grad.detach() for param in params if param.grad is not None]
        if not allow_fp16 and any(grad.dtype == _C.float16 for grad in grads):
            raise ValueError("GradScaler cannot unscale float16 gradients: keep the parameters in float32")
        values = defaultdict(list)
        for grad in grads:
            values[grad.device].append(grad._values() if grad.layout != _C.strided else grad)
        for own in values.values():
            scale_(own, inv_scale)
        return {device: _any_not_finite(own, found_inf) for device, own in values.items()}

    def _unscale_and_note(self, optimizer: _Optimizer, inv_scale: Tensor, allow_fp16: bool) -> dict[_C.device, Tensor]:
        found = self._unscale_grads_(optimizer, inv_scale, _C.zeros_like(inv_scale), allow_fp16)
        self._per_optimizer_states[id(optimizer)]["found_inf_per_device"] = found
        return found

    def _check_inf_per_device(self, optimizer: _Optimizer) -> dict[_C.device, Tensor]:
        scale, _ = self._check_scale_growth_tracker("_check_inf_per_device")
        return self._unscale_and_note(optimizer, _C.ones_like(scale), True)

    def unscale_(self, optimizer: _Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, to clip or inspect them before `step`."""
        if not self._enabled:
            return
        scale, _ = self._check_scale_growth_tracker("unscale_")
        state = self._per_optimizer_states[id(optimizer)]
        if state["stage"] is not OptState.READY:
            raise RuntimeError("GradScaler: this optimizer's gradients were already unscaled since the last update()")
        if self._unscale_and_note(optimizer, scale.reciprocal(), False):
            state["stage"] = OptState.UNSCALED

    def _maybe_opt_step(self, optimizer: _Optimizer, optimizer_state: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        return None if any(optimizer_state["found_inf_per_device"].values()) else optimizer.step(*args, **kwargs)

    def step(self, optimizer: _Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients if that has not been done, and return `optimizer.step(...)` if they are all finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError(
                "GradScaler.step does not support a closure, since it could not unscale the closure's gradients"
            )
        state = self._per_optimizer_states[id(optimizer)]
        if state["stage"] is OptState.STEPPED:
            raise RuntimeError("GradScaler: this optimizer has already stepped since the last update()")
        if state["stage"] is OptState.READY:
            self.unscale_(optimizer)
        if not state["found_inf_per_device"]:
            raise AssertionError("GradScaler: none of this optimizer's parameters has a gradient")
        result = self._maybe_opt_step(optimizer, state, *args, **kwargs)
        state["stage"] = OptState.STEPPED
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Update the scale at the end of an iteration, or set it to `new_scale`."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._set_numbers(float(new_scale), self._get_growth_tracker())
        else:
            states = self._per_optimizer_states.values()
            found = [flag for state in states for flag in state["found_inf_per_device"].values()]
            if not found:
                raise AssertionError("GradScaler: update() needs a step() or unscale_() before it")
            scale, good = self._scale_as_number(), self._get_growth_tracker() + 1
            if any(found):
                scale, good = scale * self._backoff_factor, 0
            elif good >= self._growth_interval:
                grown = scale * self._growth_factor
                scale, good = grown if grown <= _LARGEST_FLOAT32 else scale, 0
            self._set_numbers(scale, good)
        self._per_optimizer_states = defaultdict(_refresh_per_optimizer_state)

    def _set_numbers(self, scale: float, good: int) -> None:
        self._init_scale, self._init_growth_tracker = scale, good
        if self._scale is not None and self._growth_tracker is not None:
            self._scale.fill_(scale)
            self._growth_tracker.fill_(good)

    def is_enabled(self) -> bool:
        """Whether this scaler is enabled."""
        return self._enabled

    def get_scale(self) -> float:
        """The current scale, or 1 when disabled."""
        return self._scale_as_number() if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """The factor by which the scale grows after `growth_interval` iterations without overflow."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Change the growth factor."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """The factor by which the scale shrinks after a skipped step."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Change the backoff factor."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """The number of consecutive iterations without overflow after which the scale grows."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Change the growth interval."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the count of iterations without overflow. It is empty when disabled."""
        if not self._enabled:
            return {}
        settings = {name: getattr(self, f"_{name}") for name in _SETTINGS}
        return {"scale": self.get_scale(), **settings, "_growth_tracker": self._get_growth_tracker()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the state that `state_dict` returned. Does nothing when disabled."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("GradScaler: the state_dict is empty, so it was probably saved by a disabled scaler")
        settings = {f"_{name}": state_dict[name] for name in _SETTINGS}
        self._set_numbers(state_dict["scale"], state_dict["_growth_tracker"])
        vars(self).update(settings)
