"""Embeddings, CTC and attention."""

import numpy as np
import pytest

import rushlight
import rushlight.nn.functional as F
from tests.parity.functional_helpers import LIBRARIES, assert_same, normal, tensors, uniform

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore::UserWarning")]

IDS = np.array([4, 1, 1, 0, 4, 4, 2, 1])


@pytest.mark.parametrize("bags", [False, True])
@pytest.mark.parametrize("padding_idx", [None, 1, -2])
def test_sparse_gradient_holds_only_the_rows_used(bags, padding_idx):
    found = []
    for library in LIBRARIES:
        ids, table = tensors(library, [IDS.reshape(2, 4), normal(6, 3)], requires_grad=True)
        look_up = library.nn.functional.embedding_bag if bags else library.nn.functional.embedding
        look_up(ids, table, padding_idx=padding_idx, sparse=True).sin().sum().backward()
        assert table.grad.is_sparse
        found.append(table.grad.coalesce())
    assert found[0].indices().tolist() == found[1].indices().tolist()
    np.testing.assert_allclose(found[0].values().cpu().numpy(), found[1].values().cpu().numpy())


@pytest.mark.parametrize("norm_type", [1, 2, np.inf])
def test_max_norm_shrinks_the_rows_used_in_place(norm_type):
    def look_up(F, ids, table):
        rows = F.embedding(ids, table, max_norm=1.2, norm_type=norm_type)
        return rows, table.detach()

    assert_same(look_up, IDS.astype(np.int32), normal(6, 3))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 1}, {"include_last_offset": True}])
def test_embedding_bag_with_empty_bags_and_ties(mode, options):
    def pooled(F, ids, table, offsets):
        return F.embedding_bag(ids, table, offsets, mode=mode, **options)

    assert_same(pooled, IDS, normal(6, 5).round(), np.array([0, 0, 1, 3, 7, 8]))
    assert_same(pooled, IDS[:0], normal(6, 5), np.array([0, 0]))


def test_embedding_bag_with_weights():
    def pooled(F, ids, table, weights):
        return F.embedding_bag(ids, table, mode="sum", per_sample_weights=weights, padding_idx=0)

    assert_same(pooled, IDS.reshape(2, 4), normal(6, 3), normal(2, 4))


LABELS = np.array([[1, 1, 2, 3], [3, 0, 0, 0], [2, 2, 2, 0], [0, 0, 0, 0], [1, 2, 0, 0]])
LABEL_COUNTS = [4, 1, 3, 0, 2]


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("frames", [[9, 3, 5, 4, 2], [9, 0, 4, 0, 1]], ids=["possible", "impossible"])
@pytest.mark.parametrize("labels", [LABELS, LABELS[LABELS > 0]], ids=["padded", "joined"])
def test_ctc_loss(labels, frames, zero_infinity, reduction):
    def loss(F, x, targets):
        return F.ctc_loss(x.log_softmax(2), targets, frames, LABEL_COUNTS, 0, reduction, zero_infinity)

    assert_same(loss, normal(9, 5, 4) * 3, labels)


def test_ctc_loss_of_a_long_unbatched_sequence():
    def loss(F, x, targets, frames, count):
        return F.ctc_loss(x.log_softmax(1), targets, frames, count, blank=5)

    assert_same(loss, np.float32(normal(300, 6) * 10), np.arange(40) % 5, 300, 40, tolerance=1e-3)


def test_ctc_loss_has_second_derivatives_and_no_gradient_at_zero_probability():
    x, targets = tensors(rushlight, [normal(4, 1, 3), [[1, 2]]], requires_grad=True)
    assert rushlight.autograd.gradgradcheck(lambda x: F.ctc_loss(x.log_softmax(2), targets, [4], [2]), [x])
    certain = rushlight.eye(3)[[0, 1, 2, 0]].unsqueeze(1).log().requires_grad_()
    loss = F.ctc_loss(certain, targets, [4], [2])
    loss.backward()
    assert loss == 0 and rushlight.equal(certain.grad.isnan(), certain.isinf())


Q, K, V = normal(2, 4, 5, 8), normal(2, 4, 7, 8), normal(2, 4, 7, 3)


