"""Add up a tensor over the ranks: `rushlight launch --nproc-per-node 2 examples/allreduce.py`."""

import rushlight as torch
import rushlight.distributed as dist

dist.init_process_group("gloo")
tensor = torch.tensor([[1, 2], [3, 4]])
dist.all_reduce(tensor)
print(f"rank {dist.get_rank()}: {tensor.tolist()}")
dist.destroy_process_group()
