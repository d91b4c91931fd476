"""LoRA on DistilBERT with peft: train, save the adapter, load it, merge it."""

import json
import sys
import tempfile
import time

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

name = "distilbert/distilbert-base-uncased"


def base():
    torch.manual_seed(0)
    return AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=2, dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0
    )


tokenizer = AutoTokenizer.from_pretrained(name)
model = get_peft_model(
    base(), LoraConfig(task_type="SEQ_CLS", r=8, target_modules=["q_lin", "v_lin"], lora_dropout=0.0)
).train()
pairs = [
    (f"The {thing} was {word}.", label)
    for label, word in enumerate(("dreadful", "lovely"))
    for thing in ("service", "room", "breakfast at the old hotel", "view")
]
batch = tokenizer([text for text, _ in pairs], padding=True, return_tensors="pt")
labels = torch.tensor([label for _, label in pairs])
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
losses, start = [], time.perf_counter()
for _ in range(8):
    loss = model(**batch, labels=labels).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    merged = PeftModel.from_pretrained(base(), folder).merge_and_unload().eval()
with torch.no_grad():
    logits = merged(**batch).logits[0].tolist()
print(json.dumps({"trainable": model.get_nb_trainable_parameters()[0], "losses": losses, "merged_logits": logits}))
