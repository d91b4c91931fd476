"""Random programs full of views and writes compute the same after the optimiser, and a damaged graph gets an error."""

import json
import random

import pytest

import rushlight as torch
from rushlight import _C
from rushlight.jit._optimize import optimized
from rushlight.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::rushlight.jit.TracerWarning")


def write_part(a, b):
    a[:, 1:3] = b[:, :2] * 0.5
    return a


def operations():
    """Each takes two tensors of shape `(batch, side, side, side)`, and gives one."""
    filters, matrices, vector = torch.randn(4, 4, 3, 3) / 6, torch.randn(3, 4, 4) / 2, torch.rand(4) + 0.5
    return [
        lambda a, b: F.conv2d(a, filters, vector, padding=1),
        lambda a, b: F.conv2d(a, matrices[0, :, :, None, None]),
        lambda a, b: F.linear(a, matrices[1], vector),
        lambda a, b: a @ matrices[2],
        lambda a, b: F.batch_norm(a, vector, vector, vector),
        lambda a, b: F.max_pool2d(a, 3, 1, 1),
        lambda a, b: (a @ b.mT * 0.2).softmax(-1) @ b,
        lambda a, b: a * torch.rsqrt(a.pow(2).mean(-1, keepdim=True) + 0.1) * vector,
        lambda a, b: a * a.sigmoid(),
        lambda a, b: a + b,
        lambda a, b: a * vector[:, None, None],
        lambda a, b: a.relu(),
        lambda a, b: a.clone(),
        lambda a, b: torch.ones_like(a),
        lambda a, b: a.contiguous(),
        lambda a, b: a.contiguous(memory_format=torch.channels_last),
        lambda a, b: a.float(),
        lambda a, b: F.dropout(a, training=False),
        lambda a, b: a.transpose(1, 3),
        lambda a, b: a.permute(0, 2, 3, 1),
        lambda a, b: a.reshape(a.size(0), -1).view(-1, 4, 4, 4),
        lambda a, b: a.relu_(),
        lambda a, b: a.add_(b.tanh()),
        lambda a, b: a.mul_(0.5),
        lambda a, b: F.hardswish(a, inplace=True),
        write_part,
    ]


def program(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    choices = operations()
    # Mostly the latest value, so that there are chains to fuse.
    pick = lambda count: count - 1 if rng.random() < 0.7 else rng.randrange(count)  # noqa: E731
    steps = [(rng.choice(choices), pick(count), rng.randrange(count)) for count in range(1, rng.randrange(3, 14))]
    kept = rng.randrange(len(steps) + 1)

    def run(x):
        values = [x * 1]
        for operation, first, second in steps:
            values.append(operation(values[first], values[second]))
        return values[-1], values[kept]

    return run


@pytest.mark.parametrize("first", range(0, 400, 100))
@torch.no_grad()
def test_random_programs(first):
    for seed in range(first, first + 100):
        run = program(seed)
        traced = torch.jit.trace(run, torch.randn(2, 4, 4, 4), check_trace=False)
        for model in (optimized(traced, False), optimized(traced, True)):
            for batch in (2, 3, 3):
                x = torch.randn(batch, 4, 4, 4)
                torch.testing.assert_close(model(x), run(x), atol=1e-3, rtol=1e-3, msg=f"seed {seed}")


def mutate(graph, rng):
    step, other = rng.choice(graph["steps"]), rng.choice(graph["steps"])
    field = rng.choice(["op", "results", "args", "args", "args"])
    if field != "args":
        step[field] = other[field]
    elif step["args"] and other["args"]:
        values = [*other["args"].values(), None, 0, -1, 2**31, [], [0], [1, 2, 3], "inf", f"%{rng.randrange(8)}"]
        step["args"][rng.choice(list(step["args"]))] = rng.choice(values)


@torch.no_grad()
def test_damaged_graphs_are_refused_or_run():
    outcomes, x = set(), torch.randn(2, 4, 4, 4)
    for seed in range(60):
        rng, traced = random.Random(seed), torch.jit.trace(program(seed), x, check_trace=False)
        for model in (traced, optimized(traced, True)._unpacked()):
            for _ in range(8):
                graph = json.loads(model._trace.native.source)
                mutate(graph, rng)
                try:
                    native, state, _ = _C.Model(json.dumps(graph)).optimized(list(model._weights()), True, None, [])
                    outcomes.update(len(native.run(state, [x], "cpu")) for _ in range(2))
                except (ValueError, RuntimeError, TypeError, IndexError, MemoryError):
                    outcomes.add("refused")
    assert outcomes == {2, "refused"}
