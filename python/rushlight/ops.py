"""Operators by name: `ops.NAMESPACE.NAME`, and `ops.NAMESPACE.NAME.OVERLOAD`.

Those of `aten` are built in, and `library` defines others. A namespace in which nothing is defined is empty.
"""

import os as _os
from typing import Any as _Any

from rushlight._library import namespaces as _namespaces
from rushlight._support import missing as _missing

__all__ = ["load_library"]


def load_library(path: str | _os.PathLike[str]) -> None:
    """Defines torchvision's operators if `path` is one of its libraries, and raises `OSError` for any other.

    No compiled code is loaded, since such libraries link to PyTorch itself.
    """
    folder, file = _os.path.split(path)
    if _os.path.basename(folder) == "torchvision":
        from rushlight._as_torch.vision.operators import stand_in

        if stand_in(file.partition(".")[0]):
            return
    raise OSError(f"{path} cannot be loaded: PyTorch's C++ extensions are not implemented in rushlight")


def __getattr__(name: str) -> _Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _namespaces.namespace(name)


_missing.explain_missing_names(__name__)
