import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

import rushlight as rl

CUDA_TESTS = Path(__file__).parent / "cuda"

# The first operation reads it, here and in the processes that tests start.
os.environ.setdefault("RUSHLIGHT_CHECK_CONTRACTS", "1")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="cpu",
        help="with cuda or cuda:N, run tests/cuda, and the tests marked any_device on that device",
    )
    parser.addoption("--all", action="store_true", help="run every case of the sweeps that otherwise take a sample")


def pytest_configure(config):
    config.addinivalue_line("markers", "any_device: runs with --device as the default device")
    config.addinivalue_line("markers", "cpu_only: an exception, in a file that is marked any_device")
    config.addinivalue_line("markers", "slow_when_simulated: tools/test leaves it out of its simulator run")
    config.addinivalue_line("markers", "fills_the_device: on a real GPU, no other process may allocate meanwhile")
    if config.option.device != "cpu" and not rl.cuda.is_available():
        raise pytest.UsageError("--device needs a GPU, or rust/cuda-sim/run before the command")


def follows_device(item):
    return item.get_closest_marker("any_device") and not item.get_closest_marker("cpu_only")


def pytest_ignore_collect(collection_path, config):
    """A file with nothing for the device is not imported, since it may need packages that a GPU's machine lacks."""
    is_for_the_cpu = collection_path.match("test_*.py") and CUDA_TESTS not in collection_path.parents
    if config.option.device != "cpu" and is_for_the_cpu and "any_device" not in collection_path.read_text("utf-8"):
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if config.option.device != "cpu":
        kept, left = [], []
        for item in items:
            (kept if follows_device(item) or CUDA_TESTS in item.path.parents else left).append(item)
        items[:] = kept
        config.hook.pytest_deselected(items=left)


def collect_and_freeze():
    """The tests, their reports and the libraries are many objects, which every full collection would visit again."""
    gc.collect()
    gc.freeze()


def speed_up_pytorch(torch):
    # The tensors are small, and the other cores have workers of their own.
    torch.set_num_threads(1)
    # Every `manual_seed` formats the whole stack for each kind of GPU, which costs more than most tests do.
    for name in ("cuda", "mtia", "xpu"):
        if module := getattr(torch, name, None):
            module.traceback = SimpleNamespace(format_stack=list)


def pytest_collection_finish():
    # In tests/libraries, `torch` is rushlight.
    if (torch := sys.modules.get("torch")) and torch.Tensor is not rl.Tensor:
        speed_up_pytorch(torch)
    collect_and_freeze()


@pytest.fixture(autouse=True)
def seed():
    """What a test draws does not depend on which tests its worker ran before."""
    rl.manual_seed(0)


@pytest.fixture(autouse=True)
def device(request):
    """Where a test marked any_device makes its tensors. For other tests it is the CPU."""
    name = request.config.option.device
    if name == "cpu" or not follows_device(request.node):
        yield rl.device("cpu")
        return
    with rl.cuda.device(name), rl.device(name):
        yield rl.get_default_device()
        # So that a kernel's fault fails the test that launched it.
        rl.cuda.synchronize()


@pytest.fixture(scope="session")
def exhaustive(pytestconfig):
    """Whether a long sweep runs every case. A GPU is checked seldom, so there it always does."""
    return pytestconfig.option.all or pytestconfig.option.device != "cpu"


@pytest.fixture
def no_collector():
    """Memory must go by reference counting alone."""
    collect_and_freeze()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def run_python():
    """Runs a script in a fresh interpreter, where a crash or a hang is only a failure, and returns its output."""

    def run(script, env=None):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
