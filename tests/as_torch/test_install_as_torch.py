"""`rushlight install-as-torch`, in virtual environments made for each test."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy
import pytest

import rushlight as rl

PIP = ("-m", "pip", "--disable-pip-version-check")


class Environment:
    """It has rushlight, NumPy and nothing else. This environment's pip works on it from outside."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin" / "python"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        for source in (Path(rl.__file__).parent, *Path(numpy.__file__).parents[1].glob("numpy*")):
            (self.packages / source.name).symlink_to(source)

    def run(self, *command):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, env=variables, timeout=300)

    def install(self):
        return self.run(self.python, "-m", "rushlight", "install-as-torch")

    def pip(self, *arguments):
        return self.run(sys.executable, *PIP, "--python", self.python, *arguments)

    def files(self):
        walked = [Path(folder, name) for folder, _, names in os.walk(self.folder) for name in names]
        return sorted(path for path in walked if path.suffix != ".pyc")


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "an environment")


def wheel(folder, name, code):
    with zipfile.ZipFile(path := folder / f"{name}-1-py3-none-any.whl", "w") as archive:
        info = f"{name}-1.dist-info"
        archive.writestr(f"{name}.py", code)
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\nRequires-Dist: torch==2.14.1\n"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


def test_it_satisfies_pip_and_is_undone_by_it(environment, tmp_path):
    before = environment.files()
    assert environment.install().returncode == 0 and environment.install().returncode == 0
    code = "import torchvision, torch; print(torch.__spec__.name, torchvision.__name__)"
    assert environment.run(environment.python, "-c", code).stdout == "rushlight rushlight.vision\n"

    (tmp_path / "rank.py").write_text("import os, torch; print(torch.__spec__.name, os.environ['WORLD_SIZE'])")
    done = environment.run(environment.folder / "bin" / "torchrun", "--nproc-per-node", "1", tmp_path / "rank.py")
    assert done.stdout.endswith("rushlight 1\n"), done.stderr

    done = environment.pip("install", "--no-index", wheel(tmp_path, "torchvision", "import torch"))
    assert done.returncode == 0, done.stderr
    assert environment.pip("check").returncode == 0
    assert environment.run(environment.python, "-c", code).stdout == "rushlight torchvision\n"

    assert environment.pip("uninstall", "--yes", "torch", "torchvision").returncode == 0
    assert environment.files() == before
    assert "No module named 'torch'" in environment.run(environment.python, "-c", "import torch").stderr


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("{packages}/torch-2.14.1.dist-info/METADATA", "PyTorch 2.14.1 is installed"),
        ("{packages}/torch/__init__.py", "another torch can be imported"),
        ("{folder}/bin/torchrun", "belongs to something else"),
    ],
)
def test_it_replaces_nothing(environment, file, said):
    (path := Path(file.format(**vars(environment)))).parent.mkdir(exist_ok=True)
    path.write_text("Name: torch\nVersion: 2.14.1\n")
    before, done = environment.files(), environment.install()
    assert done.returncode == 1 and said in done.stderr and environment.files() == before


def test_it_refuses_outside_a_virtual_environment(monkeypatch, capsys):
    from rushlight.cli import main

    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    assert main(["install-as-torch"]) == 1 and "not in a virtual environment" in capsys.readouterr().err


def test_a_conda_environment_is_taken_but_not_its_base(environment):
    script = """if True:
        import sys
        from rushlight.cli import main
        sys.base_prefix = sys.prefix
        sys.exit(main(["install-as-torch"]))
    """
    for name in ("conda-meta", "condabin"):
        (environment.folder / name).mkdir()
    assert "not in a virtual environment" in environment.run(environment.python, "-c", script).stderr
    (environment.folder / "condabin").rmdir()
    assert environment.run(environment.python, "-c", script).returncode == 0
    assert (environment.packages / "torch.py").exists()
