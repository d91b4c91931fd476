"""Optimised models as a whole: their plans, their files, their state and their errors."""

import copy
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rushlight as torch
from rushlight import nn
from rushlight.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::rushlight.jit.TracerWarning")


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d(3, 1, 1)
        )
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1))
        self.head = nn.Linear(16, 5)

    def forward(self, x):
        x = self.stem(x)
        x = (x + self.block(x)).relu().square()
        return {"scores": self.head(x.mean((2, 3))), "features": x}


def optimize(function, *example):
    model = torch.jit.optimize_for_inference(torch.jit.trace(function, example, check_trace=False))
    assert model._trace.native.is_optimized
    return model


def plan(model):
    return model._trace.native.plan


def saved(model, **options):
    file = io.BytesIO()
    model.save(file, **options)
    return io.BytesIO(file.getvalue())


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, atol=0, rtol=0, equal_nan=True)


@pytest.fixture
def pair():
    network = Network().eval()
    return network, optimize(network, torch.randn(2, 3, 8, 8))


def test_sizes_stay_free_and_results_are_contiguous(pair):
    network, model = pair
    for size in [*range(1, 40), 1]:  # more than it keeps plans for
        for x in (torch.randn(size % 3 + 1, 3, size, 5), torch.randn(size % 3 + 1, size, 5, 3).permute(0, 3, 1, 2)) * 2:
            result = model(x)
            assert_close(result, network(x))
            assert result["features"].is_contiguous()


def test_a_batch_goes_sample_by_sample_with_the_same_bits_on_any_threads(pair):
    network, model = pair
    x, threads, results = torch.randn(6, 3, 64, 64), torch.get_num_threads(), []
    try:
        for count in (1, 1, 2, 3, 4):
            torch.set_num_threads(count)
            results.append(model(x))
    finally:
        torch.set_num_threads(threads)
    assert " 0 sample by sample" not in plan(model)
    assert_close(results[0], network(x))
    for result in results[1:]:
        assert_equal(result, results[0])


@pytest.mark.parametrize("batch", [1, 2])
def test_a_large_image_between_light_layers_is_never_stored_whole(batch):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(
                nn.Conv2d(8, 96, 1), nn.ReLU6(), nn.Conv2d(96, 96, 3, 1, 1, groups=96), nn.SiLU(), nn.Conv2d(96, 8, 1)
            )

        def forward(self, x):
            return x + self.body(x)

    block, x = Block().eval(), torch.randn(batch, 61, 70, 8).permute(0, 3, 1, 2)
    model = torch.jit.optimize_for_inference(torch.jit.trace(block, x))
    x = torch.randn(batch, 67, 70, 8).permute(0, 3, 1, 2)
    recorded, planned = model(x), model(x)
    assert int(plan(model).split()[-2]) < 96 * 67 * 70 * 4
    assert_close(recorded, block(x))
    assert_equal(planned, recorded)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(3, 70, 129), (2, 3, 9001), (700, 1, 33)])
def test_a_chain_gives_the_bits_of_its_steps(shape, dtype):
    def function(x, row):
        kept = (x * row + 1).relu()
        y = torch.where(kept > 1.5, kept.exp(), x.clamp(-1, 1)) - row
        y[:, :, 1:] += x[:, :, :-1]
        y[:, :, 1:] *= y[:, :, :-1].neg()
        return y.transpose(0, 2).tanh() * 2, kept

    def example():
        x = torch.randn(shape, dtype=dtype)
        x[0, 0, 5] = torch.nan
        return x, torch.randn(shape[-1], dtype=dtype)

    model = optimize(function, *example())
    inputs = example()
    assert_equal(model(*inputs), function(*inputs))
    assert " 0 in element-wise chains" not in plan(model)


def test_what_follows_from_sizes_is_computed_once():
    def function(x):
        mask = torch.ones(x.size(0), x.size(0)).tril() * torch.arange(x.size(0))
        sums = torch.zeros(x.size(0))
        sums[1:] += x[1:]
        return mask @ x + sums, mask

    model = optimize(function, torch.randn(3))
    for size in (3, 5, 5, 5):
        x = torch.randn(size)
        result = model(x)
        assert_equal(result, function(x))
        result[1].zero_()
    assert plan(model).startswith("6 kernels")  # none makes the mask, and one copies it for the caller


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0] * 2,
        lambda x: x * x.sum().item(),
        lambda x: torch.linalg.inv(x + 9 * torch.eye(4)),
        lambda x: torch.fft.rfft(x + 1).abs(),
    ],
)
def test_a_model_that_reads_values_runs_without_a_plan(function):
    model = optimize(function, torch.randn(4, 4))
    for _ in range(3):
        x = torch.randn(4, 4)
        assert_close(model(x), function(x))
    assert plan(model) is None


def test_random_numbers_are_drawn_in_each_run():
    model = optimize(lambda x: x + torch.rand(50) + F.dropout(x), torch.ones(50))
    assert len({tuple(model(torch.ones(50)).tolist()) for _ in range(3)}) == 3


def test_inputs_may_share_memory_and_come_back():
    model = optimize(lambda a, b: (a - b, a), torch.randn(3), torch.randn(3))
    x = torch.arange(8.0)
    for a, b in [(x[:4], x[:4]), (x[:4], x[4:]), (x[1:5], x[:4])]:
        assert_equal(model(a, b), (a - b, a))


def test_a_planned_run_takes_one_arena_and_gives_it_back(pair):
    _, model = pair
    x = torch.randn(1, 3, 32, 32)
    model(x)
    with torch.memory.no_leaks():
        model(x)
    # Of the five large activations, no more than three are in use at once.
    assert int(plan(model).split()[-2]) <= 3.1 * 16 * 32 * 32 * 4


