"""Sentence embeddings through sentence-transformers."""

import json
import sys
import time

import torch
from sentence_transformers import SentenceTransformer

torch.manual_seed(0)
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
texts = [
    "How do I reset my password?",
    "I forgot my login details and cannot get in.",
    "The soup needs more salt.",
    "Invoices are sent on the first working day of each month, to the address on the account.",
]
vectors = model.encode(texts, convert_to_tensor=True)
start = time.perf_counter()
model.encode(texts * 64, batch_size=32)
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
print(json.dumps({"head": vectors[0, :6].tolist(), "similarity": model.similarity(vectors, vectors)[0].tolist()}))
