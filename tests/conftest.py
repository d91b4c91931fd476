import gc
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def no_collector():
    """Memory must go by reference counting alone."""
    gc.collect()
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
