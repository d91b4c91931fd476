#!/usr/bin/env python3
"""Two ranks on this machine: all-reduce, and a ResNet-18 step under DistributedDataParallel, against PyTorch's Gloo.

    python collectives.py [--rounds 3]

Gloo always goes through TCP, so rushlight is timed twice: as one node, through shared memory, and as two nodes on
loopback. The jobs take turns. A time is the median within a job, and then over the rounds. `resnet18, no_sync` is the
same step without its communication. A job whose sums or losses are wrong fails, whatever its speed.
"""

import argparse
import importlib
import json
import os
import socket
import statistics
import subprocess
import sys
import time

from speed import same_training
from workloads import floats, labels, resnet, seeded, training

JOBS = {"torch": ("torch", 1), "one node": ("rushlight", 1), "two nodes": ("rushlight", 2)}
LOOPBACK = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "GLOO_SOCKET_IFNAME": "lo"}


def median_ms(dist, call, count):
    dist.barrier()
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def measure(library):
    torch, dist = importlib.import_module(library), importlib.import_module(f"{library}.distributed")
    dist.init_process_group("gloo")
    rank, times = dist.get_rank(), {}
    for name, size, count in (("all_reduce, 4 KB", 4_000, 100), ("all_reduce, 45 MB", 45_000_000, 15)):
        tensor = torch.full((size // 4,), rank + 1.0)
        times[name] = median_ms(dist, lambda tensor=tensor: dist.all_reduce(tensor), count)
        if not (tensor == 1.5 * 2.0**count).all():
            raise RuntimeError(f"{name} gave a wrong sum")
    model = torch.nn.parallel.DistributedDataParallel(seeded(torch, resnet(torch, (2, 2, 2, 2), False)))
    inputs, targets = floats(torch, 16, 3, 128, 128).chunk(2)[rank], labels(torch, 1000, 16).chunk(2)[rank]
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    step = training(model, optimizer, torch.nn.functional.cross_entropy, inputs, targets)
    losses = [step() for _ in range(3)]
    times["resnet18"] = median_ms(dist, step, 7)
    with model.no_sync():
        times["resnet18, no_sync"] = median_ms(dist, step, 5)
    if rank == 0:
        print(json.dumps({"ms": times, "losses": losses}))
    dist.destroy_process_group()


def run_job(library, nodes):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    threads = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // 2))}
    launch = [sys.executable, "-m", "rushlight", "launch", f"--nnodes={nodes}", f"--master-port={port}"]
    launchers = [
        subprocess.Popen(
            [*launch, f"--node-rank={node}", f"--nproc-per-node={2 // nodes}", __file__, "--child", library],
            env=threads | os.environ | LOOPBACK,
            stdout=subprocess.PIPE,
        )
        for node in range(nodes)
    ]
    outputs = [launcher.communicate()[0] for launcher in launchers]
    if any(launcher.returncode for launcher in launchers):
        sys.exit(f"the job of {library} failed")
    return json.loads(outputs[0].splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return measure(args.child)
    rounds = [{name: run_job(*job) for name, job in JOBS.items()} for _ in range(args.rounds)]
    peer = rounds[0]["torch"]
    for name, result in rounds[0].items():
        if not same_training(result["losses"], peer["losses"]):
            sys.exit(f"{name}: losses {result['losses']} differ from PyTorch's {peer['losses']}")
    print(f"{'ms':20}{'torch':>10}{'one node':>11}{'faster':>8}{'two nodes':>11}{'faster':>8}")
    for row in peer["ms"]:
        theirs, *ours = (statistics.median(results[name]["ms"][row] for results in rounds) for name in JOBS)
        print(f"{row:20}{theirs:10.3f}" + "".join(f"{ms:11.3f}{theirs / ms:7.2f}x" for ms in ours))


if __name__ == "__main__":
    main()
