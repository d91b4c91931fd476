#!/usr/bin/env python3
"""Installs rushlight into a new environment outside the checkout, and uses it there as a new user would.

It trains the digits, runs a transformers pipeline after `rushlight install-as-torch`, and runs a copy of each example
in its short form. It downloads packages and two small models.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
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
    "resnet.py": "--epochs 1 --steps 2",
}


# The digits run whole, and tests/libraries runs the chat example.
RUN_OTHERWISE = {"mnist.py", "chat/export.py"}
PIPELINE = """
import torch
from transformers import pipeline

classify = pipeline("text-classification", model="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
found = classify(["A warm, funny film.", "A dull, lifeless film."])
print(torch.__version__, found)
assert "rushlight" in torch.__version__ and [own["label"] for own in found] == ["POSITIVE", "NEGATIVE"]
"""


class Environment:
    def __init__(self, folder: Path) -> None:
        venv.create(folder / "env", with_pip=True)
        shutil.copytree(EXAMPLES, folder / "examples")
        self.folder = folder
        self.python = folder / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        self.variables = {
            name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")
        }
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        self.variables |= {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": loopback}

    def run(self, *arguments: str) -> str:
        print("python", *(word.strip().partition("\n")[0] for word in arguments), flush=True)
        command = [self.python, *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=self.variables, text=True, encoding="utf-8")

    def install(self, *arguments: str) -> None:
        self.run("-m", "pip", "install", "--disable-pip-version-check", *arguments)


def check_examples(environment: Environment) -> None:
    scripts = [path for path in EXAMPLES.rglob("*.py") if "__main__" in path.read_text("utf-8")]
    if unknown := {path.relative_to(EXAMPLES).as_posix() for path in scripts} - SHORT_FORMS.keys() - RUN_OTHERWISE:
        sys.exit(f"give these examples a short form: {sorted(unknown)}")
    has_mpi = os.name != "nt"
    environment.install(f"rushlight[vision,safetensors{',distributed' * has_mpi}]")
    environment.run("-m", "rushlight", "source", "nn.LSTM", "--show")
    for name, arguments in SHORT_FORMS.items():
        if has_mpi or name != "allreduce.py":
            launcher = ["-m", "rushlight", "launch", "--nproc-per-node=2"] * (name == "allreduce.py")
            environment.run(*launcher, f"examples/{name}", *arguments.split())
    if sys.platform == "linux":
        environment.run("-m", "rushlight", "runtime", "runtime")
        verify = [environment.folder / "runtime" / "rushlight-model", "verify", "keywords/model.rlm"]
        subprocess.run(verify, cwd=environment.folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a folder of release wheels, or a URL for pip, such as git+file:///path")
    parser.add_argument("--no-examples", action="store_true", help="stop after the pipeline")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        environment = Environment(Path(folder))
        if is_release := Path(args.source).is_dir():
            environment.install("numpy")
            wheels = f"--find-links={Path(args.source).resolve()}"
            environment.install("--no-index", "--only-binary=:all:", wheels, "rushlight")
        else:
            environment.install(args.source)
        print(environment.run("examples/mnist.py").splitlines()[-1])
        environment.run("-m", "rushlight", "install-as-torch")
        environment.install("transformers")
        print(environment.run("-c", PIPELINE))
        print(report := environment.run("-m", "rushlight", "doctor"))
        if "torch: rushlight" not in report or (is_release and "JPEG decoder: SIMD" not in report):
            sys.exit("`rushlight doctor` must show our torch, and in a release the JPEG decoder's SIMD code")
        if not args.no_examples:
            check_examples(environment)


if __name__ == "__main__":
    main()
