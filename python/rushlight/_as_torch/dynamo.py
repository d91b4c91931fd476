"""The private module of PyTorch's through which scripts often set its compiler up. Nothing here has an effect."""

from types import SimpleNamespace

from rushlight.compiler import allow_in_graph, disable, is_compiling, reset

__all__ = ["allow_in_graph", "config", "disable", "is_compiling", "reset"]

config = SimpleNamespace(
    capture_scalar_outputs=False, cache_size_limit=8, recompile_limit=8, suppress_errors=False, verbose=False
)
