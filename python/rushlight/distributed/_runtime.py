"""The life of MPI in this process: starting it, waiting on it, and leaving it."""

from __future__ import annotations

import atexit
import ctypes
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rushlight import _C
from rushlight.distributed import _environment, _network, _pmi, _second_mpi
from rushlight.distributed._agent_store import AgentStore
from rushlight.distributed._errors import DistBackendError, DistError, DistStoreError, named
from rushlight.distributed._meeting import Meeting
from rushlight.distributed._service import KEY_VARIABLE
from rushlight.distributed._store import Store
from rushlight.distributed._store_notice import StoreNotice

# How long a wait goes on after a peer has left: its last messages may be on their way, and the launcher should see the
# rank that failed first fail first.
GRACE = 2.0
_SPIN, _LONGEST_NAP = 200e-6, 20e-3
# A long message moves only while both ends poll. A poll that costs this much processor time has moved some of it.
_LONG_MESSAGE, _FRUITFUL_POLL = 1 << 20, 100e-6
_FAST_LINK, _SLOW_LINK = 2e9, 10e6  # bytes a second


class Runtime:
    """MPI can start only once in a process, so this outlives every process group."""

    def __init__(self, mpi: Any, meeting: Meeting | None, is_one_host: bool) -> None:
        self.mpi, self._meeting, self.is_one_host = mpi, meeting, is_one_host
        self.rank, self.size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
        self.departed: Mapping[int, float] = {} if meeting is None else meeting.departed
        self.process = os.getpid()
        self.is_exiting = False
        # Requests that were given up, with their memory, which MPI may still write.
        self.abandoned: list[Any] = []
        self._farewells: list[Any] = []
        mpi.COMM_WORLD.Set_errhandler(mpi.ERRORS_RETURN)

    def wait(self, is_complete: Callable[[], bool], timeout: float, peers: Collection[int], size: int = 0) -> None:
        """Poll until a transfer of `size` bytes is complete. The longer it takes, the longer the naps in between."""
        start = last_progress = time.monotonic()
        spin_until = start + min(_SPIN + size / _FAST_LINK, timeout)
        try:
            while time.monotonic() < spin_until:
                if is_complete():
                    return
                os.sched_yield()
            while True:
                before = time.thread_time()
                if is_complete():
                    return
                cost, now = time.thread_time() - before, time.monotonic()
                if gone := self.gone(peers, since=start, grace=GRACE + size / _SLOW_LINK):
                    raise DistBackendError(f"{named('rank', gone)} left the job")
                if now - start > timeout:
                    raise TimeoutError
                if size >= _LONG_MESSAGE and cost >= _FRUITFUL_POLL:
                    last_progress = now
                else:
                    time.sleep(min((now - last_progress) / 20, _LONGEST_NAP))
                if self.is_exiting and threading.current_thread().daemon:
                    raise DistBackendError("this process is exiting")
        except self.mpi.Exception as error:
            time.sleep(GRACE)  # a peer's death is the likely cause, and the news of it is on its way
            gone = self.gone(peers, since=start, grace=0)
            raise DistBackendError(f"{named('rank', gone)} left the job" if gone else f"MPI failed: {error}") from None

    def gone(self, peers: Collection[int], since: float, grace: float = GRACE) -> list[int]:
        """The peers that have been away for `grace` seconds of a wait."""
        if not self.departed:
            return []
        now = time.monotonic()
        return [rank for rank, when in list(self.departed.items()) if rank in peers and now - max(when, since) >= grace]

    def take_leave(self, request: Any, memory: object) -> None:
        """See to a group's last collective, which delivers what MPI has accepted and not yet sent."""
        self._farewells.append((request, memory))
        # The others may work on for long. Only mpiexec demands that everyone stays to the end.
        with suppress(TimeoutError, DistError):
            self.wait(request.Test, GRACE, ())

    def finish(self) -> None:
        """A failed rank leaves without `MPI_Finalize`, which would wait for the others for ever."""
        if self._meeting is None and not (self.abandoned or is_failing() or self.mpi.Is_finalized()):
            for request, _ in self._farewells:
                self.wait(request.Test, float("inf"), ())
            self.mpi.Finalize()


current: Runtime | None = None
_has_failed = False


def is_failing() -> bool:
    """Whether an exception is on its way out of the script."""
    error = sys.exception()
    if isinstance(error, SystemExit):
        return error.code not in (0, None)
    return error is not None or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))


def _load_mpi(interface: str | None) -> Any:
    # MPICH's default transport probes every network that it finds.
    os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
    os.environ.setdefault("FI_PROVIDER", "tcp")
    if interface := os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0] or interface:
        os.environ.setdefault("FI_TCP_IFACE", interface)
    # Its blocking calls then let other ranks have the core.
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    return _import_mpi()


def _import_mpi() -> Any:
    try:
        import mpi4py

        mpi4py.rc.initialize, mpi4py.rc.finalize = False, False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"rushlight.distributed needs MPI: run `pip install 'rushlight[distributed]'` ({error})"
        ) from error
    return MPI


def _host() -> str:
    """Equal for ranks that may share memory. Containers of one machine, and the ranks of two launchers, do not."""
    parts = [socket.gethostname(), os.environ.get("GROUP_RANK", "")]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "ipc", "pid")]
        parts.append(str(os.stat("/dev/shm").st_dev))
    return " ".join(parts)


def unname_shared_memory() -> None:
    """Once every rank has mapped MPICH's segments. Otherwise only `MPI_Finalize` would remove them."""
    with suppress(OSError):
        for path in set(re.findall(r"/dev/shm/mpich_\w+$", Path("/proc/self/maps").read_text(), re.MULTILINE)):
            Path(path).unlink(missing_ok=True)


