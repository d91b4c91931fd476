"""NCCL, DistributedDataParallel and DataParallel on several GPUs."""

import os
import sys

import pytest

from rushlight import cuda
from tests.distributed.harness import HERE, MPIEXEC, assert_every_check_passes, launch, run
from tests.distributed.training import Recurrent, Sparse, TableOnCpu, assert_trained_alike, results_of

pytestmark = pytest.mark.skipif(not cuda.is_available(), reason="needs a GPU, or rust/cuda-sim/run")
needs_mpi = pytest.mark.skipif(not MPIEXEC[0].exists(), reason="needs pip's MPICH")


def gpus(count):
    """The variables that give a job so many devices."""
    if not os.environ.get("RUSHLIGHT_CUDA_SIM") and cuda.device_count() < count:
        pytest.skip(f"needs {count} GPUs")
    return {"RUSHLIGHT_SIM_DEVICES": count}


@needs_mpi
@pytest.mark.parametrize("script", ["job_collectives.py", "job_models.py", "job_algorithms.py"])
def test_three_gpus_pass_every_check(script):
    assert_every_check_passes(script, 3, "nccl", "cuda", **gpus(3))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow_when_simulated)


@needs_mpi
@pytest.mark.parametrize(
    ("backend", "ranks"), [slow("nccl", 1), slow("nccl", 2), slow("nccl", 4), ("nccl", 8), ("gloo", 2)]
)
def test_any_number_of_ranks_trains_the_same_model(backend, ranks, tmp_path):
    launch(ranks, HERE / "job_train.py", backend, "cuda", tmp_path, **gpus(ranks))
    results = results_of(tmp_path, ranks)
    for kind in (Recurrent, Sparse, TableOnCpu):
        assert_trained_alike(kind, results[kind.__name__])


def test_data_parallel_trains_the_same_model():
    counts = [count for count in (1, 2, 4, 8) if os.environ.get("RUSHLIGHT_CUDA_SIM") or count <= cuda.device_count()]
    script = f"""
from training import *
rl.backends.cudnn.allow_tf32 = False
for kind in (Recurrent, Sparse):
    for count in {counts}:
        assert_trained_alike(kind, trained(kind, nn.DataParallel(made(kind, "cuda:0"), range(count))))
        print("alike")
"""
    assert run(sys.executable, "-c", script, cwd=HERE, **gpus(counts[-1])).count("alike") == 2 * len(counts)


@needs_mpi
def test_two_ranks_on_one_gpu_are_told_so(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import rushlight as rl
rl.distributed.init_process_group("nccl")
rl.distributed.all_reduce(rl.ones(1).cuda())
""")
    assert "each rank needs a GPU of its own" in launch(2, script, status=1)


WAITS = {"without the GIL": "x.item()", "holding the GIL": "x.nonzero()", "holding the driver's lock": "x.exp().item()"}


@needs_mpi
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_collective_that_a_gpu_never_finishes_ends_the_process(tmp_path, wait):
    (script := tmp_path / "script.py").write_text(f"""
import time
import rushlight as rl
dist = rl.distributed
dist.init_process_group("nccl")
x, group = rl.ones(1).cuda(dist.get_rank()), dist.new_group()
dist.all_reduce(x, group=group)
x.item()
if dist.get_rank() == 1:  # it agrees to the call, and then hangs before its GPU hears of it
    dist._cuda.NcclEngine.all_reduce = lambda *_: time.sleep(1000)
dist.barrier()
if dist.get_rank() == 0:
    group._host.timeout = 2
dist.all_reduce(x, group=group)
print("result", {wait})
""")
    output = launch(2, script, status=1, RUSHLIGHT_SIM_LOADS_WAIT=1, **gpus(2))
    assert "timed out after" in output and "result" not in output.partition("Traceback")[0]
