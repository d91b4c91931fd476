"""Optimised models and quantised checkpoints that earlier versions stored still give their results."""

import json

import pytest

import rushlight as rl
from tests.jit.stored_models import FIXTURES, at_precision, example


def assert_as_stored(found, path):
    expected = rl.tensor(json.loads(path.with_suffix(".json").read_text()))
    # On another processor, an activation may round to the next byte.
    assert (found - expected).abs().max() < (1e-5 if "float32" in path.name else 0.03) * expected.abs().max()


@pytest.mark.parametrize("precision", ["float32", "int8", "int4"])
def test_optimised_models(precision):
    path = FIXTURES / f"optimized-{precision}-0.1.rlm"
    model = rl.jit.load(path)
    assert "fused from" in model.graph and model.verify().ok
    assert_as_stored(model(example()), path)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_quantised_checkpoints(precision):
    path, model = FIXTURES / f"optimized-{precision}-0.1.pt", at_precision(precision)
    model.load_state_dict({**rl.load(path), "seen": rl.zeros(4096)})
    assert_as_stored(model(example()), path)
