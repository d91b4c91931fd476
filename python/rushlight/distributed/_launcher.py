"""Runs one machine's share of a job, in step with the other machines' launchers."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

from rushlight import _C
from rushlight.distributed import _environment, _network
from rushlight.distributed._errors import DistError, named
from rushlight.distributed._meeting import Meeting
from rushlight.distributed._output import Logs
from rushlight.distributed._processes import Rank, Ranks
from rushlight.distributed._service import KEY_VARIABLE, require_key

_ALWAYS_HANDLED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


@dataclass(frozen=True)
class Plan:
    command: list[str]
    ranks_here: int
    nodes: int
    # None if the nodes are numbered as they come.
    node: int | None
    address: str
    port: int
    name: str
    max_restarts: int
    join_timeout: float
    role: str
    logs: Logs
    monitor_interval: float
    shutdown_timeout: float
    signals: list[signal.Signals]
    # Each local rank's GPU, if it is to see no other.
    own_gpus: list[str] | None
    # Where in the command `--local-rank=N` goes, if anywhere.
    local_rank_place: int | None = None


class _Signalled(BaseException):
    pass


def _say(text: str) -> None:
    with suppress(OSError):
        print(f"rushlight launch: {text}", file=sys.stderr, flush=True)


def _report(rank: Rank, status: int) -> str:
    how = f"exited with status {status}"
    if status < 0:
        how = f"was killed by {next((known.name for known in signal.Signals if known == -status), -status)}"
    lines = rank.last_lines()
    where = f", from {' and '.join(map(str, rank.logs))}" if rank.logs else ""
    shown = f"Its last lines{where}:" + "".join(f"\n    {line}" for line in lines) if lines else "It wrote nothing."
    return f"rank {rank.number} (process {rank.process.pid}) {how}. {shown}"


class _Launcher:
    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        self.plan, self.port, self.node = plan, plan.port, plan.node or 0
        self.first_of_role, self.role_size = 0, plan.ranks_here
        self.first_rank, self.world_size, self.max_restarts = 0, plan.ranks_here, plan.max_restarts
        self.key = os.environ.get(KEY_VARIABLE) or os.urandom(16).hex()
        self.meeting: Meeting | None = None
        self.signal: signal.Signals | None = None
        # While there are ranks, a signal only asks for them to be stopped. A second Ctrl-C kills them.
        self.has_ranks = False
        for number in {*(signal.Signals[name] for name in _ALWAYS_HANDLED), *plan.signals}:
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                stack.callback(signal.signal, number, signal.signal(number, self.on_signal))

    def on_signal(self, number: int, _: object) -> None:
        is_first, self.signal = self.signal is None, self.signal or signal.Signals(number)
        if not self.has_ranks or (number == signal.SIGINT and not is_first):
            raise _Signalled

    def join(self, stack: ExitStack) -> None:
        """Meet the other nodes on the master port, and leave it free for the ranks."""
        plan = self.plan
        if plan.nodes > 1:
            require_key(plan.address, os.environ.get(KEY_VARIABLE, ""))
        if plan.node == 0 or plan.nodes == 1:
            self.port = stack.enter_context(_network.bind(plan.address, plan.port)).getsockname()[1]
        if plan.nodes == 1:
            return
        meeting = Meeting("node", plan.node, plan.nodes, plan.address, self.port, plan.join_timeout)
        self.meeting, self.node = stack.enter_context(closing(meeting)), meeting.number
        # A key that the user gave never travels.
        key = None if os.environ.get(KEY_VARIABLE) else self.key
        own = {"ranks": plan.ranks_here, "name": plan.name, "restarts": plan.max_restarts, "key": key}
        nodes = meeting.exchange(own | {"role": plan.role}, plan.join_timeout)
        if others := [number for number, node in enumerate(nodes) if node["name"] != nodes[0]["name"]]:
            raise DistError(f"{named('node', others)} gave another --rdzv-id than node 0")
        counts = [node["ranks"] for node in nodes]
        self.first_rank, self.world_size = sum(counts[: self.node]), sum(counts)
        counts = [node["ranks"] if node["role"] == plan.role else 0 for node in nodes]
        self.first_of_role, self.role_size = sum(counts[: self.node]), sum(counts)
        self.key, self.max_restarts = nodes[0]["key"] or self.key, nodes[0]["restarts"]

    def environment(self, local_rank: int, attempt: int) -> dict[str, str]:
        plan = self.plan
        # If mpiexec or srun started the launchers, the ranks must not take that for their own world.
        inherited = {name: text for name, text in os.environ.items() if not name.startswith(_environment.MPI_PREFIXES)}
        inherited.setdefault("PYTHONUNBUFFERED", "1")
        if not any(name in inherited for name in _environment.THREAD_VARIABLES):
            inherited["OMP_NUM_THREADS"] = str(max(1, _C.get_num_threads() // plan.ranks_here))
        ours = {
            "RANK": self.first_rank + local_rank,
            "WORLD_SIZE": self.world_size,
            "ROLE_NAME": plan.role,
            "ROLE_RANK": self.first_of_role + local_rank,
            "ROLE_WORLD_SIZE": self.role_size,
            "LOCAL_RANK": local_rank,
            "LOCAL_WORLD_SIZE": plan.ranks_here,
            "GROUP_RANK": self.node,
            "GROUP_WORLD_SIZE": plan.nodes,
            "MASTER_ADDR": plan.address,
            "MASTER_PORT": self.port,
            "TORCHELASTIC_RUN_ID": plan.name,
            "TORCHELASTIC_RESTART_COUNT": attempt,
            "TORCHELASTIC_MAX_RESTARTS": self.max_restarts,
            "TORCHELASTIC_USE_AGENT_STORE": False,
            KEY_VARIABLE: self.key,
        }
        if plan.own_gpus is not None:
            ours |= {"LOCAL_RANK": 0, "CUDA_VISIBLE_DEVICES": plan.own_gpus[local_rank]}
        return inherited | {name: str(value) for name, value in ours.items()}

    def watch(self, ranks: Ranks, attempt: int) -> list[tuple[Rank, int]]:
        """Wait until the attempt is over, and return the ranks of this machine that failed by themselves."""
        while self.signal is None:
            statuses = [(rank, rank.status()) for rank in ranks.all]
            if failed := [(rank, status) for rank, status in statuses if status]:
                if self.meeting is not None:
                    self.meeting.tell(attempt)
                return failed
            if all(status == 0 for _, status in statuses):
                return []
            if self.meeting is not None and (self.meeting.departed or attempt in self.meeting.news):
                return []
            time.sleep(self.plan.monitor_interval)
        ranks.stop_signal = self.signal
        return []

    def attempt(self, attempt: int) -> int:
        """Run the job once, on all nodes, and return its status."""
        self.has_ranks = True
        with Ranks(self.plan.shutdown_timeout) as ranks:
            for local_rank in range(self.plan.ranks_here):
                number = self.first_rank + local_rank
                routes = self.plan.logs.routes(number, local_rank, attempt)
                command = list(self.plan.command)
                if self.plan.local_rank_place is not None:
                    command.insert(self.plan.local_rank_place, f"--local-rank={local_rank}")
                ranks.start(number, command, self.environment(local_rank, attempt), routes)
            if self.plan.logs.run_folder is not None and self.plan.logs.folder is None and attempt == 0:
                _say(f"the logs are in {self.plan.logs.run_folder}")
            failed = self.watch(ranks, attempt)
        self.has_ranks = False
        if self.signal is not None:
            raise _Signalled
        outcome: Any = None
        if failed:
            rank, status = min(failed, key=lambda entry: entry[1] > 0)  # one that was killed cannot have followed suit
            outcome = [status if status > 0 else 128 - status, _report(rank, status)]
            if others := [other.number for other, _ in failed if other is not rank]:
                outcome[1] += f"\n{named('rank', others)} failed too."
            _say(outcome[1])
        outcomes = [outcome] if self.meeting is None else self.meeting.exchange(outcome, None)
        failures = [(node, outcome) for node, outcome in enumerate(outcomes) if outcome]
        if failures and not failed:
            _say(f"on node {failures[0][0]}, {failures[0][1][1]}")
        return int(failures[0][1][0]) if failures else 0

    def run(self) -> int:
        restarts = 0
        while (status := self.attempt(restarts)) and restarts < self.max_restarts:
            restarts += 1
            _say(f"starting the job again (restart {restarts} of {self.max_restarts})")
        return status


def launch(plan: Plan) -> int:
    """Run the job, and return the exit status: that of the rank that failed, or 128 plus a signal's number."""
    with ExitStack() as stack:
        launcher = _Launcher(plan, stack)
        try:
            launcher.join(stack)
            return launcher.run()
        except (DistError, OSError) as error:
            _say(str(error))
            return 1
        except _Signalled:
            assert launcher.signal is not None
            _say(f"stopped by {launcher.signal.name}")
            return 128 + launcher.signal
