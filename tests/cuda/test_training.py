"""Whole training steps on a GPU: the CPU's losses, the same bits every time, flat memory, and no waiting."""

import copy
import math
import re
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import nn
from rushlight.testing import assert_close
from simulator_counters import SIMULATED, count

pytestmark = pytest.mark.skipif(not rl.cuda.is_available(), reason="needs a GPU, or rust/cuda-sim/run")

EXAMPLES = Path(__file__).parents[2] / "examples"
STEPS = 8


@contextmanager
def never_waiting():
    names = "synchronizations", "bytes_to_host", "pageable_uploads"
    before = {name: count(name) for name in names}
    yield
    assert {name: count(name) for name in names} == before


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(rl.backends.cudnn, "allow_tf32", False)
    rl.manual_seed(0)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.out = nn.Embedding(11, 6), nn.LSTM(6, 9, 2, batch_first=True), nn.Linear(9, 11)

    def forward(self, tokens):
        return self.out(self.lstm(self.embed(tokens))[0]).flatten(0, 1)


class Transformer(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        layer = nn.TransformerEncoderLayer(16, 2, 24, dropout, "gelu", batch_first=True, norm_first=True)
        self.embed, self.layers, self.out = nn.Embedding(11, 16), nn.TransformerEncoder(layer, 2), nn.Linear(16, 11)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.size(1), device=tokens.device)
        return self.out(self.layers(self.embed(tokens), mask)).flatten(0, 1)


def cnn():
    features = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 6, 3)
    model = nn.Sequential(*features, nn.ReLU(), nn.Flatten(), nn.Linear(24, 5))
    return model, rl.randn(6, 1, 8, 8), rl.randint(5, (6,)), F.cross_entropy, ("SGD", {"lr": 0.05, "momentum": 0.9})


def language(model, optimizer):
    return model, rl.randint(11, (3, 7)), rl.randint(11, (21,)), F.cross_entropy, optimizer


def lstm():
    return language(Recurrent(), ("Adam", {"lr": 0.03}))


def transformer():
    return language(Transformer(), ("AdamW", {"lr": 0.01}))


def sparse_embedding(optimizer=("SGD", {"lr": 5.0})):
    model = nn.Sequential(nn.Embedding(40, 1, sparse=True), nn.Flatten(), nn.Sigmoid())
    return model, rl.randint(40, (16, 4)), rl.rand(16, 4).round(), F.binary_cross_entropy, optimizer


def perceptron(optimizer):
    bias = optimizer[0] != "Muon"  # which takes only matrices
    model = nn.Sequential(nn.Linear(5, 7, bias), nn.Tanh(), nn.Linear(7, 3, bias))
    return model, rl.randn(9, 5), rl.randn(9, 3), F.mse_loss, optimizer


class Training:
    def __init__(self, task, device, low_type=None):
        model, inputs, targets, self.criterion, (name, options) = task
        self.model, self.inputs, self.targets = copy.deepcopy(model).to(device), inputs.to(device), targets.to(device)
        self.optimizer = getattr(rl.optim, name)(self.model.parameters(), **options)
        self.low_type = low_type

    def loss(self):
        with rl.autocast(self.inputs.device.type, self.low_type, enabled=self.low_type is not None):
            return self.criterion(self.model(self.inputs), self.targets)

    def gradients(self):
        self.optimizer.zero_grad()
        loss = self.loss()
        loss.backward()
        if not next(self.model.parameters()).grad.is_sparse:
            nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        return loss.detach()

    def step(self):
        return self.optimizer.step(self.gradients)

    def losses(self):
        return [self.step().item() for _ in range(STEPS)]


MODELS = [cnn, lstm, transformer, sparse_embedding]


@pytest.mark.parametrize("make", MODELS)
def test_a_model_trains_to_the_cpus_losses_and_repeats_to_the_bit(make):
    task = make()
    expected, actual = Training(task, "cpu").losses(), Training(task, "cuda").losses()
    assert actual == pytest.approx(expected, rel=2e-4)
    assert actual[-1] < 0.95 * actual[0]
    assert Training(task, "cuda").losses() == actual


