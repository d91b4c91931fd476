"""Layers that are made of cuBLAS's products: which precision they ask for, and that every GPU has it."""

import copy

import pytest

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import nn
from rushlight.testing import assert_close
from simulator_counters import SIMULATED, counting

pytestmark = pytest.mark.skipif(not rl.cuda.is_available(), reason="needs a GPU, or rust/cuda-sim/run")


def kinds_of_terms(layer, dtype):
    """The precisions in which a recurrent layer's forward and backward passes multiply."""
    x = rl.ones(2, 64, 256, device="cuda", requires_grad=True)
    with counting("float32_terms", "tf32_terms", "half_terms") as counts:
        with rl.autocast("cuda", dtype, enabled=dtype is not None):
            y = layer(256, 256, device="cuda")(x)[0]
        y.sum().backward()
    return {name for name, count in counts.items() if count}


@pytest.mark.skipif(not SIMULATED, reason="needs the simulator's counters")
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_all_products_of_a_recurrent_layer_follow_its_switch_and_its_dtype(layer, monkeypatch):
    has_tf32 = rl.cuda.get_device_capability() >= (8, 0)
    assert kinds_of_terms(layer, None) == {"tf32_terms" if has_tf32 else "float32_terms"}
    assert kinds_of_terms(layer, rl.float16) == {"half_terms"}
    monkeypatch.setattr(rl.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(rl.backends.cuda.matmul, "allow_tf32", True)
    assert kinds_of_terms(layer, None) == {"float32_terms"}


class Attention(nn.Linear):
    def forward(self, x):
        q, k, v = (part.unflatten(2, (2, -1)).transpose(1, 2) for part in super().forward(x).chunk(3, 2))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


@pytest.mark.parametrize("dtype", [rl.bfloat16, rl.float16], ids=str)
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: Attention(8, 384), (2, 128, 8)),
        (lambda: nn.Conv2d(4, 8, 3), (2, 4, 7, 7)),
        (lambda: nn.Conv2d(4, 8, 1), (2, 4, 16, 16)),
        (lambda: Recurrent(8, 136), (4, 3, 8)),
    ],
    ids=["attention", "convolution", "pointwise", "lstm"],
)
def test_a_layer_in_16_bits_gives_the_cpus_results(make, shape, dtype):
    rl.manual_seed(0)
    layer, x = make().to(dtype), rl.randn(shape).to(dtype)

    def results(device):
        own, input = copy.deepcopy(layer).to(device), x.detach().to(device).requires_grad_()
        y = own(input)
        return [y, *rl.autograd.grad(y, [input, *own.parameters()], y.detach())]

    for actual, expected in zip(results("cuda"), results("cpu"), strict=True):
        tolerance = 4 * rl.finfo(dtype).eps * expected.abs().max().item()
        assert_close(actual.cpu(), expected, rtol=0, atol=tolerance)
