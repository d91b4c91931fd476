"""What a DataLoader promises about its workers: errors, bounds, and leaving nothing behind."""

import errno
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from processes import descriptors, is_running, started, wait_until
from rushlight.utils import data
from rushlight.utils.data import DataLoader

pytestmark = pytest.mark.usefixtures("nothing_left")
fork = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def helpers_started():
    """A fork server, which is Python 3.14's default, and its resource tracker each keep one descriptor for good."""
    process = multiprocessing.Process(target=int)
    process.start()
    process.join()
    process.close()


@pytest.fixture
def nothing_left(no_collector, helpers_started):
    rl.ones(1 << 20).sum()
    fork.Value("i")  # whose heap stays open
    before = descriptors(), threading.active_count()
    yield
    assert not multiprocessing.active_children()
    assert descriptors() <= before[0] and threading.active_count() <= before[1]


class Made(data.Dataset):
    def __init__(self, size, make):
        self.size, self.make = size, make

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)


def loader_of(size, make, **options):
    return DataLoader(Made(size, make), **{"num_workers": 2, "multiprocessing_context": "fork", **options})


def flat(batches):
    return [value for batch in batches for value in batch.tolist()]


def at(index, action):
    return lambda other: action() if other == index else other


def throw(error):
    raise error


def test_batches_of_every_kind_and_size_arrive_whole():
    frozen = np.arange(4)
    frozen.flags.writeable = False

    def make(index):
        grid = rl.arange(24.0).view(2, 3, 4) + index
        tensors = [grid.permute(2, 0, 1), grid[:, ::2], grid[0, 0, 0], grid[:0], grid > 9, grid.bfloat16()]
        tensors += [rl.full(((index * 7919) % 50_000,), index), rl.ones(1).expand(3), rl.from_numpy(frozen)]
        tensors += [grid[0].to_sparse(), rl.nn.Parameter(grid), tensors[0]]
        return {"tensors": tensors, "array": np.full(index * 999, index), "text": "é" * index}

    batches = list(loader_of(24, make, batch_size=None, collate_fn=lambda sample: sample, prefetch_factor=3))
    for index, batch in enumerate(batches):
        expected = make(index)
        assert batch["text"] == expected["text"] and np.array_equal(batch["array"], expected["array"])
        assert batch["tensors"][0] is batch["tensors"][-1] and batch["tensors"][0].stride() == (1, 12, 4)
        for found, wanted in zip(batch["tensors"], expected["tensors"], strict=True):
            assert (type(found), found.dtype, found.requires_grad) == (type(wanted), wanted.dtype, wanted.requires_grad)
            assert rl.equal(*(tensor.to_dense() if tensor.is_sparse else tensor for tensor in (found, wanted)))
    assert list(loader_of(3, int, collate_fn=lambda _: None)) == [None] * 3


def test_kept_batches_hold_no_descriptors_and_tasks_may_be_large():
    before = descriptors()
    batches = list(loader_of(400, int, prefetch_factor=150))
    assert flat(batches) == list(range(400)) and descriptors() == before
    assert list(loader_of(600_000, int, batch_size=100_000, collate_fn=len)) == [100_000] * 6


def test_prefetch_is_bounded():
    loaded = fork.Value("i")

    def make(index):
        with loaded.get_lock():
            loaded.value += 1
        return index

    batches = iter(loader_of(1000, make, batch_size=2, prefetch_factor=3))
    next(batches)
    wait_until(lambda: loaded.value >= 14)
    time.sleep(0.1)
    assert loaded.value == 14


def draws(_):
    return rl.rand(()).item(), random.random(), np.random.rand()


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("set_up", [None, lambda worker: np.random.seed(rl.initial_seed() % 2**32)])
def test_seeds_are_fresh_and_repeatable_after_a_break_too(persistent, set_up):
    def run():
        rl.manual_seed(1)
        loader = loader_of(12, draws, batch_size=None, persistent_workers=persistent, worker_init_fn=set_up)
        return [*loader, next(iter(loader)), *loader]

    first = run()
    assert first == run() and len({value for sample in first for value in sample}) == 25 * 3


def test_persistent_workers_last_as_long_as_their_loader():
    loader = loader_of(8, lambda index: (index, os.getpid()), batch_size=None, persistent_workers=True)
    first, abandoned = list(loader), iter(loader)
    next(abandoned)
    assert list(loader) == first and list(abandoned) == first[1:]
    assert all(is_running(pid) for _, pid in first)
    loader.prefetch_factor = 3
    later = list(loader)
    del loader, abandoned
    assert not any(is_running(pid) for _, pid in first + later)


def test_two_passes_at_once_and_a_pickled_loader():
    loader = DataLoader(range(6), batch_size=2, num_workers=2)
    assert [(a.tolist(), b.tolist()) for a, b in zip(loader, loader, strict=True)][2] == ([4, 5], [4, 5])
    assert flat(pickle.loads(pickle.dumps(loader))) == list(range(6))


