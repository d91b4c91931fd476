"""`rushlight launch`."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import rushlight
from rushlight._as_torch import alias_in_children
from rushlight.distributed._launcher import Plan, launch
from rushlight.distributed._network import LOOPBACK

_MOST_RANKS = 1024
_CLUSTER_PORT = 29500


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


def _endpoint(text: str) -> tuple[str, int]:
    address, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        address, port = text, str(_CLUSTER_PORT)
    return address.strip("[]"), _whole(0, 65535)(port)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rushlight launch", description=main.__doc__, allow_abbrev=False)

    def option(name: str, *others: str, **settings: Any) -> None:
        """torchrun takes underscores too, and defaults from `PET_` variables. Go's flags take one dash or two."""
        if "action" not in settings and (preset := os.environ.get(f"PET_{name.replace('-', '_').upper()}")):
            settings["default"] = preset
        hidden = [f"--{name.replace('-', '_')}"] * ("-" in name) + [
            dashes + o for o in others for dashes in ("-", "--")
        ]
        action = parser.add_argument(f"--{name}", *hidden, **settings)
        action.option_strings = [f"--{name}", *(f"-{other}" for other in others)]  # all that the help shows

    count, port = _whole(0, 1 << 30), _whole(0, 65535)
    ranks = "ranks on this machine: a number, gpu, cpu or auto (default: 1)"
    option("nproc-per-node", "nprocPerNode", type=_process_count, default=1, metavar="N", help=ranks)
    option("nnodes", "numNodes", type=_node_count, default=1, metavar="N", help="machines in the job (default: 1)")
    option("node-rank", "nodeRank", type=count, default=0, metavar="N", help="this machine's number (default: 0)")
    option("master-addr", "masterAddr", default=LOOPBACK, metavar="ADDRESS", help=f"node 0's (default: {LOOPBACK})")
    ports = f"a port there (default: any free one, and {_CLUSTER_PORT} with several nodes)"
    option("master-port", "masterPort", type=port, default=0, metavar="PORT", help=ports)
    option("rdzv-endpoint", type=_endpoint, metavar="ADDRESS:PORT", help="the master's address and port in one")
    option("rdzv-backend", choices=("static", "c10d"), help="both mean the same: each node needs its --node-rank")
    option("rdzv-id", default="none", metavar="NAME", help="the job's name, on which the nodes must agree")
    option("standalone", action="store_true", help="one machine, on any free port of loopback")
    option("max-restarts", type=count, default=0, metavar="N", help="how often to start again after a failure")
    waiting = "how long to wait for the other nodes (default: 900)"
    option("join-timeout", type=_whole(1, 1 << 20), default=900, metavar="SECONDS", help=waiting)
    option("log-dir", type=Path, metavar="DIR", help="write each rank's output to DIR/RANK.log")
    option("as-torch", action="store_true", help="give the script rushlight as torch, as rushlight run does")
    option("no-python", action="store_true", help="the script is a program of its own")
    option("training-cmd", "trainingCmd", metavar="COMMAND", help="a whole command line; output goes to RANK.log")
    parser.add_argument("-m", "--module", action="store_true", help="the script is a module's name, as for python -m")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    return parser


def _command(args: argparse.Namespace) -> list[str]:
    script: list[str] = args.script[args.script[:1] == ["--"] :]
    if args.training_cmd is not None:
        if script:
            raise ValueError("give a script or -trainingCmd, not both")
        script = shlex.split(args.training_cmd)
    if not script:
        raise ValueError("give a script to run")
    if args.no_python or args.training_cmd is not None:
        return script
    if not args.module and not os.path.exists(script[0]):
        raise ValueError(f"there is no script {script[0]!r}")
    return [sys.executable, "-m" if args.module else "--", *script]


def main(argv: list[str]) -> int:
    """Run a script once for each rank of a job. If one rank fails, stop them all."""
    parser = _parser()
    args = parser.parse_args(argv)
    try:
        command = _command(args)
    except ValueError as error:
        parser.error(str(error))
    if args.node_rank >= args.nnodes:
        parser.error(f"there is no node {args.node_rank} among {args.nnodes}: --node-rank counts from 0")
    if args.standalone and args.nnodes > 1:
        parser.error("--standalone is for one node")
    address, port = (LOOPBACK, 0) if args.standalone else args.rdzv_endpoint or (args.master_addr, args.master_port)
    plan = Plan(
        command=command,
        ranks_here=args.nproc_per_node,
        nodes=args.nnodes,
        node=args.node_rank,
        address=address,
        port=port or (_CLUSTER_PORT if args.nnodes > 1 else 0),
        name=args.rdzv_id,
        max_restarts=args.max_restarts,
        join_timeout=args.join_timeout,
        log_dir=args.log_dir or (None if args.training_cmd is None else Path()),
    )
    if args.as_torch:
        alias_in_children()
    return launch(plan)
