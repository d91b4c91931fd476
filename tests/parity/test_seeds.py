"""A seed gives PyTorch's numbers, and leaves the generator where PyTorch leaves its own."""

import numpy as np
import pytest

import rushlight as rl
from arrays import assert_strictly_close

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
        assert_strictly_close(ours.numpy(), theirs.numpy(), rtol=1e-5, atol=1e-5)


def test_generator_states_cross_both_ways():
    torch.manual_seed(5)
    torch.randn(3)
    rl.set_rng_state(rl.from_dlpack(torch.get_rng_state()))
    np.testing.assert_allclose(rl.randn(4).numpy(), torch.randn(4).numpy(), rtol=1e-6)
    rl.rand(700)
    torch.set_rng_state(torch.from_dlpack(rl.get_rng_state()))
    assert rl.randperm(20).tolist() == torch.randperm(20).tolist()
    assert rl.rand(3, generator=rl.Generator()).tolist() == torch.rand(3, generator=torch.Generator()).tolist()


@pytest.mark.parametrize(
    "call",
    [
        "T.multinomial(T.rand(2, 50), 1)",
        "T.multinomial(T.rand(2, 50), 4)",
        "T.multinomial(T.rand(50), 3, True)",
        "T.empty(40).log_normal_()",
        "F.dropout1d(T.rand(4, 5, 2), 0.3)",
        "F.dropout2d(T.rand(4, 5, 2, 2))",
        "F.dropout3d(T.rand(5, 2, 2, 2), 1.0)",
        "F.alpha_dropout(T.rand(40), 0.3, True)",
        "F.feature_alpha_dropout(T.rand(4, 5, 2), 0.3, True)",
        "T.distributions.Beta(T.rand(9) + 0.1, T.rand(9) * 3 + 0.1).sample()",
        "T.distributions.Dirichlet(T.rand(3, 4) + 0.1).sample((2,))",
        "F.rrelu(T.randn(4, 10), training=True)",
    ],
)
def test_seeded_operations(call):
    found = []
    for lib in (rl, torch):
        lib.manual_seed(3)
        found.append([eval(call, {"T": lib, "F": lib.nn.functional}).numpy(), lib.rand(2).numpy()])
    for ours, theirs in zip(*found, strict=True):
        assert_strictly_close(ours, theirs, rtol=1e-5, atol=1e-5)
