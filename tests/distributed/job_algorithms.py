"""Futures, communication hooks, Join and ZeroRedundancyOptimizer, against one process that sees every rank's batch."""

import copy
import gc
import threading
import weakref
from contextlib import nullcontext

import job
from job import raises

import rushlight as rl
import rushlight.distributed as dist
from rushlight import nn
from rushlight.distributed.algorithms import Join, Joinable, JoinHook
from rushlight.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from rushlight.distributed.optim import ZeroRedundancyOptimizer
from rushlight.nn.parallel import DistributedDataParallel as DDP

rank, size, device = job.join()
gc.disable()
STEPS = [1, 4, 2][:size]


def loss(model, owner, step):
    x = rl.randn(5, 4, generator=rl.Generator().manual_seed(100 * step + owner)).to(device)
    return model(x).square().mean()


def twins():
    rl.manual_seed(0)
    plain = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).to(device)
    return DDP(copy.deepcopy(plain), bucket_cap_mb=1e-4), plain


def same_weights(model, plain, tolerance=1e-5):
    rl.testing.assert_close(list(model.parameters()), list(plain.parameters()), atol=tolerance, rtol=0)


def gradients(model, steps=3):
    for step in range(steps):
        model.zero_grad()
        loss(model, rank, step).backward()
    return [parameter.grad for parameter in model.parameters()]


def hooked(hook, state=None):
    model, _ = twins()
    model.register_comm_hook(state, hook)
    return model


def check_futures_of_work():
    x, called = rl.ones(2, device=device), threading.Event()
    future = dist.all_reduce(x, async_op=True).get_future()
    future.add_done_callback(lambda _: called.set())
    assert called.wait(60) and future.value()[0] is x
    again = dist.all_reduce(x, async_op=True).get_future()
    again = again.then(lambda _: dist.all_reduce(x, async_op=True).get_future().wait()[0])
    assert again.wait().tolist() == [size**3] * 2
    with raises(dist.DistBackendError, "different calls"):
        dist.all_reduce(rl.ones(1 + rank, device=device), async_op=True).get_future().then(lambda f: f.value()).wait()
    received = dist.irecv(rl.zeros(1, device=device), (rank - 1) % size)
    future = received.get_future()
    dist.send(rl.full((1,), float(rank), device=device), (rank + 1) % size)
    assert received.wait() and future.wait()[0].item() == (rank - 1) % size


def check_stock_hooks():
    expected = gradients(twins()[0])
    for hook, tolerance in [
        (default_hooks.allreduce_hook, 0 if device.type == "cpu" else 1e-6),
        (default_hooks.fp16_compress_hook, 1e-3),
        (default_hooks.bf16_compress_hook, 1e-2),
        (default_hooks.fp16_compress_wrapper(default_hooks.allreduce_hook), 1e-3),
    ]:
        found = gradients(hooked(hook))
        rl.testing.assert_close(found, expected, atol=tolerance, rtol=0)
        assert tolerance < 1e-3 or not rl.equal(found[0], expected[0])
    rl.testing.assert_close(gradients(hooked(debugging_hooks.noop_hook)), gradients(twins()[1]))


def check_a_hook_whose_callback_starts_another_collective():
    def hook(seen, bucket):
        assert [x.shape for x in bucket.gradients()] == [x.shape for x in bucket.parameters()]
        seen.append((bucket.index(), bucket.is_last()))
        result = rl.futures.Future()

        def again(done):
            result.set_result(dist.all_reduce(done.value()[0] / size**2, async_op=True).get_future().wait()[0])

        dist.all_reduce(bucket.buffer(), async_op=True).get_future().add_done_callback(again)
        return result

    model = hooked(hook, seen := [])
    rl.testing.assert_close(gradients(model), gradients(twins()[0]))
    seen.clear()
    gradients(model, 1)
    assert len(seen) > 1 and seen == [(number, number == len(seen) - 1) for number in range(len(seen))]


def check_bad_hooks():
    with raises(RuntimeError, "only be called once"):
        hooked(default_hooks.allreduce_hook).register_comm_hook(None, default_hooks.allreduce_hook)
    with raises(TypeError, "must return a Future"):
        gradients(hooked(lambda _, bucket: bucket.buffer()))
    with raises(RuntimeError, "must hold a tensor like"):
        gradients(hooked(lambda *given: default_hooks.allreduce_hook(*given).then(lambda done: done.value()[1:])))
    with raises(RuntimeError, "ZeroDivisionError"):
        gradients(hooked(lambda *given: default_hooks.allreduce_hook(*given).then(lambda _: 1 / 0)))


def train_alone(plain, optimizer, divides_by_all=True, before_step=lambda *_: None):
    for step in range(max(STEPS)):
        owners = [owner for owner in range(size) if step < STEPS[owner]]
        for owner in owners:
            (loss(plain, owner, step) / (size if divides_by_all else len(owners))).backward()
        before_step(plain, optimizer)
        optimizer.step()
        optimizer.zero_grad()


def train_own_steps(model, optimizer, before_step=lambda *_: None):
    for step in range(STEPS[rank]):
        loss(model, rank, step).backward()
        before_step(model, optimizer)
        optimizer.step()
        optimizer.zero_grad()


def check_unequal_numbers_of_steps():
    for divides_by_all, hook in [(True, None), (False, None), (True, default_hooks.allreduce_hook)]:
        model, plain = twins()
        if hook:
            model.register_comm_hook(None, hook)
        for _ in range(2):
            with model.join(divide_by_initial_world_size=divides_by_all):
                train_own_steps(model, rl.optim.SGD(model.parameters(), 0.1))
            train_alone(plain, rl.optim.SGD(plain.parameters(), 0.1), divides_by_all)
            same_weights(model, plain)
        for owner in range(size):
            (loss(plain, owner, 0) / size).backward()
        rl.testing.assert_close(gradients(model, 1), [parameter.grad for parameter in plain.parameters()])


