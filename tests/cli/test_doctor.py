"""`rushlight doctor`. Its lines about CUDA are tested with the GPU's, and without one."""

import platform
import shutil
import sys
from pathlib import Path

import numpy
import pytest

import rushlight as rl
from rushlight._as_torch.importer import TORCH_PATH
from rushlight.cli import main


@pytest.fixture
def report(capsys):
    def lines():
        main(["doctor"])
        return dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines() if ": " in line)

    return lines


def test_it_shows_versions_and_settings_but_no_secret(report, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_JOB_KEY", "a secret")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    found = report()
    assert platform.python_version() in found["Python"] and f"numpy {numpy.__version__}" in found["packages"]
    assert found["installed in"] == str(Path(rl.__file__).parent)
    assert "OMP_NUM_THREADS='3'" in found["settings"] and "RUSHLIGHT_JOB_KEY" in found["settings"]
    assert "a secret" not in str(found)


def test_it_tells_whose_torch_would_be_imported(report, monkeypatch, tmp_path):
    others = [folder for folder in sys.path if not any(Path(folder).glob("torch*"))]

    def torch_in(name, files):
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        monkeypatch.setattr(sys, "path", [str(tmp_path / name), *others])
        return report()["torch"]

    ours = {"torch.py": Path(TORCH_PATH, "torch.py").read_text()}
    theirs = {"torch/__init__.py": "raise SystemExit", "torch-2.9.dist-info/METADATA": "Name: torch\nVersion: 2.9\n"}
    assert torch_in("none", {}).startswith("not installed")
    assert torch_in("ours", ours).startswith("rushlight")
    assert torch_in("theirs", theirs).startswith("not rushlight, but PyTorch 2.9")
    # A package hides a module of the same name.
    assert torch_in("both", ours | theirs).startswith("not rushlight, but PyTorch 2.9")
    assert torch_in("stray", {"torch.py": ""}).startswith("not rushlight, but another module")


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("nasm"), reason="needs x86-64 and nasm")
def test_a_build_with_nasm_has_the_fast_jpeg_decoder(report):
    assert report()["JPEG decoder"] == "SIMD"
