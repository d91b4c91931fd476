"""`rushlight launch`."""

import argparse
import math
import os
import shlex
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import rushlight
from rushlight._as_torch.importer import alias_in_children
from rushlight.distributed._errors import DistError, require_system
from rushlight.distributed._launcher import Plan, launch
from rushlight.distributed._network import LOOPBACK
from rushlight.distributed._output import Logs, Streams

_MOST_RANKS = 1024
_CLUSTER_PORT = 29500
_DEFAULT_PREFIX = "[${role_name}${local_rank}]:"


def _whole(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isascii() and text.isdigit() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}, not {text!r}")
        return int(text)

    return convert


def _process_count(text: str) -> int:
    if text not in ("auto", "cpu", "gpu"):
        return _whole(1, _MOST_RANKS)(text)
    gpus = 0 if text == "cpu" else rushlight.cuda.device_count()
    if text == "gpu" and not gpus:
        raise argparse.ArgumentTypeError("there is no GPU")
    return gpus or rushlight.get_num_threads()


def _node_count(text: str) -> int:
    least, _, most = text.partition(":")
    if most not in ("", least):
        raise argparse.ArgumentTypeError(f"a job has a fixed number of nodes, not a range such as {text}")
    return _whole(1, 65536)(least)


def _endpoint(text: str) -> tuple[str, int] | None:
    address, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        address, port = text, str(_CLUSTER_PORT)
    return (address.strip("[]"), _whole(0, 65535)(port)) if text else None


def _seconds(text: str) -> float:
    if not (math.isfinite(seconds := float(text)) and 0 <= seconds <= 1 << 20):
        raise argparse.ArgumentTypeError(f"must be from 0 to {1 << 20} seconds, not {text!r}")
    return seconds


def _entries(text: str) -> list[str]:
    """The parts between commas. Two commas stand for one."""
    return [entry.replace("\0", ",") for entry in text.replace(",,", "\0").split(",") if entry]


def _local_ranks(text: str) -> list[int]:
    return [_whole(0, _MOST_RANKS - 1)(entry.strip()) for entry in _entries(text)]


def _streams(text: str) -> Streams:
    if ":" not in text:
        return _whole(0, 3)(text)
    pairs = (entry.strip().partition(":") for entry in _entries(text))
    return {_whole(0, _MOST_RANKS - 1)(rank): _whole(0, 3)(streams) for rank, _, streams in pairs}


def _signals(text: str) -> list[signal.Signals]:
    names = [entry.strip() for entry in _entries(text)]
    if wrong := [name for name in names if name not in signal.Signals.__members__ or name in ("SIGKILL", "SIGSTOP")]:
        raise argparse.ArgumentTypeError(f"{wrong[0]!r} is no signal that can be handled, such as SIGUSR1")
    return [signal.Signals[name] for name in names]


def _configured_timeout(text: str) -> float | None:
    """The one entry of --rdzv-conf that concerns a job of a fixed size."""
    if not all("=" in entry for entry in _entries(text)):
        raise argparse.ArgumentTypeError(f"must be like KEY=VALUE,KEY=VALUE, not {text!r}")
    settings = {key.strip(): value for key, _, value in (entry.partition("=") for entry in _entries(text))}
    given = settings.get("join_timeout", settings.get("timeout"))
    return None if given is None else _seconds(given)


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        usage = "%(prog)s [FLAGS] SCRIPT [ARGUMENTS]"
        super().__init__(prog="rushlight launch", usage=usage, description=main.__doc__, allow_abbrev=False)
        self._flags: dict[str, argparse.Action] = {}

    def option(self, name: str, *others: str, **settings: Any) -> None:
        """torchrun takes underscores too, and defaults from `PET_` variables. Go's flags take one dash or two."""
        if preset := os.environ.get(f"PET_{name.replace('-', '_').upper()}"):
            settings["default"] = preset != "0" if "action" in settings else preset
        shown = [f"--{name}", *(f"-{other}" for other in others)]
        hidden = [f"--{name.replace('-', '_')}"] * ("-" in name) + [f"--{other}" for other in others if len(other) > 1]
        action = self.add_argument(*shown, *hidden, **settings)
        self._flags |= dict.fromkeys(action.option_strings, action)
        action.option_strings = shown

    def split(self, argv: list[str]) -> tuple[list[str], list[str]]:
        """Our flags, with abbreviations written out, and the script's line, which argparse must not look into."""
        ours, rest = [], list(argv)
        while rest and rest[0].startswith("-"):
            if (given := rest.pop(0)) == "--":
                break
            flag, equals, value = given.partition("=")
            longer = {action.option_strings[0] for name, action in self._flags.items() if name.startswith(flag)}
            if flag not in self._flags and len(longer) == 1:
                flag = longer.pop()
            ours.append(flag + equals + value)
            if rest and not equals and flag in self._flags and self._flags[flag].nargs != 0:
                ours.append(rest.pop(0))
        return ours, rest


