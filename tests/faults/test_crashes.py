"""Long chains, a full address space and Ctrl-C end in an exception at worst, and leave nothing behind."""

import subprocess
import sys

import numpy
import pytest

import rushlight as rl

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory from /proc")
STATUS = """
        def status(field):
            return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith(field))
"""


@linux_only
@pytest.mark.parametrize("there_and_back", ["rl.from_numpy(x.numpy()[::1])", "rl.from_dlpack(x)"])
def test_round_trips_of_one_buffer_form_no_chain(run_python, there_and_back):
    growth = run_python(f"""{STATUS}
        import numpy, rushlight as rl
        x = rl.zeros(4)
        before = status("VmRSS")
        for _ in range(50_000):
            x = {there_and_back}
        print(status("VmRSS") - before)
    """)
    assert int(growth) < 4 << 20


@pytest.mark.parametrize("step", ["rl.from_numpy(numpy.from_dlpack(x))", "rl.from_dlpack(x.numpy())"])
def test_a_chain_through_another_library_is_freed(step, run_python):
    if "numpy.from_dlpack" in step and numpy.lib.NumpyVersion(numpy.__version__) < "2.1.0":
        pytest.skip("this NumPy imports an array as read-only, and its version of DLPack cannot export that again")
    live = run_python(f"""
        import numpy, rushlight as rl
        x = rl.zeros(4)
        for _ in range(50_000):
            x = {step}
        del x
        print(rl.memory.stats().live_bytes)
    """)
    assert int(live) == 0


@linux_only
def test_running_out_of_address_space_is_an_exception(run_python):
    outcomes = run_python(f"""{STATUS}
        import resource, rushlight as rl
        x = rl.ones(10**7)
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (300 << 20),) * 2)
        print(next(iter(x)).item())
        for many in (x.unbind, lambda: x.split(1), lambda: x.chunk(10**7), x.tolist):
            try:
                many()
            except rl.OutOfMemoryError:
                print("refused")
    """)
    assert outcomes.split() == ["1.0"] + ["refused"] * 4


def test_iteration_gives_every_row_of_a_long_tensor():
    x = rl.arange(5000).view(2500, 2)
    assert [row.tolist() for row in x] == x.tolist()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer signal")
@pytest.mark.parametrize(
    "block",
    [
        "rl.no_grad()",
        "rl.inference_mode()",
        "rl.set_grad_enabled(False)",
        "rl.autocast('cpu')",
        "rl.device('meta')",
        "rl.autograd.detect_anomaly()",
        "rl.autograd.graph.saved_tensors_hooks(id, id)",
    ],
)
def test_ctrl_c_leaves_no_setting_switched(run_python, block):
    run_python(f"""
        import signal, rushlight as rl

        def state():
            modes = rl.is_grad_enabled(), rl.is_inference_mode_enabled(), rl.is_anomaly_enabled()
            return *modes, rl.is_autocast_enabled("cpu"), rl._C.saved_hooks(), rl.get_default_device()

        def step():
            with {block}:
                pass

        before = state()
        step()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for attempt in range(2000):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 + attempt * 2e-8)
                while True:
                    step()
            except KeyboardInterrupt:
                assert state() == before, attempt
    """)


def test_the_no_leaks_fixture_checks_unittest_methods(tmp_path):
    (tmp_path / "test_leak.py").write_text("""
import unittest, pytest, rushlight
kept = []
@pytest.mark.usefixtures("no_leaks")
class TestLeak(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        self.given = rushlight.ones(10)
    def test_leak(self):
        kept.append(rushlight.ones(1000))
    async def test_awaited_leak(self):
        kept.append(rushlight.ones(1000))
    def test_clean(self):
        assert self.given.sum() == 10
""")
    child = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 failed, 1 passed" in child.stdout and "LeakError" in child.stdout
