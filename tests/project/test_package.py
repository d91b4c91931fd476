"""The package as a whole: its import, its command and its stubs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import rushlight as rl

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_import_starts_no_thread_and_loads_nothing_heavy(run_python):
    output = run_python("""
        import os, sys
        import rushlight
        print(len(os.listdir("/proc/self/task")), [name for name in ("numpy", "torch") if name in sys.modules])
        print("cuda" in open("/proc/self/maps").read().lower())
    """)
    assert output.split() == ["1", "[]", "False"]


@pytest.mark.parametrize("locale", ["C", "de_DE.UTF-8"])
def test_numbers_ignore_the_locale(locale, run_python):
    script = """
        import locale
        try:
            locale.setlocale(locale.LC_ALL, "")
        except locale.Error:
            print("missing")
        import rushlight as rl
        print(rl.nn.functional.leaky_relu(rl.tensor([-50, 1.5])))
    """
    output = run_python(script, {**os.environ, "LC_ALL": locale})
    if output.startswith("missing"):
        pytest.skip(f"the locale {locale} is not installed")
    assert output == "tensor([-0.5000,  1.5000])\n"


def test_the_command_reports_the_version():
    output = subprocess.run(
        [sys.executable, "-m", "rushlight", "info"], capture_output=True, text=True, check=True
    ).stdout
    assert output.startswith(f"rushlight {rl.__version__}\nSIMD level: ")


def test_the_stubs_are_current():
    subprocess.run([sys.executable, ROOT / "tools" / "write_stubs.py", "--check"], check=True)


def test_errors_name_the_operation_and_the_operands():
    with pytest.raises(RuntimeError, match=r"matmul: shapes \[2, 3\] and \[4, 5\]"):
        rl.ones(2, 3) @ rl.ones(4, 5)
    with pytest.raises(RuntimeError, match=r"linear: .*float64\[2\].*float32\[3, 2\]"):
        rl.nn.functional.linear(rl.ones(2, dtype=rl.float64), rl.ones(3, 2))
    with pytest.raises(RuntimeError, match=r"to: (CUDA is not available|there is no device cuda:999)"):
        rl.ones(2).to("cuda:999")
    with pytest.raises(TypeError, match=r"(?s)narrow: the argument 'start' cannot be this float.*narrow\(dim: int"):
        rl.ones(2).narrow(0, 0.5, 1)


def test_a_device_is_read_without_calling_str():
    """That call is where Python raises a pending KeyboardInterrupt, and what makes `Place.CPU` of an enum."""

    class Interrupting(str):
        def __str__(self):
            raise KeyboardInterrupt

    assert rl.device(Interrupting("cpu")) == rl.device("cpu")


def test_tensors_past_2_to_the_31_elements(run_python):
    run_python("""
        import rushlight as rl
        count = 2**31 + 5
        x = rl.ones(count, dtype=rl.uint8)
        x[-2] = 7
        assert x.sum() == count + 6 and x.argmax() == count - 2 and x[rl.tensor([count - 2])] == 7
        assert x.view(rl.bool).all() and x[1:].view(4, -1).t()[-2].tolist() == [1, 1, 1, 7]
    """)
