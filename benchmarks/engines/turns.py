"""Timing engines in turns. Each has a fresh process, and while one is timed the others sleep."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

TURN_SECONDS = 0.25


def serve(build, first_result):
    """In an engine's process: builds the parts to time, saves the first result, and takes a turn for each line read."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    parts = build()
    results = [part() for part in parts.values()]
    np.save(first_result, results[0])
    print("ready", file=replies)
    for _ in sys.stdin:
        times = {name: [] for name in parts}
        for name, part in parts.items():
            while sum(times[name]) < TURN_SECONDS:
                start = time.perf_counter()
                part()
                times[name].append(time.perf_counter() - start)
        print(json.dumps({name: 1e3 * statistics.median(taken) for name, taken in times.items()}), file=replies)


class Worker:
    """A warm process that runs `serve`. Its script is given the path for the first result as a last argument."""

    def __init__(self, engine, script):
        self.engine = engine
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen(
                [sys.executable, *script, f"{scratch}/first"], **pipes, text=True, bufsize=1
            )
            if not self.process.stdout.readline():
                log.seek(0)
                raise RuntimeError(f"{engine}: {(log.read().strip().splitlines() or [self.process.wait()])[-1]}")
            self.first_result = np.load(f"{scratch}/first.npy")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.communicate()

    def turn(self):
        time.sleep(0.06)  # the last engine's threads stop spinning
        print(file=self.process.stdin)
        return json.loads(self.process.stdout.readline())

    def mebibytes(self):
        """The process's resident memory: at its peak, and now."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return [int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024 for field in ("VmHWM", "VmRSS")]


def race(ours, others, rounds):
    """For each part: our time and each peer's in ms, and the median of the best peer's time over ours."""
    taken = [{worker.engine: worker.turn() for worker in (ours, *others)} for _ in range(rounds)]
    rows = {}
    for part in taken[0][ours.engine]:
        times = {engine: statistics.median(turn[engine][part] for turn in taken) for engine in taken[0]}
        own = times.pop(ours.engine)
        best = min(times, key=times.get)
        faster = statistics.median(turn[best][part] / turn[ours.engine][part] for turn in taken)
        rows[part] = {"ms": own, "peers": times, "faster": faster}
    return rows
