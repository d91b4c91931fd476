"""`DistributedDataParallel` within `Join`, where ranks that have finished stand in with gradients of zero."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight.distributed._collectives import gather_numbers
from rushlight.distributed.algorithms.join import JoinHook
from rushlight.nn.parallel._buckets import copy_from_rank

if TYPE_CHECKING:
    from rushlight.nn.parallel.distributed import DistributedDataParallel


def _gathered(model: DistributedDataParallel, description: str, *flags: bool) -> Any:
    return model.join_process_group._on_host(description, lambda host: gather_numbers(host, [*map(int, flags)]))


def begin_step(model: DistributedDataParallel, is_unfinished: bool, is_averaged: bool) -> bool:
    """Every rank's part of a forward pass. Returns whether a backward pass with averaging follows."""
    syncs_buffers = is_averaged and model.broadcast_buffers and model.require_forward_param_sync
    rows = _gathered(model, "a forward pass within Join", is_unfinished, is_averaged, syncs_buffers)
    unfinished = [rank for rank, row in enumerate(rows) if row[0]]
    if any(rows[rank] != rows[unfinished[0]] for rank in unfinished):
        raise RuntimeError("within Join, the ranks that take a step must agree on no_sync() and no_grad()")
    _, is_averaged, syncs_buffers = rows[unfinished[-1]]
    model._first_ranks.forget()
    if is_averaged:
        model.reducer.divisor = len(rows) if model._divide_by_initial_world_size else len(unfinished)
    if syncs_buffers:
        copy_from_rank(unfinished[-1], model.modules_buffers, model.join_process_group, model.bucket_bytes_cap)
    return bool(is_averaged)


class StandIn(JoinHook):
    def __init__(self, model: DistributedDataParallel) -> None:
        self._model = model

    def main_hook(self) -> None:
        if begin_step(self._model, is_unfinished=False, is_averaged=False):
            self._model.reducer.stand_in()

    def post_hook(self, is_last_joiner: bool) -> None:
        """Every rank takes the model of one that took all the steps."""
        model = self._model
        source = max(rank for rank, (flag,) in enumerate(_gathered(model, "the end of Join", is_last_joiner)) if flag)
        tensors = model._module_parameters + (model.modules_buffers if model.broadcast_buffers else [])
        copy_from_rank(source, tensors, model.join_process_group, model.bucket_bytes_cap)
