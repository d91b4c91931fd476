"""Attention with shared heads and 16-bit caches, and products of a few rows, beside PyTorch."""

import numpy as np
import pytest

import rushlight

torch = pytest.importorskip("torch")

TOLERANCES = {"float32": 2e-5, "bfloat16": 2e-2, "float16": 3e-3}


def pairs(dtype, *shapes):
    """Tensors of ours, and PyTorch's with the same values in float64."""
    rng = np.random.default_rng(0)
    ours = [rushlight.tensor(rng.standard_normal(shape)).to(getattr(rushlight, dtype)) for shape in shapes]
    theirs = [torch.tensor(own.double().numpy(), requires_grad=True) for own in ours]
    return [own.requires_grad_() for own in ours], theirs


def assert_close(ours, theirs, dtype):
    wanted = theirs.detach().numpy()
    assert ours.dtype == getattr(rushlight, dtype)
    np.testing.assert_allclose(ours.detach().double().numpy(), wanted, 0, TOLERANCES[dtype] * abs(wanted).max())


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("key_heads", "value_heads"), [(2, 2), (1, 1), (6, 6), (2, 3)])
@pytest.mark.parametrize(("queries", "masking"), [(1, None), (2, "padding"), (37, "padding"), (150, "causal")])
def test_shared_heads_of_a_cache(dtype, key_heads, value_heads, queries, masking):
    def attend(library, q, keys, values, gradient):
        mask = library.arange(150) < library.tensor([150, 70]).view(2, 1, 1, 1) if masking == "padding" else None
        y = library.nn.functional.scaled_dot_product_attention(
            q.transpose(1, 2),
            keys[:, :, :150],
            values[:, :, :150],
            mask,
            is_causal=masking == "causal",
            enable_gqa=True,
        )
        return [y, *library.autograd.grad(y, (q, keys, values), gradient.detach())]

    shapes = (2, queries, 6, 24), (2, key_heads, 160, 24), (2, value_heads, 160, 10), (2, 6, queries, 10)
    ours, theirs = pairs(dtype, *shapes)
    found = attend(rushlight, *ours)
    assert found[0].transpose(1, 2).is_contiguous()
    for own, wanted in zip(found, attend(torch, *theirs), strict=True):
        assert_close(own, wanted, dtype)


def test_shared_heads_have_second_derivatives():
    def second(library, q, k, v):
        y = library.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        (first,) = library.autograd.grad(y.square().sum(), k, create_graph=True)
        return library.autograd.grad(first.square().sum(), (q, k, v))

    ours, theirs = pairs("float32", (2, 4, 3, 5), (1, 2, 6, 5), (2, 6, 7))
    for own, wanted in zip(second(rushlight, *ours), second(torch, *theirs), strict=True):
        assert_close(own, wanted, "float32")


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("rows", [1, 2, 5, 8])
def test_a_few_rows_against_weights_stored_either_way(dtype, rows):
    def products(library, x, weight, bias):
        stored_by_inputs = weight.t().contiguous()
        return library.nn.functional.linear(x, weight, bias), library.addmm(bias, x, stored_by_inputs), weight @ x[0]

    ours, theirs = pairs(dtype, (rows, 333), (205, 333), (205,))
    for own, wanted in zip(products(rushlight, *ours), products(torch, *theirs), strict=True):
        assert_close(own, wanted, dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_token_copies_neither_weights_nor_the_cache(dtype):
    kind = getattr(rushlight, dtype)
    weight, cache = rushlight.ones(1024, 1024, dtype=kind), rushlight.ones(1, 2, 8192, 64, dtype=kind)
    x, functional = rushlight.ones(1, 1024, dtype=kind), rushlight.nn.functional
    rushlight.memory.reset_peak()
    before = rushlight.memory.stats().live_bytes
    assert functional.linear(x, weight).unique().tolist() == (x @ weight).unique().tolist() == [1024]
    y = functional.scaled_dot_product_attention(x.view(1, 16, 1, 64), cache, cache, enable_gqa=True)
    assert y.unique().tolist() == [1]
    assert rushlight.memory.stats().peak_bytes - before < cache.nbytes // 4
