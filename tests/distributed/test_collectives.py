"""The jobs that check the collectives and the wrappers from the inside, and the ways to start one."""

import gzip
import shlex
import sys

import pytest

import rushlight as rl
import rushlight.distributed as dist
from tests.distributed.harness import EXAMPLES, LAUNCH, MPIEXEC, assert_every_check_passes, launch, reserved_port, run


@pytest.mark.parametrize("script", ["job_collectives.py", "job_models.py", "job_algorithms.py"])
def test_three_ranks_pass_every_check(script):
    assert_every_check_passes(script, 3, "gloo", "cpu")


SUMS = ["rank 0: [[2, 4], [6, 8]]", "rank 1: [[2, 4], [6, 8]]"]


def test_the_example_runs_under_the_launcher():
    assert sorted(launch(2, EXAMPLES / "allreduce.py").splitlines()) == SUMS


@pytest.mark.parametrize(
    ("module", "expected"), [("run", "['--lr', '1']"), ("launch", "['--local-rank={}', '--lr', '1']")]
)
def test_pytorchs_modules_lead_to_the_launcher(module, expected, tmp_path):
    (script := tmp_path / "script.py").write_text("import sys; sys.stdout.write(f'{sys.argv[1:]}\\n')")
    command = [sys.executable, "-m", "rushlight", "run", "-m", f"torch.distributed.{module}", "--nproc_per_node=2"]
    assert sorted(run(*command, script, "--lr", 1).splitlines()) == [expected.format(rank) for rank in range(2)]


def test_settings_from_the_parser_can_be_replaced_as_accelerate_does(tmp_path):
    from rushlight.distributed import run as torchrun

    (script := tmp_path / "script.py").write_text(
        "import os, sys; sys.exit(int(os.environ['RANK']) * int(sys.argv[2]))"
    )
    args, _ = torchrun.get_args_parser().parse_known_args(["--training_script", "x", "--training_script_args", []])
    vars(args).update(training_script=str(script), training_script_args=["--code", "7"], nproc_per_node="2")
    vars(args).update(tee="0", rdzv_conf="", rdzv_backend="static", max_restarts=0, monitor_interval=0.1, module=False)
    with pytest.raises(SystemExit, match="7"):
        torchrun.run(args)


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("os._exit(1)", 1)])
def test_ranks_meet_after_a_library_has_started_mpi(ending, status, tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import os, sys
from mpi4py import MPI
import rushlight as rl
dist = rl.distributed
dist.init_process_group("gloo")
dist.all_gather_object(ranks := [None] * 3, os.environ["RANK"])
dist.all_reduce(x := rl.ones(100_000), group=dist.new_group())
sys.stdout.write(f"{{ranks}} {{x.mean().item()}}\\n")
assert MPI.COMM_WORLD.size == 1 and sys.modules['mpi4py.MPI'] is MPI
dist.barrier()
if dist.get_rank() == 1:
    {ending}
dist.barrier()
""")
    assert launch(3, script, status=status).splitlines()[:3] == ["['0', '1', '2'] 3.0"] * 3


def test_a_hook_within_join_does_not_wait_for_a_rank_that_has_left(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import os
import rushlight as rl
dist = rl.distributed
dist.init_process_group("gloo")
model = rl.nn.parallel.DistributedDataParallel(rl.nn.Linear(1, 1))
hook = dist.algorithms.ddp_comm_hooks.default_hooks.fp16_compress_hook
model.register_comm_hook(None, hook if dist.get_rank() == 0 else lambda *_: os._exit(0))
with model.join():
    if dist.get_rank() == 1:
        model(rl.ones(1)).backward()
""")
    assert "rank 1 left the job" in launch(2, script, status=1)


def test_the_example_runs_under_mpiexec():
    output = run(*MPIEXEC, "-n", 2, sys.executable, EXAMPLES / "allreduce.py")
    assert sorted(output.splitlines()) == SUMS


def test_the_digits_are_learnt_by_three_ranks_with_unequal_shares(tmp_path):
    count = 16 * 20 + 1  # the last batch leaves two ranks with nothing
    for path in (EXAMPLES / "data/mnist-sample").glob("*.gz"):
        data = gzip.decompress(path.read_bytes())
        end = 16 + count * 28 * 28 if "images" in path.name else 8 + count
        (tmp_path / path.stem).write_bytes(data[:4] + count.to_bytes(4) + data[8:end])
    output = launch(3, EXAMPLES / "mnist.py", "--data", tmp_path, "--epochs=1", "--batch-size=16")
    assert output.count("test accuracy") == 1 and float(output.split()[-1].rstrip("%")) >= 50, output


def test_gotorch_spellings_write_a_log_for_each_rank(tmp_path):
    command = shlex.join([sys.executable, str(EXAMPLES / "allreduce.py")])
    (tmp_path / "0.log").write_text("from an earlier run\n")
    with reserved_port() as port:
        flags = ["-nprocPerNode=2", "-masterAddr=127.0.0.1", f"-masterPort={port}", f"-trainingCmd={command}"]
        assert run(*LAUNCH, *flags, cwd=tmp_path) == ""
    assert [(tmp_path / f"{rank}.log").read_text().strip() for rank in range(2)] == SUMS


def test_spawned_processes_meet_by_tcp(tmp_path):
    (script := tmp_path / "spawning.py").write_text("""
import sys
import rushlight as rl

def main(rank, port):
    rl.distributed.init_process_group("mpi", init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    rl.distributed.all_reduce(x := rl.tensor([[1, 2], [3, 4]]))
    sys.stdout.write(f"rank {rank}: {x.tolist()}\\n")

if __name__ == "__main__":
    rl.multiprocessing.spawn(main, (sys.argv[1],), nprocs=2)
""")
    with reserved_port() as port:
        assert sorted(run(sys.executable, script, port).splitlines()) == SUMS


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "RANK is not set"),
        ({"rank": 0, "world_size": 1}, ValueError, "MASTER_PORT is not set"),
        ({"rank": 2, "world_size": 2}, ValueError, "no rank 2"),
        ({"backend": "ucc"}, ValueError, "back end must be"),
        ({"init_method": "tcp://127.0.0.1"}, ValueError, "tcp://ADDRESS:PORT"),
        ({"init_method": "tcp://127.0.0.1:99999"}, ValueError, "tcp://ADDRESS:PORT"),
        ({"store": {}}, TypeError, "must be a Store"),
        ({"store": dist.HashStore(), "init_method": "env://"}, ValueError, "not both"),
        ({"timeout": 5}, TypeError, "timedelta"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(arguments, error, message, monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(error, match=message):
        dist.init_process_group(**arguments)
    with pytest.raises(ValueError, match="call init_process_group first"):
        dist.all_reduce(rl.ones(1))
