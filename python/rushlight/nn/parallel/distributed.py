"""One copy of a model in each rank, kept equal by averaging the gradients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from typing import Any

import rushlight as rl
from rushlight._C import Tensor
from rushlight._lasting import tensors_in
from rushlight.distributed import ProcessGroup, _world
from rushlight.distributed._collectives import described
from rushlight.distributed._objects import gather_objects
from rushlight.nn.modules.module import Module
from rushlight.nn.parallel._reducer import Reducer, copy_from_first_rank
from rushlight.nn.parallel._scatter_gather import Device, as_device, moved

__all__ = ["DistributedDataParallel"]


def _check_same_model(module: Module, group: ProcessGroup) -> None:
    def entry(kind: str, name: str, tensor: Tensor) -> tuple[str, str]:
        frozen = "frozen " if kind == "parameter" and not tensor.requires_grad else ""
        return name, f"a {frozen}{kind} {described(tensor)} on {tensor.device.type}"

    own = [entry("parameter", *named) for named in module.named_parameters()]
    own += [entry("buffer", *named) for named in module.named_buffers()]
    models, ranks = gather_objects(group, "DistributedDataParallel(...)", own), group._host.ranks
    for rank, model in zip(ranks, models, strict=True):
        for first, other in zip_longest(models[0], model, fillvalue=("its last tensor", "followed by no other")):
            if first[1] != other[1]:
                raise RuntimeError(
                    f"DistributedDataParallel: the ranks have different models. On rank {ranks[0]}, {first[0]} is "
                    f"{first[1]}; on rank {rank}, {other[0]} is {other[1]}"
                )


def _share_buffers(module: Module, group: ProcessGroup, capacity: float) -> None:
    copy_from_first_rank([buffer for buffer in module.buffers() if not buffer.is_sparse], group, capacity)


class DistributedDataParallel(Module):
    """Gives every rank the first rank's weights, and makes `backward` leave the average of the ranks' gradients.

    Parameters may be tied, sparse, on the CPU beside others on a GPU, or unused on some ranks, so
    `find_unused_parameters`, `static_graph` and `gradient_as_bucket_view` change nothing. With `device_ids`, inputs are
    moved to that GPU. With `broadcast_buffers`, training keeps the buffers equal to the first rank's.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device | None = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"DistributedDataParallel wraps a Module, not a {type(module).__name__}")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise RuntimeError("DistributedDataParallel: the module has no parameter that requires grad")
        if device_ids and (len(device_ids) > 1 or {x.device for x in module.parameters()} != {as_device(*device_ids)}):
            places = sorted({str(parameter.device) for parameter in module.parameters()})
            raise ValueError(
                f"DistributedDataParallel: device_ids is {list(device_ids)}, and the parameters are on {places}. "
                "It must name their one GPU, and be None for a module on the CPU or on several devices"
            )
        if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
            raise ValueError(f"DistributedDataParallel: bucket_cap_mb cannot be {bucket_cap_mb}")
        self.module, self.dim = module, dim
        self.device_ids = [as_device(device_ids[0]).index] if device_ids else None
        self.output_device = self.device_ids[0] if output_device is None and self.device_ids else output_device
        self.process_group = _world.required(process_group)
        self.broadcast_buffers, self.find_unused_parameters = broadcast_buffers, find_unused_parameters
        self.bucket_bytes_cap = (25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20
        self.require_backward_grad_sync = True
        _check_same_model(module, self.process_group)
        if init_sync:
            copy_from_first_rank(list(module.parameters()), self.process_group, self.bucket_bytes_cap)
            if broadcast_buffers:
                _share_buffers(module, self.process_group, self.bucket_bytes_cap)
        self._reducer: Reducer | None = None

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group not in (None, _world.group.WORLD):
            raise RuntimeError("only a DistributedDataParallel on the default group can be copied: copy its .module")
        return super().__getstate__() | {"process_group": None, "_reducer": None}

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Steps whose forward pass is in this block only add up local gradients. The next one averages them all."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids and self.device_ids[0] is not None:
            inputs, kwargs = moved((inputs, kwargs), as_device(self.device_ids[0]))
        if not rl.is_grad_enabled():
            return self.module(*inputs, **kwargs)
        if not self.require_backward_grad_sync:
            if self._reducer is not None:
                self._reducer.is_armed = False
            return self.module(*inputs, **kwargs)
        group = self.process_group = _world.required(self.process_group)
        if group.size() == 1:
            return self.module(*inputs, **kwargs)
        share_buffers = partial(_share_buffers, self.module, group, self.bucket_bytes_cap)
        parameters = list(self.module.parameters())
        if self._reducer is None or not self._reducer.serves(parameters):
            # Sharing buffers after each backward pass too lets any rank evaluate or save alone, with no collective.
            afterwards = share_buffers if self.broadcast_buffers else lambda: None
            self._reducer = Reducer(parameters, group, self.bucket_bytes_cap, afterwards)
        if self.broadcast_buffers:
            share_buffers()
        output = self.module(*inputs, **kwargs)
        self._reducer.expect_backward(tensors_in([output]))
        return output
