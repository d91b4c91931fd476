"""Loads timm's pretrained ResNet-18, applies its preprocessing, and fine-tunes a new head."""

import json
import sys
import time

import numpy as np
import timm
import timm.data
import timm.optim
import torch
from PIL import Image

torch.manual_seed(0)
model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
rng = np.random.default_rng(0)
images = torch.stack(
    [prepare(Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize((280, 260))) for _ in range(8)]
)
with torch.no_grad():
    top = model(images)[0].topk(3)
model.reset_classifier(4)
model.train()
optimizer = timm.optim.create_optimizer_v2(model, "sgd", lr=0.01, weight_decay=1e-4)
labels, losses, start = torch.arange(8) % 4, [], time.perf_counter()
for _ in range(4):
    loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
print(json.dumps({"top_classes": top.indices.tolist(), "top_logits": top.values.tolist(), "losses": losses}))
