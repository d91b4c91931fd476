"""job_ranks.py FOLDER LIBRARY...: trains with a total batch of 8 on any number of ranks, and saves the weights."""

import os
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

FOLDER = Path(sys.argv[1])
BATCH = 8


def regression():
    torch.manual_seed(0)
    samples = list(zip(torch.randn(32, 4), torch.randn(32, 2), strict=True))
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), samples


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, samples = regression()
    loader = DataLoader(samples, BATCH // accelerator.num_processes)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 0.01), loader)
    for _ in range(2):
        for x, y in loader:
            with accelerator.accumulate(model):
                accelerator.backward(nn.functional.mse_loss(model(x), y))
                optimizer.step()
                optimizer.zero_grad()
    return accelerator.unwrap_model(model)


def with_trainer():
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2))
    samples = [{"input_ids": row, "labels": row} for row in torch.randint(32, (32, 6))]
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    arguments = TrainingArguments(
        FOLDER / f"trainer-{ranks}",
        per_device_train_batch_size=BATCH // ranks,
        num_train_epochs=2,
        learning_rate=0.01,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        save_steps=4,
    )
    trainer = Trainer(model, arguments, train_dataset=samples, eval_dataset=samples)
    trainer.train()
    trainer.evaluate()
    return model


def with_lightning():
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self, layers):
            super().__init__()
            self.layers = layers

        def training_step(self, batch, _):
            return nn.functional.mse_loss(self.layers(batch[0]), batch[1])

        def validation_step(self, batch, _):
            self.log("loss", self.training_step(batch, _), sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.01)

    ranks = int(os.environ["LIGHTNING_RANKS"])  # Lightning starts the others itself
    layers, samples = regression()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        max_epochs=2,
        use_distributed_sampler=False,
        default_root_dir=FOLDER / f"lightning-{ranks}",
        logger=False,
        enable_progress_bar=False,
    )
    loader = DataLoader(samples, BATCH // ranks, sampler=range(trainer.global_rank, len(samples), ranks))
    trainer.fit(model := Regression(layers), loader, loader)
    trainer.validate(model, loader, verbose=False)
    return layers


for library in sys.argv[2:]:
    weights = globals()[f"with_{library}"]().state_dict()
    is_shared = torch.distributed.is_initialized()
    torch.save(weights, FOLDER / f"{library}-{torch.distributed.get_rank() if is_shared else 'alone'}.pt")
