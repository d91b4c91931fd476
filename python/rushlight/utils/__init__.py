"""Tools around training."""

import typing as _typing

__all__ = ["checkpoint", "data", "dlpack", "hooks"]

if _typing.TYPE_CHECKING:
    from rushlight.utils import checkpoint, data, dlpack, hooks
else:

    def __getattr__(name: str) -> object:
        # On first use: `import rushlight` comes here for `hooks`, and `data` brings NumPy.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return import_module(f"{__name__}.{name}")
