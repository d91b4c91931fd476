"""A small diffusers UNet: training steps, save and load, then DDIM and DPM-Solver sampling."""

import json
import sys
import tempfile
import time

import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler, UNet2DModel

torch.manual_seed(0)
unet = UNet2DModel(
    sample_size=32,
    layers_per_block=1,
    block_out_channels=(32, 64),
    dropout=0.0,
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
)
noiser, optimizer = DDPMScheduler(), torch.optim.AdamW(unet.parameters(), lr=1e-4)
images, losses, start = torch.rand(8, 3, 32, 32) * 2 - 1, [], time.perf_counter()
for _ in range(3):
    noise, steps = torch.randn_like(images), torch.randint(0, 1000, (8,))
    loss = torch.nn.functional.mse_loss(unet(noiser.add_noise(images, noise, steps), steps).sample, noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
with tempfile.TemporaryDirectory() as folder:
    unet.save_pretrained(folder)
    unet = UNet2DModel.from_pretrained(folder).eval()
results = {"losses": losses}
for scheduler in (DDIMScheduler(), DPMSolverMultistepScheduler()):
    scheduler.set_timesteps(4)
    x = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        for t in scheduler.timesteps:
            x = scheduler.step(unet(x, t).sample, t, x).prev_sample
    results[type(scheduler).__name__] = [x.mean().item(), x.std().item()]
print(json.dumps(results))
