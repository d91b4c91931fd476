"""The variables that tell a rank its place."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rushlight.distributed._network import LOOPBACK

# Ours, which are torchrun's, with their names under MPICH's mpiexec, Open MPI's and Slurm's srun.
_MPI_NAMES = {
    "RANK": ("PMI_RANK", "OMPI_COMM_WORLD_RANK"),
    "WORLD_SIZE": ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"),
    "LOCAL_RANK": ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"),
    "LOCAL_WORLD_SIZE": ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
}
_PMIX_STEP_NAMES = {"RANK": "PMIX_RANK", "WORLD_SIZE": "SLURM_STEP_NUM_TASKS", "LOCAL_RANK": "SLURM_LOCALID"}
_JOB_NAMES = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
# Below the ports that the system hands out.
_DERIVED_PORTS = range(20000, 29000)
MPI_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL")
THREAD_VARIABLES = ("RUSHLIGHT_NUM_THREADS", "OMP_NUM_THREADS")


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def from_mpiexec() -> dict[str, str]:
    """This process's place under our names, if an MPI launcher started it."""
    if is_under_torchrun():  # whose ranks inherit the variables that it was started with
        return {}
    found = {ours: os.environ[name] for ours, names in _MPI_NAMES.items() for name in names[::-1] if name in os.environ}
    return found if {"RANK", "WORLD_SIZE"} <= found.keys() else {}


def adopt_mpiexec() -> None:
    """Let a script that reads torchrun's variables run under `mpiexec`."""
    for name, value in from_mpiexec().items():
        os.environ.setdefault(name, value)


def from_pmix_step() -> dict[str, str]:
    """The same under `srun --mpi=pmix`."""
    found = {ours: os.environ[name] for ours, name in _PMIX_STEP_NAMES.items() if name in os.environ}
    return found if {"RANK", "WORLD_SIZE"} <= found.keys() and not is_under_torchrun() else {}


def adopt_pmix_step() -> None:
    """Many sites start every program in such a step, so this waits until a script asks to join a job."""
    for name, value in from_pmix_step().items():
        os.environ.setdefault(name, value)


def is_placed_by_mpi_launcher(rank: int, size: int) -> bool:
    place = from_mpiexec() or from_pmix_step()
    return (place.get("RANK"), place.get("WORLD_SIZE")) == (str(rank), str(size))


@contextmanager
def mpi_variables(ours: Mapping[str, str]) -> Iterator[None]:
    """Show MPI these, and not those of a launcher that it would try to talk to."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(MPI_PREFIXES)}
    os.environ.update(ours)
    yield
    # Not after a failure, when MPI may still be reading them.
    for name in ours:
        del os.environ[name]
    os.environ.update(hidden)


def master(rank: int, size: int) -> tuple[str, int]:
    """Where the ranks meet. An MPI launcher names no place, so on one machine the job's name chooses a port."""
    address, has_port = os.environ.get("MASTER_ADDR"), "MASTER_PORT" in os.environ
    if is_placed_by_mpi_launcher(rank, size) and not (address and has_port):
        ranks_here = from_mpiexec().get("LOCAL_WORLD_SIZE")
        if ranks_here != str(size) if ranks_here else os.environ.get("SLURM_STEP_NUM_NODES", "1") != "1":
            raise ValueError(
                "init_process_group: MPICH cannot learn from this launcher where the other machines are. For every "
                "rank, set MASTER_ADDR to an address of rank 0's machine, and MASTER_PORT and RUSHLIGHT_JOB_KEY"
            )
        if not has_port and (job := next(filter(None, map(os.environ.get, _JOB_NAMES)), None)):
            return address or LOOPBACK, _DERIVED_PORTS[zlib.crc32(os.fsencode(job)) % len(_DERIVED_PORTS)]
    if not 0 < (port := number("MASTER_PORT")) < 65536:
        raise ValueError(f"init_process_group: MASTER_PORT must be from 1 to 65535, not {port}")
    return address or LOOPBACK, port


def number(name: str) -> int:
    text = os.environ.get(name)
    if text is None:
        raise ValueError(
            f"init_process_group: the environment variable {name} is not set. Start the script with "
            "`rushlight launch` or `mpiexec`, or pass init_method='tcp://ADDRESS:PORT', rank and world_size"
        )
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"init_process_group: the variable {name} must be a whole number, not {text!r}") from None
