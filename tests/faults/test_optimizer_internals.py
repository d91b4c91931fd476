"""The private and the older names through which public code reaches optimizers, schedulers and mixed precision."""

import copy
import warnings

import pytest

import rushlight as rl
from rushlight import nn, optim


def one_weight(dtype=rl.float32):
    weight = nn.Parameter(rl.zeros(1, dtype=dtype))
    return weight, optim.SGD([weight], 1.0)


def test_the_tables_of_step_hooks_are_the_ones_in_use():
    (_, optimizer), calls = one_weight(), []
    optimizer._hooks = ["a subclass's own"]
    optimizer.register_step_post_hook(lambda *args: calls.append("after"))
    optimizer._optimizer_step_pre_hooks[0] = lambda *args: calls.append("before")
    optimizer.step()
    optimizer._optimizer_step_post_hooks.clear()
    optimizer.step()
    assert calls == ["before", "after", "before"]


def test_a_wrapper_can_say_that_it_has_stepped():
    _, optimizer = one_weight()
    scheduler, optimizer._opt_called = optim.lr_scheduler.StepLR(optimizer, 1), True
    with warnings.catch_warnings(action="error"):
        scheduler.step()
    assert scheduler._last_lr == [0.1] and scheduler._step_count == 2


def test_an_override_that_would_never_run_is_refused():
    with pytest.raises(NotImplementedError, match="_init_group"):
        type("Changed", (optim.Adam,), {"_init_group": lambda *args: None})


def test_plateau_goes_through_its_private_methods():
    cuts = []

    class Noting(optim.lr_scheduler.ReduceLROnPlateau):
        def _reduce_lr(self, epoch):
            cuts.append(epoch)

    scheduler = Noting(one_weight()[1], patience=0)
    scheduler.step(1)
    scheduler.step(2)
    scheduler._reset()
    scheduler.step(3)
    assert cuts == [2]


def test_the_scale_is_a_tensor_that_can_be_written():
    (weight, optimizer), scaler = one_weight(), rl.amp.GradScaler("cpu", 4.0)
    assert scaler._scale is None
    scaler.scale(weight.sum())
    scaler._scale.clamp_(min=16)
    scaler.scale(weight.sum()).backward()
    assert weight.grad.item() == 16
    scaler.step(optimizer)
    assert [flag.item() for flag in scaler._found_inf_per_device(optimizer).values()] == [0]
    scaler._scale = rl.tensor(2.0)
    scaler.update()
    assert weight.item() == -1 and scaler._growth_tracker.item() == 1
    assert copy.deepcopy(scaler).state_dict() == scaler.state_dict() and scaler.get_scale() == 2


def test_unscaling_can_be_patched_to_allow_float16():
    (weight, optimizer), scaler = one_weight(rl.float16), rl.amp.GradScaler("cpu", 4.0)
    unscale = scaler._unscale_grads_
    scaler._unscale_grads_ = lambda optimizer, inverse, found, allowed: unscale(optimizer, inverse, found, True)
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    assert weight.item() == -1


def test_older_names_for_autocast():
    with rl.cpu.amp.autocast():
        assert rl.is_autocast_cpu_enabled() and rl.get_autocast_cpu_dtype() == rl.bfloat16
        rl.set_autocast_cpu_dtype(rl.float16)
        assert (rl.ones(1, 1) @ rl.ones(1, 1)).dtype == rl.float16
    rl.set_autocast_enabled(False)
    assert not rl.is_autocast_cpu_enabled() and rl.get_autocast_gpu_dtype() == rl.float16