@pytest.mark.parametrize("make", MODELS)
def test_a_step_never_waits_and_memory_is_flat(make, no_collector):
    start = rl.cuda.memory_allocated()
    training = Training(make(), "cuda")
    for _ in range(3):
        training.step().item()
    steady = rl.cuda.memory_allocated(), rl.cuda.memory_reserved(), count("allocations")
    for _ in range(STEPS):
        with never_waiting():
            training.step()
        assert (rl.cuda.memory_allocated(), rl.cuda.memory_reserved(), count("allocations")) == steady
    del training
    assert rl.cuda.memory_allocated() == start


def test_dropout_follows_the_seed():
    task, runs = language(Transformer(dropout=0.2), ("AdamW", {})), []
    for seed in (1, 1, 2):
        rl.manual_seed(seed)
        runs.append(Training(task, "cuda").step().item())
    assert runs[0] == runs[1] != runs[2]


OPTIMIZERS = [
    *(
        (perceptron, name, {})
        for name in rl.optim.__all__
        if name not in ("Optimizer", "SparseAdam", "lr_scheduler", "swa_utils")
    ),
    (perceptron, "SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    (perceptron, "Adam", {"amsgrad": True, "maximize": True}),
    (perceptron, "RMSprop", {"centered": True, "momentum": 0.5}),
    (sparse_embedding, "SGD", {"momentum": 0.9}),
    (sparse_embedding, "Adagrad", {}),
    (sparse_embedding, "SparseAdam", {}),
]


@pytest.mark.parametrize(("make", "name", "options"), OPTIMIZERS)
def test_an_optimizer_moves_the_weights_as_on_the_cpu(make, name, options):
    task = make((name, {"lr": 0.02, **options, **({"max_iter": 1} if name == "LBFGS" else {})}))
    on_cpu, on_gpu = Training(task, "cpu"), Training(task, "cuda")
    assert on_gpu.losses() == pytest.approx(on_cpu.losses(), rel=1e-4)
    assert_close(on_gpu.model.cpu().state_dict(), on_cpu.model.state_dict(), rtol=1e-3, atol=1e-5)


@pytest.mark.skipif(not SIMULATED, reason="needs the simulator's counters")
@pytest.mark.parametrize(("make", "name", "options"), [c for c in OPTIMIZERS if c[0] is perceptron and c[1] != "LBFGS"])
def test_an_optimizers_step_never_waits_and_a_fused_one_is_one_launch(make, name, options):
    training = Training(make((name, options)), "cuda")
    training.step()
    before = count("launches")
    with never_waiting():
        training.optimizer.step()
    assert (count("launches") == before + 1) == (name not in ("ASGD", "Adafactor", "Muon", "Rprop"))


@pytest.mark.parametrize(
    ("make", "dtype"), [(cnn, rl.float16), (lstm, rl.float16), (transformer, rl.bfloat16)], ids=["cnn", "lstm", "gpt"]
)
def test_autocast_trains_near_the_float32_losses(make, dtype):
    task = make()
    training = Training(task, "cuda", dtype)
    with rl.autocast("cuda", dtype):
        assert training.model(training.inputs).dtype == dtype
    assert training.losses() == pytest.approx(Training(task, "cpu").losses(), rel=0.05)
    assert {parameter.grad.dtype for parameter in training.model.parameters()} == {rl.float32}


def test_the_scaler_skips_steps_until_the_gradients_fit():
    training, scaler = Training(cnn(), "cuda", rl.float16), rl.amp.GradScaler("cuda", init_scale=2.0**22)
    losses = []
    for _ in range(2 * STEPS):
        training.optimizer.zero_grad()
        scaler.scale(loss := training.loss()).backward()
        scaler.step(training.optimizer)
        scaler.update()
        losses.append(loss.item())
    assert losses[0] == losses[1] > losses[-1] and math.isfinite(losses[-1])
    assert scaler.get_scale() < 2.0**22


@pytest.mark.skipif(rl.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("options", [{}, {"bidirectional": True, "batch_first": True}], ids=["plain", "both ways"])
def test_a_three_layer_lstm_on_the_second_gpu_makes_its_own_state(options):
    layer, x, results = nn.LSTM(4, 6, num_layers=3, **options), rl.randn(5, 3, 4), {}
    rl.cuda.reset_peak_memory_stats(0)
    before = rl.cuda.max_memory_allocated(0)
    for device in ("cpu", "cuda:1"):
        moved = copy.deepcopy(layer).to(device)
        output, (hidden, cell) = moved(x.to(device))
        (output.sum() + cell.sum()).backward()
        results[device] = [output, hidden, cell, *(parameter.grad for parameter in moved.parameters())]
    assert {tensor.device for tensor in results["cuda:1"]} == {rl.device("cuda:1")}
    assert_close([tensor.cpu() for tensor in results["cuda:1"]], results["cpu"], rtol=1e-4, atol=1e-5)
    assert (rl.cuda.current_device(), rl.cuda.max_memory_allocated(0)) == (0, before)


@pytest.mark.slow_when_simulated
def test_the_mnist_example_learns(tmp_path):
    """On a few hundred digits, since the simulator is slow."""
    sys.path.insert(0, str(EXAMPLES))
    try:
        from idx import load_digits
    finally:
        sys.path.pop(0)
    names = "train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1"
    for name, whole in zip(names, load_digits(), strict=True):
        part = np.random.default_rng(0).permutation(whole)[: 320 if "train" in name else 100]
        header = struct.pack(f">HBB{part.ndim}I", 0, 8, part.ndim, *part.shape)
        (tmp_path / f"{name}-ubyte").write_bytes(header + part.tobytes())
    options = "--device", "cuda", "--data", tmp_path, "--epochs", "1", "--batch-size", "16"
    done = subprocess.run([sys.executable, EXAMPLES / "mnist.py", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"test accuracy: ([\d.]+)%", done.stdout)[1]) >= 60


def on_gpu(*values):
    return rl.tensor(values, device="cuda")


@pytest.mark.parametrize(
    ("call", "good", "bad", "error", "message"),
    [
        (lambda x: F.binary_cross_entropy(x, x.round()), (0.2, 0.9), (0.2, 1.5), RuntimeError, "input must lie from 0"),
        (lambda x: F.gaussian_nll_loss(x, x, x), (1.0, 2.0), (1.0, -2.0), RuntimeError, "var cannot be negative"),
        (lambda x: rl.normal(x, x), (1.0, 2.0), (1.0, math.nan), RuntimeError, "std cannot be negative"),
        (rl.bernoulli, (0.0, 1.0), (0.5, 2.0), RuntimeError, "chance must lie"),
        (lambda x: rl.multinomial(x, 1), (0.0, 1.0), (0.0, 0.0), RuntimeError, "at least one positive weight"),
        (lambda x: F.one_hot(x, 3), (0, 2), (0, 3), IndexError, "index 3"),
        (lambda x: F.one_hot(x, 3), (0, 2), (0, -1), IndexError, "index -1"),
        (lambda x: F.embedding_bag(x[None], x.new_ones(3, 2).float()), (0, 2), (0, 3), IndexError, "index 3"),
        (lambda x: F.embedding_bag(x * 0, x.new_ones(3, 2).float(), x), (0, 1), (1, 0), RuntimeError, "offsets must"),
    ],
)
def test_a_check_of_values_never_waits_and_raises_at_the_next_wait(call, good, bad, error, message):
    good, bad = on_gpu(*good), on_gpu(*bad)
    call(good).cpu()
    with never_waiting():
        call(bad)
    with pytest.raises(error, match=message):
        rl.cuda.synchronize()
    assert call(good).isfinite().all()
