"""The check for a real GPU must not read a NaN, a skip or a missing row as agreement."""

import importlib
import json
import math
import sys
import time
from pathlib import Path

import pytest

from gpu_workloads import CASES, agree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the check runs on Linux")
CHECK = Path(__file__).parents[2] / "tools/gpu_check"


@pytest.fixture
def stages(monkeypatch):
    monkeypatch.syspath_prepend(CHECK)
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # the pytest that it starts is no worker
    module = importlib.import_module("stages")
    monkeypatch.setattr(module, "SIMULATED", False)
    return module


@pytest.mark.parametrize("case", ["gpt", "gpt, float16", "gpt, bfloat16"])
def test_losses_must_be_finite_and_move_as_the_peers_do(case):
    theirs = [5.0, 4.5, 4.0]
    assert agree(CASES[case], [5.001, 4.5, 4.0], theirs)
    for ours in ([5.0, math.nan, 4.0], [math.nan] * 3, [5.0, 5.0, 5.0], [6.0, 5.5, 5.0]):
        assert not agree(CASES[case], ours, theirs)
    assert not agree(CASES[case], [math.inf] * 3, [math.inf] * 3)


def test_a_workload_that_is_cut_short_or_goes_wrong_late_has_its_row(stages):
    good = {"losses": [5.0, 4.5, 4.0], "last_loss": 1.0, "ms": 2.0, "mib": 10}
    answers = [(0, json.dumps(result)) for result in (good, good | {"ms": 3.0}, good | {"last_loss": math.nan}, good)]
    answers.append((0, f"UserWarning: cuDNN has been switched off\n{json.dumps(good)}"))

    class Runner:
        def run(self, *command, **options):
            return answers.pop(0) if answers else (None, "")

    stages.workloads(Runner(), stage := stages.Stage("workloads"))
    assert [own.outcome for own in stage.findings] == ["passed", "failed", "failed"] + ["not run"] * (len(CASES) - 3)
    assert "| gpt, float16 | passed | 2.00 | 3.00 | 1.50 | 10 | 10 |" in stage.text
    assert stages.verdict([stage], []).endswith("**Not passed.**")


def test_every_test_is_accounted_for(stages, tmp_path, monkeypatch):
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--device')")
    (tmp_path / "test_absent.py").write_text("import pytest; pytest.importorskip('absent', reason='needs a package')")
    (tmp_path / "test_some.py").write_text("""
import os, pytest
def test_good(): pass
def test_excused(): pytest.skip("needs two GPUs")
def test_bad(): assert 1 == 2
def test_crash(): os._exit(3)
def test_after(): pass
""")
    monkeypatch.chdir(tmp_path)
    found = stages.pytest(stages.Runner(tmp_path / "log", time.time() + 200), workers=0)
    assert {own.name.rpartition("::")[2]: (own.outcome, own.is_fault()) for own in found} == {
        "test_absent.py": ("skipped", True),
        "test_good": ("passed", False),
        "test_excused": ("skipped", False),
        "test_bad": ("failed", True),
        "test_crash": ("not run", True),
        "test_after": ("not run", True),
    }
    text = stages.verdict([stages.Stage("tests", found), stages.Stage("kernels")], [])
    assert all(part in text for part in ("needs a package", "needs two GPUs", "kernels did not run", "Not passed"))