def _share_cores(ranks_here: int) -> None:
    """Ranks that nobody gave a number of threads, or cores of their own, divide the machine."""
    if not any(name in os.environ for name in _environment.THREAD_VARIABLES) and _C.get_num_threads() == os.cpu_count():
        _C.set_num_threads(max(1, _C.get_num_threads() // ranks_here))


def _start_under_mpiexec(size: int) -> Runtime:
    ranks_here = int(_environment.from_mpiexec().get("LOCAL_WORLD_SIZE", 1))
    mpi = _load_mpi(_network.interface_of(_network.LOOPBACK) if ranks_here == size else None)
    if not mpi.Is_initialized():
        mpi.Init_thread(mpi.THREAD_MULTIPLE)
    _share_cores(ranks_here)
    return Runtime(mpi, None, ranks_here == size)


def _meet(rank: int, size: int, master: tuple[str, int] | Store, timeout: float) -> Meeting:
    if isinstance(master, Store):
        notice = StoreNotice(master, rank, size, timeout)
        meeting = Meeting("rank", rank, size, notice.address(), 0, timeout, notice)
        try:
            meeting.exchange(None, timeout)
            notice.withdraw()
        except BaseException:
            meeting.close()
            raise
        return meeting
    address, port = master
    store = AgentStore(address, port) if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" else None
    # torchrun gives the machine's name as the address even when the job has no other.
    is_one_machine = _environment.is_under_torchrun() and os.environ.get("LOCAL_WORLD_SIZE") == str(size)
    if is_one_machine and not os.environ.get(KEY_VARIABLE):
        address = _network.LOOPBACK
    return Meeting("rank", rank, size, address, port, timeout, store)


def _start_by_meeting(rank: int, size: int, master: tuple[str, int] | Store, timeout: float) -> Runtime:
    global _has_failed
    meeting = _meet(rank, size, master, timeout)
    try:
        mpi = _load_mpi(_network.interface_of(meeting.own_address))
        if "MPICH" not in mpi.Get_library_version():
            raise DistError("init_process_group needs MPICH, unless mpiexec runs the script")
        if mpi.Is_initialized():
            mpi = _second_mpi.load(mpi)
        hosts, names = zip(*meeting.exchange([_host(), os.urandom(16).hex()], timeout), strict=True)
        _has_failed = True
        _initialize(mpi, meeting, rank, names[0], hosts, timeout)
        _has_failed = False
    except BaseException:
        meeting.close()
        raise
    _share_cores(hosts.count(hosts[rank]))
    return Runtime(mpi, meeting, len(set(hosts)) == 1 and _network.is_loopback(meeting.own_address))


def _initialize(mpi: Any, meeting: Meeting, rank: int, job: str, hosts: Sequence[str], timeout: float) -> None:
    ours, theirs = socket.socketpair()

    def answer() -> None:
        # On a failure MPI gets no answer, since it would abort the process before the error below is seen.
        with suppress(DistError):
            _pmi.serve(ours, job, hosts, lambda value: meeting.exchange(value, None))
        threading.Event().wait()

    variables = {"PMI_FD": str(theirs.detach()), "PMI_RANK": str(rank), "PMI_SIZE": str(len(hosts))}
    # Through ctypes, because mpi4py would keep the GIL from the threads that answer. On a thread, for the time-out.
    arguments = (None, None, mpi.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
    starting = threading.Thread(target=ctypes.CDLL(mpi.__file__).MPI_Init_thread, args=arguments, daemon=True)
    threading.Thread(target=answer, name="rushlight PMI", daemon=True).start()
    with _environment.mpi_variables(variables):
        starting.start()
        deadline = time.monotonic() + timeout
        while starting.is_alive():
            if gone := [peer for peer, when in list(meeting.departed.items()) if time.monotonic() - when > GRACE]:
                raise DistStoreError(f"{named('rank', gone)} left the job while MPI was starting")
            if time.monotonic() > deadline:
                raise DistStoreError(f"MPI did not start within {timeout:g} s: FI_TCP_IFACE may name the wrong network")
            starting.join(0.1)


def is_under_mpiexec(rank: int, size: int) -> bool:
    """Whether a launcher has made this world, and speaks our MPI's protocol: MPICH's is PMI, and Open MPI's PMIx."""
    if not _environment.is_placed_by_mpi_launcher(rank, size):
        return False
    return "PMI_RANK" in os.environ or "MPICH" not in _import_mpi().Get_library_version()


def start(rank: int, size: int, master: tuple[str, int] | Store | None, timeout: float) -> Runtime:
    """The runtime, started now if need be. Without a `master`, an MPI launcher has made the world."""
    global current
    if _has_failed:
        raise DistError("init_process_group: MPI failed to start in this process, and cannot start twice")
    if current is None:
        current = _start_under_mpiexec(size) if master is None else _start_by_meeting(rank, size, master, timeout)
        atexit.register(_at_exit, current)
    if (current.rank, current.size, current.process) != (rank, size, os.getpid()):
        raise DistError(
            f"init_process_group: MPI has started here as rank {current.rank} of {current.size}, and cannot start "
            f"again as rank {rank} of {size}, or in a forked child: use a new process"
        )
    if current.mpi.Query_thread() != current.mpi.THREAD_MULTIPLE:
        raise DistError("init_process_group: MPI must be started with MPI_THREAD_MULTIPLE")
    return current


def _at_exit(runtime: Runtime) -> None:
    from rushlight.distributed import _world

    if runtime.process != os.getpid():
        return
    if _world.is_initialized():
        _world.destroy_process_group()
    runtime.is_exiting = True
    runtime.finish()
