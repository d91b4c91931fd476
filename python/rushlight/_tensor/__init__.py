"""The Python half of `Tensor`: all that it does besides its operations."""

from rushlight._tensor import copying, private_names, protocols, subclasses

__all__ = ["copying", "private_names", "protocols", "subclasses"]
