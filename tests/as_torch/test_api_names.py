"""The names that widely used training scripts need all work under `rushlight run`, where there is no PyTorch."""

import ast
import os
import subprocess
import sys
import sysconfig
import venv
from functools import reduce
from pathlib import Path

import pytest

import rushlight as rl
from rushlight.cli._uses import uses_in

API = Path(__file__).with_name("api")
NAMES = (API / "names.txt").read_text().split()
SCRIPTS = [API / "values.py", API / "surroundings.py"]
# What `values.py` writes for each of a tensor's special methods.
SPECIAL = {
    "add": "x + y",
    "array": "np.asarray(z)",
    "bool": "bool(z[0, 1])",
    "eq": "x == y",
    "format": "{z[1, 1]:.2f}",
    "getitem": "z[1:, ::2]",
    "gt": "x > y",
    "iadd": "z += y",
    "index": "40][index[0]]",
    "isub": "z -= 1",
    "iter": "list(z)",
    "len": "len(z)",
    "lt": "x < y",
    "matmul": "x @ y",
    "mul": "x * y",
    "neg": "-x",
    "pow": "x**2",
    "radd": "1 + x",
    "rmul": "2 * x",
    "rsub": "1 - x",
    "rtruediv": "2 / x",
    "setitem": "z[0, 1:] = 5",
    "sub": "x - y",
    "truediv": "x / y",
}


@pytest.fixture(scope="module")
def run_without_pytorch(tmp_path_factory):
    """`rushlight run` in an environment that has all of this one's packages but PyTorch's."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("torch", "functorch")):
            (packages / entry.name).symlink_to(entry)
    for library in Path(sys.prefix, "lib").glob("*mpi*"):  # which the MPICH wheel puts outside site-packages
        (folder / "lib" / library.name).symlink_to(library)
    loopback = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    python, environment = folder / "bin" / "python", {**os.environ, **loopback, "CUDA_VISIBLE_DEVICES": ""}
    assert b"No module named 'torch'" in subprocess.run([python, "-c", "import torch"], capture_output=True).stderr

    def run(script, cwd):
        command = [python, "-m", "rushlight", "run", "--own-vision", script]
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment, timeout=300)
        assert done.returncode == 0, done.stderr

    return run


def test_every_name_resolves(run_without_pytorch, tmp_path):
    (tmp_path / "names.py").write_text("\n".join(["import torch, torchvision", *NAMES]))
    run_without_pytorch("names.py", tmp_path)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_scripts_that_use_them_run(script, run_without_pytorch, tmp_path):
    run_without_pytorch(script, tmp_path)


def test_those_scripts_use_every_name():
    def along(name):
        """Each object on the way, since a layer has several names."""
        package, *parts = name.split(".")
        start = rl if package == "torch" else rl.vision
        return [reduce(getattr, parts[:count], start) for count in range(len(parts) + 1)]

    text = "\n".join(script.read_text() for script in SCRIPTS)
    tree = ast.parse(text)
    dotted = {use.name for use in uses_in([tree])[0] if ":" not in use.name and not use.is_variable}
    used = {id(each): each for name in dotted for each in along(name)}
    attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}

    def is_used(name):
        *_, owner, value = along(name)
        last = name.rpartition(".")[2]
        if last.startswith("__"):
            return SPECIAL[last.strip("_")] in text
        if owner in (rl.Tensor, rl.nn.Module, rl.optim.Optimizer):
            return last in attributes
        return name in dotted if isinstance(value, bool) else id(value) in used

    assert [name for name in NAMES if not is_used(name)] == []
