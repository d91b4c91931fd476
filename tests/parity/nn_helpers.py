"""Runs the same code on both libraries, and compares whatever it returns."""

import warnings

import numpy as np
import pytest

import rushlight

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def plain(value):
    """A snapshot of nested tensors that belongs to neither library."""
    if isinstance(value, rushlight.Tensor | torch.Tensor):
        return (value.to_dense() if value.is_sparse else value).detach().cpu().numpy().copy()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value


def assert_same(ours, theirs, tolerance, where="result"):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(theirs, list):
        assert isinstance(ours, list) and len(ours) == len(theirs), f"{where}: {ours} != {theirs}"
        for place, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, tolerance, f"{where}[{place}]")
    elif isinstance(theirs, np.ndarray):
        assert isinstance(ours, np.ndarray) and (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=where)
    else:
        assert ours == theirs, where


def seeded_run(run, lib):
    lib.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return plain(run(lib))


def compare(run, tolerance=2e-5):
    """`run(lib)` gives the same on both, from the same seed."""
    theirs = seeded_run(run, torch)
    assert_same(seeded_run(run, rushlight), theirs, tolerance)


class Inputs:
    """Repeatable test data that leaves the libraries' generators alone."""

    def __init__(self, lib, dtype="float32"):
        self.lib, self.dtype, self.rng, self.leaves = lib, dtype, np.random.default_rng(0), []

    def fixed(self, array):
        return self.lib.tensor(np.asarray(array, self.dtype))

    def leaf(self, array):
        self.leaves.append(self.fixed(array).requires_grad_())
        return self.leaves[-1]

    def x(self, *shape):
        return self.leaf(self.rng.standard_normal(shape))

    def noise(self, *shape):
        return self.fixed(self.rng.standard_normal(shape))

    def chances(self, *shape):
        return self.leaf(self.rng.uniform(0.05, 0.95, shape))

    def signs(self, *shape):
        return self.fixed(self.rng.choice([-1, 1], shape))

    def classes(self, count, *shape):
        return self.lib.tensor(self.rng.integers(0, count, shape))

    def mask(self, *shape):
        """True at random, but never in the first column, so that no row is hidden wholly."""
        return self.lib.tensor((self.rng.random(shape) < 0.4) & (np.arange(shape[-1]) > 0))

    def backward(self, result):
        """Send a random gradient into every differentiable tensor of `result`."""
        terms = [(tensor * self.noise(*tensor.shape)).sum() for tensor in self.differentiable(result)]
        if terms:
            sum(terms).backward()

    def differentiable(self, result):
        if isinstance(result, tuple | list):
            return [tensor for item in result for tensor in self.differentiable(item)]
        return [result] if getattr(result, "requires_grad", False) else []


def exercise(layer, call, data):
    """What a layer is, and what two calls in training and one in eval mode give and do to it."""
    record = {"printed": repr(layer), "start": plain(layer.state_dict())}
    for name, training in (("first", True), ("second", True), ("eval", False)):
        layer.train(training).zero_grad()
        data.leaves.clear()
        output = call(layer, data)
        data.backward(output)
        gradients = {name: parameter.grad for name, parameter in layer.named_parameters()}
        record[name] = plain(
            {
                "output": output,
                "input gradients": [leaf.grad for leaf in data.leaves],
                "gradients": gradients,
                "sparse": [grad is not None and grad.is_sparse for grad in gradients.values()],
                "state": layer.state_dict(),
            }
        )
    return record
