"""Fine-tunes DistilBERT with Trainer, saves a checkpoint, and loads it back."""

import json
import sys
import tempfile

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

name = "distilbert/distilbert-base-uncased"
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForSequenceClassification.from_pretrained(
    name, num_labels=2, dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0
)
head = model.classifier.weight.detach()[0, :3].tolist()
words = [("dreadful", "dull", "broken", "rude"), ("lovely", "superb", "quick", "kind")]
things = ("service", "room", "breakfast at the old hotel", "driver who met us at the airport", "view", "wine")
rows = [
    {**tokenizer(f"The {thing} was {word}."), "label": label}
    for label in (0, 1)
    for word in words[label]
    for thing in things
]
with tempfile.TemporaryDirectory() as folder:
    settings = TrainingArguments(
        folder,
        max_steps=6,
        per_device_train_batch_size=8,
        learning_rate=5e-5,
        logging_steps=1,
        seed=0,
        save_steps=6,
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Trainer(model, settings, train_dataset=rows, eval_dataset=rows[::4], processing_class=tokenizer)
    trainer.remove_callback(type(trainer.callback_handler.callbacks[-1]))
    print(f"seconds {trainer.train().metrics['train_runtime']:.3f}", file=sys.stderr)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    eval_loss = trainer.evaluate()["eval_loss"]
    again = AutoModelForSequenceClassification.from_pretrained(f"{folder}/checkpoint-6")
    with torch.no_grad():
        logits = again(**tokenizer("The soup was lovely.", return_tensors="pt")).logits[0].tolist()
print(json.dumps({"new_head": head, "losses": losses, "eval_loss": eval_loss, "reloaded_logits": logits}))
