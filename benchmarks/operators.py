#!/usr/bin/env python3
"""The speed of every operator of the conformance check, as a multiple of PyTorch's, worst first.

    python operators.py [PATTERN ...] [--part 1/3] [--one-thread] [--below 1] [--json FILE]

Patterns are shell patterns over the names of the cases, in which `F.` stands for `nn.functional.`. The libraries take
turns in one process, and a time is the best of all calls. A case whose results differ from PyTorch's fails, whatever
its speed. Needs torch and expecttest.
"""

import argparse
import json
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch

import rushlight
from operator_cases import CASES, Inputs

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "parity"))
import conformance

LIBRARIES = (rushlight, torch)
ROUNDS = 2
# Long enough for the other library's threads to stop spinning.
TURN_SECONDS = 0.02


def prepare(library, op, case):
    """A function that runs the case and returns its results, and the case's first argument."""
    args = list(case.arguments(Inputs(library)))
    kwargs = args.pop() if args and isinstance(args[-1], dict) else {}
    function = conformance.resolve(library, op.name, conformance.is_method(op))
    first = args[0] if args else None
    if not case.differentiated:
        return (lambda: function(*args, **kwargs)), first
    leaves = [args[place].requires_grad_() for place in case.differentiated]
    output = conformance.flatten(function(*args, **kwargs))[0]
    grad = Inputs(library).uniform(*output.shape, low=0.5, high=1.5)

    def both_ways():
        output = conformance.flatten(function(*args, **kwargs))[0]
        return [output, *library.autograd.grad(output, leaves, grad)]

    return both_ways, first


def as_arrays(library, op, result, first):
    if op.name in conformance.INVARIANTS:
        result = conformance.INVARIANTS[op.name](first, result)
    values = conformance.flatten(result)
    if op.name in conformance.UNSPECIFIED_TIES:
        values = values[:1]
    if op.name == "chalf":
        values = [value.cfloat() for value in values]
    return [conformance.to_numpy(own) if isinstance(own, library.Tensor) else np.array(own) for own in values]


def agrees(op, ours, theirs, is_random):
    """Whether two results are alike. Random ones are compared by their mean sizes."""
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return False
    if not theirs.size or conformance.matches(op.name, conformance.UNSPECIFIED_VALUES) or np.array_equal(ours, theirs):
        return True
    if is_random:
        average = np.median if op.name == "cauchy" else np.mean
        return bool(np.isclose(average(np.abs(ours)), average(np.abs(theirs)), rtol=0.2))
    if theirs.dtype == np.uint8:
        return bool(np.abs(ours.astype(np.int16) - theirs).max() <= 1)
    if theirs.dtype.kind not in "fc":
        return False
    # An input within rounding of a step or a pole may fall on either side of it.
    sample = np.abs(theirs.ravel()[:4096])
    floor = 1e-3 * max(float(np.median(sample[np.isfinite(sample)])), 0.1)
    return bool(np.isclose(ours, theirs, rtol=1e-3, atol=floor, equal_nan=True).mean() >= 0.9999)


def best_of_turn(step, clock, seconds):
    """The least time of a call. Quick calls are timed in batches."""
    best, count, end = float("inf"), 1, clock() + seconds
    while True:
        start = clock()
        for _ in range(count):
            step()
        now = clock()
        best = min(best, (now - start) / count)
        if now > end:
            return best
        count *= 2 if now - start < 1e-4 else 1


def measure(op, case, clock, seconds):
    steps, results, state = [], [], torch.get_rng_state()
    for library in LIBRARIES:
        step, first = prepare(library, op, case)
        steps.append(step)
        results.append(as_arrays(library, op, step(), first))
    is_random = not torch.equal(state, torch.get_rng_state())
    alike = len(results[0]) == len(results[1]) and all(
        agrees(op, *pair, is_random) for pair in zip(*results, strict=True)
    )
    turns = [[best_of_turn(step, clock, seconds) for step in steps] for _ in range(ROUNDS)]
    ours, theirs = (1e3 * min(times) for times in zip(*turns, strict=True))
    return {"ms": ours, "torch_ms": theirs, "faster": theirs / ours, "agrees": alike}


def report(rows, below):
    print(f"{'case':56}{'ms':>10}{'torch ms':>10}{'faster':>8}")
    for name, row in sorted(rows.items(), key=lambda item: item[1]["faster"]):
        verdict = "" if row["agrees"] else "  FAILED: the results differ from PyTorch's"
        if verdict or row["faster"] < below:
            print(f"{name:56}{row['ms']:10.4f}{row['torch_ms']:10.4f}{row['faster']:7.2f}x{verdict}")
    ratios = [row["faster"] for row in rows.values()]
    print(
        f"{len(rows)} cases; faster: geometric mean {statistics.geometric_mean(ratios):.2f}x, "
        f"{sum(ratio < 1 for ratio in ratios)} under 1x, {sum(ratio < 0.5 for ratio in ratios)} under 0.5x"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--part", default="1/1", help="run every n-th case, from the i-th on: i/n")
    parser.add_argument("--one-thread", action="store_true", help="use one thread and its CPU time, on a busy machine")
    parser.add_argument("--below", type=float, default=float("inf"), help="print only the cases under this ratio")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    clock, seconds = time.perf_counter, TURN_SECONDS
    if args.one_thread:
        clock, seconds = time.thread_time, TURN_SECONDS / 8
        for library in LIBRARIES:
            library.set_num_threads(1)

    ops = {op.full_name.replace("nn.functional.", "F."): op for op in conformance.select(tier="all")}
    without_case = sorted(ops.keys() - {case.operator for case in CASES.values()})
    first, parts = map(int, args.part.split("/"))
    chosen = [name for name in CASES if conformance.matches(name, args.patterns)][first - 1 :: parts]
    if not chosen:
        parser.error(f"no case's name matches any of {args.patterns}")
    rows, raised = {}, []
    for name in chosen:
        try:
            rows[name] = measure(ops[CASES[name].operator], CASES[name], clock, seconds)
        except Exception as error:
            raised.append(name)
            print(f"{name} FAILED: {type(error).__name__}: {error}", flush=True)
    if rows:
        report(rows, args.below)
    print(f"{len(ops)} operators; without a case: {', '.join(without_case) or 'none'}")
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    return int(bool(raised or without_case) or not all(row["agrees"] for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
