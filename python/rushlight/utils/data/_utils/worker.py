"""What a dataset can learn of the worker that runs it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, its seed for this epoch, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker process, its `id`, `num_workers`, `seed` and `dataset`. Anywhere else, `None`."""
    return _worker_info
