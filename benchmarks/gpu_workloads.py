#!/usr/bin/env python3
"""One workload on a GPU under one library: its first three losses, its time and its memory, as JSON.

    python gpu_workloads.py LIBRARY CASE [--tiny]

`tools/gpu-bundle` packs this with the script that compares the two libraries. The losses are taken in the case's own
precision, with TF32 off. The timed steps use each library's default settings. With `--tiny`, which is for the
simulator, nothing is timed, and PyTorch uses float32 on the CPU.
"""

import argparse
import contextlib
import importlib
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import workloads
from speed import same_training, step_milliseconds

EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}

Step = Callable[[], float]


class Workload(NamedTuple):
    build: Callable[..., Step]
    full: dict[str, Any]
    tiny: dict[str, Any]


class Case(NamedTuple):
    workload: Workload
    autocast: str | None = None
    cudnn: bool = False


def resnet(torch: Any, depths: tuple[int, ...], batch: int, size: int) -> Step:
    return workloads.classification(torch, workloads.resnet(torch, depths, True), (batch, 3, size, size), 1000)


def llama(torch: Any, batch: int, length: int, width: int, depth: int, generates: bool = False) -> Step:
    """A model of transformers, with grouped heads. Generation's "loss" is the mean score of the chosen tokens."""
    if torch.__name__ == "rushlight":
        torch.install_as_torch()
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "vocab_size": 8 * width, "num_hidden_layers": depth}
    heads = max(width // 64, 2)
    config = LlamaConfig(**sizes, num_attention_heads=heads, num_key_value_heads=heads // 2, eos_token_id=None)
    model, tokens = workloads.seeded(torch, LlamaForCausalLM(config)), workloads.labels(torch, 8 * width, batch, length)
    if generates:
        options = {"max_new_tokens": length, "do_sample": False, "output_scores": True, "return_dict_in_generate": True}
        return lambda: torch.stack(model.generate(tokens, **options).scores).amax(-1).mean().item()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    return workloads.training(lambda x: model(x, labels=x).loss, optimizer, lambda loss, _: loss, tokens, None)


# Each fits in 16 GB. At a tiny size ResNet-50 magnifies rounding until no two libraries agree, so it gets fewer layers.
RESNET = Workload(resnet, {"depths": (3, 4, 6, 3), "batch": 64, "size": 224}, {"depths": (1,), "batch": 2, "size": 16})
GPT = Workload(
    workloads.gpt,
    {"batch": 8, "length": 1024, "width": 768, "heads": 12, "depth": 6, "vocabulary": 16384},
    {"batch": 2, "length": 8, "width": 16, "heads": 2, "depth": 1, "vocabulary": 32},
)
LSTM = Workload(
    workloads.lstm_small,
    {"steps": 64, "batch": 256, "features": 1024, "hidden": 1024, "layers": 2},
    {"batch": 4, "hidden": 7},
)
TINY_LLAMA = {"batch": 2, "length": 4, "width": 16, "depth": 1}
LLAMA = Workload(llama, {"batch": 8, "length": 512, "width": 768, "depth": 6}, TINY_LLAMA)
GENERATION = Workload(
    llama, {"batch": 1, "length": 32, "width": 768, "depth": 6, "generates": True}, TINY_LLAMA | {"generates": True}
)
MLP = Workload(workloads.mlp, {"batch": 8192, "widths": (4096, 4096, 4096, 1000)}, {"batch": 4, "widths": (8, 8, 4)})
SPARSE = Workload(workloads.sparse_embedding, {"rows": 10_000_000, "batch": 65536}, {"rows": 100, "batch": 4})

# What the simulator says least about comes first.
CASES = {
    "gpt, float16": Case(GPT, "float16"),
    "resnet50, float16": Case(RESNET, "float16"),
    "resnet50, float16, cuDNN": Case(RESNET, "float16", cudnn=True),
    "gpt, bfloat16": Case(GPT, "bfloat16"),
    "resnet50, bfloat16": Case(RESNET, "bfloat16"),
    "resnet50": Case(RESNET),
    "resnet50, cuDNN": Case(RESNET, cudnn=True),
    "llama, bfloat16": Case(LLAMA, "bfloat16"),
    "llama's generation": Case(GENERATION),
    "lstm": Case(LSTM),
    "lstm, float16": Case(LSTM, "float16"),
    "gpt": Case(GPT),
    "mlp": Case(MLP),
    "mnist_cnn": Case(Workload(workloads.mnist_cnn, {"batch": 4096}, {"batch": 1})),
    "dcgan": Case(Workload(workloads.dcgan, {"batch": 256, "width": 64}, {"batch": 2, "width": 2})),
    "sparse_embedding": Case(SPARSE),
    "small_ops": Case(Workload(workloads.small_ops, {}, {"rounds": 5})),
}


def agree(case: Case, ours: list[float], theirs: list[float]) -> bool:
    """Whether the first losses are the same, and the steps then move them as far, within the case's precision."""
    if not all(map(math.isfinite, ours + theirs)):
        return False
    if case.autocast is None:
        return same_training(ours, theirs)
    rounding = EPSILON[case.autocast] * abs(theirs[0])
    moved, wanted = ours[-1] - ours[0], theirs[-1] - theirs[0]
    return abs(ours[0] - theirs[0]) <= 4 * rounding and abs(moved - wanted) <= 0.3 * abs(wanted) + rounding


def measure(library: str, case: Case, tiny: bool) -> dict[str, Any]:
    torch = importlib.import_module(library)
    device = "cpu" if tiny and library == "torch" else "cuda"
    if case.cudnn and library == "rushlight":
        torch.backends.cudnn.opt_in = True
    # Only while building, because a default device slows each of PyTorch's calls.
    with torch.device(device):
        plain_step = case.workload.build(torch, **(case.workload.tiny if tiny else case.workload.full))
    losses = []

    def step() -> None:
        lowers = case.autocast is not None and device == "cuda"
        with torch.autocast(device, getattr(torch, str(case.autocast))) if lowers else contextlib.nullcontext():
            losses.append(plain_step())  # It reads the loss, so the GPU has finished.

    torch.backends.cudnn.allow_tf32 = False
    for _ in range(3):
        step()
    torch.backends.cudnn.allow_tf32 = True
    step()
    figures = {}
    if not tiny:
        torch.cuda.reset_peak_memory_stats()
        figures = {"ms": step_milliseconds(step, seconds=1.5), "mib": torch.cuda.max_memory_allocated() / 2**20}
    return {"losses": losses[:3], "last_loss": losses[-1], **figures}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", choices=["rushlight", "torch"])
    parser.add_argument("case", choices=CASES, metavar="case")
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    print(json.dumps(measure(args.library, CASES[args.case], args.tiny)))
