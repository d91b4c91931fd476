#!/usr/bin/env python3
"""Published models with their real weights: optimised by rushlight, beside ONNX Runtime on PyTorch's export.

    python published.py [MODEL ...] [--rounds 5]

Each is traced at one size, and run at another, with padding where it has a mask. `error` is the largest difference from
rushlight's eager result, as a share of that result's largest value, and must be at most 1e-4. Memory is that of a
process that loads the file and runs it, at its peak and at its end. The models come from the Hugging Face hub.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import peers
import turns

ROOT = Path(__file__).resolve().parents[2]
THREADS, TOLERANCE = len(os.sched_getaffinity(0)), 1e-4
MODELS = {
    "resnet50": "timm/resnet50.a1_in1k",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "vit": "google/vit-base-patch16-224",
}


def inputs_of(name, is_example):
    rng = np.random.default_rng(is_example)
    if name == "minilm":
        lengths = np.array([12, 7] if is_example else [96, 80, 33, 61])
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        return {"input_ids": rng.integers(1000, 20000, mask.shape) * mask, "attention_mask": mask}
    side = 160 if is_example and name == "resnet50" else 224
    return {"x": rng.standard_normal((2 if is_example else 1, 3, side, side), dtype=np.float32)}


def export(name, library):
    """Runs where `torch` is `library`, with timm and transformers."""
    import timm
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, kind):
            super().__init__()
            self.model = kind.from_pretrained(MODELS[name])

        def forward(self, *tensors):
            return self.model(*tensors)[0]

    torch.set_grad_enabled(False)
    kinds = {"minilm": transformers.AutoModel, "vit": transformers.AutoModelForImageClassification}
    model = FirstOutput(kinds[name]) if name in kinds else timm.create_model(f"hf_hub:{MODELS[name]}", pretrained=True)
    example, given = ({key: torch.tensor(own) for key, own in inputs_of(name, flag).items()} for flag in (True, False))
    path = peers.CACHE / f"published-{name}"
    if library == "rushlight":
        torch.jit.optimize_for_inference(torch.jit.trace(model.eval(), (*example.values(),))).save(f"{path}.rlm")
        np.save(path, model(*given.values()).numpy())
    else:
        free = {"resnet50": [0, 2, 3], "minilm": [0, 1], "vit": [0]}[name]
        axes = {key: {dim: f"size{dim}" for dim in free} for key in example}
        options = {"input_names": list(example), "dynamic_axes": axes, "opset_version": 17, "dynamo": False}
        torch.onnx.export(model.eval(), (*example.values(),), f"{path}.onnx", **options)


def load(name, engine):
    path, inputs = peers.CACHE / f"published-{name}", inputs_of(name, False)
    if engine == "rushlight":
        import rushlight

        model, tensors = rushlight.jit.load(f"{path}.rlm"), [rushlight.tensor(own) for own in inputs.values()]
        return {"": lambda: model(*tensors).numpy()}
    return {"": peers.onnxruntime(f"{path}.onnx", inputs, THREADS)}


def prepare(name):
    for library in ("rushlight", "pytorch"):
        if library == "rushlight" or not (peers.CACHE / f"published-{name}.onnx").exists():
            python = subprocess.check_output([ROOT / "tools/library_environment", library], text=True).strip()
            if library == "pytorch":
                subprocess.run([python, "-m", "pip", "install", "--quiet", "onnx"], check=True)
            subprocess.run([python, __file__, name, "--export", library], check=True, stdout=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=" ".join(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", action="store_true", help="use the files that an earlier run exported")
    parser.add_argument("--export", help=argparse.SUPPRESS)
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    peers.CACHE.mkdir(parents=True, exist_ok=True)
    if args.export:
        return export(args.models[0], args.export)
    if args.work:
        return turns.serve(lambda: load(args.models[0], args.work[0]), args.work[1])

    errors = []
    for name in args.models or MODELS:
        if not args.keep:
            prepare(name)
        eager = np.load(peers.CACHE / f"published-{name}.npy")
        with (
            turns.Worker("rushlight", [__file__, name, "--work", "rushlight"]) as ours,
            turns.Worker("onnxruntime", [__file__, name, "--work", "onnxruntime"]) as peer,
        ):
            row = turns.race(ours, [peer], args.rounds)[""]
            print(f"{name}: {row['faster']:.2f} times as fast")
            for worker, ms in ((ours, row["ms"]), (peer, row["peers"]["onnxruntime"])):
                error = np.abs(worker.first_result - eager).max() / np.abs(eager).max()
                memory = "{:6.0f} MiB at the peak{:6.0f} at the end".format(*worker.mebibytes())
                print(f"  {worker.engine:12}{ms:8.1f} ms{memory}, error {error:.0e}")
                errors.append(error)
    return int(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    sys.exit(main())
