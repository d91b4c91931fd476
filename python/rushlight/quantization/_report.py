"""How far each quantised layer is from the float one."""

from __future__ import annotations

import math
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.nn import Module
from rushlight.quantization._convert import check_model
from rushlight.quantization._matrix import QuantizedMatrix
from rushlight.quantization._observe import Use, observe
from rushlight.quantization._weight import QuantizedWeight


class ErrorReport(dict[str, float]):
    """Each layer's relative error by its name, the worst first. It prints as a table."""

    __module__ = "rushlight.quantization"

    def __str__(self) -> str:
        width = max(map(len, ["layer", *self]))
        rows = (f"{name:{width}}  {error:7.2%}" for name, error in self.items())
        return "\n".join([f"{'layer':{width}}  {'error':>7}", *rows])


def _result(use: Use, weight: Any, transposed: bool) -> Tensor:
    """What the call gives for this weight, without its bias."""
    if use.kind == "convolution":
        return use.call.operation.function(**{**use.call.arguments, "weight": weight, "bias": None})
    if use.kind == "embedding":
        return _C.embedding(use.input, weight)
    return _C.linear(use.input, weight.t() if transposed else weight)


def error_report(model: Module, quantized: Module, examples: Any) -> ErrorReport:
    """The relative error of each quantised layer that the examples reach: its error's norm over its output's norm.

    Each layer gets the inputs that the float `model` computes, so errors do not accumulate. Biases are left out. For a
    layer with several weights, or a weight with several uses, the largest error is reported.
    """
    check_model("error_report", model)
    small = {name: each for name, each in quantized.named_modules() if isinstance(each, QuantizedWeight)}
    floats = dict(model.named_parameters(remove_duplicate=False))
    for name, weight in small.items():
        if name not in floats or floats[name].shape != weight.shape:
            raise ValueError(f"error_report takes a float model and its quantised copy, but only the second has {name}")
    if not small:
        raise ValueError("error_report: the second model has no quantised layer")
    sums: dict[tuple[str, str], list[float]] = {}

    def see(use: Use) -> None:
        weight = small[use.name]
        transposed = isinstance(weight, QuantizedMatrix) and weight.transposed
        if use.kind in ("linear", "product"):
            if not isinstance(weight, QuantizedMatrix) or use.input.shape[-1] != weight.in_features:
                return
        elif use.is_view:
            return
        exact, found = (_result(use, each, transposed).float() for each in (floats[use.name], weight))
        total = sums.setdefault((use.name, use.kind), [0.0, 0.0])
        total[0] += (found - exact).square().sum().item()
        total[1] += exact.square().sum().item()

    observe(model, {name: floats[name] for name in small}, examples, see)
    errors: dict[str, float] = {}
    for (name, _), (error, size) in sums.items():
        layer = name.rpartition(".")[0]
        relative = math.sqrt(error / size) if size else math.inf if error else 0.0
        errors[layer] = max(relative, errors.get(layer, 0.0))
    return ErrorReport(sorted(errors.items(), key=lambda item: -item[1]))
