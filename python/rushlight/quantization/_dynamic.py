"""PyTorch's `quantize_dynamic`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from rushlight import _C, nn
from rushlight.autograd import no_grad
from rushlight.nn import Module
from rushlight.quantization._convert import check_model
from rushlight.quantization._layers import Candidate, Model, check_layer, check_weight, with_weights
from rushlight.quantization._matrix import QuantizedMatrix
from rushlight.quantization._weight import QuantizedWeight

_RECURRENT = (nn.LSTM, nn.GRU, nn.RNNCell, nn.LSTMCell, nn.GRUCell)
_TABLES = (nn.Embedding, nn.EmbeddingBag)


class _Name(Enum):
    """These only name what `quantize_dynamic` is to do. No tensor has such a dtype."""

    qint8, quint8, dynamic_qconfig, weight_only_qconfig = range(4)

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


qint8, quint8 = _Name.qint8, _Name.quint8
# Scales by group are finer than either of PyTorch's choices.
default_dynamic_qconfig = per_channel_dynamic_qconfig = _Name.dynamic_qconfig
float_qparams_weight_only_qconfig = _Name.weight_only_qconfig


def _configured(layer: Module, path: str, spec: Mapping[Any, Any], inherited: Any) -> Iterator[tuple[str, Module]]:
    """The layers that have a configuration: by their name, or else by their class, or else from their parent."""
    own = spec.get(path, spec.get(type(layer), inherited))
    if own is not None and (type(layer) not in _TABLES or own is _Name.weight_only_qconfig or type(layer) in spec):
        yield path, layer
    for name, child in layer.named_children():
        yield from _configured(child, f"{path}.{name}" if path else name, spec, own)


def _matrices(layer: Module) -> list[str]:
    if type(layer) in _RECURRENT:
        return [name for name in layer._parameters if name.startswith("weight_")]
    return ["weight"] if type(layer) in (nn.Linear, *_TABLES) else []


@no_grad()
def quantize_dynamic(
    model: Model, qconfig_spec: Any = None, dtype: Any = qint8, mapping: Any = None, inplace: bool = False
) -> Model:
    """The model in eval mode, with int8 weights in its linear and recurrent layers, or with `quint8` its embeddings.

    `qconfig_spec` selects other layers: it is a set of classes and names, or a dictionary from those to a configuration
    or None. Any other kind of layer is unchanged. Recurrent layers and `EmbeddingBag` store quantised weights, but
    compute in floating point.
    """
    check_model("quantize_dynamic", model)
    if dtype is _C.float16 or mapping is not None:
        raise NotImplementedError(
            "quantize_dynamic supports neither float16 nor a mapping. For 16 bits, use model.half()"
        )
    if dtype not in (qint8, quint8):
        raise ValueError(f"quantize_dynamic: the dtype must be qint8 or quint8, not {dtype!r}")
    if qconfig_spec is None:
        qconfig_spec = (nn.Linear, *_RECURRENT) if dtype is qint8 else _TABLES
    usual = default_dynamic_qconfig if dtype is qint8 else float_qparams_weight_only_qconfig
    spec = qconfig_spec if isinstance(qconfig_spec, Mapping) else dict.fromkeys(qconfig_spec, usual)
    for key, configuration in spec.items():
        if not isinstance(key, str | type) or not isinstance(configuration, _Name | None):
            raise TypeError(f"quantize_dynamic: {key!r} must be a class or a name, with a configuration of this module")
    paths = {id(layer): path for path, layer in model.named_modules()}
    found: dict[int, Candidate] = {}
    for layer in {id(layer): layer for _, layer in _configured(model, "", spec, None)}.values():
        path, names = paths[id(layer)], _matrices(layer)
        check_layer(path, layer, names)
        for name in names:
            if (parameter := layer._parameters.get(name)) is not None:
                found.setdefault(id(parameter), Candidate(parameter)).places.append((path, name))
    for each in found.values():
        check_weight(each.name, each.tensor)
    replaced: list[tuple[Candidate, QuantizedWeight]] = [
        (each, QuantizedMatrix(each.tensor)) for each in found.values() if each.tensor.numel()
    ]
    return with_weights(model, replaced, inplace).eval()
