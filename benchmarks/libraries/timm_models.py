"""Creates a ViT, a ConvNeXt and an EfficientNet from a seed, and runs each forward and backward."""

import json
import sys
import time

import timm
import torch

results, seconds = {}, []
for name in ("vit_tiny_patch16_224", "convnext_atto", "efficientnet_b0"):
    torch.manual_seed(0)
    x = torch.randn(4, 3, 224, 224)
    model = timm.create_model(name, num_classes=10).train()
    for _ in range(2):
        model.zero_grad()
        start = time.perf_counter()
        logits = model(x)
        torch.nn.functional.cross_entropy(logits, torch.arange(4)).backward()
    seconds.append(f"{time.perf_counter() - start:.3f}")
    results[name] = {
        "logits": logits[0, :3].tolist(),
        "grad_norm": torch.stack([p.grad.norm() for p in model.parameters()]).norm().item(),
    }
print("seconds", *seconds, file=sys.stderr)
print(json.dumps(results))
