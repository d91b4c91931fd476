#!/usr/bin/env python3
"""Installs the wheel in a folder into a new environment, and runs a copy of each example there in its short form.

python tools/check_wheel.py DIST
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LARGEST = 15_000_000
TEXT = "--steps 3 --length 20 examples/mnist.py"
SHORT_FORMS = {
    "allreduce.py": "",
    "char_lstm.py": TEXT,
    "dcgan.py": "--epochs 1 --steps 2 --width 8",
    "feedback_alignment.py": "--epochs 1",
    "find_a_leak.py": "",
    "generate.py": "--tokens 5",
    "gpt.py": TEXT,
    "keyword_spotting/export.py": "keywords",
    "mnist.py": "--epochs 1",
    "resnet.py": "--epochs 1 --steps 2",
}


def main() -> int:
    (wheel,) = Path(sys.argv[1]).resolve().glob("rushlight-*.whl")
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB", flush=True)
    if wheel.stat().st_size >= LARGEST:
        sys.exit(f"the wheel must be under {LARGEST / 1e6:.0f} MB")
    examples = ROOT / "examples"
    scripts = {
        path.relative_to(examples).as_posix()
        for path in examples.rglob("*.py")
        if "__main__" in path.read_text("utf-8")
    }
    # The chat example needs transformers, so tests/libraries runs it.
    if unknown := scripts - SHORT_FORMS.keys() - {"chat/export.py"}:
        sys.exit(f"give these examples a short form: {sorted(unknown)}")
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    variables |= {
        "MPIR_CVAR_CH4_NETMOD": "ofi",
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo0" if sys.platform == "darwin" else "lo",
    }
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "env"), with_pip=True)
        python = Path(folder, "env", "Scripts/python.exe" if os.name == "nt" else "bin/python")
        shutil.copytree(examples, Path(folder, "examples"))

        def run(*arguments: str) -> None:
            print("python", *arguments, flush=True)
            subprocess.run([python, *arguments], cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL)

        has_mpi = os.name != "nt"
        run(
            "-m",
            "pip",
            "install",
            "--disable-pip-version-check",
            f"{wheel}[vision,safetensors{',distributed' * has_mpi}]",
            "tokenizers<1",
        )
        run("-m", "rushlight", "doctor")
        run("-m", "rushlight", "source", "nn.LSTM", "--show")
        for name, arguments in SHORT_FORMS.items():
            if has_mpi or name != "allreduce.py":
                launcher = ["-m", "rushlight", "launch", "--nproc-per-node=2"] * (name == "allreduce.py")
                run(*launcher, f"examples/{name}", *arguments.split())
        if sys.platform == "linux":
            run("-m", "rushlight", "runtime", "runtime")
            verify = [Path(folder, "runtime", "rushlight-model"), "verify", "keywords/model.rlm"]
            subprocess.run(verify, cwd=folder, check=True)
        run("-m", "rushlight", "install-as-torch")
        run("-c", "import torch, importlib.metadata; importlib.metadata.version('torch')")
    return 0


if __name__ == "__main__":
    sys.exit(main())
