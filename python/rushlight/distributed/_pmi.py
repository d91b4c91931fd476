"""Answers MPICH's start-up protocol, PMI-1, so that processes that no `mpiexec` started form one MPI world."""

from __future__ import annotations

import socket
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

_LONGEST_VALUE = 1024
_FIXED_ANSWERS = {
    "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": f"maxes kvsname_max=256 keylen_max=64 vallen_max={_LONGEST_VALUE}",
    "get_appnum": "appnum appnum=0",
    "finalize": "finalize_ack",
}


def process_mapping(hosts: Sequence[str]) -> str:
    """Which ranks share memory, as blocks of (first node, nodes, ranks on each)."""
    numbers = {host: number for number, host in enumerate(dict.fromkeys(hosts))}
    blocks: list[list[int]] = []
    for host, run in groupby(hosts):
        node, count = numbers[host], len(list(run))
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (node, count):
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, count])
    mapping = "(vector," + ",".join("({},{},{})".format(*block) for block in blocks) + ")"
    # Sharing no memory at all is slower, and always right.
    return mapping if len(mapping) < _LONGEST_VALUE else f"(vector,(0,{len(hosts)},1))"


def serve(connection: socket.socket, job: str, hosts: Sequence[str], exchange: Callable[[Any], list[Any]]) -> None:
    """Answer this process's MPI library until it hangs up. What the ranks put is exchanged at each barrier.

    MPICH names its shared memory after `job`, which must therefore be unique.
    """
    known, fresh = {"PMI_process_mapping": process_mapping(hosts)}, {}
    for line in connection.makefile():
        fields = dict(word.partition("=")[::2] for word in line.split())
        command = fields.get("cmd", "")
        if command == "put":
            known[fields["key"]] = fresh[fields["key"]] = fields["value"]
            answer = "put_result rc=0"
        elif command == "get":
            value = known.get(fields["key"])
            answer = "get_result rc=1 msg=unknown" if value is None else f"get_result rc=0 value={value}"
        elif command == "barrier_in":
            for given in exchange(fresh):
                known.update(given)
            answer, fresh = "barrier_out", {}
        elif command == "get_my_kvsname":
            answer = f"my_kvsname kvsname={job}"
        elif command == "get_universe_size":
            answer = f"universe_size size={len(hosts)}"
        elif command in _FIXED_ANSWERS:
            answer = _FIXED_ANSWERS[command]
        else:  # an abort, or a request for more processes
            return connection.shutdown(socket.SHUT_RDWR)
        connection.sendall(f"cmd={answer}\n".encode())