@pytest.mark.parametrize(
    "mask",
    [normal(5, 7), normal(2, 1, 1, 7), uniform(4, 5, 7) > 0.5, np.arange(35).reshape(5, 7) > 9],
    ids=["added", "per key", "bool", "a row sees nothing"],
)
def test_attention_masks(mask):
    assert_same(lambda F, *tensors: F.scaled_dot_product_attention(*tensors), Q, K, V, mask, order=2)
    assert_same(lambda F, q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask.detach()), Q, K, V, mask)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (5, 9), (9, 5), (150, 150), (70, 300)])
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_with_shared_heads(queries, keys, is_causal):
    def attend(F, q, k, v):
        return F.scaled_dot_product_attention(q * 30, k, v, is_causal=is_causal, scale=0.2, enable_gqa=True)

    assert_same(attend, normal(1, 4, queries, 6), normal(1, 2, keys, 6), uniform(1, 2, keys, 6))


def test_attention_dropout_uses_one_mask_forward_and_backward():
    q, k, v = tensors(rushlight, [normal(2, 90, 4), normal(2, 80, 4), np.eye(80)], requires_grad=True)
    plain = F.scaled_dot_product_attention(q, k, v)
    rushlight.manual_seed(0)
    dropped = F.scaled_dot_product_attention(q, k, v, dropout_p=0.25)
    kept = dropped != 0
    assert abs(kept.double().mean().item() - 0.75) < 0.02
    expected = plain * kept / 0.75
    np.testing.assert_allclose(dropped.detach().cpu().numpy(), expected.detach().cpu().numpy())
    grads = (rushlight.autograd.grad(result.sin().sum(), (q, k)) for result in (dropped, expected))
    for actual, wanted in zip(*grads, strict=True):
        np.testing.assert_allclose(actual.cpu().numpy(), wanted.cpu().numpy(), atol=1e-10)


def multi_head(F, q, k, v, weight, out, *, bias=None, extra=(None, None), zero=False, **options):
    return F.multi_head_attention_forward(q, k, v, 8, 2, weight, bias, *extra, zero, 0.0, out, None, **options)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("layer", [False, True])
@pytest.mark.cpu_only  # On a GPU the scores fill a working space of fixed size, which these lengths do not reach.
def test_attention_memory_is_linear_in_the_length(layer, padded):
    def peak(length):
        x, weight = rushlight.randn(length, 1, 8, requires_grad=True), rushlight.randn(24, 8)
        mask = rushlight.arange(length).unsqueeze(0) % 2 == 1 if padded else None
        rushlight.memory.reset_peak()
        before = rushlight.memory.stats()["live_bytes"]
        if layer:
            y, _ = multi_head(F, x, x, x, weight, weight[:8], need_weights=False, key_padding_mask=mask)
        else:
            heads = x.transpose(0, 1)
            y = F.scaled_dot_product_attention(heads, heads, heads, mask, 0.1, is_causal=not padded)
        y.sum().backward()
        return rushlight.memory.stats()["peak_bytes"] - before

    short, long = peak(1024), peak(4096)
    assert long < 4.2 * short and long < 4096 * 4096


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("appended", [False, True])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_multi_head_attention_with_masks(batch, appended, need_weights):
    def attend(F, q, k, weight, bias, extra, mask, padding):
        options = {"extra": (extra, -extra), "zero": True} if appended else {"average_attn_weights": False}
        options |= {"need_weights": need_weights, "attn_mask": mask, "key_padding_mask": padding}
        return multi_head(F, q, k, k.cos(), weight, weight[:8], bias=bias, **options)

    arrays = normal(4, *batch, 8), normal(5, *batch, 8), normal(24, 8), normal(24), normal(1, 1, 8)
    assert_same(attend, *arrays, normal(6 if batch else 2, 4, 5), uniform(*batch, 5) > 0.7)


@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention_causal_and_static(need_weights):
    def attend(F, x, weight, static, mask, padding):
        options = {"attn_mask": mask, "is_causal": True, "need_weights": need_weights}
        return (
            *multi_head(F, x, x, x, weight, weight[:8], **options),
            *multi_head(F, x, x, x, weight, weight[:8], key_padding_mask=padding, **options),
            *multi_head(F, x, x, x, weight, weight[:8], static_k=static, static_v=-static, need_weights=need_weights),
        )

    padding = np.arange(5) >= np.array([[5], [3], [1]])
    assert_same(attend, normal(5, 3, 8), normal(24, 8), normal(6, 7, 4), ~np.tri(5, dtype=bool), padding)
