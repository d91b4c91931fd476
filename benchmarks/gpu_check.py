#!/usr/bin/env python3
"""All that needs a real GPU, in under ten minutes: the device tests, then the workloads beside PyTorch.

    pip install ".[cuda,cudnn]" pytest pytest-xdist expecttest torch
    python benchmarks/gpu_check.py [--report gpu-report.md]

Each library runs each workload in a fresh process. The first three steps are in plain float32, and their losses must
agree. The timed steps use each library's default settings. What does not fit in the time is reported as not run.
On the simulator the sizes are tiny, PyTorch uses the CPU, and the report gives no times.
"""

import argparse
import contextlib
import importlib
import importlib.util
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import workloads
from speed import same_training, step_milliseconds

ROOT = Path(__file__).resolve().parents[1]
TESTS_SHARE_OF_TIME = 0.55
MOST_TEST_WORKERS = 8


class Case(NamedTuple):
    workload: str
    full: dict[str, Any]
    tiny: dict[str, Any]
    autocast: bool = False
    cudnn: bool = False


RESNET = {"batch": 64, "size": 224}, {"batch": 8, "size": 32}
GPT = (
    {"batch": 8, "length": 1024, "width": 768, "heads": 12, "depth": 6, "vocabulary": 16384},
    {"batch": 2, "length": 8, "width": 16, "heads": 2, "depth": 1, "vocabulary": 32},
)
LSTM = {"steps": 64, "batch": 256, "features": 1024, "hidden": 1024, "layers": 2}, {"batch": 4, "hidden": 7}
# Each fits in 16 GB.
CASES = {
    "mnist_cnn": Case("mnist_cnn", {"batch": 4096}, {"batch": 2}),
    "mlp": Case("mlp", {"batch": 8192, "widths": (4096, 4096, 4096, 1000)}, {"batch": 4, "widths": (8, 8, 4)}),
    "resnet50": Case("resnet50", *RESNET),
    "gpt": Case("gpt", *GPT),
    "lstm": Case("lstm_small", *LSTM),
    "sparse_embedding": Case("sparse_embedding", {"rows": 10_000_000, "batch": 65536}, {"rows": 100, "batch": 4}),
    "dcgan": Case("dcgan", {"batch": 256, "width": 64}, {"batch": 2, "width": 2}),
    "small_ops": Case("small_ops", {}, {"rounds": 5}),
    "resnet50, float16": Case("resnet50", *RESNET, autocast=True),
    "gpt, float16": Case("gpt", *GPT, autocast=True),
    "resnet50, cuDNN": Case("resnet50", *RESNET, cudnn=True),
}


def measure(library: str, case: Case, simulated: bool) -> dict[str, Any]:
    torch = importlib.import_module(library)
    device = "cpu" if simulated and library == "torch" else "cuda"
    if case.cudnn and library == "rushlight":
        torch.backends.cudnn.opt_in = True
    # At a tiny size ResNet-50 magnifies rounding until no two libraries agree.
    build = getattr(workloads, "resnet18" if simulated and case.workload == "resnet50" else case.workload)
    # Only while building, because a default device slows each of PyTorch's calls.
    with torch.device(device):
        step = build(torch, **(case.tiny if simulated else case.full))
    torch.backends.cudnn.allow_tf32 = False
    losses = [step() for _ in range(3)]
    torch.backends.cudnn.allow_tf32 = True

    def timed_step() -> None:
        with torch.autocast(device, torch.float16) if case.autocast else contextlib.nullcontext():
            step()  # It reads the loss, so the GPU has finished.

    if device == "cpu":
        return {"losses": losses}
    timed_step()
    if simulated:
        return {"losses": losses}
    torch.cuda.reset_peak_memory_stats()
    milliseconds = step_milliseconds(timed_step, seconds=1.5)
    return {"losses": losses, "ms": milliseconds, "mib": torch.cuda.max_memory_allocated() / 2**20}


