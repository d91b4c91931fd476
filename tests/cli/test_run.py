"""`rushlight run`, `install_as_torch`, and what a missing name says."""

import importlib
import os
import pkgutil
import subprocess
import sys
import textwrap

import pytest

import rushlight as rl


def command(*arguments, cwd, **options):
    line = [sys.executable, "-m", "rushlight", *arguments]
    return subprocess.run(line, capture_output=True, text=True, cwd=cwd, timeout=300, **options)


def test_a_script_runs_as_under_python(tmp_path):
    (tmp_path / "my code").mkdir()
    (tmp_path / "my code" / "beside.py").write_text("from torchvision.transforms import ToTensor")
    script = "import sys, beside, torch\n"
    script += "print(__name__, sys.argv, input(), torch.__spec__.name, beside.ToTensor.__module__[:9])"
    (tmp_path / "my code" / "train.py").write_text(script + "\nsys.exit(7)")
    done = command("run", "--own-vision", "my code/train.py", "--help", "-m", "--", "a b", cwd=tmp_path, input="typed")
    assert done.stdout == "__main__ ['my code/train.py', '--help', '-m', '--', 'a b'] typed rushlight rushlight\n"
    assert done.returncode == 7


def test_a_module_runs_and_its_traceback_is_its_own(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "__main__.py").write_text("import torch.nn as nn\nnn.Conv2D")
    done = command("run", "-m", "project", cwd=tmp_path)
    assert done.returncode == 1 and "cli" not in done.stderr
    assert done.stderr.endswith("'Conv2D': it is not implemented in rushlight. The nearest name is 'Conv2d'\n")


def test_a_package_that_is_first_imported_as_pytorchs_is_loaded_once(tmp_path):
    (tmp_path / "job.py").write_text("from torch.distributions import Normal\nimport torch\ntorch.distributions.kl")
    done = command("run", "job.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("arguments", "said"), [((), "give a script"), (("absent.py",), "there is no script")])
def test_a_missing_script_is_named(arguments, said, capsys):
    with pytest.raises(SystemExit):
        importlib.import_module("rushlight.cli").main(["run", *arguments])
    assert said in capsys.readouterr().err


CHILDREN = """
    import multiprocessing, subprocess, sys
    {start}
    import torch

    def library(_=None):
        import torchvision, torch
        return torch.__spec__.name + " " + torchvision.__name__

    if __name__ == "__main__":
        for method in ("fork", "forkserver", "spawn"):
            loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=library, multiprocessing_context=method)
            print(*loader, flush=True)
        code = "import torchvision, torch; print(torch.__spec__.name, torchvision.__name__)"
        subprocess.run([sys.executable, "-c", code])
"""


@pytest.mark.parametrize("how", ["run", "install_as_torch"])
def test_workers_and_children_get_rushlight_too(how, tmp_path):
    start = (
        ""
        if how == "run"
        else "if __name__ == '__main__': import rushlight; rushlight.install_as_torch(own_vision=True)"
    )
    (tmp_path / "script.py").write_text(textwrap.dedent(CHILDREN.format(start=start)))
    line = [sys.executable, *(["-m", "rushlight", "run", "--own-vision"] if how == "run" else []), "script.py"]
    done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert done.stdout == "rushlight rushlight.vision\n" * 4, done.stderr


def test_launch_aliases_only_when_asked(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "torch.py").write_text("")
    (tmp_path / "script.py").write_text("import torch\nprint(torch.__spec__.name)")
    path = os.pathsep.join(filter(None, [str(tmp_path / "other"), os.environ.get("PYTHONPATH")]))
    for flags, name in ((["--as-torch"], "rushlight"), ([], "torch")):
        done = command("launch", *flags, "script.py", cwd=tmp_path, env={**os.environ, "PYTHONPATH": path})
        assert done.stdout.split()[-1:] == [name], done.stderr


def test_the_aliases_are_the_modules_themselves(run_python):
    run_python("""
        import pickle, sys, types, pytest, rushlight
        assert "torch" not in sys.modules and "+" not in rushlight.__version__

        sys.modules["torch"] = types.ModuleType("torch")
        with pytest.raises(RuntimeError, match="torch is already imported"):
            rushlight.install_as_torch()
        del sys.modules["torch"]
        rushlight.install_as_torch(own_vision=True)
        rushlight.install_as_torch()

        import torch, torch.nn.functional as F, torchvision.transforms.functional as TF
        assert (torch, F, TF) == (rushlight, rushlight.nn.functional, rushlight.vision.transforms.functional)
        assert (F.__name__, TF.__spec__.name) == ("rushlight.nn.functional", "rushlight.vision.transforms.functional")

        # Each of these modules has the name of a function beside it.
        torch.multiprocessing
        import torch.autograd.gradcheck, torch.multiprocessing.spawn, torch.nn.utils.weight_norm
        assert all(map(callable, (torch.autograd.gradcheck, torch.multiprocessing.spawn, torch.nn.utils.weight_norm)))

        from torch.cuda.amp.autocast_mode import autocast
        from torch.nn.parallel.data_parallel import DataParallel
        import torchvision
        from torchvision.transforms import transforms
        assert (autocast, DataParallel) == (torch.cuda.amp.autocast, torch.nn.DataParallel)
        assert transforms is torchvision.transforms and callable(torch.nn.parallel.data_parallel)

        from torch.multiprocessing.pool import Pool
        with pytest.raises(ModuleNotFoundError, match="'torch.fx.passes': it is not implemented"):
            import torch.fx.passes

        version = torch.__version__
        assert version > "2.2" and version >= (2, 14) and "1.13.1" < version < "10" and version.split(".")[0] == "2"
        assert type(pickle.loads(pickle.dumps(version))) is str
    """)


def public_modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def test_every_public_module_says_what_is_not_implemented():
    silent = []
    # Each name in `ops` is a namespace, if only an empty one.
    for module in set(public_modules(rl)) - {rl.ops}:
        with pytest.raises(AttributeError) as caught:
            module.no_such_thing  # noqa: B018
        if "not implemented" not in str(caught.value):
            silent.append(module.__name__)
    assert silent == [], "end each with _missing.explain_missing_names(__name__)"


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("rl.vision.datasets.CIFAR", "not implemented.* nearest name is 'CIFAR10'"),
        ("rl.optim.adamW", "nearest name is 'adamw'"),
        ("rl.optim.Adamw", "nearest name is 'AdamW'"),
        ("rl.manualseed", "nearest name is 'manual_seed'"),
        ("rl.qqqqqq", "not implemented in rushlight$"),
        ("rl.ones(1).to_mkldnn", "Tensor.to_mkldnn is not implemented"),
    ],
)
def test_a_missing_name_offers_the_nearest(expression, said):
    with pytest.raises(AttributeError, match=said):
        eval(expression)
