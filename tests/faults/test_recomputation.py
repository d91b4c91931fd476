"""Activation checkpoints, and keeping saved tensors on the CPU."""

import warnings
from contextlib import contextmanager

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.testing import assert_close
from rushlight.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


def leaf(*shape):
    return rl.randn(*shape, requires_grad=True)


@pytest.mark.parametrize("second", [lambda x: x.double().sin(), lambda x: x[:2].sin(), lambda x: x + 1])
def test_a_recomputation_that_differs_is_refused(second):
    runs = iter([rl.sin, second])
    out = checkpoint(lambda x: next(runs)(x), leaf(5), use_reentrant=False)
    with pytest.raises(CheckpointError):
        out.sum().backward()


def test_reentrant_checkpoint_runs_its_first_pass_without_grad():
    modes = []

    def block(x, factor):
        modes.append(rl.is_grad_enabled())
        return x * factor, "label", x.argmax()

    x = leaf(3)
    checkpoint(block, x, 2, use_reentrant=True)[0].sum().backward()
    assert modes == [False, True] and x.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("reentrant", [True, False])
def test_gradients_equal_those_of_a_plain_run(reentrant):
    model, x, results = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 1)), leaf(8, 4), []
    for run in (model, lambda x: checkpoint_sequential(model, 2, x, use_reentrant=reentrant)):
        rl.manual_seed(0)
        model.zero_grad()
        x.grad = None
        with rl.autocast("cpu"):
            loss = run(x).sum()
        loss.backward()
        results.append([x.grad, *(each.grad for each in model.parameters()), rl.rand(1)])
    assert_close(*results)


def test_reentrant_checkpoint_reports_what_it_cannot_do():
    layer, x = nn.Linear(2, 2), leaf(2)
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        rl.autograd.grad(checkpoint(layer, x, use_reentrant=True).sum(), x)
    assert layer.weight.grad is None
    with pytest.warns(UserWarning, match="inside it get no gradient"):
        checkpoint(layer, x.detach(), use_reentrant=True)
    with pytest.raises(ValueError, match="keyword"):
        checkpoint(layer, input=x, use_reentrant=True)
    with warnings.catch_warnings(action="error"), rl.no_grad():
        checkpoint(layer, x.detach(), use_reentrant=True)


@pytest.mark.parametrize("early_stop", [True, False])
def test_each_run_has_its_context_and_the_second_may_stop_early(early_stop):
    log = []

    @contextmanager
    def noting(name):
        log.append(name)
        yield

    @checkpoint(use_reentrant=False, context_fn=lambda: (noting("first"), noting("second")), early_stop=early_stop)
    def square(x):
        y = x * x
        log.append("end")
        return y

    x = leaf(1)
    square(x).backward()
    assert log == ["first", "end", "second"] + ["end"] * (not early_stop)
    assert_close(x.grad, 2 * x)


@pytest.mark.parametrize("pin_memory", [False, True])
def test_save_on_cpu(pin_memory):
    x = leaf(3)
    with rl.autograd.graph.save_on_cpu(pin_memory):
        y = x.sin().exp()
    y.sum().backward()
    assert_close(x.grad, y * x.cos())
