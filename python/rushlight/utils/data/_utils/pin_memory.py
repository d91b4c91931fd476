"""Page-locking a batch."""

from typing import Any

from rushlight.utils.data._utils.collate import _map_parts


def pin_memory(data: Any, device: object = None) -> Any:
    """The batch with its tensors, and anything else that has a `pin_memory` method, in page-locked memory."""
    return data.pin_memory() if hasattr(data, "pin_memory") else _map_parts(pin_memory, data)
