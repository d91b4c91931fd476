"""The Python half of `Tensor`: all that it does besides its operations."""

from rushlight._tensor import copying, interop, pickling, private_names, protocols, subclasses  # noqa: F401
