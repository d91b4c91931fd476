"""Images: datasets, transforms and models, under torchvision's names."""

import typing as _typing

from rushlight._support import missing as _missing

# Loaded on first use, so that a model does not cost the import of the datasets.
_MODULES = ("datasets", "io", "models", "transforms", "utils")

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _MODULES:
            return import_module(f"{__name__}.{name}")
        raise _missing.missing_attribute(__name__, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})


_missing.explain_missing_names(__name__)
