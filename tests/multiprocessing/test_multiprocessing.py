"""Shared tensors, and processes that stand or fall together."""

import copy
import os
import pickle
import signal
import sys
import threading
import time

import numpy as np
import pytest

import rushlight as rl
import rushlight.multiprocessing as mp
from processes import descriptors, is_running, started, wait_until
from rushlight import nn

fork = mp.get_context("fork")


def in_child(function):
    mp.start_processes(lambda _: function(), start_method="fork")


def test_views_follow_their_storage_into_shared_memory():
    base = rl.arange(12.0).view(3, 4)
    column, data = base[:, 1], base.data
    assert not base.is_shared()
    assert column.share_memory_() is column
    assert base.is_shared() and data.is_shared() and base[1].is_shared()
    address = base.data_ptr()
    assert base.share_memory_().data_ptr() == address
    in_child(lambda: column.neg_())
    assert base[2].tolist() == data[2].tolist() == [8, -9, 10, 11]
    for private in (base.clone(), base + 0, copy.deepcopy(base), pickle.loads(pickle.dumps(base))):
        assert not private.is_shared()


def test_sharing_frees_the_old_block_and_takes_one_descriptor_a_module(no_collector):
    before, open_before = rl.memory.stats().live_bytes, descriptors()
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(20)), nn.BatchNorm1d(8)).double()
    expected = [tensor.tolist() for tensor in model.state_dict().values()]
    assert model.share_memory() is model
    assert [tensor.tolist() for tensor in model.state_dict().values() if tensor.is_shared()] == expected
    assert (rl.memory.stats().live_bytes, descriptors()) == (before, open_before + 1)
    del model
    assert descriptors() == open_before


def test_an_export_keeps_the_old_elements_and_a_graph_goes_on():
    x = rl.ones(100_000, requires_grad=True)
    array, loss = x.detach().numpy(), (x * x).sum()
    x.share_memory_()
    loss.backward(retain_graph=True)
    with rl.no_grad():
        x.add_(1)
    others = [rl.full((100_000,), 7.0) for _ in range(4)]
    assert (array == 1).all() and x.grad.eq(2).all() and x.eq(2).all() and others
    with pytest.raises(RuntimeError, match=r"in.?place"):
        loss.backward()


def test_sharing_under_a_running_kernel():
    current, wrong, done = [rl.ones(200_000)], [], threading.Event()

    def add_up():
        while not done.is_set():
            wrong.extend({current[0].sum().item()} - {200_000})

    thread = threading.Thread(target=add_up)
    thread.start()
    for _ in range(100):
        current[0] = rl.ones(200_000)
        time.sleep(0)
        current[0].share_memory_()
        rl.zeros(200_000)
    done.set()
    thread.join()
    assert not wrong


def test_odd_tensors():
    frozen = np.arange(3)
    frozen.flags.writeable = False
    for tensor in (rl.empty(0, 3), rl.tensor(2.0), rl.ones(1).expand(4), rl.from_numpy(frozen)):
        values = tensor.tolist()
        assert tensor.share_memory_().is_shared() and tensor.tolist() == values
    with pytest.raises(NotImplementedError, match="sparse"):
        rl.eye(2).to_sparse().share_memory_()


def test_a_queue_shares_what_it_carries():
    there, back = fork.Queue(), fork.SimpleQueue()

    def child(_):
        whole, column, weight = there.get()
        whole.fill_(3), column.fill_(4), weight.data.mul_(2)
        back.put((type(weight), weight.requires_grad, weight.note, column))
        there.get()

    context = mp.start_processes(child, join=False, start_method="fork")
    x, weight = rl.zeros(2, 3, dtype=rl.bfloat16), nn.Parameter(rl.ones(2))
    weight.note = "kept"
    there.put((x, x[:, 1], weight))
    *details, column = back.get()
    there.put(None)
    while not context.join():
        pass
    assert x.tolist() == [[3, 4, 3]] * 2 and weight.tolist() == [2, 2]
    assert details == [nn.Parameter, True, "kept"] and column.data_ptr() == x[:, 1].data_ptr()
    with pytest.raises(RuntimeError, match="detach"):
        back.put(weight * 2)


def test_tensors_from_a_sender_that_has_ended():
    queue = fork.SimpleQueue()
    in_child(lambda: (queue.put(rl.arange(5)), queue.put(rl.ones(100_000))))
    assert queue.get().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(RuntimeError, match="the process that sent it has ended"):
        queue.get()


def test_more_results_than_the_soft_limit_on_descriptors():
    def gather():
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors() + 40, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        with fork.Pool(1) as pool:
            assert [len(result) for result in pool.map(rl.ones, range(150))] == list(range(150))

    in_child(gather)


HOGWILD = """
import rushlight as rl
import rushlight.multiprocessing as mp

def train(rank, model, steps):
    rl.manual_seed(rank)
    optimizer = rl.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(150):
        x = rl.randn(16, 3)
        optimizer.zero_grad()
        rl.nn.functional.mse_loss(model(x), x @ rl.tensor([[1.0], [-2.0], [3.0]]) + 4).backward()
        optimizer.step()
        steps[rank] += 1

if __name__ == "__main__":
    for method in ("fork", "spawn"):
        model, steps = rl.nn.Linear(3, 1).share_memory(), rl.zeros(2, dtype=rl.int64).share_memory_()
        mp.start_processes(train, (model, steps), nprocs=2, start_method=method)
        print([round(value, 2) for value in [*model.weight[0].tolist(), model.bias.item()]], steps.tolist())
"""


def test_hogwild_trains_the_parents_model(tmp_path):
    with started(HOGWILD, tmp_path) as process:
        assert process.communicate() == ("[1.0, -2.0, 3.0, 4.0] [150, 150]\n" * 2, "")


@pytest.mark.parametrize(
    ("fail", "kind", "words", "code"),
    [
        (lambda: int("x" * 9), mp.ProcessRaisedException, r"(?s)process 1 .*in <lambda>.*ValueError", None),
        (lambda: {}["long" * 100_000], mp.ProcessRaisedException, "KeyError", None),
        (lambda: sys.exit(3), mp.ProcessExitedException, "process 1 terminated with exit code 3", 3),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), mp.ProcessExitedException, "signal SIGKILL", -9),
    ],
)
def test_one_failure_stops_all(fail, kind, words, code):
    with pytest.raises(kind, match=words) as caught:
        mp.start_processes(lambda index: fail() if index == 1 else time.sleep(600), nprocs=3, start_method="fork")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.error_index, getattr(error, "exit_code", None)) == (1, code)
    assert not mp.active_children()


def test_join_with_a_time_out():
    go = fork.Event()
    context = mp.start_processes(lambda _: go.wait(), nprocs=2, join=False, start_method="fork")
    assert not context.join(0.01) and all(map(is_running, context.pids()))
    go.set()
    while not context.join():
        pass
    assert not any(map(is_running, context.pids()))


def test_children_end_with_a_killed_parent(tmp_path):
    script = """
        import time, rushlight.multiprocessing as mp
        context = mp.start_processes(lambda _: time.sleep(600), nprocs=2, join=False, start_method="fork")
        print(*context.pids(), flush=True)
        context.join()
    """
    with started(script, tmp_path) as process:
        pids = [int(pid) for pid in process.stdout.readline().split()]
        process.kill()
        wait_until(lambda: len(pids) == 2 and not any(map(is_running, pids)))
