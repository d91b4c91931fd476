"""What the optimizers promise beyond PyTorch's behaviour: steps that fail cleanly, sparse cost, and prompt freeing."""

import gc
import math

import pytest

import rushlight as rl
from rushlight import memory
from rushlight.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

pytestmark = pytest.mark.any_device

DENSE = [("SGD", {"momentum": 0.9})] + [
    (name, {}) for name in ("Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Adadelta", "Adagrad", "RMSprop")
]
DENSE += [(name, {}) for name in ("ASGD", "Rprop", "Adafactor", "Muon")]
SPARSE = [("SGD", {}), ("SGD", {"momentum": 0.9}), ("Adagrad", {}), ("SparseAdam", {})]


def backward(params, sparse=False):
    for param in params:
        param.grad = None
        rl.nn.functional.embedding(rl.tensor([1, 3, 1]), param, sparse=sparse).sin().sum().backward()


def tables(count=2, rows=6, dtype=rl.float32):
    return [rl.full((rows, 4), 0.5, dtype=dtype, requires_grad=True) for _ in range(count)]


def frozen(value):
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    if isinstance(value, list):
        return [frozen(item) for item in value]
    return value.detach().to_dense().tolist() if isinstance(value, rl.Tensor) else value


@pytest.mark.parametrize("good_steps", [0, 2])
@pytest.mark.parametrize(
    ("name", "options", "sparse"), [(*c, False) for c in DENSE] + [(*c, True) for c in SPARSE], ids=str
)
def test_a_failed_step_changes_nothing(name, options, sparse, good_steps):
    params = tables()
    optimizer = getattr(rl.optim, name)([{"params": param} for param in params], **options)
    for _ in range(good_steps):
        backward(params, sparse)
        optimizer.step()
    backward(params, sparse)
    params[1].data = rl.ones(7, 4)
    before = frozen([params, optimizer.state_dict()])
    with pytest.raises(RuntimeError, match="does not fit"):
        optimizer.step()
    assert frozen([params, optimizer.state_dict()]) == before


@pytest.mark.parametrize("line_search", [None, "strong_wolfe"])
def test_lbfgs_is_put_back_when_its_closure_raises(line_search):
    (param,) = params = tables(1)
    optimizer = rl.optim.LBFGS(params, lr=0.1, max_iter=4, line_search_fn=line_search)
    calls_left = math.inf

    def closure():
        nonlocal calls_left
        if (calls_left := calls_left - 1) < 0:
            raise KeyboardInterrupt
        optimizer.zero_grad()
        loss = ((param - rl.arange(4)) ** 4).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    before, calls_left = frozen([params, optimizer.state_dict()]), 3
    with pytest.raises(KeyboardInterrupt):
        optimizer.step(closure)
    assert frozen([params, optimizer.state_dict()]) == before


def test_the_line_search_backs_away_from_a_loss_that_is_not_a_number():
    x = rl.tensor([2.0], requires_grad=True)
    optimizer = rl.optim.LBFGS([x], lr=100, max_eval=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (x - x.log()).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-2)


@pytest.mark.parametrize(("name", "options"), SPARSE, ids=str)
def test_a_sparse_step_touches_only_its_rows_and_makes_nothing_of_the_tables_size(name, options, device):
    (table,) = params = tables(1, rows=100_000)
    optimizer = getattr(rl.optim, name)(params, **options)
    backward(params, sparse=True)
    optimizer.step()
    memory.reset_peak(device)
    optimizer.step()
    stats = memory.stats(device)
    assert stats["peak_bytes"] - stats["live_bytes"] < 10_000
    assert (table != 0.5).any(1).nonzero().tolist() == [[1], [3]]


@pytest.mark.parametrize(("name", "options"), DENSE, ids=str)
def test_state_follows_the_parameters_dtype_but_counts_do_not(name, options):
    wide, narrow = tables(1), tables(1, dtype=rl.bfloat16)
    source, target = (getattr(rl.optim, name)(params, **options) for params in (wide, narrow))
    backward(wide + narrow)
    source.step()
    before = frozen(source.state_dict())
    target.load_state_dict(source.state_dict())
    target.step()
    for value in target.state[narrow[0]].values():
        assert value.dtype == (rl.bfloat16 if value.ndim else rl.float32)
    assert frozen(source.state_dict()) == before


def test_a_step_invalidates_a_graph_that_saved_the_weights():
    for sparse, name in ((False, "Adam"), (True, "SGD"), (True, "SparseAdam")):
        params = tables(1)
        backward(params, sparse)
        loss = (params[0] ** 2).sum()
        getattr(rl.optim, name)(params).step()
        with pytest.raises(RuntimeError, match=r"in.?place"):
            loss.backward()


def test_hooks_run_once_around_a_subclass_that_calls_its_parent():
    class Logged(rl.optim.SGD):
        def step(self, closure=None):
            log.append("step")
            return super().step(closure)

    log, optimizer = [], Logged(tables())
    optimizer.register_step_pre_hook(lambda *_: log.append("own before"))
    optimizer.register_step_post_hook(lambda *_: log.append("own after"))
    before = register_optimizer_step_pre_hook(lambda *_: log.append("before"))
    with before, register_optimizer_step_post_hook(lambda *_: log.append("after")):
        optimizer.step()
    rl.optim.SGD(tables()).step()
    assert log == ["before", "own before", "step", "own after", "after"]


def test_a_differentiable_step_refuses_what_it_cannot_record():
    leaf = rl.ones(2, requires_grad=True)
    leaf.grad = rl.ones(2)
    with pytest.raises(RuntimeError, match="leaf"):
        rl.optim.Adam([leaf], differentiable=True).step()
    with pytest.raises(NotImplementedError, match="the option lr"):
        rl.optim.SGD([leaf.clone()], lr=rl.tensor(0.1, requires_grad=True), differentiable=True).step()
    assert leaf.tolist() == [1, 1]


def train_with_everything(name, options):
    params = tables()
    optimizer = getattr(rl.optim, name)(params, **options)
    optimizer.register_step_post_hook(lambda *_: None)
    schedules = rl.optim.lr_scheduler
    parts = [schedules.LinearLR(optimizer), schedules.CyclicLR(optimizer, 0.1, 0.2, cycle_momentum=False)]
    scheduler = schedules.SequentialLR(optimizer, parts, [2])
    for _ in range(3):
        optimizer.step(lambda: backward(params, name == "SparseAdam") or 1.0)
        scheduler.step()
    optimizer.load_state_dict(optimizer.state_dict())


def sample_with_caches():
    distributions = rl.distributions
    shape = rl.ones(50, requires_grad=True)
    transform = distributions.ComposeTransform(
        [distributions.TanhTransform(), distributions.AffineTransform(0, shape)], 1
    )
    squashed = distributions.TransformedDistribution(distributions.Gamma(shape, 2.0), [transform.inv.inv])
    squashed.log_prob(squashed.rsample()).sum().backward()
    distributions.Categorical(logits=shape).entropy().backward()


@pytest.mark.parametrize("case", [*DENSE, ("SparseAdam", {}), ("LBFGS", {}), None], ids=str)
def test_everything_is_freed_without_the_collector(case, device):
    gc.disable()
    try:
        before = memory.stats(device)["live_bytes"]
        train_with_everything(*case) if case else sample_with_caches()
        assert memory.stats(device)["live_bytes"] == before
    finally:
        gc.enable()
