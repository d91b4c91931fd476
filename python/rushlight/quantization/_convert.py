"""`quantize`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rushlight import _C, _ops
from rushlight._C import Tensor
from rushlight._support import frames
from rushlight.autograd import no_grad
from rushlight.jit import ScriptModule
from rushlight.nn import Embedding, Linear, Module
from rushlight.nn.modules.conv import _ConvNd
from rushlight.nn.parameter import is_lazy
from rushlight.quantization._kernel import QuantizedKernel
from rushlight.quantization._layers import (
    Candidate,
    Model,
    cannot_quantize,
    check_layer,
    check_weight,
    weights_of,
    with_weights,
)
from rushlight.quantization._matrix import QuantizedMatrix
from rushlight.quantization._observe import Use, observe
from rushlight.quantization._weight import QuantizedWeight

_BITS = {"int8": 8, "int4": 4}
# With more, a convolution's sums could overflow 32 bits.
_LARGEST_FILTER = 1 << 16
# Every input's error counts at least this share of the mean, since other data may use one that the examples did not.
_LEAST_IMPORTANCE = 0.05


class _Statistics:
    """What the examples gave each weight, by its name."""

    def __init__(self, roles: dict[str, str], weights: dict[str, Tensor]) -> None:
        self.roles, self._weights = roles, weights
        self.ranges: dict[str, tuple[Tensor, Tensor]] = {}
        self._squares: dict[str, Tensor] = {}

    def see(self, use: Use) -> None:
        name, weight = use.name, self._weights[use.name]
        if use.kind == "convolution" and not use.is_view:
            low, high = use.input.aminmax()
            least, most = self.ranges.get(name, (low, high))
            self.ranges[name] = _C.minimum(least, low), _C.maximum(most, high)
            self.roles.setdefault(name, "convolution")
        elif use.kind == "embedding" and not use.is_view:
            self.roles[name] = "table"
        elif use.kind == "linear" and not use.is_view and weight.dim() == 2:
            self.roles.setdefault(name, "linear")
        self.measure(use)

    def measure(self, use: Use) -> None:
        name, role = use.name, self.roles.get(use.name)
        is_product = use.kind in ("linear", "product") and role in ("linear", "transposed")
        if is_product and use.input.shape[-1] == self._weights[name].shape[role == "linear"]:
            squares = use.input.reshape(-1, use.input.shape[-1]).float().square().sum(0)
            self._squares[name] = squares + self._squares.get(name, 0)

    def guess(self, model: Module, table: Tensor) -> None:
        """Measures on random tokens. A language model's few large channels are the same whatever it reads.

        Only the choice of scales depends on this, so a model that takes other inputs does without.
        """
        tokens = _ops.randint(len(table), (2, 64), generator=_C.Generator().manual_seed(0), device="cpu")
        with suppress(Exception):
            observe(model, self._weights, tokens.to(table.device), self.measure)
        self._squares = {name: total for name, total in self._squares.items() if total.isfinite().all()}

    def check(self) -> None:
        for name, found in (*self.ranges.items(), *((name, [total]) for name, total in self._squares.items())):
            if not all(part.is_meta or part.isfinite().all() for part in found):
                raise cannot_quantize(name, "the examples give it an input that is not finite")

    def importance(self, name: str) -> Tensor | None:
        """A weight's error reaches the output times its input, so it counts by that input's mean square."""
        if (squares := self._squares.get(name)) is None:
            return None
        return squares / squares.mean().clamp(min=1e-30) + _LEAST_IMPORTANCE


def check_model(function: str, model: Any) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"{function} takes a Module, not a {type(model).__name__}")
    if any(isinstance(layer, ScriptModule) for layer in model.modules()):
        raise cannot_quantize("a traced model", "quantise the original, and then trace that")


def _candidates(model: Module, filter: Callable[[str, Module], bool] | None) -> tuple[list[Candidate], dict[str, str]]:
    """The parameters of several dimensions that the filter allows in all their layers, and the known ones' roles."""
    found: dict[int, Candidate] = {}
    left, roles = set(), dict[str, str]()
    for path, layer in model.named_modules():
        known = weights_of(layer)
        own = {name: p for name, p in layer._parameters.items() if p is not None and (is_lazy(p) or p.dim() > 1)}
        if (known or own) and filter is not None and not filter(path, layer):
            left |= set(map(id, own.values()))
            continue
        check_layer(path, layer, known)
        for name, parameter in own.items():
            candidate = found.setdefault(id(parameter), Candidate(parameter))
            candidate.places.append((path, name))
            if name in known and roles.get(candidate.name) != "table":
                roles[candidate.name] = known[name]
    return [each for key, each in found.items() if key not in left], roles


def _first_table(model: Module) -> Tensor | None:
    """The weight of the embedding that the model starts with, if it does and that has values."""
    owners = (layer for layer in model.modules() if isinstance(layer, Embedding | Linear | _ConvNd))
    first = next(owners, None)
    return first.weight if isinstance(first, Embedding) and len(first.weight) and not first.weight.is_meta else None


@no_grad()
def quantize(
    model: Model, precision: str, examples: Any = None, *, filter: Callable[[str, Module], bool] | None = None
) -> Model:
    """A copy of `model` whose linear layers and embeddings have "int8" or "int4" weights. Embeddings keep 8 bits.

    `examples` are typical inputs for calibration: each is a tensor, a tuple of arguments or a dictionary of them. With
    examples, convolutions become int8 too, and 4-bit weights are rounded more accurately where their inputs are large.
    Without examples, a model that starts with an embedding is calibrated once on random tokens.

    `filter(name, layer)` says whether to quantise a layer. A tied weight stays in floating point if any of its layers
    does.
    """
    check_model("quantize", model)
    if not isinstance(precision, str) or precision not in _BITS:
        raise ValueError(f"quantize: the precision must be 'int8' or 'int4', not {precision!r}")
    if filter is not None and not callable(filter):
        raise TypeError(f"quantize: the filter must be a function of a layer's name and the layer, not {filter!r}")
    candidates, roles = _candidates(model, filter)
    checked = {each.name for each in candidates if each.name in roles or is_lazy(each.tensor)}
    for each in candidates:
        # Before the examples run, so that the error names the weight, and not a later layer that its NaN reaches.
        if each.name in checked or (examples is not None and each.tensor.dim() in (3, 4)):
            check_weight(each.name, each.tensor)
    weights = {each.name: each.tensor for each in candidates if each.tensor.layout == _C.strided}
    statistics = _Statistics(roles, weights)
    if examples is not None:
        observe(model, weights, examples, statistics.see)
    elif precision == "int4" and (table := _first_table(model)) is not None:
        statistics.guess(model, table)
    chosen = [each for each in candidates if each.name in roles and each.tensor.numel()]
    for each in chosen:
        if each.name not in checked:
            check_weight(each.name, each.tensor)
        if roles[each.name] == "convolution" and each.tensor.shape[1:].numel() > _LARGEST_FILTER:
            raise cannot_quantize(
                each.name, f"it has over {_LARGEST_FILTER} weights for each output. Exclude it with the filter argument"
            )
    statistics.check()
    if not chosen:
        frames.warn("quantize found no layer to quantise. Convolutions need examples", UserWarning)

    def quantized(name: str) -> QuantizedWeight:
        if roles[name] == "convolution":
            return QuantizedKernel(weights[name], *statistics.ranges[name])
        bits = 8 if roles[name] == "table" else _BITS[precision]
        return QuantizedMatrix(weights[name], bits, roles[name] == "transposed", statistics.importance(name))

    return with_weights(model, [(each, quantized(each.name)) for each in chosen])
