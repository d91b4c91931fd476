"""Cached memory goes back to the system, but not that of a steady step."""

import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory from /proc")

START = """
import os, resource, time
import rushlight as rl
rl.set_num_threads(1)
def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() >> 20
def threads():
    return len(os.listdir("/proc/self/task"))
before = resident()
"""


@pytest.fixture
def run(run_python):
    return lambda script: int(run_python(START + textwrap.dedent(script)))


def test_a_peak_goes_back_during_later_small_steps(run):
    script = """
        data = [rl.ones(10_000_000) for _ in range(5)]
        del data
        for step in range(20_000):
            rl.ones(10_000 + step).sum()
        print(resident() - before)
    """
    assert run(script) < 50


def test_a_peak_goes_back_in_an_idle_process_and_in_its_child(run):
    script = """
        rl.ones(70_000_000)
        child = os.fork()
        if child == 0:
            rl.ones(70_000_000)
        deadline = time.monotonic() + 60
        while threads() > 1 and time.monotonic() < deadline:
            time.sleep(0.1)
        failed = threads() > 1 or resident() - before > 50
        if child == 0:
            os._exit(failed)
        print(failed + os.waitpid(child, 0)[1])
    """
    assert run(script) == 0


def test_a_step_keeps_its_memory_through_an_evaluation(run):
    script = """
        for step in range(5):
            rl.ones(25_000_000)
        for step in range(20_000):
            rl.ones(10)
        print(rl.memory.stats().cached_bytes)
    """
    assert run(script) >= 100_000_000


def test_empty_cache_returns_small_blocks(run):
    script = """
        samples = [rl.ones(2000) for _ in range(20_000)]
        kept = rl.ones(2001)
        del samples
        rl.memory.empty_cache()
        print(resident() - before)
    """
    assert run(script) < 50
