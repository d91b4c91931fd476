"""The storages that hold tensors' memory."""

from rushlight._tensor.storage import TypedStorage, UntypedStorage

__all__ = ["TypedStorage", "UntypedStorage"]
