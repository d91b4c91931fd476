#!/usr/bin/env python3
"""The whole comparison with PyTorch, as the tables of docs/performance.md. It also draws the README's chart.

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

HERE = Path(__file__).parent
CHART = HERE.parent / "docs" / "speed.svg"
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


def chart(rows):
    left, line, unit = 130, 22, 440 / max(row["faster"] for row in rows.values())
    bottom = 30 + line * len(rows)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append(
        f'<text x="{left}" y="18" font-weight="bold">Steps a second on the CPU, as a multiple of PyTorch\'s</text>'
    )
    for place, (name, row) in enumerate(sorted(rows.items(), key=lambda item: -item[1]["faster"])):
        top, width = 30 + line * place, row["faster"] * unit
        parts.append(f'<text x="{left - 8}" y="{top + 13}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{top}" width="{width:.1f}" height="{line - 5}" fill="#d9822b"/>')
        parts.append(f'<text x="{left + width + 6:.1f}" y="{top + 13}">{row["faster"]:.1f}</text>')
    parts.append(f'<path d="M{left + unit:.1f} 26V{bottom}" stroke="black" stroke-dasharray="4 3"/>')
    parts.append(f'<text x="{left + unit:.1f}" y="{bottom + 14}" text-anchor="middle">PyTorch</text>')
    frame = (
        f'xmlns="http://www.w3.org/2000/svg" width="620" height="{bottom + 24}" font-family="sans-serif" font-size="13"'
    )
    return "\n".join([f"<svg {frame}>", *parts, "</svg>\n"])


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
    "steps": lambda rounds: CHART.write_text(chart(measured(rounds))),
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
