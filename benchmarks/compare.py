#!/usr/bin/env python3
"""The comparisons with PyTorch and other engines, as in docs/performance.md. It also draws the README's charts.

    python compare.py [PART ...] [--rounds 5]

Run it on a quiet machine. All parts take about half an hour on two cores.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import charts

HERE = Path(__file__).parent
AVX2 = {
    "RUSHLIGHT_SIMD": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def measured(rounds, *arguments, **variables):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.json")
        command = [sys.executable, HERE / "speed.py", *arguments, f"--rounds={rounds}", "--json", path]
        subprocess.run(command, env={**os.environ, **variables}, stdout=sys.stderr, check=True)
        rows = json.loads(path.read_text())
    print("| Workload | ms a step | PyTorch's ms | Times as fast | Memory, against PyTorch's |\n|---|---|---|---|---|")
    for name, row in rows.items():
        print(f"| `{name}` | {row['ms']:.4g} | {row['torch_ms']:.4g} | {row['faster']:.2f} | {row['memory']:.2f} |")
    print(f"\nThe geometric mean is {statistics.geometric_mean(row['faster'] for row in rows.values()):.2f}.")
    return rows


def engines(rounds):
    """Inference beside ONNX Runtime and OpenVINO."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.json")
        options = ["inference", "--precisions=float32", f"--rounds={rounds}", "--json", path]
        subprocess.run([sys.executable, HERE / "engines/bench.py", *options], check=True)
        charts.draw_engines(json.loads(path.read_text()))


def product(rounds, size=2048):
    """The best times of a large product, of NumPy's, and of a loop of nothing but multiply-adds, taken in turns."""
    # A forced OpenBLAS kernel would not be NumPy at its best.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    import rushlight

    a, b = rushlight.randn(2, size, size)
    contenders = {
        "the FMA peak": lambda: sum(rushlight._C.multiply_adds() for _ in range(50)),
        "rushlight": lambda: (a @ b).numel() * size,
        "NumPy": lambda: (a.numpy() @ b.numpy()).size * size,
    }
    best = dict.fromkeys(contenders, 0.0)
    for _ in range(10 * rounds):
        for name, work in contenders.items():
            # The other library's threads must have gone to sleep.
            time.sleep(0.15)
            start = time.perf_counter()
            best[name] = max(best[name], 2e-9 * work() / (time.perf_counter() - start))
    for name, rate in best.items():
        print(f"{name}: {rate:.0f} GFLOP/s, {rate / best['the FMA peak']:.0%} of the peak")


PARTS = {
    "product": product,
    "steps": lambda rounds: charts.draw_steps(measured(rounds)),
    "engines": engines,
    "avx2": lambda rounds: measured(rounds, **AVX2),
    "batches": lambda rounds: measured(rounds, "mnist_cnn_x10", "lstm_small_x10", "gpt_x10"),
    "sweep": lambda rounds: subprocess.run([sys.executable, HERE / "sweep.py", f"--rounds={rounds}"], check=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=" ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in args.parts or PARTS:
        print(f"\n## {name}\n", flush=True)
        PARTS[name](args.rounds)


if __name__ == "__main__":
    main()
