"""The feedback alignment example learns, and its weights align."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "feedback_alignment.py"


def test_it_learns_through_random_feedback_weights():
    run = subprocess.run([sys.executable, EXAMPLE, "--epochs", "2"], capture_output=True, text=True, check=True)
    before, *_, after = (
        [float(number) for number in re.findall(r"\d+\.\d+", line)] for line in run.stdout.splitlines()
    )
    assert min(before[:2]) > 85 and before[2] < 30
    assert after[0] < before[0] and after[1] < 85 and after[2] > 85
