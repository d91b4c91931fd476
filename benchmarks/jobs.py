"""Runs real jobs on other people's libraries, with no PyTorch installed, and compares their results with PyTorch's.

A job is a script in benchmarks/libraries whose last line of output is JSON. Floats must agree to 2e-3 of their size, or
of 1, and all else exactly. A job may also write `seconds` and the times of its main work to standard error. Models come
from the Hugging Face hub.
"""

import argparse
import fnmatch
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().with_name("libraries")
EXPECTED = FOLDER / "expected.json"
TOLERANCE = 2e-3


class Failed(Exception):
    pass


class Run(NamedTuple):
    result: object
    work_seconds: float
    whole_seconds: float
    peak_mib: float


def differences(ours, theirs, place=""):
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in theirs:
            yield from differences(ours[key], theirs[key], f"{place}.{key}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif isinstance(ours, float) and isinstance(theirs, float):
        if not abs(ours - theirs) <= TOLERANCE * max(1, abs(theirs)):
            yield f"{place} is {ours}, not {theirs}"
    elif ours != theirs:
        yield f"{place} is {ours!r}, not {theirs!r}"


def run(command, job):
    with tempfile.TemporaryDirectory() as scratch:
        out, err = Path(scratch, "stdout"), Path(scratch, "stderr")
        start = time.perf_counter()
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen([*command, job], cwd=scratch, stdout=stdout, stderr=stderr)
            _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds, output, errors = time.perf_counter() - start, out.read_text(), err.read_text()
    if process.returncode:
        raise Failed((errors.strip().splitlines() or [f"status {process.returncode}"])[-1])
    times = [float(each) for line in re.findall(r"seconds ([\d. ]+)$", errors, re.MULTILINE) for each in line.split()]
    peak = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return Run(json.loads(output.splitlines()[-1]), sum(times) or float("nan"), seconds, peak)


def environment(kind, newest, more):
    command = [FOLDER.parents[1] / "tools" / "library_environment", kind, *["newest"] * newest, *["more"] * more]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def figures(ours, theirs, job, repeats):
    """Medians over runs that take turns, so that both meet the same load."""
    turns = [(run(ours, job), run(theirs, job)) for _ in range(repeats)]
    cells = []
    for field, digits in (("work_seconds", 2), ("whole_seconds", 1), ("peak_mib", 0)):
        mine, other = (statistics.median(getattr(turn[side], field) for turn in turns) for side in (0, 1))
        cells.append(f"{mine:.{digits}f} / {other:.{digits}f}".replace("nan", "-"))
    return " | ".join(cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN", help="of jobs' names")
    parser.add_argument("--newest", action="store_true", help="use the libraries' newest versions, on PyTorch too")
    parser.add_argument("--time", type=int, nargs="?", const=3, metavar="RUNS", help="measure beside PyTorch")
    parser.add_argument("--record", action="store_true", help="store PyTorch's results in expected.json")
    parser.add_argument(
        "--python",
        type=os.path.abspath,
        help="an interpreter that has the libraries and rushlight, in place of a new one",
    )
    parser.add_argument(
        "--pytorch-python", type=os.path.abspath, help="an interpreter that has the libraries and PyTorch"
    )
    args = parser.parse_args()
    jobs = [job for job in sorted(FOLDER.glob("*.py")) if any(fnmatch.fnmatch(job.stem, p) for p in args.patterns)]
    if not jobs:
        parser.error("no job has such a name")
    if args.record and args.newest:
        parser.error("expected.json is for the pinned versions")
    more = any(job.stem.startswith("more_") for job in jobs)
    expected = json.loads(EXPECTED.read_text())
    if args.time or args.record or args.newest:
        theirs = [args.pytorch_python or environment("pytorch", args.newest, more)]
    if args.record:
        expected |= {job.stem: run(theirs, job).result for job in jobs}
        rows = [f'"{name}": {json.dumps(result)}' for name, result in sorted(expected.items())]
        EXPECTED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
        return 0
    ours = [args.python, "-m", "rushlight", "run"] if args.python else [environment("rushlight", args.newest, more)]

    short, table = [], []
    for job in jobs:
        try:
            result = run(ours, job).result
            wanted = run(theirs, job).result if args.newest else expected[job.stem]
            fault = next((f"WRONG: {text}" for text in differences(result, wanted)), None)
            if args.time and not fault:
                table.append(f"| `{job.stem}` | {figures(ours, theirs, job, args.time)} |")
        except Failed as error:
            fault = f"FAILED: {error}"
        print(f"{job.stem:22}{fault or 'ok':.200}", flush=True)
        short += [fault] * bool(fault)
    print(f"{len(jobs) - len(short)} of {len(jobs)} jobs agree with PyTorch")
    if table:
        print("\nEach cell is rushlight / PyTorch.\n\n| Job | Main work, s | Whole process, s | Peak memory, MiB |")
        print("|---|---|---|---|", *table, sep="\n")
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(main())
