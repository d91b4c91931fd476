"""Memory goes with its last reference, with the collector off."""

import gc
import sys
import weakref

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn
from rushlight.utils.checkpoint import checkpoint

pytestmark = pytest.mark.any_device


def live_bytes():
    return rl.memory.stats(rl.get_default_device()).live_bytes


class Square(rl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.result = x * x
        ctx.save_for_backward(x, ctx.result)
        return ctx.result

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0] * grad


def residual(layer, y):
    y += layer(y)


def residual_through_a_view(layer, y):
    view = y[1:]
    view += layer(view)


def second_order(layer, y):
    layer(y).tanh().sum().backward(create_graph=True)


def retained(layer, y):
    y.retain_grad()
    y.exp().sum().backward(create_graph=True)


def custom(layer, y):
    Square.apply(layer(y)).sum().backward(retain_graph=True)


def checkpointed(layer, y):
    checkpoint(lambda value: layer(value).tanh(), y).sum().backward(retain_graph=True)


def failing(layer, y):
    z = layer(y).exp()
    z.add_(1)
    try:
        z.sum().backward()
    except RuntimeError:
        return
    raise AssertionError("the change went unnoticed")


@pytest.mark.parametrize(
    "use", [residual, residual_through_a_view, second_order, retained, custom, checkpointed, failing]
)
def test_a_dropped_graph_frees_everything(use, no_collector):
    before = live_bytes()
    layer = nn.Linear(16, 16)
    use(layer, layer(rl.ones(4, 16)))
    assert live_bytes() > before
    del layer
    assert live_bytes() == before


def test_backward_frees_saved_values_while_the_result_lives(no_collector):
    x = rl.ones(1000, requires_grad=True)
    before = live_bytes()
    loss = x.exp().sin().sum()
    assert live_bytes() == before + 4000 + 4
    loss.backward()
    x.grad = None
    assert live_bytes() == before + 4


@pytest.mark.cpu_only
def test_numpy_and_dlpack_keep_memory_exactly_as_long_as_they_need_it(no_collector):
    before = live_bytes()
    array, capsule = rl.ones(100)[50:].numpy(), rl.to_dlpack(rl.ones(10))
    assert live_bytes() == before + 440 and array.sum() == 50
    del array, capsule
    assert live_bytes() == before

    array = np.ones(100_000)
    alive = weakref.ref(array)
    weight = rl.ones(100_000, dtype=rl.float64, requires_grad=True)
    loss = (rl.from_numpy(array) * weight).sum()
    del array
    assert alive() is not None
    loss.backward()
    assert alive() is None


def test_the_collector_breaks_a_cycle_that_the_user_closes_with_a_hook(no_collector):
    def make_cycles():
        x = rl.ones(100, requires_grad=True)
        y = x * 2
        unused = rl.ones(100, requires_grad=True)
        unused.register_hook(lambda grad: grad * unused)
        y.register_hook(lambda grad: grad * y)

    before = live_bytes()
    make_cycles()
    gc.collect()
    assert live_bytes() == before


def test_an_impossible_allocation_is_an_error_to_catch():
    with pytest.raises(rl.OutOfMemoryError, match="empty"):
        rl.empty(2**50)
    with pytest.raises(RuntimeError, match="overflows"):
        rl.zeros(2**40, 2**40)
    assert rl.ones(3).sum() == 3


@pytest.mark.cpu_only
@pytest.mark.skipif(sys.platform != "linux", reason="reads resident memory from /proc")
def test_resident_memory_is_flat_over_2000_steps(run_python):
    output = run_python("""
        import gc, os
        import rushlight as rl
        from rushlight import nn

        gc.disable()
        features = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()
        model = nn.Sequential(*features, nn.Linear(1352, 10))
        optimizer = rl.optim.Adam(model.parameters())
        for step in range(2000):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(rl.randn(16, 1, 28, 28)), rl.randint(10, (16,))).backward()
            optimizer.step()
            if step in (20, 1999):
                with open("/proc/self/statm") as numbers:
                    print(int(numbers.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    """)
    early, late = map(int, output.split())
    assert late - early < 256 * 1024


@pytest.mark.cpu_only
def test_the_collector_may_run_while_a_tensor_is_being_made(run_python):
    run_python("""
        import gc
        import rushlight as rl
        gc.set_threshold(1)
        x = rl.ones(1)
        assert len([(x + x, rl.nn.Parameter(x), rl.Tensor(2)) for _ in range(2000)]) == 2000
    """)
