"""Dynamic int8 quantisation of a network's Linear layers, and the size of its weights before and after."""

import io
import json

import torch


def size(model):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    return file.tell()


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(768, 3072), torch.nn.GELU(), torch.nn.Linear(3072, 768)).eval()
small = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, dtype=torch.qint8)
x = torch.randn(16, 768)
with torch.no_grad():
    error = (small(x) - model(x)).norm() / model(x).norm()
print(json.dumps({"under_a_third_the_size": size(model) > 3 * size(small), "within_5_percent": error.item() < 0.05}))