def _parser() -> _Parser:
    parser = _Parser()
    option, count, port = parser.option, _whole(0, 1 << 30), _whole(0, 65535)

    ranks = "ranks on this machine: a number, gpu, cpu or auto (default: 1)"
    option("nproc-per-node", "nprocPerNode", type=_process_count, default=1, metavar="N", help=ranks)
    option("nnodes", "numNodes", type=_node_count, default=1, metavar="N", help="machines in the job (default: 1)")
    option("node-rank", "nodeRank", type=count, metavar="N", help="this machine's number (default: 0)")
    option("master-addr", "masterAddr", default=LOOPBACK, metavar="ADDRESS", help=f"node 0's (default: {LOOPBACK})")
    ports = f"a port there (default: any free one, and {_CLUSTER_PORT} with several nodes)"
    option("master-port", "masterPort", type=port, default=0, metavar="PORT", help=ports)
    option("rdzv-endpoint", type=_endpoint, metavar="ADDRESS:PORT", help="the master's address and port in one")
    option("rdzv-backend", choices=("static", "c10d"), help="with c10d, nodes without --node-rank are given one")
    option("rdzv-id", default="none", metavar="NAME", help="the job's name, on which the nodes must agree")
    option("rdzv-conf", type=_configured_timeout, metavar="KEY=VALUE,...", help="timeout or join_timeout, in seconds")
    option("standalone", action="store_true", help="one machine, on any free port of loopback")
    option("role", default="default", metavar="NAME", help="the ranks' ROLE_NAME")
    option("virtual-local-rank", action="store_true", help="each rank sees only its own GPU, and has LOCAL_RANK 0")

    option("max-restarts", type=count, default=0, metavar="N", help="how often to start again after a failure")
    waiting = "how long to wait for the other nodes (default: 900)"
    option("join-timeout", type=_whole(1, 1 << 20), default=900, metavar="SECONDS", help=waiting)
    option("monitor-interval", type=_seconds, default=0.05, metavar="SECONDS", help="how often to look at the ranks")
    patience = os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT") or 30
    stopping = "how long ranks may take to stop before they are killed (default: 30)"
    option("shutdown-timeout", type=_seconds, default=patience, metavar="SECONDS", help=stopping)
    option("signals-to-handle", type=_signals, default=[], metavar="NAMES", help="more signals to pass on, and stop at")

    option("log-dir", type=Path, metavar="DIR", help="the folder for logs; by itself, output goes to DIR/RANK.log")
    streams = "write to files: 1 stdout, 2 stderr, 3 both, or by local rank as in 0:1,1:3"
    option("redirects", "r", type=_streams, default=0, metavar="STREAMS", help=streams)
    option("tee", "t", type=_streams, default=0, metavar="STREAMS", help="as --redirects, and show the lines too")
    prefix = os.environ.get("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE")
    option("log-line-prefix-template", default=prefix, metavar="TEXT", help=f"for --tee (default: {_DEFAULT_PREFIX})")
    option("local-ranks-filter", type=_local_ranks, default=[], metavar="RANKS", help="show only these ranks' output")
    for stream in ("stdout", "stderr"):
        copying = f"copy the shown lines that hold any of these to filtered_{stream}.log"
        option(f"duplicate-{stream}-filters", type=_entries, default=[], metavar="WORDS", help=copying)

    option("module", "m", action="store_true", help="the script is a module's name, as for python -m")
    option("no-python", action="store_true", help="the script is a program of its own")
    option("run-path", action="store_true", help="the script is a Python file, whatever -m and --no-python say")
    option("as-torch", action="store_true", help="give the script rushlight as torch, as rushlight run does")
    option("training-cmd", "trainingCmd", metavar="COMMAND", help="a whole command line; output goes to RANK.log")

    option("start-method", choices=("spawn", "fork", "forkserver"), help="no effect: each rank is a new program")
    option("local-addr", metavar="ADDRESS", help="no effect: ranks use the address that reaches the master")
    option("numa-binding", metavar="MODE", help="no effect: ranks are not bound to cores")
    option("event-log-handler", metavar="NAME", help="no effect: the launcher's events go to its stderr")
    option("logs-specs", choices=("default",), help="no effect: there is one layout of logs")
    option("print-completion", metavar="SHELL", help="refused: there is no completion script")
    return parser