def test_out_of_order_batches_do_not_wait_for_a_slow_one():
    go = fork.Event()
    batches = iter(loader_of(8, at(0, lambda: go.wait() - 1), in_order=False))
    early = [next(batches) for _ in range(6)]
    go.set()
    assert flat(early) == [1, 3, 4, 5, 6, 7] and flat(batches) == [0, 2]


class Fussy(KeyError):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ValueError("bad label"), ValueError),
        (FileNotFoundError(errno.ENOENT, "bad label", "a.png"), FileNotFoundError),
        (Fussy("bad", "label"), KeyError),
        (StopIteration("bad label"), RuntimeError),
    ],
)
def test_an_exception_arrives_with_its_traceback_and_index(error, kind):
    with pytest.raises(kind, match=r"(?s)worker process 1, .*index 7\.\n.*in throw\n.*bad label") as caught:
        for _ in loader_of(100, at(7, lambda: throw(error)), batch_size=2):
            pass
    assert caught.traceback and not multiprocessing.active_children()


def failing_at_one(index):
    return 1 / 0 if index == 1 else index


@pytest.mark.parametrize("workers", [0, 2])
def test_the_caller_may_skip_a_bad_batch(workers):
    batches = iter(DataLoader(Made(4, failing_at_one), num_workers=workers))
    assert next(batches) == 0
    with pytest.raises(ZeroDivisionError, match="index 1"):
        next(batches)
    assert flat(batches) == [2, 3]


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (lambda n: rl.ones(n), dict(batch_size=2), r"collating the samples at indices \[0, 1\]"),
        (lambda n: [0] * n, dict(batch_size=2), "equal size"),
        (lambda n: None, {}, "NoneType"),
        (lambda n: threading.Lock(), dict(collate_fn=list), "(?s)shared memory.*cannot pickle"),
        (int, dict(worker_init_fn=lambda _: 1 / 0), "worker_init_fn"),
    ],
)
def test_other_failures_say_where_they_came_from(make, options, words):
    with pytest.raises(Exception, match=words):
        next(iter(loader_of(4, make, **options)))


def test_no_room_for_a_batch_is_an_error():
    def no_room(_):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    with pytest.raises(OSError, match="putting a batch in shared memory"):
        next(iter(loader_of(4, lambda _: rl.ones(10_000), worker_init_fn=no_room)))


