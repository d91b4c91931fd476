"""`rushlight check`."""

import json
import textwrap
from pathlib import Path

import pytest

from rushlight.cli import main

TESTS = Path(__file__).parents[1]
SCRIPT = "import torch.nn as nn\n\nlayer = nn.Conv2D(1, 1, 1)  # café\n"
FINDING = "a.py:3: torch.nn.Conv2D is not implemented (the nearest name is Conv2d)\n"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(files, *paths):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return main(["check", "--own-vision", *(paths or files)]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "content",
    [
        SCRIPT.encode(),
        SCRIPT.encode("utf-8-sig"),
        SCRIPT.replace("\n", "\r\n").encode(),
        SCRIPT.replace("\n", "\r").encode(),
        SCRIPT.rstrip().encode(),
        ("# coding: latin-1\n" + SCRIPT.replace("\n\n", "\n")).encode("latin-1"),
        (SCRIPT + "pattern = '\\d'").encode(),
    ],
)
@pytest.mark.filterwarnings("error")
def test_files_as_people_save_them(content, check):
    assert check({"a.py": content}) == (1, FINDING + "1 file: rushlight lacks 1 name, in 1 place.\n", "")


def test_names_are_followed_through_imports_and_scopes(check):
    script = """\
        import numpy as np, torch as th, torch.fx.passes
        from torch.utils import data
        from torchvision.datasets import (MNIST,
            Kinetics)
        from torch.quantization import *
        from .torch import anything
        F = th.nn.functional
        def uses(x: th.Absent = F.absent_default) -> None:
            return F.absent_mm(late.absent_late), x.to_mkldnn(), np.linalg.svd(x)
        def shadows(data, *F):
            return data.size(), F.count(1), [th.real_part for th in data]
        class Net(th.nn.Module):
            F = 1
            def forward(self): return F.absent_inside, th.Tensor.absent_method
        import torch.optim as late
        th.backends.cudnn.anything = th.distributed.group.WORLD.size(), th.float32.is_floating_point, th.fx.Graph
        for data in data.DataLoader([]): data.size()
        from torchvision.datasets.mnist import MNIST
        open("ran", "w")
    """
    status, output, _ = check({"a.py": script})
    assert [line.split()[:2] for line in output.splitlines()[:-1]] == [
        ["a.py:1:", "torch.fx.passes"],
        ["a.py:4:", "torchvision.datasets.Kinetics"],
        ["a.py:8:", "torch.Absent"],
        ["a.py:8:", "torch.nn.functional.absent_default"],
        ["a.py:9:", "torch.Tensor.to_mkldnn"],
        ["a.py:9:", "torch.nn.functional.absent_mm"],
        ["a.py:9:", "torch.optim.absent_late"],
        ["a.py:14:", "torch.Tensor.absent_method"],
        ["a.py:14:", "torch.nn.functional.absent_inside"],
        ["a.py:16:", "torch.fx.Graph"],
    ]
    assert status == 1 and ", if this is a tensor" in output and "but not used" in output and not Path("ran").exists()


def test_an_importable_name_counts_only_where_it_is_used(check):
    script = """\
        import torch
        from torch.fx import GraphModule, symbolic_trace, wrap
        class Mine(torch.fx.Tracer):
            def is_graph(self, model: GraphModule | None) -> torch.fx.Graph:
                return isinstance(model, (GraphModule, torch.distributed.tensor.DTensor)), wrap("len")
        symbolic_trace(torch.nn.ReLU())
        assert torch.fx.Tracer().trace(print) is None
    """
    status, output, _ = check({"a.py": script})
    said = "can be imported, but not used: it is not implemented"
    assert output.splitlines()[:-1] == [f"a.py:6: torch.fx.symbolic_trace {said}", f"a.py:7: torch.fx.Tracer {said}"]
    assert status == 1


def test_devices_are_checked(check):
    script = "import torch\ntorch.device('mps')\ntorch.ones(1, device='xla:0').to('cuda:3').to('km')\nx.to('xpu')"
    assert check({"a.py": script})[1].splitlines()[:-1] == [
        "a.py:2: the device 'mps' is not implemented",
        "a.py:3: the device 'xla' is not implemented",
        "a.py:4: the device 'xpu' is not implemented, if this is a tensor",
    ]


def test_an_installed_package_is_found_and_not_run(check, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    files = {"site-packages/library/__init__.py": "open('ran', 'w')", "site-packages/library/a.py": SCRIPT}
    for name, count in (("library", "2 files"), ("library.a", "1 file")):
        status, output, _ = check(files, "--package", name)
        assert status == 1 and FINDING + count in output and not Path("ran").exists()
    with pytest.raises(SystemExit):
        check({}, "--package", "library.absent")


def test_a_notebook(check):
    cells = [
        ("markdown", ["torch.prose"]),
        ("code", ["!pip install \\\n", "  torch\n", "%matplotlib inline\n", "import torch\n", "torch.first"]),
        ("code", "%%bash\nls -l torch.shell"),
        ("code", "%%time\nfor _ in range(2):\n    %time torch.second()\nfiles = !ls\ntorch.ones?\nawait thing"),
        ("code", "x = (1\n% torch.third)"),
        ("code", "\nbroken ("),
    ]
    notebook = json.dumps({"cells": [{"cell_type": kind, "source": source} for kind, source in cells]})
    status, output, errors = check({"n.ipynb": notebook.encode("utf-8-sig")})
    found = [line.partition(" is ")[0] for line in output.splitlines()[:-1]]
    assert found == ["n.ipynb:cell 2:5: torch.first", "n.ipynb:cell 4:3: torch.second", "n.ipynb:cell 5:2: torch.third"]
    assert status == 2 and errors.startswith("n.ipynb:cell 6:2: not checked: ")


def test_a_folder_is_checked_past_files_that_cannot_be(check):
    files = {
        "a.py": SCRIPT,
        "._a.py": b"\0",
        "bad/deep.py": "x = " + "-" * 100_000 + "1",
        "bad/huge.py": b"#" * (9 << 20),
        "bad/list.ipynb": "[]",
        "bad/old.py": "import torch\nprint 'hello'",
        "bad/wide.py": SCRIPT.encode("utf-16"),
        "long.py": "import torch\nx = " + " + ".join(["torch.e"] * 500),
        "env/pyvenv.cfg": "",
        "env/lib/other.py": SCRIPT,
        ".ipynb_checkpoints/a.py": SCRIPT,
    }
    status, output, errors = check(files, ".", "absent.py")
    assert (status, output) == (2, FINDING + "8 files: rushlight lacks 1 name, in 1 place. 6 could not be checked.\n")
    places = [line.partition(": not checked: ")[0] for line in errors.splitlines()]
    assert places == ["bad/deep.py", "bad/huge.py", "bad/list.ipynb", "bad/old.py:2", "bad/wide.py", "absent.py"]


def test_scripts_that_run_lack_nothing(check):
    status, output, _ = check({}, str(TESTS / "parity" / "scripts"), str(TESTS / "as_torch" / "api"))
    assert (status, output) == (0, "8 files: rushlight lacks no name.\n")
