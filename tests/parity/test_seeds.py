"""A seed gives PyTorch's numbers, and leaves the generator where PyTorch leaves its own."""

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def draws(lib, size):
    for dtype in (lib.float32, lib.float64):
        yield lib.rand(size, dtype=dtype)
        yield lib.randn(size, dtype=dtype)
        yield lib.empty(size, 2, dtype=dtype).t().uniform_(-2, 3)
        yield lib.empty(size, 2, dtype=dtype).t().normal_(1, 2)
        yield lib.zeros(size, 2, dtype=dtype)[:, 0].normal_()
    yield lib.randint(-5, 100, (size,))
    yield lib.randint(2**40, (size,))
    yield lib.randperm(size)


@pytest.mark.parametrize("size", [1, 7, 16, 37, 1000])
@pytest.mark.parametrize("seed", [0, 1234, -1])
def test_seeded_numbers(seed, size):
    rl.manual_seed(seed)
    torch.manual_seed(seed)
    for ours, theirs in zip(draws(rl, size), draws(torch, size), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5, atol=1e-5, strict=True)


def test_generator_states_cross_both_ways():
    torch.manual_seed(5)
    torch.randn(3)
    rl.set_rng_state(rl.from_dlpack(torch.get_rng_state()))
    np.testing.assert_allclose(rl.randn(4).numpy(), torch.randn(4).numpy(), rtol=1e-6)
    rl.rand(700)
    torch.set_rng_state(torch.from_dlpack(rl.get_rng_state()))
    assert rl.randperm(20).tolist() == torch.randperm(20).tolist()
    assert rl.rand(3, generator=rl.Generator()).tolist() == torch.rand(3, generator=torch.Generator()).tolist()
