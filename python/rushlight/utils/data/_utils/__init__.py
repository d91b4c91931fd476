"""Private in PyTorch too, but scripts and libraries import these names from there."""

from rushlight.utils.data._utils import collate, pin_memory, worker

__all__ = ["collate", "pin_memory", "worker"]
