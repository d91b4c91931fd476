"""Recurrent layers and their cells. One direction of one layer is one native operation over the whole sequence."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from rushlight import _C
from rushlight._C import Tensor, get_autocast, layer_members, recorder, recurrent
from rushlight._ops._common import int_item
from rushlight.nn import functional as F
from rushlight.nn.common_types import _Device, _DType
from rushlight.nn.modules._layer import Layer, fill_within_fan, wrong_dims
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_CELLS = {"RNN_TANH": "tanh", "RNN_RELU": "relu", "GRU": "gru", "LSTM": "lstm"}
_GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}


def _initial_states(input: Tensor, given: Any, lead: tuple[int, ...], sizes: Sequence[int]) -> list[Tensor]:
    """The hidden state, and for an LSTM the cell state, of shapes `(*lead, size)`: those `given`, or zeros."""
    if given is None:
        return [_C.zeros((*lead, size), dtype=input.dtype, device=input.device) for size in sizes]
    states = list(given) if len(sizes) == 2 and isinstance(given, tuple | list) else [given]
    if len(states) != len(sizes) or not all(isinstance(state, Tensor) for state in states):
        wanted = "a pair of tensors (hidden, cell)" if len(sizes) == 2 else "one tensor"
        raise RuntimeError(f"the state must be {wanted}, not this {type(given).__name__}")
    for name, state, size in zip(("hidden", "cell"), states, sizes, strict=False):
        if state.shape != (*lead, size):
            raise RuntimeError(
                f"for an input of shape {list(input.shape)}, the {name} state must have shape {[*lead, size]}, "
                f"not {list(state.shape)}"
            )
    return states


class _Recurrent(Layer):
    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def reset_parameters(self) -> None:
        """Draw every weight from U(-b, b) with b = 1 / sqrt(hidden_size)."""
        fill_within_fan(self.hidden_size, *self.parameters())

    def _check_features(self, input: Tensor) -> None:
        if input.shape[-1] != self.input_size:
            raise RuntimeError(f"the input has {input.shape[-1]} features, but input_size is {self.input_size}")


class RNNBase(_Recurrent):
    """A stack of recurrent layers of one `mode`: "RNN_TANH", "RNN_RELU", "GRU" or "LSTM".

    It takes `(steps, batch, input_size)`, `(steps, input_size)` or a `PackedSequence`, and optionally the initial
    state, `(num_layers * directions, batch, hidden_size)`. It returns the last layer's output at each step and the
    final state.
    """

    _shown = "{input_size}, {hidden_size}"
    _shown_unless = (
        ("proj_size", 0),
        ("num_layers", 1),
        ("bias", True),
        ("batch_first", False),
        ("dropout", 0),
        ("bidirectional", False),
    )

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._require(mode in _CELLS, f"mode must be one of {tuple(_CELLS)}, not {mode!r}")
        for name, size in (("input_size", input_size), ("hidden_size", hidden_size), ("num_layers", num_layers)):
            self._require(hasattr(size, "__index__"), f"{name} must be an integer, not {size!r}", TypeError)
            self._require(size > 0, f"{name} must be positive, not {size}")
        for name, flag in (("bias", bias), ("batch_first", batch_first)):
            self._require(isinstance(flag, bool), f"{name} must be True or False, not {flag!r}", TypeError)
        is_chance = not isinstance(dropout, bool) and 0 <= dropout <= 1
        self._require(is_chance, f"dropout must be between 0 and 1, not {dropout}")
        self._require(
            0 <= proj_size < hidden_size,
            f"proj_size={proj_size} must be at least 0 and less than hidden_size={hidden_size!r}",
        )
        self._require(mode == "LSTM" or not proj_size, f"only an LSTM takes a proj_size, but it is {proj_size}")
        if dropout and num_layers == 1:
            warnings.warn(
                f"{type(self).__name__}: dropout has no effect, since it acts between layers and num_layers is 1",
                stacklevel=3,
            )
        self.mode, self.num_layers, self.batch_first = mode, num_layers, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size

        gates, state = _GATES[_CELLS[mode]] * hidden_size, proj_size or hidden_size
        directions = ("", "_reverse") if bidirectional else ("",)
        # The names of the weights of each layer and direction.
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (gates, state * len(directions) if layer else input_size),
                "weight_hh": (gates, state),
                **({"bias_ih": (gates,), "bias_hh": (gates,)} if bias else {}),
                **({"weight_hr": (proj_size, hidden_size)} if proj_size else {}),
            }
            for direction in directions:
                named = {f"{kind}_l{layer}{direction}": shape for kind, shape in shapes.items()}
                self._add_parameters(device, dtype, **named)
                self._all_weights.append(list(named))
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The weights of each layer and direction."""
        return [list(layer_members(self, tuple(names))) for names in self._all_weights]

    @cached_property
    def _flat_weights_names(self) -> list[str]:
        return [name for names in self._all_weights for name in names]

    @property
    def _flat_weights(self) -> list[Any]:
        """The weights that a call uses. What is written here holds until one of the named weights is replaced."""
        named = [getattr(self, name, None) for name in self._flat_weights_names]
        before, flat = self.__dict__.get("_flat_state", ((), None))
        if flat is None or len(before) != len(named) or any(map(operator.is_not, before, named)):
            flat = list(named)
            self.__dict__["_flat_state"] = named, flat
        return flat

    @_flat_weights.setter
    def _flat_weights(self, weights: list[Any]) -> None:
        self.__dict__["_flat_state"] = [getattr(self, name, None) for name in self._flat_weights_names], weights

    def _init_flat_weights(self) -> None:
        self.__dict__.pop("_flat_state", None)

    def _weights_in_use(self) -> list[list[Any]]:
        if "_flat_state" not in self.__dict__ and "_flat_weights_names" not in self.__dict__:
            return self.all_weights
        flat, each = self._flat_weights, len(self._all_weights[0])
        if len(flat) != each * len(self._all_weights) or any(weight is None for weight in flat):
            raise RuntimeError(f"_flat_weights must hold {each * len(self._all_weights)} tensors")
        return [flat[start : start + each] for start in range(0, len(flat), each)]

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in super().__getstate__().items() if name != "_flat_state"}
        # PyTorch cannot load the layer without these two.
        flat = [getattr(self, name, None) if name in self._parameters else None for name in self._flat_weights_names]
        return {**state, "_flat_weights_names": self._flat_weights_names, "_flat_weights": flat}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        # PyTorch's files hold these, which follow from the rest.
        derived = ("_flat_weights", "_flat_weights_names", "_flat_weight_refs", "_flat_state")
        super().__setstate__({name: value for name, value in state.items() if name not in derived})

    def flatten_parameters(self) -> None:
        """Accepted for PyTorch scripts. The kernels do not need the weights in one block, so it has no effect."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            tracer = recorder()
            sizes = input.batch_sizes.tolist() if tracer is None else tracer.listed(input.batch_sizes)
            batch = tuple(sizes[:1]) if tracer is None else (int_item(input.batch_sizes[0]),)
            states = _reordered(self._states_for(input.data, hx, batch), input.sorted_indices)
            data, states = self._run(input.data, sizes, states)
            output, states = input._replace(data=data), _reordered(states, input.unsorted_indices)
        elif input.dim() == 3:
            steps = input.transpose(0, 1) if self.batch_first else input
            data, states = self._run(steps, None, self._states_for(input, hx, (steps.shape[1],)))
            output = data.transpose(0, 1) if self.batch_first else data
        elif input.dim() == 2:
            states = [state.unsqueeze(1) for state in self._states_for(input, hx, ())]
            data, states = self._run(input.unsqueeze(1), None, states)
            output, states = data.squeeze(1), [state.squeeze(1) for state in states]
        else:
            raise wrong_dims(input, (2, 3))
        return output, tuple(states) if self.mode == "LSTM" else states[0]

    def _states_for(self, input: Tensor, given: Any, batch: tuple[int, ...]) -> list[Tensor]:
        self._check_features(input)
        sizes = (self.proj_size or self.hidden_size, self.hidden_size)[: 1 + (self.mode == "LSTM")]
        return _initial_states(input, given, (len(self._all_weights), *batch), sizes)

    def _run(self, x: Tensor, batch_sizes: list[int] | None, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        cell, directions, weights = _CELLS[self.mode], 1 + bool(self.bidirectional), self._weights_in_use()
        if x.dtype != weights[0][0].dtype and get_autocast(x.device.type) is None:
            raise ValueError(f"the input is {x.dtype}, but the weights are {weights[0][0].dtype}")
        hidden, memory = states[0].unbind(), states[1].unbind() if cell == "lstm" else [None] * len(weights)
        outputs, last_states = [], []
        for place, own in enumerate(weights):
            reverse = place % directions == 1
            if place and not reverse and self.dropout:
                x = F.dropout(x, self.dropout, self.training)
            b_ih, b_hh = own[2:4] if self.bias else (None, None)
            operands = (own[0], own[1], b_ih, b_hh, own[-1] if self.proj_size else None)
            y, *last = recurrent(cell, x, batch_sizes, hidden[place], memory[place], *operands, reverse)
            outputs.append(y)
            last_states.append(last)
            if len(outputs) == directions:
                x, outputs = _C.cat(outputs, -1) if reverse else y, []
        return x, [_C.stack(parts) for parts in zip(*last_states, strict=True)]


def _reordered(states: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return states if order is None else [state.index_select(1, order) for state in states]


class RNN(RNNBase):
    """Elman layers: h = f(W_ih x + b_ih + W_hh h + b_hh), where f is "tanh" or "relu". See `RNNBase` for the shapes."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        self._require(nonlinearity in ("tanh", "relu"), f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
        options = (num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__(f"RNN_{nonlinearity.upper()}", input_size, hidden_size, *options, 0, device, dtype)
        self.nonlinearity = nonlinearity


class _Gated(RNNBase):
    _mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        options = (num_layers, bias, batch_first, dropout, bidirectional, proj_size)
        super().__init__(self._mode, input_size, hidden_size, *options, device, dtype)


class GRU(_Gated):
    """Gated recurrent layers. See `GRUCell` for a step, and `RNNBase` for the shapes."""

    _mode = "GRU"


class LSTM(_Gated):
    """Long short-term memory layers. See `LSTMCell` for a step, and `RNNBase` for the shapes.

    The state is a pair `(h, c)`. With `proj_size`, each h is projected to that size by `weight_hr`.
    """

    _mode = "LSTM"


class RNNCellBase(_Recurrent):
    """One step of a recurrent layer with `num_chunks` gates, on `([batch,] input_size)`."""

    _shown = "{input_size}, {hidden_size}"
    _shown_unless: ClassVar[tuple[tuple[str, Any], ...]] = (("bias", True),)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        gates = num_chunks * hidden_size
        self._add_parameters(device, dtype, weight_ih=(gates, input_size), weight_hh=(gates, hidden_size))
        self._add_parameters(device, dtype, **dict.fromkeys(("bias_ih", "bias_hh"), (gates,) if bias else None))
        self.reset_parameters()

    def _step(self, cell: str, input: Tensor, given: Any) -> Sequence[Tensor]:
        if input.dim() not in (1, 2):
            raise wrong_dims(input, (1, 2))
        self._check_features(input)
        states = _initial_states(input, given, tuple(input.shape[:-1]), [self.hidden_size] * (1 + (cell == "lstm")))
        batched = input.dim() == 2
        if not batched:
            input, states = input.unsqueeze(0), [state.unsqueeze(0) for state in states]
        weights = layer_members(self, ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        _, *new = recurrent(cell, input.unsqueeze(0), None, states[0], states[1] if cell == "lstm" else None, *weights)
        return new if batched else [state.squeeze(0) for state in new]


class RNNCell(RNNCellBase):
    """h = f(W_ih x + b_ih + W_hh h + b_hh), where f is "tanh" or "relu"."""

    _shown_unless = (("bias", True), ("nonlinearity", "tanh"))

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(f"nonlinearity must be 'tanh' or 'relu', not {self.nonlinearity!r}")
        return self._step(self.nonlinearity, input, hx)[0]


class GRUCell(RNNCellBase):
    """h = (1 - z) n + z h, with sigmoid gates r and z of x and h, and n = tanh(W_in x + b_in + r (W_hn h + b_hn))."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: _Device = None, dtype: _DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, _GATES["gru"], device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("gru", input, hx)[0]


class LSTMCell(RNNCellBase):
    """c = sigmoid(f) c + sigmoid(i) tanh(g) and h = sigmoid(o) tanh(c).

    The gates i, f, g and o are the quarters of W_ih x + b_ih + W_hh h + b_hh.
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: _Device = None, dtype: _DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, _GATES["lstm"], device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        hidden, memory = self._step("lstm", input, hx)
        return hidden, memory
