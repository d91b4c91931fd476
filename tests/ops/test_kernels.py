"""Kernels that only some sizes or dtypes reach, against plain arithmetic."""

import itertools

import numpy as np
import pytest

import rushlight as rl
from rushlight import _C


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 1, 1), (1, 7, 5), (9, 33, 1), (37, 515, 70), (130, 64, 200), (3, 9001, 5)]
)
def test_bfloat16_products_are_rounded_once_in_any_layout(m, k, n):
    rl.manual_seed(k)
    layouts = [lambda x: x, lambda x: x.mT.contiguous().mT, lambda x: x[:1].expand_as(x)]
    layouts.append(lambda x: x.repeat_interleave(2, -1)[..., ::2])
    for left, right in itertools.product(layouts, repeat=2):
        a, b, bias = left(rl.randn(2, m, k).bfloat16()), right(rl.randn(2, k, n).bfloat16()), rl.randn(n).bfloat16()
        exact = a.double() @ b.double()
        rl.testing.assert_close((a @ b).double(), exact, rtol=2**-8, atol=1e-3)
        linear = rl.nn.functional.linear(a[0], b[0].t(), bias)
        rl.testing.assert_close(linear.double(), exact[0] + bias.double(), rtol=2**-8, atol=1e-3)


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64, rl.bfloat16, rl.int64, rl.int8, rl.bool])
@pytest.mark.parametrize("spread", [0, 3, 1e6])
def test_long_sorts_are_stable(dtype, spread):
    rl.manual_seed(0)
    x = (rl.randn(3, 1000) * spread).round().to(dtype)
    keys = x.double().numpy()
    assert x.argsort().tolist() == np.argsort(keys, kind="stable").tolist()
    assert x.argsort(descending=True).tolist() == np.argsort(-keys, kind="stable").tolist()
    if dtype != rl.bool:
        assert x.topk(600).indices.tolist() == np.argsort(-keys, kind="stable")[:, :600].tolist()


@pytest.mark.parametrize("shape", [(11, 5, 1), (3, 5, 37), (1, 5, 2)])
def test_resampling_is_a_product_with_a_sparse_matrix(shape):
    rl.manual_seed(0)
    x, taps, weights = rl.randn(shape), rl.randint(5, (3, 7)), rl.randn(3, 7)
    matrix = rl.zeros(5, 7).scatter_add_(0, taps, weights)
    rl.testing.assert_close(_C.resample(x, 1, taps, weights), (x.mT @ matrix).mT)
    with pytest.raises(IndexError, match="tap 5"):
        _C.resample(x, 1, taps * 0 + 5, weights)
