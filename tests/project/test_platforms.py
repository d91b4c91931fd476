"""What must work on Windows and macOS. On Linux these tests take away what those systems lack."""

import os
import subprocess
import sys
import tempfile
import textwrap

import pytest

import rushlight as rl
import rushlight.distributed as dist
from rushlight._source import _native
from rushlight.cli import main

# As `sitecustomize`, it also reaches the processes that a script starts.
WITHOUT_LINUX = """
import os, select, signal, sys

absent = {
    os: "fork register_at_fork memfd_create posix_fallocate pread preadv pwrite killpg waitid geteuid symlink link",
    select: "poll epoll",
    signal: "pthread_sigmask SIGHUP SIGQUIT SIGUSR1 SIGALRM",
}
for module, names in absent.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(fcntl=None, resource=None)

def refuse_linux_paths(event, arguments):
    if event in ("open", "os.listdir") and str(arguments[0]).startswith(("/proc", "/sys", "/dev/fd", "/dev/shm")):
        raise FileNotFoundError(arguments[0])

sys.addaudithook(refuse_linux_paths)
"""


@pytest.fixture
def temporary():
    """`multiprocessing` makes its sockets here, and `tmp_path` can be too long for a socket's name."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.fixture
def run_elsewhere(tmp_path, temporary):
    """Runs a script with no fork and no UTF-8, and checks that it leaves no temporary file. Returns its output."""
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_LINUX)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])),
        "PYTHONIOENCODING": "cp1252",
        "PYTHONWARNDEFAULTENCODING": "1",
        "TMPDIR": temporary,
    }

    def run(script):
        (tmp_path / "script.py").write_text(textwrap.dedent(script), "utf-8")
        done = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, timeout=600
        )
        errors = done.stderr.decode("cp1252", "replace")
        assert done.returncode == 0, errors
        package = os.path.dirname(rl.__file__)
        assert [line for line in errors.splitlines() if "EncodingWarning" in line and line.startswith(package)] == []
        assert os.listdir(temporary) == []
        return done.stdout.decode("cp1252")

    return run


def test_every_module_imports(run_elsewhere):
    script = """
        import importlib, os, pkgutil, rushlight

        assert not hasattr(os, "fork")
        for module in pkgutil.walk_packages(rushlight.__path__, "rushlight."):
            try:
                if not module.name.endswith("__main__"):
                    print(importlib.import_module(module.name).__name__)
            except ImportError as error:
                if (error.__cause__ or error).name not in ("onnx", "safetensors", "PIL", "tensorboardX", "torchvision"):
                    raise
    """
    assert {"rushlight.distributed._launcher", "rushlight.utils.data._worker"} < set(run_elsewhere(script).split())


def test_a_loader_with_spawned_workers(run_elsewhere):
    script = """
        import multiprocessing, os
        import rushlight as rl
        from rushlight.utils.data import DataLoader

        def sample(index):
            return rl.full((index * 7919 % 50_000,), index), "é" * index

        class Samples:
            def __init__(self):
                self.seen, self.fate = rl.zeros(24).share_memory_(), rl.zeros(()).share_memory_()
            def __len__(self):
                return 24
            def __getitem__(self, index):
                if index == 3 and self.fate:
                    os._exit(3) if self.fate == 2 else 1 / 0
                self.seen[index] += 1
                return sample(index)

        def failure(loader):
            try:
                list(loader)
            except Exception as error:
                return f"{type(error).__name__} {error} {getattr(error, '__notes__', '')}"

        if __name__ == "__main__":
            multiprocessing.set_start_method("spawn")
            loader = DataLoader(Samples(), None, num_workers=2, persistent_workers=True)
            for epoch in range(2):
                for index, (values, text) in enumerate(loader):
                    assert rl.equal(values, sample(index)[0]) and text == sample(index)[1]
            assert loader.dataset.seen.tolist() == [2] * 24
            loader.dataset.fate += 1
            assert failure(loader).startswith("ZeroDivisionError")
            loader.dataset.fate += 1
            assert "exited unexpectedly, with exit code 3" in failure(loader)
            assert "top level" in failure(DataLoader(range(4), num_workers=1, collate_fn=lambda batch: batch))
            assert not multiprocessing.active_children()
            print("done")
    """
    assert run_elsewhere(script).strip() == "done"


def test_a_missing_main_guard_is_an_error_however_large_the_tasks(run_elsewhere):
    script = """
        from rushlight.utils.data import DataLoader

        try:
            list(DataLoader(range(300_000), 100_000, num_workers=1, multiprocessing_context="spawn"))
        except RuntimeError as error:
            if __name__ != "__main__":
                raise
            print(error)
    """
    assert "exited unexpectedly" in run_elsewhere(script)


def test_shared_tensors_and_failing_processes(run_elsewhere):
    script = """
        import time
        import rushlight as rl
        import rushlight.multiprocessing as mp

        def answer(_, line):
            given = line.recv()
            given += 1
            line.send(given)
            line.recv()
            line.send(rl.arange(3))
            line.send(rl.ones(100_000))

        def fail(rank):
            1 / 0 if rank else time.sleep(600)

        if __name__ == "__main__":
            ours, theirs = mp.get_context("spawn").Pipe()
            context = mp.spawn(answer, (theirs,), join=False)
            ours.send(tensor := rl.zeros(100_000))
            assert ours.recv().data_ptr() == tensor.data_ptr() and tensor.sum() == 100_000
            ours.send(None)
            while not context.join():
                pass
            assert ours.recv().tolist() == [0, 1, 2]
            for attempt in ours.recv, lambda: mp.spawn(fail, nprocs=2):
                try:
                    attempt()
                except (RuntimeError, mp.ProcessRaisedException) as error:
                    print(error)
            assert not mp.active_children()
    """
    output = run_elsewhere(script)
    assert "the process that sent it has ended" in output and "process 1 terminated" in output


def test_files_and_commands(run_elsewhere):
    script = """
        import os, sys
        from pathlib import Path
        import rushlight as rl
        from rushlight.cli import main

        (folder := Path("模型 é")).mkdir()
        path = folder / "weights.pt"
        rl.save(rl.zeros(5000), path)
        mapped = rl.load(path, mmap=True)
        try:
            rl.save(rl.ones(5000), path)
        except PermissionError as error:
            assert sys.platform == "win32" and "mapped" in str(error) and not rl.load(path).any()
        assert not mapped.any()
        del mapped
        with path.open("r+b"):
            rl.save(rl.ones(3), path)
        assert rl.load(path).tolist() == [1, 1, 1] and os.listdir(folder) == ["weights.pt"]

        layer, x = rl.nn.Linear(3, 2), rl.ones(1, 3)
        rl.jit.trace(layer, x).save(folder / "model.rlm")
        assert rl.equal(rl.jit.load(folder / "model.rlm")(x), layer(x))
        assert main(["model", "verify", str(folder / "model.rlm")]) == 0

        (folder / "train.py").write_bytes("import torch\\r\\ntorch.fx.Graph  # é\\r\\n".encode())
        assert main(["check", str(folder)]) == 1
        assert main(["source", "--show", "distributions.Wishart"]) == 0
    """
    output = run_elsewhere(script)
    assert "train.py:2" in output and r"x\u1d40" in output


def test_paths_from_a_compiler_on_windows():
    assert _native._path(r"rust\tensor\src\lib.rs") == _native.RUST / "tensor" / "src" / "lib.rs"


def test_images_in_spawned_workers_and_a_log(run_elsewhere):
    pytest.importorskip("PIL")
    pytest.importorskip("tensorboardX")
    script = """
        from pathlib import Path
        import rushlight as rl
        from rushlight.utils.data import DataLoader
        from rushlight.utils.tensorboard import SummaryWriter
        from rushlight.vision import datasets, io, transforms

        if __name__ == "__main__":
            for number, name in enumerate(["猫", "é"]):
                Path("images", name).mkdir(parents=True)
                io.write_jpeg(rl.arange(192, dtype=rl.uint8).view(3, 8, 8) + number, f"images/{name}/{name}.jpg")
            images = datasets.ImageFolder("images", transforms.ToTensor())
            (on_threads, _), = DataLoader(images, 2, num_workers=1)
            (in_process, _), = DataLoader(images, 2, num_workers=1, worker_init_fn=int, multiprocessing_context="spawn")
            assert rl.equal(on_threads, in_process)
            with SummaryWriter("猫") as writer:
                writer.add_embedding(rl.eye(2), images.classes)
            assert Path("猫/00000/default/metadata.tsv").read_bytes() == "é\\n猫\\n".encode()
            print(Path("猫/00000/default/tensors.tsv").read_bytes())
    """
    assert run_elsewhere(script).strip() == r"b'1.0\t0.0\n0.0\t1.0\n'"


def test_windows_has_no_jobs(monkeypatch, tmp_path, capsys):
    import rushlight.cli._launch  # noqa: F401

    monkeypatch.setattr(sys, "platform", "win32")
    assert not (dist.is_available() or dist.is_gloo_available() or dist.is_initialized())
    for start in dist.init_process_group, lambda: dist.FileStore(tmp_path / "store"), lambda: dist.TCPStore("", 1):
        with pytest.raises(dist.DistError, match="does not work on Windows"):
            start()
    assert main(["launch", "train.py"]) == 1 and "does not work on Windows" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no launcher")
def test_the_launcher_needs_no_waitid(monkeypatch):
    monkeypatch.delattr(os, "waitid", raising=False)
    script = '[ "$RANK" = 1 ] && exit 7; exec sleep 600'
    assert main(["launch", "--nproc-per-node=2", "--no-python", "sh", "-c", script]) == 7
