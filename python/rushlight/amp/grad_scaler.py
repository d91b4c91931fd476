"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from typing import Any

from rushlight import _C, cuda
from rushlight._C import Tensor
from rushlight._lasting import HoldsState
from rushlight.optim import Optimizer

__all__ = ["GradScaler"]

_SAVED = {
    key: "_" + key.lstrip("_")
    for key in ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")
}


def _as_float32(number: float) -> float:
    return _C.tensor(number, dtype=_C.float32, device="cpu").item()


def _all_finite(tensors: list[Tensor]) -> bool:
    # The extremes show any NaN or infinity without a temporary of the tensors' size.
    extremes: dict[_C.device, list[Tensor]] = {}
    for tensor in tensors:
        if tensor.numel():
            extremes.setdefault(tensor.device, []).extend((tensor.amin(), tensor.amax()))
    return all(math.isfinite(value) for found in extremes.values() for value in _C.stack(found).tolist())


class GradScaler(HoldsState):
    """Multiplies the loss by a scale before `backward`, and divides the gradients by it before the update.

    An iteration is `scaler.scale(loss).backward()`, `scaler.step(optimizer)`, `scaler.update()`. When a gradient is not
    finite, the step is skipped and the scale multiplied by `backoff_factor`. After `growth_interval` good iterations in
    a row it is multiplied by `growth_factor`. With `enabled=False` the calls do plain training.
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
        if enabled and device == "cuda" and not cuda.is_available():
            warnings.warn("GradScaler stays off: there is no cuda device", stacklevel=2)
            enabled = False
        if enabled and not (growth_factor > 1 and backoff_factor < 1):
            raise AssertionError(
                f"GradScaler: growth_factor must be above 1 and backoff_factor below 1, "
                f"not {growth_factor} and {backoff_factor}"
            )
        self._enabled, self._scale = enabled, _as_float32(init_scale)
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._growth_tracker = growth_interval, 0
        self._has_scaled = False
        # This iteration's optimizers, by id: whether their unscaled gradients are finite, and which have stepped.
        self._finite: dict[int, bool] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each in an iterable, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            self._has_scaled = True
            return outputs * _C.full((), self._scale, dtype=_C.float32, device=outputs.device)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"GradScaler.scale takes tensors, not {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if type(outputs) in (list, tuple) else scaled  # type: ignore[call-arg]

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, to clip or inspect them before `step`."""
        if not self._enabled:
            return
        if not self._has_scaled:
            raise AssertionError("GradScaler: no loss has been scaled yet: call scale(loss).backward() first")
        if id(optimizer) in self._finite:
            raise RuntimeError("GradScaler: this optimizer's gradients were already unscaled since the last update()")
        params = dict.fromkeys(param for group in optimizer.param_groups for param in group["params"])
        grads = [param.grad.detach() for param in params if param.grad is not None]
        if any(grad.dtype == _C.float16 for grad in grads):
            raise ValueError("GradScaler cannot unscale float16 gradients: keep the parameters in float32")
        values = [grad._values() if grad.is_sparse else grad for grad in grads]
        inverse = _as_float32(1 / self._scale) if self._scale else math.inf
        for each in values:
            each.mul_(inverse)
        if values:
            self._finite[id(optimizer)] = _all_finite(values)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients unless that is done, then return `optimizer.step(...)` if they are all finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler cannot step with a closure, whose gradients it would not see")
        if id(optimizer) in self._stepped:
            raise RuntimeError("GradScaler: this optimizer has already stepped since the last update()")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        if id(optimizer) not in self._finite:
            raise AssertionError("GradScaler: none of this optimizer's parameters has a gradient")
        result = optimizer.step(*args, **kwargs) if self._finite[id(optimizer)] else None
        self._stepped.add(id(optimizer))
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the iteration: adjust the scale to what its gradients showed, or set it to `new_scale`."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = _as_float32(float(new_scale))
        elif not self._finite:
            raise AssertionError("GradScaler: update() needs a step() or unscale_() before it")
        elif not all(self._finite.values()):
            self._scale, self._growth_tracker = _as_float32(self._scale * self._backoff_factor), 0
        elif self._growth_tracker + 1 < self._growth_interval:
            self._growth_tracker += 1
        else:
            grown = _as_float32(self._scale * self._growth_factor)
            self._scale, self._growth_tracker = grown if math.isfinite(grown) else self._scale, 0
        self._finite.clear()
        self._stepped.clear()

    def is_enabled(self) -> bool:
        """Whether this scaler does anything."""
        return self._enabled

    def get_scale(self) -> float:
        """The current scale, or 1 when disabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by after a run of good iterations."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Change the growth factor."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after a skipped step."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Change the backoff factor."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """How many good iterations in a row make the scale grow."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Change the growth interval."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the count of good iterations; nothing when disabled."""
        return {key: getattr(self, name) for key, name in _SAVED.items()} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over what `state_dict` gave. Does nothing when disabled."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("GradScaler: the state is empty, as a disabled scaler saves it")
        vars(self).update({name: state_dict[key] for key, name in _SAVED.items()})
