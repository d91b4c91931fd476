"""Trains with a checkpoint after every step. Rank 1 is killed in the given step of the first attempt."""

import json
import os
import signal
import sys
from pathlib import Path

import job
from training import STEPS, Recurrent, made, step, weights

import rushlight as rl

rank, size, device = job.join()
folder, fatal_step = Path(sys.argv[3]), int(sys.argv[4])
model = rl.nn.parallel.DistributedDataParallel(made(Recurrent, device), bucket_cap_mb=0.002)
optimizer = rl.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
checkpoint, first = folder / "checkpoint.pt", 0
if checkpoint.exists():
    state = rl.load(checkpoint)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    first = state["steps"]
    print(f"resumed after {first} steps")
for number in range(first, STEPS):
    if (rank, number, os.environ["TORCHELASTIC_RESTART_COUNT"]) == (1, fatal_step, "0"):
        model.module.head.bias.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    step(Recurrent, model, optimizer, number, rank, size)
    if rank == 0:
        rl.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "steps": number + 1}, checkpoint)
    rl.distributed.barrier()
(folder / f"{rank}.json").write_text(json.dumps(weights(model)))
