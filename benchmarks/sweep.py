#!/usr/bin/env python3
"""The time of many single layers and operations under rushlight, as ratios to PyTorch in the same run.

    python sweep.py [WORD ...] [--rounds 3] [--json FILE]

Words choose the cases whose names hold one. The libraries take turns, each in a fresh process with its default
threads. A time is the lower quartile of a round's steps, and the best of the rounds. A case whose results differ from
PyTorch's fails, whatever its speed.
"""

import argparse
import importlib
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

import sweep_fourier  # noqa: F401  # it adds to CASES
import sweep_linalg  # noqa: F401
from speed import step_milliseconds
from sweep_cases import CASES


def measure(torch, build, seconds=0.12):
    step = build(torch)
    sizes = [(own.abs() if own.is_complex() else own).detach().double().abs().mean().item() for own in step()]
    return {"ms": step_milliseconds(step, seconds, fewest=4), "sizes": sizes}


def in_fresh_process(library, words):
    command = [sys.executable, __file__, *words, "--child", library]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)


def compare(words, rounds):
    """For each case: both times, their ratio, and whether the results agree."""
    runs = [[in_fresh_process(library, words) for library in ("rushlight", "torch")] for _ in range(rounds)]
    rows = {}
    for name in runs[0][0]:
        ours, theirs = (min(run[side][name]["ms"] for run in runs) for side in (0, 1))
        pairs = zip(*(side[name]["sizes"] for side in runs[0]), strict=True)
        agrees = all(math.isclose(a, b, rel_tol=1e-2 if "bfloat16" in name else 1e-3, abs_tol=1e-6) for a, b in pairs)
        rows[name] = {"ms": ours, "torch_ms": theirs, "faster": theirs / ours, "agrees": agrees}
    return rows


def report(rows):
    print(f"{'case':34}{'ms':>10}{'torch ms':>10}{'faster':>8}")
    for name, row in rows.items():
        verdict = "" if row["agrees"] else "  FAILED: the results differ from PyTorch's"
        print(f"{name:34}{row['ms']:10.3f}{row['torch_ms']:10.3f}{row['faster']:7.2f}x{verdict}")
    worst = min(rows, key=lambda name: rows[name]["faster"])
    mean = statistics.geometric_mean(row["faster"] for row in rows.values())
    print(f"{len(rows)} cases; faster: geometric mean {mean:.2f}x, worst {rows[worst]['faster']:.2f}x ({worst})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    chosen = {name: build for name, build in CASES.items() if any(word in name for word in args.words or [""])}
    if not chosen:
        parser.error(f"no case's name holds any of {args.words}")
    if args.child:
        torch = importlib.import_module(args.child)
        print(json.dumps({name: measure(torch, build) for name, build in chosen.items()}))
        return 0
    rows = compare(args.words, args.rounds)
    report(rows)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    return int(not all(row["agrees"] for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
