"""The variables that tell a rank its place."""

from __future__ import annotations

import os

# Ours, which are torchrun's, with their names under MPICH's mpiexec, Open MPI's and Slurm's srun.
_MPI_NAMES = {
    "RANK": ("PMI_RANK", "OMPI_COMM_WORLD_RANK"),
    "WORLD_SIZE": ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"),
    "LOCAL_RANK": ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"),
    "LOCAL_WORLD_SIZE": ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
}
MPI_PREFIXES = ("PMI_", "OMPI_COMM_WORLD_", "MPI_LOCAL")
THREAD_VARIABLES = ("RUSHLIGHT_NUM_THREADS", "OMP_NUM_THREADS")


def from_mpiexec() -> dict[str, str]:
    """This process's place under our names, if an MPI launcher started it."""
    found = {ours: os.environ[name] for ours, names in _MPI_NAMES.items() for name in names[::-1] if name in os.environ}
    return found if {"RANK", "WORLD_SIZE"} <= found.keys() else {}


def adopt_mpiexec() -> None:
    """Let a script that reads torchrun's variables run under `mpiexec`."""
    for name, value in from_mpiexec().items():
        os.environ.setdefault(name, value)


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
