"""The stores, jobs that start from one, and futures."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import rushlight as rl
import rushlight.distributed as dist
from rushlight.futures import Future, collect_all, wait_all
from tests.distributed.harness import eventually, launch

BRIEF = timedelta(milliseconds=20)


@pytest.fixture(params=["hash", "file", "tcp", "prefix"])
def pair(request, tmp_path):
    """Two ways to the same keys."""
    if request.param == "file":
        return dist.FileStore(tmp_path / "store"), dist.FileStore(tmp_path / "store")
    if request.param == "tcp":
        master = dist.TCPStore("127.0.0.1", 0, is_master=True)
        return master, dist.TCPStore("127.0.0.1", master.port)
    store = dist.HashStore()
    if request.param == "prefix":
        store.set("outside", "1")
        store = dist.PrefixStore("job", store)
    return store, store.clone()


def test_every_operation(pair):
    first, second = pair
    first.set("é\n", bytes(range(256)))
    first.multi_set(["a", "b"], ["é", ""])
    second.append("a", "x")
    assert second.multi_get(["é\n", "a", "b"]) == [bytes(range(256)), "éx".encode(), b""]
    assert [first.add("n", 0), second.add("n", 5), first.add("n", -2), second.get("n")] == [0, 5, 3, b"3"]
    swaps = [("other", "1"), ("", "2"), ("other", "3"), ("2", "4")]
    assert [first.compare_set("c", *swap) for swap in swaps] == [b"other", b"2", b"2", b"4"]
    assert [second.delete_key("c"), first.delete_key("c"), first.check(["c"]), first.check(["b"])] == [1, 0, 0, 1]
    assert sorted(second.list_keys()) == ["a", "b", "n", "é\n"] and first.num_keys() == 4
    first.queue_push("q", "")
    assert (second.queue_len("q"), second.queue_pop("q"), first.queue_len("q")) == (1, b"", 0)
    with pytest.raises(dist.QueueEmptyError):
        first.queue_pop("q", block=False)
    with pytest.raises(ValueError, match="not a whole number"):
        second.add("a", 1)
    with pytest.raises(TypeError, match="str or bytes"):
        second.set("a", 1)
    with pytest.raises(TypeError, match="in a list"):
        second.wait("a")
    with pytest.raises(dist.DistStoreError, match=r"nobody set 'never'$"):
        second.wait(["a", "never"], BRIEF)


def test_threads_wait_and_count(pair):
    with ThreadPoolExecutor(5) as pool:
        waiting = pool.submit(pair[1].get, "done")
        assert sorted(pool.map(lambda number: pair[number % 2].add("n", 1), range(40))) == list(range(1, 41))
        pair[1].set("done", "yes")
        assert waiting.result() == b"yes"


def test_a_file_store_survives_a_killed_writer_and_spares_other_files(tmp_path):
    first, second = (dist.FileStore(path := tmp_path / "store", 2) for _ in range(2))
    first.set("a", "1")
    with path.open("ab") as file:
        file.write(b'["set", ["a"], ["2')
    assert second.add("a", 1) == 2 and first.get("a") == b"2"
    del first
    assert path.exists()
    del second
    assert not path.exists()
    path.write_text("results")
    with pytest.raises(dist.DistStoreError, match="something other than"):
        dist.FileStore(path, 1)
    assert path.read_text() == "results"


def test_a_tcp_store_needs_the_key_beyond_loopback_and_checks_it(monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_JOB_KEY", raising=False)
    monkeypatch.setattr(dist._network, "bind", None)
    with pytest.raises(dist.DistNetworkError, match="RUSHLIGHT_JOB_KEY"):
        dist.TCPStore("0.0.0.0", 0, is_master=True)
    monkeypatch.undo()
    monkeypatch.setenv("RUSHLIGHT_JOB_KEY", "one")
    master = dist.TCPStore("127.0.0.1", 0, is_master=True)
    monkeypatch.setenv("RUSHLIGHT_JOB_KEY", "another")
    with pytest.raises(dist.DistNetworkError, match="turned away"):
        dist.TCPStore("127.0.0.1", master.port)
    assert master.add("n", 1) == 1


def test_a_tcp_store_ends_with_its_master():
    with pytest.raises(dist.DistStoreError, match="1 of 2 processes"):
        dist.TCPStore("127.0.0.1", 0, 2, True, BRIEF)
    master = dist.TCPStore("127.0.0.1", 0, is_master=True, multi_tenant=True)
    tenant = dist.TCPStore("127.0.0.1", master.port, is_master=True, multi_tenant=True)
    client = dist.TCPStore("127.0.0.1", master.port)
    del master
    tenant.set("a", "1")
    assert client.get("a") == b"1"
    del tenant

    def has_gone():
        try:
            client.check([])
        except dist.DistNetworkError:
            return True

    assert eventually(has_gone)


@pytest.mark.parametrize(
    "way",
    [
        "init_method='file://' + sys.argv[1]",
        "store=dist.PrefixStore('job', dist.TCPStore('127.0.0.1', int(os.environ['MASTER_PORT']), 2, rank == 0))",
    ],
    ids=["file", "tcp"],
)
def test_a_job_starts_from_a_store(way, tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import os, sys
import rushlight as rl
dist, rank = rl.distributed, int(os.environ["RANK"])
dist.init_process_group("gloo", rank=rank, world_size=2, {way})
dist.all_reduce(x := rl.ones(1))
sys.stdout.write(f"{{x.item()}}\\n")
""")
    assert launch(2, script, tmp_path / "store").split() == ["2.0"] * 2
    assert not (tmp_path / "store").exists()


def test_a_rank_that_never_comes_to_the_store_is_named():
    with pytest.raises(dist.DistStoreError, match="rank 1 did not arrive"):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=2, timeout=BRIEF)


def test_futures_chain_and_collect():
    first, second = Future(), Future[int]()
    doubled, both = first.then(lambda done: 2 * done.value()), collect_all([first, second])
    with pytest.raises(RuntimeError, match="no value yet"):
        doubled.value()
    second.set_result(1)
    assert not both.done()
    first.set_result(4)
    assert both.wait() == [first, second] and wait_all([doubled, second]) == [8, 1] and wait_all([]) == []
    with pytest.raises(RuntimeError, match="only once"):
        first.set_result(5)
    (failed := Future()).set_exception(KeyError("lost"))
    with pytest.raises(KeyError, match="lost"):
        wait_all([Future(), failed])


def test_a_failed_future_keeps_no_tensor_alive():
    def fail():
        (future := Future()).set_result(tensor := rl.ones(1))
        try:
            future.then(lambda done: done.value().view(2)).wait()
        except RuntimeError:
            assert "callback" in sys.exception().__notes__[0]
            return weakref.ref(tensor)

    gc.disable()
    try:
        assert fail()() is None
    finally:
        gc.enable()