def run(arguments: list[str], deadline: float) -> tuple[int | None, str, str]:
    """Runs Python. The status is None if time ran out."""
    if (seconds := deadline - time.monotonic()) <= 0:
        return None, "", ""
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, start_new_session=True, **pipes) as child:
        try:
            output, errors = child.communicate(timeout=seconds)
            return child.returncode, output, errors
        except subprocess.TimeoutExpired:
            # Interrupted, pytest still prints what it has found.
            os.killpg(child.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                return None, *child.communicate(timeout=5)
            return None, "", ""
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def fenced(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.strip().splitlines()[-200:])


def device_tests(paths: list[str], deadline: float) -> tuple[bool, str]:
    options = ["--device", "cuda", "--quiet", "--tb=line", "-p", "no:cacheprovider"]
    if importlib.util.find_spec("xdist"):
        options += ["--numprocesses", "auto", "--maxprocesses", str(MOST_TEST_WORKERS), "--dist", "worksteal"]
    status, output, errors = run(["-m", "pytest", *options, *paths], deadline)
    verdict = "All passed." if status == 0 else "**Time ran out.**" if status is None else "**Failed.**"
    return status == 0, f"{verdict}\n\n{fenced(output + errors)}"


def compare(name: str, simulated: bool, deadline: float) -> tuple[float | None, str, bool]:
    """How much faster rushlight is, the rest of the workload's row, and whether all is well."""
    results, notes = [], []
    for library in ("rushlight", "torch"):
        options = ["--simulated"] if simulated else []
        status, output, errors = run([__file__, "--child", library, *options, "--only", name], deadline)
        last_error = (errors.strip().splitlines() or [f"exit status {status}"])[-1]
        if status != 0:
            return (
                None,
                "| | | | | " + ("not run: time ran out" if status is None else f"{library}: {last_error}"),
                False,
            )
        if library == "rushlight":
            notes = [line.partition("Warning: ")[2] for line in errors.splitlines() if "Warning: " in line]
        results.append(json.loads(output.splitlines()[-1]))
    ours, peer = results
    if not same_training(ours["losses"], peer["losses"]):
        return None, f"| | | | | losses {ours['losses']} are not PyTorch's {peer['losses']}", False
    outcome = "; ".join(["losses agree", *notes])
    if simulated:
        return None, f"| | | | | {outcome}", True
    faster = peer["ms"] / ours["ms"]
    figures = f"{ours['ms']:.2f} | {peer['ms']:.2f} | {faster:.2f} | {ours['mib']:.0f} | {peer['mib']:.0f}"
    return faster, f"{figures} | {outcome}", not notes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--seconds", type=float, default=570, help="the time for everything")
    parser.add_argument("--tests", nargs="*", default=["tests"], metavar="PATH", help="with no path, none")
    parser.add_argument("--only", nargs="*", choices=CASES, default=list(CASES), metavar="WORKLOAD")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--simulated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure(args.child, CASES[args.only[0]], args.simulated)))
        return 0

    start = time.monotonic()
    import rushlight

    _, diagnosis, _ = run(["-m", "rushlight", "doctor"], start + args.seconds)
    if not rushlight.cuda.is_available():
        sys.exit(f"There is no GPU to check.\n{diagnosis}")
    name = rushlight.cuda.get_device_name()
    simulated = name.startswith("Simulated")
    try:
        report = args.report.open("w", encoding="utf-8")
    except OSError as error:
        sys.exit(f"cannot write the report: {error}")

    def write(text: str) -> None:
        """At once, so that a run that is cut short still leaves its findings."""
        print(text, flush=True)
        print(text, file=report, flush=True)

    with report:
        write(f"# rushlight {rushlight.__version__} on {name}\n")
        if simulated:
            write("**This device is simulated.** Nothing below ran on a GPU, and no speed was measured.\n")
        write(f"{fenced(diagnosis)}\n\n## Device tests\n")
        passed, summary = True, "Not asked for."
        if args.tests:
            passed, summary = device_tests(args.tests, start + TESTS_SHARE_OF_TIME * args.seconds)
        write(f"{summary}\n\n## Workloads\n")
        write("| Workload | ms | PyTorch's ms | Times as fast | MiB | PyTorch's MiB | Outcome |\n" + "|---" * 7 + "|")
        ratios = []
        for workload in args.only:
            faster, row, agreed = compare(workload, simulated, start + args.seconds)
            write(f"| {workload} | {row} |")
            passed &= agreed
            ratios += [faster] if faster else []
        if ratios:
            write(f"\nOver {len(ratios)} workloads, the geometric mean is {statistics.geometric_mean(ratios):.2f}.")
        write(f"\n{'Passed' if passed else '**Not passed**'}, in {time.monotonic() - start:.0f} s.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
