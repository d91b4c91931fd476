"""The stages of the check. `check.py` runs this in the environment that it has made, among the bundle's sources."""

import contextlib
import importlib.metadata
import json
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from findings import Finding, Stage, details, indented, verdict

from gpu_workloads import CASES, agree

SIMULATED = bool(os.environ.get("RUSHLIGHT_CUDA_SIM"))
# Most of the time goes to compiling kernels, which takes a core each.
WORKERS = min(len(os.sched_getaffinity(0)), 12)
LARGEST_LOG = 15 << 20
CONFORMANCE = "tests/parity/test_conformance.py"
# The kernel tests, by the starts of their names. racecheck is for shared memory, and slow on cuBLAS's own kernels.
SANITIZED = {
    "memcheck": ("attention::large", "foreach::", "matmul::a_bias", "norms::", "pooling::", "softmax::", "update::"),
    "racecheck": ("foreach::norms", "norms::row", "softmax::"),
}
REHEARSED = ("attention::large", "foreach::norms", "matmul::a_bias", "norms::row")


class Runner:
    """Runs commands until the deadline, and keeps all their output."""

    def __init__(self, log: Path, deadline: float) -> None:
        self.log, self.deadline = log, deadline
        log.write_text("")

    def run(self, *command: Any, most_seconds: float = math.inf, **variables: str) -> tuple[int | None, str]:
        """The status and the output. The status is None if the time for everything ran out."""
        if (seconds := min(self.deadline - time.time(), math.inf if SIMULATED else most_seconds)) <= 0:
            return None, ""
        # A file, since a pipe would stay open in any process that outlives the command.
        with tempfile.TemporaryFile("w+", errors="replace") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, "env": os.environ | variables}
            child = subprocess.Popen(command, start_new_session=True, **options)
            status: int | None = None
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(seconds)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            file.seek(0)
            output = file.read()
        if status is None and time.time() < self.deadline:
            status, output = 1, f"{output}\nIt was stopped after {seconds:.0f} s."
        if (room := LARGEST_LOG - self.log.stat().st_size) > 0:
            with self.log.open("ab") as log:
                log.write(f"$ {' '.join(map(str, command))}\n{output}\n".encode()[-min(room, 1 << 20) :])
        return status, output


def finding(name: str, status: int | None, output: str) -> Finding:
    if status is None:
        return Finding(name, "not run")
    return Finding(name, "passed") if status == 0 else Finding(name, "failed", f"{output}\nThe status was {status}.")


def pytest(runner: Runner, *arguments: str, device: str = "cuda", workers: int = WORKERS) -> list[Finding]:
    with tempfile.NamedTemporaryFile("r") as file:
        options = f"--device {device} --quiet --tb=short -p no:cacheprovider -p pytest_findings --findings={file.name}"
        options += f" --numprocesses {workers} --dist worksteal --continue-on-collection-errors"
        status, output = runner.run(sys.executable, "-m", "pytest", *options.split(), *arguments, OMP_NUM_THREADS="1")
        found: dict[str, Finding] = {}
        for new in (Finding(*json.loads(line)) for line in file if line.endswith("\n")):
            if new.name not in found or (found[new.name].outcome != "failed" and new.outcome != "not run"):
                found[new.name] = new
    findings = list(found.values())
    if not findings or (status != 0 and not any(own.outcome in ("failed", "not run") for own in findings)):
        findings.append(finding(f"pytest {' '.join(arguments)}", 1 if status == 0 else status, output))
    return findings