def test_a_stream_that_fails_names_the_place_and_ends():
    class Stream(data.IterableDataset):
        def __iter__(self):
            yield from range(3)
            raise OSError("torn")

    batches = iter(DataLoader(Stream(), batch_size=2, num_workers=1, multiprocessing_context=fork))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(OSError, match="sample 3 of the stream"):
        next(batches)
    assert list(batches) == []


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(
    ("end", "words"),
    [(lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by signal 9"), (lambda: os._exit(3), "exit code 3")],
)
def test_a_dead_worker_is_an_error_and_the_next_epoch_starts_afresh(end, words, persistent):
    loader = loader_of(10, at(3, end), persistent_workers=persistent)
    with pytest.raises(RuntimeError, match=rf"worker 1 \(pid \d+\) exited unexpectedly.*{words}"):
        list(loader)
    assert not multiprocessing.active_children()
    loader.dataset.make = int
    assert flat(loader) == list(range(10))


def test_a_time_out():
    with pytest.raises(RuntimeError, match=r"timed out after 0\.2 seconds"):
        list(loader_of(4, lambda _: time.sleep(600), timeout=0.2))


def test_an_exception_in_the_loop_or_the_sampler_ends_the_workers():
    with pytest.raises(ZeroDivisionError):
        for _ in loader_of(100, int):
            throw(ZeroDivisionError)
    with pytest.raises(ZeroDivisionError) as caught:
        list(loader_of(100, int, sampler=(1 // n for n in range(6, -1, -1))))
    assert caught.traceback and not multiprocessing.active_children()


def test_nothing_grows_over_epochs_of_which_half_are_broken_off():
    soak = Path(__file__).parents[2] / "benchmarks" / "loader_soak.py"
    assert subprocess.run([sys.executable, soak, "--epochs=20"]).returncode == 0


SCRIPT = """
import multiprocessing, os, signal, time
from rushlight.utils.data import DataLoader

class Slow:
    def __len__(self):
        return 10_000
    def __getitem__(self, index):
        time.sleep({pause} if index > 1 else 0)
        return os.getpid()

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    batches = iter(DataLoader(Slow(), None, num_workers=2, multiprocessing_context="{method}", **{options}))
    print(next(batches), next(batches), flush=True)
    {then}
"""


@pytest.mark.parametrize(
    ("method", "pause", "options", "then", "sent"),
    [
        ("fork", 0.01, {}, "list(batches)", signal.SIGINT),
        ("fork", 600, {}, "list(batches)", signal.SIGKILL),
        # Not one long sleep, which Python would sit out if the signal came just before it began.
        ("spawn", 0.01, {"persistent_workers": True}, "while True: time.sleep(0.01)", signal.SIGINT),
        ("forkserver", 0.01, {}, "list(batches)", signal.SIGKILL),
        ("fork", 0.01, {"persistent_workers": True}, "pass", None),
    ],
)
def test_workers_end_quietly_however_the_program_does(tmp_path, method, pause, options, then, sent):
    with started(SCRIPT.format(method=method, pause=pause, options=options, then=then), tmp_path) as process:
        pids = [int(pid) for pid in process.stdout.readline().split()]
        assert len(set(pids)) == 2, process.stderr.read()
        if sent is not None:
            # A terminal sends Ctrl-C to the whole group.
            (os.killpg if sent == signal.SIGINT else os.kill)(process.pid, sent)
        wait_until(lambda: not any(map(is_running, pids)))
        errors = process.stderr.read()
        assert errors.count("Traceback") == (sent == signal.SIGINT), errors


def test_spawned_workers_share_what_is_shared_and_report_a_missing_main_guard(tmp_path):
    script = """
        import multiprocessing, sys
        import rushlight as rl

        class Counting:
            def __init__(self):
                self.ballast, self.seen = bytes(1_000_000), rl.zeros(3).share_memory_()
                self.lock = multiprocessing.get_context("spawn").Lock()
            def __len__(self):
                return 3
            def __getitem__(self, index):
                with self.lock:
                    return self.seen[index].add_(1)

        def epoch():
            loader = rl.utils.data.DataLoader(Counting(), num_workers=1, multiprocessing_context="spawn")
            print(len(list(loader)), loader.dataset.seen.tolist(), flush=True)

        if __name__ == "__main__":
            epoch()
            sys.argv.append("unguarded")
        if "unguarded" in sys.argv:
            epoch()
    """
    with started(script, tmp_path) as process:
        output, errors = process.communicate()
    assert output == "3 [1.0, 1.0, 1.0]\n" and "__main__" in errors and "exited unexpectedly" in errors


def test_a_forked_child_leaves_its_parents_workers_alone():
    loader = loader_of(6, int, persistent_workers=True)
    batches = iter(loader)

    def child():
        with pytest.raises(RuntimeError, match="parent process"):
            next(batches)
        assert flat(loader) == list(range(6))

    process = fork.Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0 and flat(batches) == list(range(6))
    process.close()


def test_gathering_rows_at_once_gives_what_collating_would():
    class OneByOne(data.TensorDataset):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    tensors = rl.randn(9, 2, 3).transpose(1, 2), rl.arange(9)
    subsets = (data.Subset(kind(*tensors), rl.tensor([8, -2, 0, 3, 3])) for kind in (data.TensorDataset, OneByOne))
    for fast, slow in zip(*(DataLoader(subset, batch_size=3) for subset in subsets), strict=True):
        assert len(slow) == 3 and type(fast) is list and fast[0].stride() == slow[0].stride()
        assert rl.equal(fast[0], slow[0]) and rl.equal(fast[1], slow[1])
    with pytest.raises(IndexError, match="index 9"):
        next(iter(DataLoader(data.TensorDataset(*tensors), sampler=[9])))


def test_joined_datasets():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter("ab")

    class Together(Made):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    joined = Made(2, int) + Made(0, int) + Made(3, str)
    assert list(joined) == [0, 1, "0", "1", "2"] and joined[-4] == 1
    assert list(DataLoader(Stream() + Stream(), batch_size=3)) == [["a", "b", "a"], ["b"]]
    assert data.StackDataset(x=range(3), y="abc")[1] == {"x": 1, "y": "b"}
    assert flat(DataLoader(data.Subset(Together(9, int), [1, 2, 3]), batch_size=2)) == [2, 2, 1]
    assert list(DataLoader([], num_workers=2)) == []


@pytest.mark.parametrize(
    "options",
    [
        dict(batch_size=0),
        dict(batch_size=2.0),
        dict(num_workers=-1),
        dict(timeout=-1),
        dict(prefetch_factor=2),
        dict(prefetch_factor=0, num_workers=1),
        dict(persistent_workers=True),
        dict(shuffle=True, sampler=[0]),
        dict(batch_size=2, batch_sampler=[[0]]),
        dict(drop_last=True, batch_size=None),
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DataLoader(range(4), **options)


def test_pinning(monkeypatch):
    class Pinnable:
        def pin_memory(self):
            return "pinned"

    loader = loader_of(1, lambda _: 0, collate_fn=lambda _: {"parts": [Pinnable(), "text"]}, pin_memory=True)
    loader.num_workers = 0
    monkeypatch.setattr(rl.cuda, "is_available", lambda: True)
    assert list(loader) == [{"parts": ["pinned", "text"]}]
    monkeypatch.setattr(rl.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no GPU"):
        assert isinstance(next(iter(loader))["parts"][0], Pinnable)
