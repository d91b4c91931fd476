"""Masks in the attention layers, causal biases, and flexible attention."""

import math

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F
from rushlight.nn.attention import bias
from rushlight.nn.attention import flex_attention as flex
from rushlight.testing import assert_close


def attention(q, k, v, added=0):
    return (q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1]) + added).softmax(-1) @ v


def causal(b, h, q, k):
    return q >= k


def test_attention_with_a_cache_uses_its_mask_when_keys_are_padded():
    layer, x, mask = nn.MultiheadAttention(8, 2, batch_first=True), rl.randn(1, 4, 8), rl.ones(4, 4).triu(1).bool()
    options = {"key_padding_mask": rl.zeros(1, 4).bool(), "is_causal": True, "need_weights": False}
    whole, _ = layer(x, x, x, attn_mask=mask, **options)
    assert_close(layer(x[:, 2:], x, x, attn_mask=mask[2:], **options)[0], whole[:, 2:])


def padded_batch():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), 2).eval()
    return encoder, rl.randn(2, 4, 8), rl.tensor([[0, 0, 0, 0], [0, 0, 1, 1]]).bool()


def test_encoder_zeroes_padding_in_inference():
    encoder, x, padding = padded_batch()
    x[1, 3] = math.nan
    with rl.no_grad():
        assert_close(encoder(x, src_key_padding_mask=padding)[1].sum(0) / 2, encoder(x[1:, :2])[0].mean(0))


@pytest.mark.parametrize("gradients", [True, False])
def test_a_traced_encoder_treats_padding_as_it_did_when_traced(gradients):
    encoder, x, padding = padded_batch()
    model = nn.Module()
    model.encoder, model.forward = encoder, lambda x, padding: encoder(x, None, padding)
    with rl.set_grad_enabled(gradients):
        traced = rl.jit.trace(model, (x, padding))
        for other in (padding, padding.flip(1)):
            assert_close(traced(x, other), model(x, other))


@pytest.mark.parametrize(("make", "hidden"), [(bias.causal_lower_right, 4), (bias.causal_upper_left, 1)])
def test_causal_bias(make, hidden):
    q, k, v = (rl.randn(1, 2, n, 8) for n in (2, 5, 5))
    expected = attention(q, k, v, rl.full((2, 5), -math.inf).triu(hidden))
    assert_close(F.scaled_dot_product_attention(q, k, v, make(2, 5)), expected)
    with pytest.raises(ValueError, match="not both"):
        F.scaled_dot_product_attention(q, k, v, make(2, 5), is_causal=True)


def test_create_mask_takes_either_kind_of_function():
    for function in (causal, lambda score, b, h, q, k: rl.where(q >= k, score, -math.inf)):
        assert flex.create_mask(function, 1, None, 2, 2, "cpu").tolist() == [[[[True, False], [True, True]]]]


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("at_once", [1, 1 << 20])
def test_flex_attention_equals_the_formula(chained, at_once, monkeypatch):
    monkeypatch.setattr(flex, "_SCORES_AT_ONCE", at_once)
    q, k, v = (rl.randn(2, heads, 7, 4, requires_grad=True) for heads in (4, 2, 2))
    slopes, documents = rl.rand(4, requires_grad=True), rl.tensor([[0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 0, 1, 1]])

    def same_document(b, h, q, k):
        return documents[b][q] == documents[b][k] if chained else documents[b, q] == documents[b, k]

    mask = flex.create_block_mask(flex.and_masks(causal, same_document), 2, None, 7, 7, "cpu", 2)
    got = flex.flex_attention(q, k, v, lambda score, b, h, q, k: score + slopes[h] * (k - q), mask, enable_gqa=True)
    distance = rl.arange(7) - rl.arange(7)[:, None]
    hidden = (distance > 0) | (documents[:, None, :, None] != documents[:, None, None])
    added = rl.where(hidden, -math.inf, slopes[:, None, None] * distance)
    expected = attention(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), added)
    assert_close(got, expected)
    assert_close(*(rl.autograd.grad(out.square().sum(), (q, k, v, slopes)) for out in (got, expected)))


def test_a_query_that_sees_nothing_gives_zeros_and_finite_gradients():
    q = rl.randn(1, 1, 3, 4, requires_grad=True)
    mask = flex.create_block_mask(flex.or_masks(lambda b, h, q, k: q > k), None, None, 3, 3, "cpu")
    out, sums = flex.flex_attention(q, q, q, block_mask=mask, return_lse=True)
    out.sum().backward()
    assert not out[0, 0, 0].any() and sums[0, 0, 0] == -math.inf and q.grad.isfinite().all()


def test_a_row_of_a_block_mask_serves_decoding():
    q, k, v = rl.randn(3, 1, 1, 6, 4)
    whole = flex.create_block_mask(causal, None, None, 6, 6, "cpu", 2)
    row = whole[:, :, 1]
    with pytest.raises(RuntimeError, match="set its mask_mod"):
        flex.flex_attention(q[:, :, 2:4], k, v, block_mask=row)
    row.mask_mod = lambda b, h, q, k: q + 2 >= k
    expected = flex.flex_attention(q, k, v, block_mask=whole)[:, :, 2:4]
    assert_close(flex.flex_attention(q[:, :, 2:4], k, v, block_mask=row), expected)


def test_flex_attention_refuses_what_it_would_get_wrong():
    q, points = rl.randn(1, 1, 4, 4), rl.randn(4, 2)
    with pytest.raises(NotImplementedError, match="element-wise"):
        flex.flex_attention(q, q, q, lambda score, b, h, q, k: score - (points[q] - points[k]).abs().sum())
    with pytest.raises(ValueError, match="does not fit"):
        flex.flex_attention(q, q, q, block_mask=flex.create_block_mask(causal, 1, 1, 3, 3, "cpu"))
