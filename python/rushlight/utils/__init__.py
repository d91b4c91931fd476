"""Tools around training."""

import typing as _typing

from rushlight._support import missing as _missing

__all__ = ["checkpoint", "data", "dlpack", "flop_counter", "hooks", "model_zoo", "tensorboard"]

if _typing.TYPE_CHECKING:
    from rushlight.utils import checkpoint, data, dlpack, flop_counter, hooks, model_zoo, tensorboard
else:

    def __getattr__(name: str) -> object:
        # On first use: `import rushlight` comes here for `hooks`, and `data` brings NumPy.
        if name not in (*__all__, "_pytree"):
            raise _missing.missing_attribute(__name__, name)
        from importlib import import_module

        return import_module(f"{__name__}.{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
