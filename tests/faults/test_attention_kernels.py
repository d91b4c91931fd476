"""Masks of huge finite numbers cost attention and its kin no precision."""

import pytest

import rushlight as rl
from rushlight.nn import functional as F

pytestmark = pytest.mark.any_device
LOWS = [-1e9, rl.finfo(rl.float32).min]


@pytest.mark.parametrize("low", LOWS)
@pytest.mark.parametrize("queries, keys", [(6, 6), (1, 9), (37, 110)])
def test_a_row_that_is_masked_throughout_has_the_plain_formulas_gradients(low, queries, keys):
    rl.manual_seed(0)
    q, k, v = (rl.randn(1, 2, length, 16, requires_grad=True) for length in (queries, keys, keys))
    mask = rl.full((queries, keys), low).triu(1)
    mask[:, :2] = low
    found = F.scaled_dot_product_attention(q, k, v, mask)
    expected = (q @ k.mT / 4 + mask).softmax(-1) @ v
    rl.testing.assert_close(found, expected)
    weights = rl.randn_like(found)
    rl.testing.assert_close(*(rl.autograd.grad(y, (q, k, v), weights) for y in (found, expected)))


@pytest.mark.parametrize("low", LOWS)
def test_softmax_and_its_kin_keep_the_sum_beside_a_huge_maximum(low):
    x = rl.full((3, 4), low, requires_grad=True)
    uniform, target = rl.full((3, 4), 0.25), rl.tensor([0, 1, 2])
    rl.testing.assert_close(x.log_softmax(1).exp(), uniform)
    rl.testing.assert_close(x.T.contiguous().log_softmax(0).exp(), uniform.T)
    rl.testing.assert_close(rl.autograd.grad(x.logsumexp(1).sum(), x)[0], uniform)
    (gradient,) = rl.autograd.grad(F.cross_entropy(x, target, reduction="sum"), x)
    rl.testing.assert_close(gradient, uniform - F.one_hot(target, 4))
