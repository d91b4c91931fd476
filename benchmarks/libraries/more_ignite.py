"""Ignite: training with a schedule, evaluating with metrics, and restoring a checkpoint."""

import json

import torch
from ignite import handlers, metrics
from ignite.engine import Events, create_supervised_evaluator, create_supervised_trainer
from torch import nn

torch.manual_seed(0)
x = torch.randn(96, 6)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x[:, :3].argmax(1)), 16, shuffle=True)
net, criterion = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3)), nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(net.parameters(), lr=0.3, momentum=0.9)
trainer = create_supervised_trainer(net, optimizer, criterion)
trainer.add_event_handler(
    Events.ITERATION_STARTED, handlers.LRScheduler(torch.optim.lr_scheduler.StepLR(optimizer, 12))
)
state = {"net": net, "optimizer": optimizer, "trainer": trainer}
checkpoint = handlers.ModelCheckpoint("checkpoints")
trainer.add_event_handler(Events.EPOCH_COMPLETED, checkpoint, state)
trainer.run(loader, max_epochs=3)
nn.init.zeros_(net[0].weight)
handlers.Checkpoint.load_objects(state, checkpoint.last_checkpoint)
wanted = {
    "accuracy": metrics.Accuracy(),
    "loss": metrics.Loss(criterion),
    "f1": metrics.Fbeta(1.0),
    "confusion": metrics.ConfusionMatrix(3),
}
found = create_supervised_evaluator(net, wanted).run(loader).metrics
print(json.dumps({name: torch.as_tensor(found[name]).tolist() for name in wanted}))