def test_threads_may_run_one_model(pair):
    network, model = pair
    inputs = [torch.randn(1 + number % 2, 3, 20, 20) for number in range(16)]
    with ThreadPoolExecutor(4) as threads:
        for x, result in zip(inputs, threads.map(model, inputs), strict=True):
            assert_close(result, network(x))


def test_the_weights_are_a_copy(pair):
    network, model = pair
    x = torch.randn(2, 3, 8, 8)
    frozen, expected = torch.jit.freeze(torch.jit.trace(network, x)), network(x)
    for tensor in network.state_dict().values():
        tensor.zero_()
    assert_close(model(x), expected)
    assert_close(frozen(x), expected)
    assert not list(model.parameters()) and not list(frozen.parameters())


def test_it_can_be_saved_pickled_copied_and_traced(pair):
    network, model = pair
    x = torch.randn(3, 3, 9, 7)
    loaded = torch.jit.load(saved(model, _extra_files={"a": "b"}))
    assert loaded._trace.native.is_optimized and loaded.verify().ok
    assert saved(loaded).getvalue() == saved(torch.jit.load(saved(loaded))).getvalue()
    for other in (
        loaded,
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        torch.jit.optimize_for_inference(model),
    ):
        assert_equal(other(x), model(x))
    assert_close(torch.jit.trace(lambda x: model(x * 1)["scores"], x)(x[:1]), network(x[:1])["scores"])
    assert torch.jit.load(saved(model), map_location="meta")(x.to("meta"))["scores"].shape == (3, 5)
    frozen = torch.jit.load(saved(torch.jit.freeze(torch.jit.trace(network, x))))
    assert frozen.verify().verdict == "identical" and "batch_norm(" not in frozen.graph


def test_a_frozen_model_has_gradients_and_an_optimised_one_says_that_it_has_none(pair):
    network, model = pair
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    frozen = torch.jit.freeze(torch.jit.trace(network, x))
    with torch.enable_grad():
        found, expected = (torch.autograd.grad(own(x)["scores"].sum(), x) for own in (frozen, network))
        assert_close(found, expected)
        with pytest.raises(RuntimeError, match="optimised for inference"):
            model(x)["scores"].sum().backward()


def test_a_model_whose_results_would_change_is_left_as_it_was():
    layer = nn.Linear(64, 64)

    def function(x):
        # The difference is all rounding, and folding the factor into the weights rounds otherwise.
        return layer(x) * 3.3 - F.linear(x + 0, layer.weight, layer.bias).flip(0).flip(0) * 3.3

    traced = torch.jit.trace(function, torch.randn(8, 64))
    with pytest.warns(torch.jit.TracerWarning, match="left unoptimised"):
        assert torch.jit.optimize_for_inference(traced) is traced


def test_errors_name_the_cause_with_a_plan_too(pair):
    _, model = pair
    with pytest.raises(RuntimeError, match="expects 3 channels"):
        model(torch.randn(1, 4, 8, 8))
    with pytest.raises(RuntimeError, match="must be a dense"):
        model(torch.randn(2, 3, 8, 8).double())
    with pytest.raises(RuntimeError, match="runs on the CPU"):
        model(torch.randn(2, 3, 8, 8, device="meta"))
    lookup = optimize(nn.Embedding(5, 4).eval(), torch.tensor([1, 2]))
    assert plan(lookup)
    with pytest.raises(IndexError, match="embedding at"):
        lookup(torch.tensor([1, 5]))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(2000, 4))

    def forward(self, x):
        local = torch.tensor([1.0, 2.0, 3.0, 4.0])
        local += x
        self.total += self.layer(local)
        return self.total[0]


@pytest.mark.parametrize("prepare", [lambda model: model, torch.jit.freeze, torch.jit.optimize_for_inference])
def test_state_lasts_in_the_module_and_apart_in_each_context(prepare):
    network, x = Accumulator().eval(), torch.randn(4)
    model = prepare(torch.jit.trace(copy.deepcopy(network), x))
    file = saved(model)
    assert len(file.getvalue()) < 8000  # the zeros are left out
    loaded, step = torch.jit.load(file), network(x).clone()
    contexts = [model._trace.native.context(list(model._weights())) for _ in range(2)]
    for count in (1, 2, 3):
        for result in (model(x), loaded(x), contexts[0].run([x])[0]):
            assert_close(result, count * step)
    assert_close(contexts[1].run([x])[0], step)
    contexts[1].reset()  # to the module's values
    assert_close(contexts[1].run([x])[0], 4 * step)
    for other in (torch.jit.load(saved(model)), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert other.verify().ok
        assert_close(other(x), 4 * step)


def test_the_commands(tmp_path):
    def command(*words):
        done = subprocess.run(
            [sys.executable, "-m", "rushlight", "model", *map(str, words)], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    network, x = Network().eval(), torch.randn(2, 3, 8, 8)
    plain, fast, array = tmp_path / "plain.rlm", tmp_path / "fast.rlm", tmp_path / "x.npy"
    torch.jit.trace(network, x).save(plain)
    np.save(array, x.numpy())
    assert "passed its self-check" in command("optimize", plain, "-o", fast)
    assert "fused from conv2d + batch_norm + relu" in command("inspect", fast)
    assert command("verify", fast).startswith(("within tolerance", "identical"))
    command("run", fast, array, "-o", tmp_path / "scores.npy", "-o", tmp_path / "features.npy")
    assert_equal(torch.from_numpy(np.load(tmp_path / "scores.npy")), torch.jit.load(fast)(x)["scores"])
    assert "an arena of" in command("bench", fast, array)
