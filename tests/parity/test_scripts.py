"""Scripts that were written for PyTorch print the same under `rushlight run`."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

if importlib.util.find_spec("torch") is None:
    pytest.skip("PyTorch is not installed", allow_module_level=True)

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))
EVERY_NAME = Path(__file__).parents[1] / "as_torch" / "api" / "values.py"
# One process for all, since importing PyTorch takes longer than they do.
EACH_IN_TURN = (
    "import runpy, sys\nfor script in sys.argv[1:]: runpy.run_path(script, run_name='__main__'); print('---')"
)


def printed(*arguments):
    on_the_cpu = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=on_the_cpu, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def losses_and_the_rest(text):
    lines = text.splitlines()
    losses = [float(line.split()[1]) for line in lines if line.startswith("loss ")]
    return losses, [line for line in lines if not line.startswith("loss ")]


def test_the_scripts_print_what_they_print_under_pytorch():
    *under_pytorch, their_values, _ = printed("-c", EACH_IN_TURN, *SCRIPTS, EVERY_NAME).split("---\n")
    assert len(SCRIPTS) == 6
    for script, text in zip(SCRIPTS, under_pytorch, strict=True):
        theirs, their_other_lines = losses_and_the_rest(text)
        ours, our_other_lines = losses_and_the_rest(printed("-m", "rushlight", "run", "--own-vision", script))
        assert len(theirs) >= 20
        assert ours == pytest.approx(theirs, abs=1e-3, rel=0), script.name
        assert our_other_lines == their_other_lines, script.name
        print(script.name, "differs by", max(abs(a - b) for a, b in zip(ours, theirs, strict=True)))
    our_values = printed("-m", "rushlight", "run", "--own-vision", EVERY_NAME)
    for our_line, their_line in zip(our_values.splitlines(), their_values.splitlines(), strict=True):
        ours, theirs = json.loads(our_line), json.loads(their_line)
        assert ours == pytest.approx(theirs, abs=1e-4, rel=1e-4), f"line {theirs[0]} of {EVERY_NAME.name}"