def _command(args: argparse.Namespace, script: list[str]) -> list[str]:
    if args.training_cmd is not None:
        if script:
            raise ValueError("give a script or -trainingCmd, not both")
        script = shlex.split(args.training_cmd)
    if not script:
        raise ValueError("give a script to run")
    if (args.no_python and not args.run_path) or args.training_cmd is not None:
        return script
    is_module = args.module and not args.run_path
    if not is_module and not os.path.exists(script[0]):
        raise ValueError(f"there is no script {script[0]!r}")
    return [os.environ.get("PYTHON_EXEC") or sys.executable, "-m" if is_module else "--", *script]


def _own_gpus(ranks: int) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [str(number) for number in range(ranks)] if visible is None else [*map(str.strip, _entries(visible))]
    if len(gpus) < ranks:
        raise ValueError(f"--virtual-local-rank needs {ranks} GPUs, and CUDA_VISIBLE_DEVICES is {visible!r}")
    return gpus


def _plan(args: argparse.Namespace, script: list[str]) -> Plan:
    if args.print_completion is not None:
        raise ValueError("there is no completion script: --help lists the flags")
    command = _command(args, script)
    if (args.node_rank or 0) >= args.nnodes:
        raise ValueError(f"there is no node {args.node_rank} among {args.nnodes}: --node-rank counts from 0")
    if args.standalone and args.nnodes > 1:
        raise ValueError("--standalone is for one node")
    address, port = (LOOPBACK, 0) if args.standalone else args.rdzv_endpoint or (args.master_addr, args.master_port)
    logs = Logs(
        folder=args.log_dir or (None if args.training_cmd is None else Path()),
        job=args.rdzv_id,
        role=args.role,
        redirects=args.redirects,
        tee=args.tee,
        shown_ranks=args.local_ranks_filter,
        prefix=args.log_line_prefix_template or _DEFAULT_PREFIX,
        filters={1: args.duplicate_stdout_filters, 2: args.duplicate_stderr_filters},
    )
    return Plan(
        command=command,
        ranks_here=args.nproc_per_node,
        nodes=args.nnodes,
        node=args.node_rank if args.rdzv_backend == "c10d" else args.node_rank or 0,
        address=address.strip("[]"),
        port=port or (_CLUSTER_PORT if args.nnodes > 1 else 0),
        name=args.rdzv_id,
        max_restarts=args.max_restarts,
        join_timeout=args.rdzv_conf or args.join_timeout,
        role=args.role,
        logs=logs,
        monitor_interval=min(max(args.monitor_interval, 0.01), 1.0),
        shutdown_timeout=args.shutdown_timeout,
        signals=args.signals_to_handle,
        own_gpus=_own_gpus(args.nproc_per_node) if args.virtual_local_rank else None,
    )


def plain_parser() -> argparse.ArgumentParser:
    """A parser of the whole command line that converts and checks nothing, and gives None for a flag left out."""
    parser = _parser()
    for action in parser._flags.values():
        action.type = action.choices = action.default = None
    parser.add_argument("training_script")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER)
    return parser


def command_line(args: argparse.Namespace) -> list[str]:
    """The arguments for `main` that say what `plain_parser`'s result does."""
    flags = []
    for action in dict.fromkeys(_parser()._flags.values()):
        value, flag = getattr(args, action.dest, None), action.option_strings[0]
        if value is not None and value is not False and value != "":
            flags.append(flag if action.nargs == 0 else f"{flag}={value}")
    return [*flags, "--", args.training_script, *args.training_script_args]


def main(argv: list[str], is_older: bool = False) -> int:
    """Run a script once for each rank of a job. If one rank fails, stop them all."""
    try:
        require_system("rushlight launch")
    except DistError as error:
        print(error, file=sys.stderr)
        return 1
    parser = _parser()
    if is_older:
        parser.option("use-env", action="store_true", help="do not give the script --local-rank=N")
    flags, script = parser.split(argv)
    args = parser.parse_args(flags)
    try:
        plan = _plan(args, script)
    except ValueError as error:
        parser.error(str(error))
    if is_older and not args.use_env and script:
        plan = replace(plan, local_rank_place=len(plan.command) - len(script) + 1)
    if args.as_torch:
        alias_in_children()
    return launch(plan)
