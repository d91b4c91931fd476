"""`rushlight.memory`."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from rushlight import memory, nn
from workloads import WORKLOADS

ROOT = Path(__file__).parents[2]
# The same models at sizes that take moments.
SMALLER = {"resnet18": {"batch": 2, "size": 64}, "resnet50": {"batch": 2, "size": 64}, "gpt": {"batch": 2, "depth": 2}}

pytestmark = pytest.mark.usefixtures("no_collector")


def here(offset=0):
    return f"{Path(__file__).name}:{sys._getframe(1).f_lineno + offset}"


def test_the_figures_are_exact():
    before = memory.stats()
    memory.reset_peak()
    x, borrowed = rl.zeros(1000, 3, dtype=rl.int16), rl.from_numpy(np.zeros(50))
    views = [x[1], x.t(), x.data, borrowed[2:]]
    rl.empty(10**6, dtype=rl.uint8)
    now = memory.stats("cpu")
    assert (now.live_bytes, now.live_tensors) == (before.live_bytes + 6000, before.live_tensors + 1)
    assert now.peak_bytes == now.live_bytes + 10**6 and now["cached_bytes"] >= 10**6
    del x, views
    memory.empty_cache()
    after = memory.stats()
    assert (after.live_bytes, after.live_tensors) == (before.live_bytes, before.live_tensors)
    assert after.cached_bytes < now.cached_bytes


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_holds_the_same_memory_at_every_step_and_none_when_dropped(name):
    before = memory.stats().live_bytes
    step, live = WORKLOADS[name](rl, **SMALLER.get(name, {})), []
    for _ in range(5):
        step()
        live.append(memory.stats().live_bytes)
    del step
    assert len(set(live[2:])) == 1 and memory.stats().live_bytes == before


def test_an_exception_holds_no_tensor_once_it_is_handled():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(4, 1))
    before = memory.stats().live_bytes
    for fail in (
        lambda: model(rl.ones(9, 2)),
        lambda: rl.ones(9).roll(1, 3),
        lambda: model.load_state_dict({"a": rl.ones(9)}),
    ):
        try:  # noqa: SIM105
            fail()
        except (RuntimeError, IndexError):
            pass
    assert memory.stats().live_bytes == before


def test_no_leaks_lists_survivors_by_size_and_names_the_graph():
    weight, kept = rl.ones(500, requires_grad=True), []
    with pytest.raises(memory.LeakError) as caught, memory.no_leaks():
        kept.append(rl.zeros(3, 4))
        kept.append(weight.exp().sum())
        rl.ones(10**4)
    small, graph = here(-3), here(-2)
    heading, first, second, third = str(caught.value).splitlines()
    assert "2.0 KiB in all" in heading
    assert "float32[500]" in first and "saved by ExpBackward0, and held by the graph of a tensor of shape []" in first
    assert first.count(graph) == 2
    assert "48 bytes in 1 x float32[3, 4]" in second and second.endswith(small)
    assert "4 bytes" in third and "graph" not in third


def test_no_leaks_sees_cycles_and_arrays_but_not_lasting_state_or_other_errors():
    with pytest.raises(memory.LeakError), memory.no_leaks():
        cycle = [rl.ones(1)]
        cycle.append(cycle)
        del cycle
    with pytest.raises(memory.LeakError), memory.no_leaks():
        array = rl.ones(1).numpy()
    free_leaf = rl.ones(2, requires_grad=True)
    with memory.no_leaks():
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        optimizer = rl.optim.Adam(model.parameters())
        model(rl.randn(4, 2) * free_leaf).sum().backward()
        optimizer.step()
    with pytest.raises(KeyError), memory.no_leaks():
        raise KeyError(rl.from_numpy(array) * 2)


def test_the_pytest_fixture_fails_only_the_leaking_test(tmp_path):
    (tmp_path / "test_user.py").write_text(
        "import rushlight as rl\nkept = []\n"
        "def test_clean(no_leaks):\n    x = rl.ones(3)\n"
        "def test_leaky(no_leaks):\n    kept.append(rl.ones(3))\n"
    )
    output = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in output and "test_user.py:6" in output


@pytest.mark.parametrize("period", [1, 7])
def test_watch_warns_once_and_names_the_line(period):
    watcher, kept = memory.watch(), []
    with pytest.warns(memory.LeakWarning) as caught:
        for step in range(150):
            batch = rl.ones(100 + step * 37 % 50)
            if step % period == 0:
                kept.append(batch.repeat(2))
            watcher.step()
    assert len(caught) == 1 and here(-2) in str(caught[0].message) and here(-4) not in str(caught[0].message)


def test_watch_is_silent_when_only_the_shapes_grow():
    watcher = memory.watch()
    with warnings.catch_warnings(action="error"):
        for step in range(200):
            batch = rl.ones(min(step, 100) + 1)
            watcher.step()
    assert len(batch) == 101


def test_a_limit_raises_an_error_that_a_smaller_batch_gets_past():
    model, ballast = nn.Sequential(nn.Linear(64, 512), nn.Tanh()), rl.zeros(777, 1000)
    memory.set_limit(memory.stats().live_bytes + 4 * 2**20)
    batch, messages = 8192, []
    try:
        while True:
            try:
                model(rl.ones(batch, 64)).sum().backward()
                break
            except rl.OutOfMemoryError as error:
                messages.append(str(error))
                batch //= 2
    finally:
        memory.set_limit(None)
    assert 128 <= batch < 2048 and str(8192 * 512 * 4) in messages[0] and f"float32{list(ballast.shape)}" in messages[0]
    with pytest.raises(ValueError, match="-1"):
        memory.set_limit(-1)


@pytest.mark.parametrize("add_first", [False, True])
def test_adding_up_losses_with_their_graphs_gets_one_warning(add_first):
    model, total = nn.Linear(2, 1), 0
    with pytest.warns(memory.LeakWarning, match=r"loss\.item\(\)") as caught:
        for _ in range(100):
            loss = model(rl.ones(2)).sum()
            if not add_first:
                loss.backward()
            total += loss * 32 / 4
            if add_first:
                loss.backward()
    assert len(caught) == 1 and f"{Path(caught[0].filename).name}:{caught[0].lineno}" == here(-3)


def test_correct_programs_get_no_warning():
    cell, critic = nn.RNNCell(2, 2), nn.Linear(2, 1)
    with warnings.catch_warnings(action="error"):
        state, total = rl.zeros(2), 0
        for _ in range(200):  # a long unroll with summed losses, while another model trains
            state = cell(rl.ones(2), state)
            total += state.sum()
            critic(state.detach()).backward()
        total.backward()
        weight = critic.weight
        for _ in range(50):  # learning to learn
            weight = weight - rl.autograd.grad((weight**2).sum(), weight, create_graph=True)[0] * 0.1
        weight.sum().backward()
        shared = critic.weight.t()
        for _ in range(100):
            (shared * 2).sum().backward()


def test_the_example_finds_the_leak_and_mends_it():
    done = subprocess.run([sys.executable, ROOT / "examples" / "find_a_leak.py"], capture_output=True, text=True)
    assert "live memory keeps rising" in done.stderr and "held by the graph" in done.stdout
    assert done.stdout.endswith("grown by 0 bytes\n")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_short_soak():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks" / "soak.py", "--steps", "5000"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
