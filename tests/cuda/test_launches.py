"""How many kernels a step launches. The models have their full size, on a simulator that counts and runs nothing."""

import json
import os
import subprocess
import sys

import pytest

import rushlight as rl
import workloads
from simulator_counters import SIMULATED, counting

pytestmark = pytest.mark.skipif(not SIMULATED, reason="needs the simulator's counters")


def launches(work):
    """Kernels and cuBLAS's products, once any state has been made."""
    work()
    with counting("launches", "products", "synchronizations") as counts:
        work()
    return counts


def count_resnet50():
    with rl.device("cuda"):
        model, images, labels = workloads.resnet(rl, (3, 4, 6, 3), True), rl.empty(64, 3, 224, 224), rl.zeros(64).long()
    optimizer, scaler = rl.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), rl.amp.GradScaler()
    counts = {"step": launches(workloads.training(model, optimizer, rl.nn.functional.cross_entropy, images, labels))}
    counts["clip"] = launches(lambda: rl.nn.utils.clip_grad_norm_(model.parameters(), 1.0))
    counts["clip by value"] = launches(lambda: rl.nn.utils.clip_grad_value_(model.parameters(), 1.0))
    scaler.scale(images[0, 0, 0, 0])
    counts["scaler"] = launches(lambda: (scaler.step(optimizer), scaler.update()))
    return counts


def count_gpt():
    rl.set_default_device("cuda")
    workloads.seeded = lambda _, model: model
    step = workloads.gpt(rl, batch=8, length=1024, width=768, heads=12, depth=6, vocabulary=16384)
    return {"gpt": launches(rl.autocast("cuda", rl.float16)(step))}


@pytest.fixture(scope="module")
def counts():
    settings = {"RUSHLIGHT_SIM_DRY": "1", "RUSHLIGHT_SIM_MEMORY_MB": "40000", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, env=os.environ | settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("work", "most"), [("step", 800), ("clip", 10), ("clip by value", 2), ("scaler", 10), ("gpt", 470)]
)
def test_launches_are_few(counts, work, most):
    assert 0 < counts[work]["launches"] <= most


def test_clipping_never_waits(counts):
    assert counts["clip"]["synchronizations"] == 0


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda a, b: rl._foreach_add_(a, b, alpha=0.5), 1),
        (lambda a, b: rl._foreach_mul(a, b[0][0]), 1),
        (lambda a, b: rl._foreach_div_(a, [2.0] * len(a)), 1),
        (lambda a, b: rl._foreach_lerp_(a, b, 0.1), 1),
        (lambda a, b: rl._foreach_addcdiv_(a, b, b, 0.1), 1),
        (lambda a, b: rl._foreach_sqrt(a), 1),
        (lambda a, b: rl._foreach_copy_(a, b), 1),
        (lambda a, b: rl._foreach_zero_(a), 1),
        (lambda a, b: rl.stack(rl._foreach_norm(a)), 3),
    ],
)
def test_a_list_takes_as_few_launches_as_one_tensor(call, expected):
    a, b = ([rl.ones(size, device="cuda") for size in range(1, 40)] for _ in range(2))
    assert launches(lambda: call(a, b))["launches"] == expected


def test_a_bias_is_not_copied():
    layer, x = rl.nn.Linear(16, 8, device="cuda"), rl.ones(3, 4, 16, device="cuda")
    assert launches(lambda: layer(x)) == {"launches": 0, "products": 1, "synchronizations": 0}


def test_heads_are_not_copied():
    whole = [rl.ones(2, 2, 64, 64, device="cuda", requires_grad=True) for _ in range(3)]
    split = [rl.ones(2, 64, 2, 64, device="cuda").transpose(1, 2).requires_grad_() for _ in range(3)]

    def both_passes(inputs):
        y = rl.nn.functional.scaled_dot_product_attention(*inputs)
        rl.autograd.grad(y, inputs, y.detach())

    assert launches(lambda: both_passes(split)) == launches(lambda: both_passes(whole))


if __name__ == "__main__":
    print(json.dumps(count_resnet50() | count_gpt()))
