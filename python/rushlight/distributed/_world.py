"""Joining a job, and the groups within it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import timedelta
from operator import index
from typing import Any, ClassVar

from rushlight import _C
from rushlight.distributed import _environment
from rushlight.distributed._errors import require_system
from rushlight.distributed._file_store import FileStore
from rushlight.distributed._group import ProcessGroup
from rushlight.distributed._store import Store
from rushlight.distributed._work import seconds

default_pg_timeout = timedelta(minutes=30)

Group = ProcessGroup | int | None


class Backend(str):
    """The back ends' names. "gloo" and "mpi" both mean MPI; "nccl" means NCCL for GPU tensors and MPI for the rest."""

    __module__ = "rushlight.distributed"

    GLOO = "gloo"
    MPI = "mpi"
    NCCL = "nccl"
    default_device_backend_map: ClassVar[dict[str, str]] = {"cpu": GLOO, "cuda": NCCL}

    def __new__(cls, name: str) -> Any:
        choices = {"": ("gloo", "mpi", "nccl"), "cpu": ("gloo", "mpi"), "cuda": ("gloo", "mpi", "nccl")}
        entries = [entry.rpartition(":") for entry in str(name).lower().split(",")]
        if not all(backend in choices.get(device, ()) for device, _, backend in entries):
            raise ValueError(f"the back end must be 'gloo', 'mpi', 'nccl' or like 'cpu:gloo,cuda:nccl', not {name!r}")
        return name.lower()


class group:
    """`group.WORLD` is the group of all ranks, or None before `init_process_group`."""

    __module__ = "rushlight.distributed"

    WORLD: ProcessGroup | None = None
    # What `new_group` returns to the ranks that are not in it. Collectives on it do nothing.
    NON_GROUP_MEMBER = -100


GroupMember = group
_subgroups: list[ProcessGroup] = []


def is_available() -> bool:
    """False on Windows, and true elsewhere. Starting a job also needs the `distributed` extra."""
    return sys.platform != "win32"


def is_mpi_available() -> bool:
    """Whether the `distributed` extra is installed."""
    from importlib.util import find_spec

    return is_available() and find_spec("mpi4py") is not None


def is_gloo_available() -> bool:
    """The same as `is_mpi_available`, since "gloo" means MPI."""
    return is_mpi_available()


def is_nccl_available() -> bool:
    """Whether there is a GPU, and NCCL can be loaded."""
    from rushlight.distributed import _cuda

    return _cuda.why_no_nccl() is None


def is_torchelastic_launched() -> bool:
    """Whether `rushlight launch` or torchrun started this process."""
    return _environment.is_under_torchrun()


def is_initialized() -> bool:
    """Whether this process is in a job."""
    return group.WORLD is not None


def get_default_backend_for_device(device: str | _C.device) -> str:
    """The back end that suits tensors on `device`."""
    backends = {"cpu": Backend.GLOO, "cuda": Backend.NCCL}
    if (kind := _C.device(device).type) not in backends:
        raise ValueError(f"no back end serves {kind} devices")
    return backends[kind]


def _usable_backend(backend: str) -> str:
    name = Backend(backend)
    if "nccl" in name:
        from rushlight.distributed import _cuda

        if reason := _cuda.why_no_nccl():
            raise RuntimeError(f"the 'nccl' back end cannot be used: {reason}. 'gloo' works on the CPU")
    return name


def _parse_init_method(init_method: str) -> tuple[tuple[str, int] | str | None, dict[str, str]]:
    """The master's address and port or a file's path, if it names them, and its query."""
    from urllib.parse import parse_qsl, urlsplit

    try:
        url = urlsplit(init_method)
        if url.scheme == "env":
            return None, dict(parse_qsl(url.query))
        if url.scheme == "tcp" and url.hostname and url.port:
            return (url.hostname, url.port), dict(parse_qsl(url.query))
        if url.scheme == "file" and url.path:
            return url.path, dict(parse_qsl(url.query))
    except ValueError:
        pass
    forms = "'env://', 'tcp://ADDRESS:PORT' or 'file:///PATH'"
    raise ValueError(f"init_process_group: init_method must be {forms}, not {init_method!r}")


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Store | None = None,
    group_name: str = "",
    pg_options: object = None,
    device_id: _C.device | int | None = None,
) -> None:
    """Join the job, and wait for all its ranks.

    By default the variables `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT` say how, and the back end is NCCL if
    there is a GPU. `timeout` limits the wait for other ranks, here and in each collective. With a `store`, the ranks
    learn from it where to meet.
    """
    require_system("init_process_group")
    from rushlight.distributed import _runtime
    from rushlight.distributed._mpi import MpiEngine

    if is_initialized():
        raise ValueError("init_process_group was called twice: call destroy_process_group in between")
    if store is not None and not isinstance(store, Store):
        raise TypeError(f"init_process_group: store must be a Store, not {type(store).__name__}")
    if store is not None and init_method is not None:
        raise ValueError("init_process_group takes an init_method or a store, not both")
    name = _usable_backend(backend or ("cpu:gloo,cuda:nccl" if is_nccl_available() else Backend.GLOO))
    patience = seconds(default_pg_timeout if timeout is None else timeout)
    place, query = _parse_init_method(init_method or "env://")
    _environment.adopt_mpiexec()
    if rank == -1:
        _environment.adopt_pmix_step()
        rank = int(query["rank"]) if "rank" in query else _environment.number("RANK")
    if world_size == -1:
        world_size = int(query["world_size"]) if "world_size" in query else _environment.number("WORLD_SIZE")
    rank, world_size = index(rank), index(world_size)
    if not 0 <= rank < world_size:
        raise ValueError(f"init_process_group: there is no rank {rank} in a world of size {world_size}")
    master = store or (FileStore(place, world_size) if isinstance(place, str) else place)
    if _runtime.is_under_mpiexec(rank, world_size):
        master = None
    elif master is None:
        master = _environment.master(rank, world_size)
    world = ProcessGroup(MpiEngine.for_world(_runtime.start(rank, world_size, master, patience), patience), name)
    world._on_host(f"init_process_group with {'NCCL' if world._uses_nccl else 'MPI'}", lambda _: None)
    _runtime.unname_shared_memory()
    world._store = master if isinstance(master, Store) else None
    group.WORLD = world


