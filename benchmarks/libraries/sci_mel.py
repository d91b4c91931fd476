"""A log-mel spectrogram of a chirp through torch.stft, and the way back through istft."""

import json
import math

import torch

torch.manual_seed(0)
t = torch.arange(16000) / 16000
wave = torch.sin(2 * math.pi * (200 + 1500 * t) * t) + 0.01 * torch.randn(16000)
window = torch.hann_window(400)
spectrum = torch.stft(wave, 400, 160, window=window, return_complex=True)
edges = 700 * (10 ** (torch.linspace(0, 2595 * math.log10(1 + 8000 / 700), 42) / 2595) - 1)
hertz = torch.linspace(0, 8000, 201)[:, None]
bank = torch.minimum((hertz - edges[:-2]) / edges.diff()[:-1], (edges[2:] - hertz) / edges.diff()[1:]).clamp(min=0)
mel = (bank.T @ spectrum.abs().square()).clamp(min=1e-8).log10()
back = torch.istft(spectrum, 400, 160, window=window, length=16000)
print(
    json.dumps(
        {
            "mean": mel.mean().item(),
            "peaks": mel.argmax(0)[::10].tolist(),
            "round_trip": bool((back - wave).abs().max() < 1e-4),
        }
    )
)
