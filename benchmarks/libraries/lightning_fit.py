"""A LightningModule with torchmetrics: fit, checkpoint, resume, load."""

import contextlib
import json
import sys
import tempfile
import time

import lightning as L
import torch
import torchmetrics
from lightning.fabric.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self, width=64):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(torch.nn.Linear(16, width), torch.nn.GELU(), torch.nn.Linear(width, 3))
        kind = {"task": "multiclass", "num_classes": 3}
        self.scores = torchmetrics.MetricCollection(
            {
                "accuracy": torchmetrics.Accuracy(**kind),
                "auroc": torchmetrics.AUROC(**kind),
                "f1": torchmetrics.F1Score(average="macro", **kind),
            }
        )

    def training_step(self, batch, _):
        loss = torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, _):
        self.scores.update(self.net(batch[0]), batch[1])
        self.log_dict(self.scores)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=3e-3)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


L.seed_everything(0, verbose=False)
x = torch.randn(1280, 16)
y = (x @ torch.randn(16, 3)).argmax(1)
loaders = (
    DataLoader(TensorDataset(x[:1024], y[:1024]), 32, shuffle=True),
    DataLoader(TensorDataset(x[1024:], y[1024:]), 64),
)
with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
    path, start = None, time.perf_counter()
    for epochs in (2, 4):
        keep = L.pytorch.callbacks.ModelCheckpoint(folder)
        trainer = L.Trainer(
            max_epochs=epochs,
            accelerator="cpu",
            default_root_dir=folder,
            callbacks=[keep],
            gradient_clip_val=1.0,
            enable_progress_bar=False,
            plugins=[LightningEnvironment()],
        )  # so that a stray mpi4py is not asked
        trainer.fit(Classifier(), *loaders, ckpt_path=path)
        path = keep.best_model_path
    print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
    logits = Classifier.load_from_checkpoint(path).net(x[:1])[0].tolist()
print(
    json.dumps(
        {
            **{key: value.item() for key, value in trainer.callback_metrics.items()},
            "steps": trainer.global_step,
            "logits": logits,
        }
    )
)
