"""Which weights a layer has that can be quantised, and putting the quantised ones in their places."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from rushlight import _C, nn
from rushlight._C import Tensor
from rushlight.nn import Module
from rushlight.nn.modules.linear import NonDynamicallyQuantizableLinear
from rushlight.nn.parameter import is_lazy
from rushlight.quantization._matrix import QuantizedLinear
from rushlight.quantization._weight import FLOAT_TYPES, QuantizedWeight

Model = TypeVar("Model", bound=Module)

_PROJECTIONS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


@dataclass
class Candidate:
    """A parameter, with each place where a layer holds it: the layer's name, and its name there."""

    tensor: Tensor
    places: list[tuple[str, str]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return ".".join(filter(None, self.places[0]))


def weights_of(layer: Module) -> dict[str, str]:
    """The matrices that the layer is known to use. Each is "linear", "transposed" or a "table"."""
    if isinstance(layer, nn.Linear):
        return {"weight": "linear"}
    if isinstance(layer, nn.Embedding):
        return {"weight": "table"}
    if isinstance(layer, nn.MultiheadAttention):
        return {name: "linear" for name in _PROJECTIONS if layer._parameters.get(name, ...) is not None}
    if any(base.__name__ == "Conv1D" for base in type(layer).__mro__) and hasattr(layer, "nf"):
        return {"weight": "transposed"}  # the linear layer of transformers' GPT-2
    matrices = [name for name, own in layer._parameters.items() if own is not None and own.dim() == 2]
    return {name: "linear" for name in matrices if name in _passed_to_linear(type(layer).forward)}


@lru_cache(256)
def _passed_to_linear(forward: Any) -> set[str]:
    """Each `name` in a call `linear(x, self.name)`. Where the source is missing, only examples can show those."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(forward)))
    except (OSError, TypeError, SyntaxError):
        return set()
    names = set()
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        owner, _, function = ast.unparse(call.func).rpartition(".")
        if function == "linear" and owner != "self":
            given = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "weight")]
            names |= {text.removeprefix("self.") for text in map(ast.unparse, given) if text.startswith("self.")}
    return names


def cannot_quantize(name: str, why: str) -> ValueError:
    return ValueError(f"{name} cannot be quantised: {why}")


def check_layer(path: str, layer: Module, names: Iterable[str]) -> None:
    """Raises an error unless these weights of the layer are plain parameters, or are quantised already."""
    title = f"the layer {path!r} ({type(layer).__name__})" if path else f"this {type(layer).__name__}"
    for name in names:
        if isinstance(layer._modules.get(name), QuantizedWeight):
            continue
        if layer._parameters.get(name) is None:
            raise cannot_quantize(
                title,
                f"its {name} is not a plain parameter. Remove any parametrization or pruning first, or exclude the "
                "layer with the filter argument",
            )
        if getattr(layer, "max_norm", None) is not None:
            raise cannot_quantize(title, "with max_norm it writes to its weight. Exclude it with the filter argument")


def check_weight(name: str, weight: Tensor) -> None:
    if is_lazy(weight):
        raise cannot_quantize(name, "it has no shape yet. Call the model on an input first")
    if weight.layout != _C.strided:
        raise cannot_quantize(name, "it is sparse. Exclude its layer with the filter argument")
    if weight.dtype not in FLOAT_TYPES:
        raise cannot_quantize(name, f"it is {weight.dtype}, and must be float32, bfloat16 or float16")
    if weight.numel() and not weight.is_meta and not _C.stack([*weight.detach().aminmax()]).isfinite().all():
        bad = (~weight.detach().isfinite()).nonzero()
        raise cannot_quantize(name, f"{len(bad)} of its values are not finite, the first at {bad[0].tolist()}")


def with_weights(model: Model, replaced: list[tuple[Candidate, QuantizedWeight]], in_place: bool = False) -> Model:
    """The model, or a copy that never holds the replaced floats, with each quantised weight in its places."""
    if not in_place:
        holders: dict[int, int] = {}
        for layer in model.modules():
            for parameter in layer._parameters.values():
                holders[id(parameter)] = holders.get(id(parameter), 0) + 1
        gone = {id(old.tensor): new for old, new in replaced if len(old.places) == holders[id(old.tensor)]}
        model = deepcopy(model, gone)
    layers = dict(model.named_modules())
    for old, new in replaced:
        for path, name in old.places:
            layer = layers[path]
            del layer._parameters[name]
            layer._modules[name] = new.train(layer.training)
            if type(layer) in (nn.Linear, NonDynamicallyQuantizableLinear) and not getattr(new, "transposed", True):
                layer.__class__ = QuantizedLinear
    return model
