"""Autocast regions and loss scaling against PyTorch."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import rushlight as rl
from tests.parity.optim_helpers import assert_agree, assert_both_raise, weights


def state(library):
    square = library.ones(2, 2)
    return library.is_autocast_enabled("cpu"), str(library.get_autocast_dtype("cpu")), str((square @ square).dtype)


def test_regions_nest_unwind_and_keep_to_their_thread():
    def run(library):
        log = [state(library), library.autocast("cpu", dtype=library.float16)(state)(library), state(library)]
        with pytest.raises(KeyError), library.amp.autocast("cpu", library.float16):
            with library.autocast("cpu", enabled=False):
                log.append(state(library))
                with library.autocast("cpu"):
                    log.append(state(library))
            with ThreadPoolExecutor(1) as pool:
                log += [pool.submit(state, library).result(), state(library)]
            raise KeyError
        with pytest.warns(UserWarning), library.autocast("cpu", library.float64):
            log.append(state(library))
        return log, state(library)

    assert_agree(run)


def test_a_decorated_function_may_call_itself():
    @rl.autocast("cpu")
    def recurse(depth):
        return [*(recurse(depth - 1) if depth else []), rl.is_autocast_enabled("cpu")]

    assert recurse(2) == [True] * 3
    assert not rl.is_autocast_enabled("cpu")


def test_a_step_under_autocast_gives_float32_losses_and_gradients():
    def run(library):
        table = weights(library, "float32")[0]
        with library.autocast("cpu"):
            hidden = library.nn.functional.linear(table, table).tanh()
            loss = library.nn.functional.mse_loss(hidden, library.ones(5, 5))
        loss.backward()
        return hidden, loss, table.grad

    assert_agree(run, rtol=0.03, atol=0.01)


@pytest.mark.parametrize("cast", [False, True])
def test_custom_functions_repeat_the_forward_state(cast):
    def run(library):
        log = []

        class Square(library.autograd.Function):
            @staticmethod
            @library.amp.custom_fwd(device_type="cpu", cast_inputs=library.float32 if cast else None)
            def forward(ctx, x):
                log.append((state(library), str(x.dtype)))
                return x @ x

            @staticmethod
            @library.amp.custom_bwd(device_type="cpu")
            def backward(ctx, grad):
                log.append(state(library))
                return grad

        for enabled in (True, False):
            with library.autocast("cpu", library.float16, enabled):
                result = Square.apply(library.ones(2, 2, dtype=library.float16, requires_grad=True))
            result.sum().backward()
        return log

    assert_agree(run)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("enabled", [False, True])
def test_scaled_training_with_overflows_and_a_resume(sparse, enabled):
    def run(library):
        table, bias, _ = weights(library, "float32")
        optimizers = [library.optim.SGD([table], lr=0.1), library.optim.Adam([bias])]
        scaler, log = library.amp.GradScaler("cpu", 1000.0, 3.0, 0.3, 3, enabled), []
        for step in range(14):
            spoiled = {4: float("inf"), 5: float("nan"), 10: -float("inf")}.get(step if enabled else 0, 1)
            rows = library.nn.functional.embedding(library.tensor([step % 5, 1, 1]), table, sparse=sparse)
            for loss in scaler.scale([rows.sin().sum() * spoiled, bias.cos().sum()]):
                loss.backward()
            scaler.unscale_(optimizers[1])
            log.append(bias.grad.clone())
            for optimizer in optimizers:
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update(64.0 if step == 12 else None)
            log.append((scaler.get_scale(), scaler.state_dict(), table.detach().clone()))
            if step == 7:
                saved, scaler = scaler.state_dict(), library.amp.GradScaler("cpu", enabled=enabled)
                scaler.load_state_dict(saved)
            elif step == 9:
                scaler = pickle.loads(pickle.dumps(scaler))
        return log, scaler.scale(library.tensor(2.0, dtype=library.float16))

    assert_agree(run, rtol=1e-5, atol=1e-6)


MISTAKES = {
    "unscaled twice": lambda lib, s, o: (s.unscale_(o), s.unscale_(o)),
    "stepped twice": lambda lib, s, o: (s.step(o), s.step(o)),
    "unscaled after the step": lambda lib, s, o: (s.step(o), s.unscale_(o)),
    "closure": lambda lib, s, o: s.step(o, closure=lambda: 0),
    "update alone": lambda lib, s, o: s.update(),
    "no gradients": lambda lib, s, o: (o.zero_grad(), s.step(o)),
    "loss not scaled": lambda lib, s, o: lib.amp.GradScaler("cpu").step(o),
    "empty state": lambda lib, s, o: s.load_state_dict({}),
    "a number": lambda lib, s, o: s.scale(1.0),
    "no growth": lambda lib, s, o: lib.amp.GradScaler("cpu", growth_factor=1.0),
    "unknown device": lambda lib, s, o: lib.autocast("abacus"),
    "device object": lambda lib, s, o: lib.autocast(lib.device("cpu")),
    "float16 gradients": lambda lib, s, o: s.step(o),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_raise_pytorchs_exception(mistake):
    def run(library):
        params = weights(library, "float16" if "float16" in mistake else "float32")
        scaler = library.amp.GradScaler("cpu", 2.0)
        scaler.scale(params[0].sum()).backward()
        MISTAKES[mistake](library, scaler, library.optim.SGD(params))

    assert_both_raise(run)