def _world() -> ProcessGroup:
    if group.WORLD is None:
        raise ValueError("the default process group has not been initialized: call init_process_group first")
    return group.WORLD


def member_of(given: Group) -> ProcessGroup | None:
    """The group that an argument stands for, or None if this rank is not in it."""
    if given is None:
        return _world()
    if isinstance(given, ProcessGroup):
        if given._is_destroyed:
            raise ValueError("this process group has been destroyed")
        return given
    if given != GroupMember.NON_GROUP_MEMBER:
        raise TypeError(f"group must be a ProcessGroup or None, not {type(given).__name__}")
    return None


def required(given: Group) -> ProcessGroup:
    found = member_of(given)
    if found is None:
        raise ValueError(f"rank {get_rank()} is not a member of this group")
    return found


def destroy_process_group(group: Group = None) -> None:
    """Finish the group's collectives and release it. By default, leave the job and release every group."""
    from rushlight.distributed._runtime import is_failing

    found, orderly = member_of(group), not is_failing()
    if found is GroupMember.WORLD and found is not None:
        GroupMember.WORLD = None
        while _subgroups:
            _subgroups.pop()._destroy(orderly)
        found._destroy(orderly)
        if orderly:
            found._host.leave()
    elif found is not None:
        _subgroups.remove(found)
        found._destroy(orderly)


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: _C.device | None = None,
) -> Any:
    """A group of some ranks. Every rank of the job calls this, or with `use_local_synchronization` only the members."""
    world = _world()
    members = sorted(map(index, range(world.size()) if ranks is None else ranks))
    if len(set(members)) < len(members) or not all(0 <= rank < world.size() for rank in members):
        raise ValueError(f"new_group: {members} are not distinct ranks of a world of size {world.size()}")
    name = world._backend if backend is None else _usable_backend(backend)
    patience = world._host.timeout if timeout is None else seconds(timeout)
    if not use_local_synchronization:
        world._on_host(f"new_group of {members} with {'NCCL' if 'nccl' in name else 'MPI'}", lambda _: None)
    if world.rank() not in members:
        return GroupMember.NON_GROUP_MEMBER
    _subgroups.append(ProcessGroup(world._host.subgroup(members, patience), name))
    return _subgroups[-1]


def get_rank(group: Group = None) -> int:
    """This process's number in the group, or -1 if it is no member."""
    found = member_of(group)
    return -1 if found is None else found.rank()


def get_world_size(group: Group = None) -> int:
    """The number of ranks in the group, or -1 if this process is no member."""
    found = member_of(group)
    return -1 if found is None else found.size()


def get_backend(group: Group = None) -> str:
    """The name of the group's back end."""
    return required(group)._backend


def get_process_group_ranks(group: Group) -> list[int]:
    """The members' ranks in the whole job."""
    return list(required(group)._host.ranks)


def get_group_rank(group: Group, global_rank: int) -> int:
    """The number within `group` of a rank of the job."""
    ranks = required(group)._host.ranks
    if index(global_rank) not in ranks:
        raise ValueError(f"rank {global_rank} is not in the group of ranks {list(ranks)}")
    return ranks.index(index(global_rank))


def get_global_rank(group: Group, group_rank: int) -> int:
    """The rank in the whole job of a member of `group`."""
    ranks = required(group)._host.ranks
    if not 0 <= index(group_rank) < len(ranks):
        raise ValueError(f"there is no member {group_rank} in a group of {len(ranks)}")
    return ranks[group_rank]


def place_of(group: ProcessGroup, name: str, rank: int | None, member: int | None, default: int | None = None) -> int:
    """The number within the group of a peer that was given as `name`, or as `group_name`."""
    if rank is not None and member is None:
        return get_group_rank(group, rank)
    if rank is None and member is not None:
        return get_group_rank(group, get_global_rank(group, member))
    if rank is None and default is not None:
        return get_group_rank(group, default)
    raise ValueError(f"give one of {name} and group_{name}")
