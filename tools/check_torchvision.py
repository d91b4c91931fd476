"""Runs torchvision's models of classification, segmentation and detection, and compares their outputs with PyTorch's.

    python -m rushlight run tools/check_torchvision.py [PATTERN ...]
    python tools/check_torchvision.py --record [PATTERN ...]    (on PyTorch)

Both sides take their weights and images from NumPy. The largest models need 3 GB.
"""

import argparse
import fnmatch
import json
import sys
import zlib
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn
from torchvision import models

RECORD = Path(__file__).parents[1] / "tests" / "libraries" / "torchvision_models.json"
FAMILIES = {"classification": models, "segmentation": models.segmentation, "detection": models.detection}
# As a share of the largest value recorded of that output.
TOLERANCE = 1e-3
SAMPLES = 16
NOISE = np.random.default_rng(0).standard_normal(1_000_003, np.float32)
INITIALIZERS = "kaiming_normal_ kaiming_uniform_ normal_ trunc_normal_ uniform_ xavier_uniform_".split()


def settings(name: str, family: str) -> tuple[dict[str, Any], int]:
    """The builder's arguments, and the side of a small image that the model takes."""
    if family == "detection":
        sizes = {} if name.startswith("ssd") else {"min_size": 96, "max_size": 96}
        counts = {"rpn_post_nms_top_n_test": 24, "box_detections_per_img": 5, "box_score_thresh": 0.0}
        return {"weights_backbone": None, **sizes, **(counts if "rcnn" in name else {"detections_per_img": 8})}, 80
    if family == "segmentation":
        return {"weights_backbone": None, "aux_loss": not name.startswith("lraspp")}, 40
    if name.startswith("vit"):
        side = 2 * int(name.rpartition("_")[2])
        return {"image_size": side}, side
    if name in ("googlenet", "inception_v3"):
        return {"init_weights": False}, 80
    return {}, 224 if name == "maxvit_t" else 64


def fill(name: str, tensor: torch.Tensor) -> None:
    flat = tensor.detach().view(-1).numpy()
    noise = np.roll(NOISE, zlib.crc32(name.encode()))[: flat.size]
    if flat.size > len(tensor):
        noise = noise * np.float32(flat.size / len(tensor)) ** -0.5
    else:
        noise = np.tanh(noise) / 4 + np.float32(name.endswith(("weight", "running_var")))
    for start in range(0, flat.size, noise.size):
        flat[start : start + noise.size] = noise[: flat.size - start]


def summary(tensor: torch.Tensor) -> dict[str, Any]:
    """The shape, the mean size of the values, and some of them."""
    values = tensor.double().numpy().ravel()
    picked = values[np.random.default_rng(0).permutation(values.size)[:SAMPLES]]
    numbers = [np.abs(values).mean(), *picked] if values.size else []
    return {"shape": list(tensor.shape), "values": [float(f"{number:.6g}") for number in numbers]}


def outputs(name: str, family: str) -> dict[str, Any]:
    arguments, side = settings(name, family)
    with mock.patch.multiple(nn.init, **dict.fromkeys(INITIALIZERS, lambda tensor, *args, **kwargs: tensor)):
        model = models.get_model(name, weights=None, **arguments).eval()
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.ndim and "relative_coords" not in key:
            fill(key, tensor)
    # With random weights the image's trace would fade or overflow, so each layer is rescaled. The scales count too.
    scales = []

    def rescale(layer: nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        scales.append(output.square().mean().sqrt())
        return output / scales[-1]

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(rescale)
    with torch.no_grad():
        result = model(torch.from_numpy(np.random.default_rng(1).random((1, 3, side, side), np.float32)))
    named = {"classification": {"logits": result}, "segmentation": result, "detection": None}[family] or result[0]
    return {key: summary(value) for key, value in {**named, "scales": torch.stack(scales).log()}.items()}


def error(ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    if ours["shape"] != theirs["shape"]:
        return np.inf
    return float(np.abs(np.subtract(ours["values"], theirs["values"])).max() / np.abs(theirs["values"]).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of models, with wildcards")
    parser.add_argument("--record", action="store_true", help="store the outputs as those to compare with")
    options = parser.parse_args()
    if options.record == ("rushlight" in sys.modules):
        parser.error("record on PyTorch, and compare on rushlight")
    recorded = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    agreed: dict[str, list[bool]] = {}
    for family, module in FAMILIES.items():
        for name in models.list_models(module):
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in options.patterns):
                continue
            if options.record:
                recorded[name] = outputs(name, family)
                lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(recorded.items()))
                RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
                continue
            try:
                ours = outputs(name, family)
                worst = np.max([error(ours[key], theirs) for key, theirs in recorded[name].items()])
                print(f"{name:36} {'ok' if worst <= TOLERANCE else 'WRONG'} {worst:.0e}", flush=True)
            except Exception as failure:
                worst = np.inf
                print(f"{name:36} FAILS {failure!r}", flush=True)
            agreed.setdefault(family, []).append(worst <= TOLERANCE)
    for family, results in agreed.items():
        print(f"{family}: {sum(results)} of {len(results)} agree")
    sys.exit(not options.record and not (agreed and all(map(all, agreed.values()))))


if __name__ == "__main__":
    main()
