"""Trains each model, and writes its weights to a folder."""

import json
import sys
from pathlib import Path

import job
from training import Recurrent, Sparse, TableOnCpu, made, trained

from rushlight.nn.parallel import DistributedDataParallel

rank, size, device = job.join()
results = {}
for kind in (Recurrent, Sparse, TableOnCpu)[: 2 if device.type == "cpu" else 3]:
    # Only rank 0 starts from the right weights. Small buckets, so that there are several.
    model = DistributedDataParallel(made(kind, device, seed=rank), bucket_cap_mb=0.002)
    results[kind.__name__] = trained(kind, model, rank, size)
    assert kind is Recurrent or model.module.table.weight.grad.is_sparse
Path(sys.argv[3], f"{rank}.json").write_text(json.dumps(results))
