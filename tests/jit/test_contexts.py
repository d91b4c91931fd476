"""Contexts: a traced model's state from call to call."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import rushlight as rl
from rushlight import jit, nn
from rushlight.nn import functional as F
from traced_models import reloaded

pytestmark = pytest.mark.filterwarnings("ignore:.*the model changes")
TOKENS = rl.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])


class Decoder(nn.Module):
    def __init__(self, length=8):
        super().__init__()
        self.table, self.project = nn.Embedding(10, 32), nn.Linear(32, 96)
        self.cache, self.position = nn.Buffer(rl.zeros(2, 1, length, 32)), nn.Buffer(rl.tensor(0))

    def forward(self, tokens):
        start = self.position.item()
        end = start + tokens.size(1)
        jit.require(end, "<=", self.cache.size(2), "the tokens fit in the cache")
        query, key, value = self.project(self.table(tokens)).chunk(3, -1)
        keys, values = self.cache[:, :, :end]
        keys[:, start:], values[:, start:] = key, value
        visible = rl.arange(end) <= rl.arange(start, end)[:, None]
        self.position.fill_(end)
        return {"scores": F.linear(F.scaled_dot_product_attention(query, keys, values, visible), self.table.weight)}


@pytest.fixture(autouse=True)
def without_gradients():
    with rl.no_grad():
        yield


def scores(model, *counts):
    return rl.cat([model(tokens=part)["scores"] for part in TOKENS.split(counts, 1)], 1)


@pytest.mark.parametrize("precision", [None, "int8"])
@pytest.mark.parametrize("form", [lambda traced: traced, reloaded, jit.optimize_for_inference])
def test_a_context_follows_python_at_any_length_and_position(form, precision):
    model = rl.quantize(Decoder(), precision) if precision else Decoder()
    traced = form(jit.trace(model.eval(), TOKENS[:, :3]))
    context, other = traced.context(), traced.context()
    found = scores(context, 4, 1, 1, 2)
    other(TOKENS[:, 5:])
    other.reset()
    assert rl.equal(scores(other, 4, 1, 1, 2), found) and not model.position and not model.cache.any()
    tolerance = 0 if form is not jit.optimize_for_inference else 0.05 if precision else 1e-4
    rl.testing.assert_close(found, scores(model, 4, 1, 1, 2), rtol=0, atol=tolerance)


def test_a_prompt_past_the_cache_is_named_and_harms_nothing():
    model = Decoder()
    context = jit.trace(model, TOKENS[:, :3]).context()
    for each in (context, model):
        each(TOKENS[:, :5])
        with pytest.raises(RuntimeError, match="the tokens fit in the cache, but the two sides are 9 and 8"):
            each(TOKENS[:, :4])
    assert rl.equal(context(TOKENS[:, 5:])["scores"], model(TOKENS[:, 5:])["scores"])
    with pytest.raises(TypeError, match=r"takes \(tokens\)"):
        context()
    with pytest.raises(RuntimeError, match=r"cannot record a call of a jit\.Context"):
        jit.trace(lambda tokens: context(tokens), TOKENS)


def test_a_context_owns_only_its_state_and_no_call_copies_that():
    model = Decoder(4096)
    traced = jit.trace(model, TOKENS)
    before = rl.memory.stats().live_bytes
    context = traced.context()
    assert rl.memory.stats().live_bytes - before == model.cache.nbytes + model.position.nbytes
    rl.memory.reset_peak()
    context(TOKENS)
    assert rl.memory.stats().peak_bytes - before < 1.2 * model.cache.nbytes


def test_contexts_run_on_threads_at_once():
    traced = jit.trace(Decoder(), TOKENS)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: scores(traced.context(), *[1] * 8), range(8)))
    assert all(rl.equal(each, found[0]) for each in found)
    rl.testing.assert_close(found[0], scores(traced, 8), rtol=0, atol=1e-4)


def test_require_takes_a_size_on_either_side():
    def double(x):
        jit.require(2, "<", x.size(0), "there are more than two")
        return 2 * x

    traced = jit.trace(double, rl.ones(3))
    assert len(traced(rl.ones(7))) == 7
    with pytest.raises(RuntimeError, match="there are more than two"):
        traced(rl.ones(2))
    with pytest.raises(ValueError, match="relation"):
        jit.require(1, "=<", 2, "")
    with pytest.raises(TypeError, match="numbers"):
        jit.require(rl.ones(()), "<", 2, "")
