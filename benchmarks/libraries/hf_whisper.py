"""Transcribes speech.wav (16 kHz, spoken by espeak-ng) with Whisper-tiny."""

import json
import pathlib
import sys
import time
import wave

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

torch.manual_seed(0)
with wave.open(str(pathlib.Path(__file__).with_name("speech.wav"))) as file:
    audio = np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(np.float32) / 32768
processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
features = processor(audio, sampling_rate=16000, return_tensors="pt").input_features
start = time.perf_counter()
tokens = model.generate(features, language="en", task="transcribe", max_new_tokens=40)[0]
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
print(
    json.dumps(
        {
            "feature_mean": features.mean().item(),
            "tokens": tokens.tolist(),
            "text": processor.decode(tokens, skip_special_tokens=True),
        }
    )
)
