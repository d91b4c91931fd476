"""PyTorch's private helpers that libraries call."""

from collections.abc import Container

from rushlight import _C
from rushlight._support import missing as _missing
from rushlight.distributed._group import ProcessGroup
from rushlight.nn.modules.module import Module
from rushlight.nn.parallel._buckets import copy_from_rank

__all__: list[str] = []


def _sync_module_states(
    module: Module,
    process_group: ProcessGroup,
    broadcast_bucket_size: int,
    src: int,
    params_and_buffers_to_ignore: Container[str],
    broadcast_buffers: bool = True,
) -> None:
    named = [*module.named_parameters(), *(module.named_buffers() if broadcast_buffers else ())]
    tensors = [
        tensor for name, tensor in named if name not in params_and_buffers_to_ignore and tensor.layout == _C.strided
    ]
    copy_from_rank(src, tensors, process_group, broadcast_bucket_size)


_missing.explain_missing_names(__name__)
