"""Ships fine-tuned DistilBERT (SST-2): trace with a padded batch, save, load, and run other sizes.

An argument keeps the file there.
"""

import json
import os
import sys
import tempfile

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Scores(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = AutoModelForSequenceClassification.from_pretrained(name)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def encode(*texts):
    batch = tokenizer(list(texts), padding=True, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


torch.manual_seed(0)
tokenizer, model = AutoTokenizer.from_pretrained(name), Scores().eval()
with tempfile.TemporaryDirectory() as folder, torch.no_grad():
    path = (sys.argv[1:] or [f"{folder}/model"])[0]
    torch.jit.trace(model, encode("A warm, funny film.", "Dull.")).save(path)
    print(f"megabytes {os.path.getsize(path) / 1e6:.1f}", file=sys.stderr)
    shipped = torch.jit.load(path)
    print(
        json.dumps(
            {
                "one": shipped(*encode("I want those two hours of my life back."))[0].tolist(),
                "three": shipped(
                    *encode("Superb.", "The plot sags in the middle, and never recovers.", "Fine, I suppose.")
                )[:, 1].tolist(),
            }
        )
    )
