"""A small recurrent layer with many sequences runs its products along with its steps. With few, it runs them apart."""

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.nn.utils.rnn import pack_sequence, unpack_sequence
from rushlight.testing import assert_close


def outputs_and_gradients(layer, sequences, at_once):
    layer.zero_grad()
    inputs, outputs = [sequence.clone().requires_grad_() for sequence in sequences], []
    for first in range(0, len(inputs), at_once):
        packed, states = layer(pack_sequence(inputs[first : first + at_once]))
        last = sum(state.sin().sum() for state in (states if isinstance(states, tuple) else [states]))
        (packed.data.cos().sum() + last).backward()
        outputs += unpack_sequence(packed)
    return outputs, [x.grad for x in inputs], [weight.grad for weight in layer.parameters() if weight.requires_grad]


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64])
@pytest.mark.parametrize(
    ("make", "frozen"),
    [
        (lambda: nn.LSTM(3, 17, 2, bidirectional=True), ()),
        (lambda: nn.LSTM(1, 16, bias=False), ()),
        (lambda: nn.LSTM(40, 70), ("weight_ih_l0", "bias_hh_l0")),
        (lambda: nn.GRU(9, 33, bidirectional=True), ()),
        (lambda: nn.GRU(5, 22), ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")),
        (lambda: nn.RNN(300, 65), ()),
    ],
)
def test_many_sequences_give_what_few_at_a_time_do(make, frozen, dtype):
    rl.manual_seed(0)
    layer = make().to(dtype)
    for name in frozen:
        getattr(layer, name).requires_grad_(False)
    for lengths in ([5] * 33, [40 - place // 2 for place in range(79)]):
        sequences = [rl.randn(length, layer.input_size, dtype=dtype) for length in lengths]
        whole, apart = (outputs_and_gradients(layer, sequences, at_once) for at_once in (len(lengths), 20))
        tolerance = 5e-4 if dtype == rl.float32 else 1e-11
        assert_close(whole, apart, rtol=tolerance, atol=tolerance)