def check_join_with_buffers_accumulation_and_sparse_gradients():
    model = DDP(nn.Sequential(nn.Embedding(5, 3, sparse=True), nn.BatchNorm1d(3, affine=False)).to(device))
    plain, rows = copy.deepcopy(model.module), rl.tensor([0, 1, 3], device=device)
    with model.join(divide_by_initial_world_size=False):
        for step in range(2 * STEPS[rank]):
            with nullcontext() if step % 2 else model.no_sync():
                model(rows).pow(3).sum().backward()
            plain(rows).pow(3).sum().backward()
    assert model.module[1].num_batches_tracked.item() == 2 * max(STEPS)
    rl.testing.assert_close(
        model.module[0].weight.grad.to_dense(), plain[0].weight.grad.to_dense(), atol=1e-3, rtol=1e-4
    )


def check_early_termination():
    model, _ = twins()
    with raises(RuntimeError, "exhausted"), model.join(throw_on_early_termination=True):
        train_own_steps(model, rl.optim.SGD(model.parameters(), 0.1))
    gradients(model, 1)
    with raises(dist.DistBackendError, "different calls"), model.join():
        for _ in range(2 * (rank > 0)):
            loss(model, rank, 0)  # with no backward pass


def check_a_joinable_of_the_users():
    class Counter(Joinable, JoinHook):
        join_device, join_process_group = device, dist.group.WORLD
        total = 0

        def __call__(self):
            work = Join.notify_join_context(self)
            dist.all_reduce(count := rl.ones(1, device=device))
            assert work.wait() and work.result()[0].item() == count.item()
            self.total += count.item()

        def join_hook(self, **kwargs):
            return self

        def main_hook(self):
            dist.all_reduce(rl.zeros(1, device=device))

        def post_hook(self, is_last_joiner):
            self.was_last = is_last_joiner

    with Join([counter := Counter()]):
        for _ in range(STEPS[rank]):
            counter()
    assert counter.was_last == (rank == 1) and counter.total == sum(min(count, STEPS[rank]) for count in STEPS)


def groups(model):
    first, *rest = model.parameters()
    return [{"params": [first], "lr": 0.02}, {"params": rest}]


def check_sharded_state_gives_the_same_bits():
    (model, _), (whole, _) = twins(), twins()
    sharded = ZeroRedundancyOptimizer(groups(model)[:1], rl.optim.AdamW, lr=0.01)
    sharded.add_param_group(groups(model)[1])
    ordinary = rl.optim.AdamW(groups(whole), lr=0.01)

    def train(layers, optimizer):
        scheduler = rl.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5)
        for _ in range(2):
            gradients(layers, 1)
            optimizer.step()
            scheduler.step()

    train(model, sharded)
    train(whole, ordinary)
    same_weights(model, whole, 0)
    dist.all_reduce(count := rl.tensor(len(sharded.optim.state)))
    assert count.item() == 4 > len(sharded.optim.state)
    sharded.consolidate_state_dict(to=1)
    with nullcontext() if rank == 1 else raises(RuntimeError, "not been consolidated"):
        saved, expected = sharded.state_dict(), ordinary.state_dict()
        rl.testing.assert_close(saved["state"], expected["state"], atol=0, rtol=0, check_device=False)
        assert saved["param_groups"] == expected["param_groups"]
    sharded = ZeroRedundancyOptimizer(groups(model), rl.optim.AdamW, lr=5)
    sharded.load_state_dict(ordinary.state_dict())
    train(model, sharded)
    train(whole, ordinary)
    same_weights(model, whole, 0)


def check_finished_ranks_still_update_their_shares():
    def clip_and_decay(layers, optimizer):
        nn.utils.clip_grad_norm_(layers.parameters(), 0.05)
        optimizer.param_groups[0]["lr"] *= 0.7

    model, plain = twins()
    sharded = ZeroRedundancyOptimizer(model.parameters(), rl.optim.SGD, lr=0.5, momentum=0.9)
    with Join([model, sharded]):
        train_own_steps(model, sharded, clip_and_decay)
    train_alone(plain, rl.optim.SGD(plain.parameters(), lr=0.5, momentum=0.9), before_step=clip_and_decay)
    same_weights(model, plain)


def check_gradients_through_collectives():
    x = rl.full((2,), rank + 1.0, device=device, requires_grad=True)
    total = size * (size + 1) / 2
    for output, expected in [
        (lambda: rl.cat(dist.nn.all_gather(x)), total),
        (lambda: dist.nn.all_reduce(x), total),
        (lambda: dist.nn.broadcast(x, 1), total * (rank == 1)),
    ]:
        assert rl.autograd.grad(output().sum() * (rank + 1), x)[0].tolist() == [expected] * 2


def check_nothing_is_kept_in_cycles():
    model = hooked(default_hooks.fp16_compress_hook)
    sharded = ZeroRedundancyOptimizer(model.parameters(), rl.optim.Adam)
    with rl.memory.no_leaks(), Join([model, sharded]):
        for step in range(STEPS[rank]):
            with rl.scope():
                sharded.zero_grad()
                loss(model, rank, step).backward()
                sharded.step()
    kept = [weakref.ref(value) for value in (model, sharded, model.module[0].weight)]
    del model, sharded
    assert [reference() for reference in kept] == [None] * 3


job.run_checks(globals())
