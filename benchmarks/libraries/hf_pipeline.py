"""Sentiment analysis through transformers.pipeline."""

import json
import sys
import time

import torch
from transformers import pipeline

torch.manual_seed(0)
classify = pipeline(
    "text-classification", model="distilbert/distilbert-base-uncased-finetuned-sst-2-english", device="cpu"
)
texts = [
    "A warm, funny film.",
    "I want those two hours of my life back.",
    "It is a film, and it has actors in it.",
    "The plot sags in the middle, though the ending nearly makes up for it.",
]
results = classify(texts, batch_size=4)
start = time.perf_counter()
classify(texts * 16, batch_size=16)
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
print(json.dumps({"labels": [r["label"] for r in results], "scores": [r["score"] for r in results]}))
