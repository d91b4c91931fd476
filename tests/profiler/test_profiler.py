import gzip
import json

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.profiler import profile, record_function, schedule, tensorboard_trace_handler


def step(model):
    model(rl.ones(16, 8)).sum().backward()


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(8, 32), nn.Sequential(nn.Tanh(), nn.Linear(32, 4)))


def test_operations_and_backward_nodes_are_counted_with_their_memory(model, no_collector):
    with profile(record_shapes=True) as recorded:
        step(model)
        with record_function("again"):
            step(model)
    step(model)
    rows = {row.key: row for row in recorded.key_averages()}
    assert [rows[name].count for name in ("linear", "tanh", "TanhBackward0", "again")] == [4, 2, 2, 1]
    assert rows["tanh"].cpu_memory_usage == 2 * 16 * 32 * 4
    outermost = [event for event in recorded.events() if event.name == "again"]
    assert rows["again"].self_cpu_time_total < rows["again"].cpu_time_total == outermost[0].cpu_time_total
    shapes = [row.input_shapes for row in recorded.key_averages(group_by_input_shape=True) if row.key == "linear"]
    assert shapes == [[[16, 8], [32, 8], [32]], [[16, 32], [4, 32], [4]]]
    assert len(recorded.key_averages().table(sort_by="cuda_time_total", row_limit=3).splitlines()) == 4
    with pytest.raises(ValueError, match="cannot sort by"):
        recorded.key_averages().table(sort_by="key")


def test_a_backward_node_counts_for_the_modules_that_made_it(model):
    with profile() as recorded:
        step(model)
    rows = {row.key: row for row in recorded.module_averages()}
    assert list(rows) == [
        "Sequential",
        "Sequential.0 (Linear)",
        "Sequential.1 (Sequential)",
        "Sequential.1.0 (Tanh)",
        "Sequential.1.1 (Linear)",
    ]
    (node,) = (event for event in recorded.events() if event.name == "TanhBackward0")
    whole, first, inner, tanh, last = rows.values()
    assert tanh.backward_time == pytest.approx(node.cpu_time_total)
    assert inner.backward_time == pytest.approx(tanh.backward_time + last.backward_time)
    assert whole.backward_time == pytest.approx(first.backward_time + inner.backward_time)
    assert "TanhBackward0" in str(recorded) and "Sequential.1.0 (Tanh)" in str(recorded)


def test_a_schedule_writes_one_trace_for_each_cycle(model, tmp_path):
    handler = tensorboard_trace_handler(tmp_path / "traces", use_gzip=True)
    with profile(schedule=schedule(wait=1, warmup=1, active=2, repeat=2), on_trace_ready=handler) as recorded:
        for number in range(12):
            with record_function(f'step "{number}"'):
                step(model)
            recorded.step()
    traces = [json.loads(gzip.decompress(path.read_bytes())) for path in sorted((tmp_path / "traces").iterdir())]
    labels = [[row["name"] for row in trace["traceEvents"] if row.get("cat") == "label"] for trace in traces]
    assert labels == [['step "2"', 'step "3"'], ['step "6"', 'step "7"']]


def test_an_error_ends_the_recording_and_nothing_is_kept_alive(model, no_collector):
    before = rl.memory.stats().live_bytes
    with pytest.raises(RuntimeError, match="linear"), profile() as recorded:
        with pytest.raises(RuntimeError, match="another profiler"), profile():
            pass
        model(rl.ones(3, 5))
    assert [event.name for event in recorded.events()][-3:] == ["Sequential", "Sequential.0 (Linear)", "linear"]
    assert rl.memory.stats().live_bytes == before
    with profile() as idle:
        pass
    assert idle.events() == []
