"""Adafactor (Shazeer and Stern, 2018)."""

from __future__ import annotations

from rushlight import linalg
from rushlight._C import Tensor
from rushlight._ops._common import upcast
from rushlight._ops.limits import finfo

from ._composed import ComposedOptimizer
from ._fused import Group, Rate, State, check_fit, host_number
from .optimizer import ParamsT

__all__ = ["Adafactor"]


def _root_mean_square(values: Tensor) -> Tensor:
    return linalg.vector_norm(values) / max(values.numel(), 1) ** 0.5


def _state_shapes(param: Tensor) -> dict[str, tuple[int, ...]]:
    if param.ndim < 2:
        return {"variance": tuple(param.shape)}
    *batch, rows, columns = param.shape
    return {"row_var": (*batch, rows, 1), "col_var": (*batch, 1, columns)}


class Adafactor(ComposedOptimizer):
    """Scales the gradient as RMSprop does, but for a matrix it stores only the row and column means of the squares.

    v = (1 - t^beta2_decay) * v + t^beta2_decay * g²      (for a matrix, rows * columns / mean(rows))
    u = g / max(sqrt(v), eps[0])
    p -= lr * weight_decay * p + min(lr, 1 / sqrt(t)) * max(rms(p), eps[1]) * u / max(rms(u) / d, 1)

    `eps[0]` is by default the precision of the parameter's dtype.
    """

    _takes_complex = False

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if not (beta2_decay <= 0 and d >= 1):
            raise ValueError(f"Adafactor: beta2_decay must be at most 0 and d at least 1, not {beta2_decay} and {d}")
        super().__init__(
            params,
            lr=lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
        )

    def _new_state(self, param: Tensor, group: Group) -> State:
        zeros = {name: param.new_zeros(shape) for name, shape in _state_shapes(param).items()}
        return {"step": host_number(0.0)} | zeros

    def _check(self, group: Group, param: Tensor, state: State) -> None:
        for name, shape in _state_shapes(param).items():
            check_fit(param, state[name], shape=shape)

    def _update(self, group: Group, param: Tensor, grad: Tensor, state: State) -> None:
        step, lr, (floor, least_scale) = state["step"].item(), float(group["lr"]), group["eps"]
        floor = finfo(param.dtype).eps if floor is None else floor
        grad, share = upcast(grad), step ** group["beta2_decay"]

        def blended(name: str, squares: Tensor) -> Tensor:
            mean = upcast(state[name]).lerp(squares, share)
            state[name].copy_(mean)
            return mean

        if param.ndim < 2:
            variance = blended("variance", grad * grad)
        else:
            rows, columns = (
                blended(name, linalg.vector_norm(grad, 2, dim, True).square_().div_(max(grad.shape[dim], 1)))
                for name, dim in (("row_var", -1), ("col_var", -2))
            )
            variance = rows / rows.mean(-2, True).clamp_(min=floor) * columns
        # The sizes stay tensors, since reading one would wait for the device.
        update = variance.clamp_(min=floor * floor).rsqrt_().mul_(grad)
        length = _root_mean_square(upcast(param)).clamp_(min=least_scale) * min(lr, step**-0.5)
        update.mul_(length / (_root_mean_square(update) / group["d"]).clamp_(min=1))
        if group["weight_decay"]:
            param.mul_(1 - lr * float(group["weight_decay"]))
        param.sub_(update)