def beside_another_pytorch(runner: Runner, findings: list[Finding]) -> list[Finding]:
    """The tests are for one version of PyTorch. What fails beside another on the CPU too is not the GPU's fault."""
    version = importlib.metadata.version("torch").partition("+")[0]
    failed = [own.name for own in findings if own.outcome == "failed" and own.name.startswith("tests/parity/")]
    suspects = [name for name in failed if "::" in name]
    if not suspects or f"torch=={version}" in Path("tools/requirements-parity.txt").read_text().split():
        return findings
    on_cpu = pytest(runner, *suspects, device="cpu", workers=min(WORKERS, len(suspects) // 8))
    excused = {own.name for own in on_cpu if own.outcome == "failed"}
    reason = f"fails on the CPU too, beside PyTorch {version}"
    return [Finding(own.name, "skipped", reason) if own.name in excused else own for own in findings]


def sample(every: int) -> list[str]:
    return [f"--every={every}"] if SIMULATED else []


def rust_tests(runner: Runner, program: str, starts: Sequence[str], *wrapper: str, **variables: str) -> list[Finding]:
    """Each in a process of its own, so that a fault which ends the GPU's context fails no other."""
    status, listing = runner.run(program, "--list")
    names = [line.removesuffix(": test") for line in listing.splitlines() if line.endswith(": test")]
    if status != 0:
        return [finding(program, status, listing)]

    def run(name: str) -> Finding:
        status, output = runner.run(*wrapper, program, "--exact", name, "--nocapture", **variables)
        if status == 0 and "skipped: " in output:
            return Finding(name, "skipped", output.partition("skipped: ")[2].splitlines()[0])
        return finding(name, status, output)

    missing = [start for start in starts if not any(name.startswith(start) for name in names)]
    with ThreadPoolExecutor(WORKERS) as pool:
        ran = list(pool.map(run, [name for name in names if name.startswith(tuple(starts))]))
    return ran + [Finding(start, "failed", f"{program} has no such test") for start in missing]


def first(runner: Runner, stage: Stage) -> None:
    """The libraries, and the tests of what only CUDA has."""
    status, output = runner.run(sys.executable, "-m", "rushlight", "doctor", most_seconds=90)
    stage.text = indented(output, 100)
    stage.findings.append(finding("rushlight doctor", status or int("right answer" not in output), output))
    if stage.has_passed():
        slow = " and not slow_when_simulated" * SIMULATED
        stage.findings += pytest(runner, "tests/cuda", "-m", f"not fills_the_device{slow}", *sample(15))
        stage.findings += pytest(runner, "tests/cuda/test_runtime.py", "-m", "fills_the_device", workers=0)


def kernels(runner: Runner, stage: Stage) -> None:
    """Every kernel in every dtype, beside the CPU's."""
    widely = {} if SIMULATED else {"RUSHLIGHT_TEST_EVERY_DTYPE": "1"}
    stage.findings += rust_tests(runner, "bin/kernels", REHEARSED if SIMULATED else [""], **widely)
    for own in rust_tests(runner, "bin/rushlight_cuda", [""]):
        lacks_cudnn = SIMULATED and own.outcome == "skipped" and "cuDNN" in own.detail
        stage.findings.append(own._replace(detail="cuDNN needs a real GPU") if lacks_cudnn else own)


def compare(runner: Runner, name: str) -> tuple[Finding, list[dict[str, Any]]]:
    """One workload under both libraries, each in a fresh process, with their figures."""
    if SIMULATED and CASES[name].cudnn:
        return Finding(name, "skipped", "cuDNN needs a real GPU"), []
    results = []
    for library in ("rushlight", "torch"):
        command = sys.executable, "benchmarks/gpu_workloads.py", library, name, *["--tiny"] * SIMULATED
        status, output = runner.run(*command, most_seconds=120)
        lines = [line for line in output.splitlines() if line.startswith('{"losses"')]
        # rushlight warns when it gives up on a library, and then the row would measure something else.
        if status != 0 or not lines or "has been switched off" in output:
            return finding(name, 1 if status == 0 else status, f"Under {library}:\n{output}"), []
        results.append(json.loads(lines[-1]))
    ours, theirs = results
    if not (agree(CASES[name], ours["losses"], theirs["losses"]) and math.isfinite(ours["last_loss"])):
        return Finding(name, "failed", f"The losses differ.\nrushlight: {ours}\nPyTorch: {theirs}"), results
    return Finding(name, "passed"), results


def workloads(runner: Runner, stage: Stage) -> None:
    """Whole models beside PyTorch: their losses, times and memory."""
    rows = ["| Workload | Outcome | ms | PyTorch's ms | Times as fast | MiB | PyTorch's MiB |", "|---" * 7 + "|"]
    ratios = []
    for name in CASES:
        found, results = compare(runner, name)
        figures = " | " * 4
        if results and not SIMULATED:
            ours, peer = results
            ratios += [peer["ms"] / ours["ms"]] * (found.outcome == "passed")
            times = f"{ours['ms']:.2f} | {peer['ms']:.2f} | {peer['ms'] / ours['ms']:.2f}"
            figures = f"{times} | {ours['mib']:.0f} | {peer['mib']:.0f}"
        stage.findings.append(found)
        rows.append(f"| {name} | {found.outcome} | {figures} |")
    if ratios:
        rows += ["", f"Over {len(ratios)} workloads, the geometric mean is {statistics.geometric_mean(ratios):.2f}."]
    stage.text = "\n".join(rows)


def sanitizer(runner: Runner, stage: Stage) -> None:
    """A short set of kernel tests under NVIDIA's checkers, with each array in an allocation of its own."""
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    for tool, starts in SANITIZED.items():
        if SIMULATED or program is None:
            reason = "needs a real GPU" if SIMULATED else "was not found"
            stage.findings.append(Finding(tool, "skipped", f"compute-sanitizer {reason}"))
            continue
        wrapper = program, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"
        found = rust_tests(runner, "bin/kernels", starts, *wrapper, RUSHLIGHT_CUDA_CACHING="0")
        stage.findings += [own._replace(name=f"{tool} {own.name}") for own in found]


def tests(runner: Runner, stage: Stage) -> None:
    """The tests that run on any device."""
    found = pytest(runner, "tests", "--ignore=tests/cuda", f"--ignore={CONFORMANCE}", *sample(100))
    stage.findings += beside_another_pytorch(runner, found)


def conformance(runner: Runner, stage: Stage) -> None:
    """PyTorch's own samples of its operators."""
    stage.findings += beside_another_pytorch(runner, pytest(runner, CONFORMANCE, *sample(100)))


STAGES: dict[str, Callable[[Runner, Stage], None]] = {
    run.__name__: run for run in (first, kernels, workloads, sanitizer, tests, conformance)
}


def main(out: Path, deadline: float, names: list[str]) -> int:
    runner, stages = Runner(out / "log.txt", deadline), [Stage(name) for name in names]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("rushlight", "torch", "transformers")]
    title = f"# {', '.join(versions)}, Python {sys.version.split()[0]}"
    if SIMULATED:
        title += "\n\n**This is a rehearsal: a sample of each stage, on a simulator.** No speed was measured."
    left_out = [name for name in STAGES if name not in names]

    def write_report() -> None:
        (out / "report.md").write_text("\n\n".join([title, verdict(stages, left_out), *map(details, stages)]) + "\n")

    print(title, flush=True)
    for stage in stages:
        write_report()
        if (start := time.time()) < deadline:
            try:
                STAGES[stage.name](runner, stage)
            except Exception:  # the other stages may still tell something
                stage.findings.append(Finding("the stage itself", "failed", traceback.format_exc()))
            stage.seconds = time.time() - start
            print(f"\n{details(stage)[:6000]}", flush=True)
    write_report()
    print(f"\n{verdict(stages, left_out)}")
    return int(not all(map(Stage.has_passed, stages)))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
