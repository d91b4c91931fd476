"""Collectives among the processes of a job, on MPI and NCCL. `rushlight launch` starts the processes."""

from importlib import import_module as _import_module

from rushlight._support import missing as _missing
from rushlight.distributed import _environment, algorithms, constants, distributed_c10d
from rushlight.distributed._bucket import GradBucket
from rushlight.distributed._collectives import (
    all_gather,
    all_gather_into_tensor,
    all_gather_single,
    all_reduce,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    monitored_barrier,
    reduce,
    reduce_scatter,
    reduce_scatter_single,
    reduce_scatter_tensor,
    scatter,
)
from rushlight.distributed._engine import ReduceOp
from rushlight.distributed._errors import DistBackendError, DistError, DistNetworkError, DistStoreError, QueueEmptyError
from rushlight.distributed._file_store import FileStore
from rushlight.distributed._group import ProcessGroup
from rushlight.distributed._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)
from rushlight.distributed._point_to_point import P2POp, batch_isend_irecv, irecv, isend, recv, send
from rushlight.distributed._store import HashStore, PrefixStore, Store
from rushlight.distributed._tcp_store import TCPStore
from rushlight.distributed._work import Work
from rushlight.distributed._world import (
    Backend,
    GroupMember,
    default_pg_timeout,
    destroy_process_group,
    get_backend,
    get_default_backend_for_device,
    get_global_rank,
    get_group_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_gloo_available,
    is_initialized,
    is_mpi_available,
    is_nccl_available,
    is_torchelastic_launched,
    new_group,
)

__all__ = [
    "Backend",
    "DistBackendError",
    "DistError",
    "DistNetworkError",
    "DistStoreError",
    "FileStore",
    "GradBucket",
    "GroupMember",
    "HashStore",
    "P2POp",
    "PrefixStore",
    "ProcessGroup",
    "QueueEmptyError",
    "ReduceOp",
    "Store",
    "TCPStore",
    "Work",
    "algorithms",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_gather_single",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "constants",
    "default_pg_timeout",
    "destroy_process_group",
    "distributed_c10d",
    "gather",
    "gather_object",
    "get_backend",
    "get_default_backend_for_device",
    "get_global_rank",
    "get_group_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_available",
    "is_gloo_available",
    "is_initialized",
    "is_mpi_available",
    "is_nccl_available",
    "is_torchelastic_launched",
    "isend",
    "monitored_barrier",
    "new_group",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "scatter",
    "scatter_object_list",
    "send",
    "send_object_list",
]

# Older names, which libraries still use.
_all_gather_base, _reduce_scatter_base = all_gather_into_tensor, reduce_scatter_tensor

_environment.adopt_mpiexec()


def __getattr__(name: str) -> object:
    # These stand on `rushlight.nn`, which stands on this package.
    if name in ("nn", "optim", "utils"):
        return _import_module(f"{__name__}.{name}")
    raise _missing.missing_attribute(__name__, name)


_missing.explain_missing_names(__name__)
