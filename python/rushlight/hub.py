"""The folder where PyTorch keeps downloaded weights. rushlight reads it, and downloads nothing."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from rushlight._support import missing as _missing
from rushlight.serialization import load

__all__ = ["get_dir", "load_state_dict_from_url", "set_dir"]

_chosen: str | None = None


def get_dir() -> str:
    """What `set_dir` was given, or else `hub` in `$TORCH_HOME`, `$XDG_CACHE_HOME/torch` or `~/.cache/torch`."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(_chosen or os.path.join(os.environ.get("TORCH_HOME") or f"{cache}/torch", "hub"))


def set_dir(d: str | os.PathLike[str]) -> None:
    """Look for weights in this folder's `checkpoints`."""
    global _chosen
    _chosen = os.fspath(d)


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool | None = None,
) -> Any:
    """Load the file that was saved from `url`, or say where to save it.

    With `check_hash`, its SHA-256 must start with the digits that end its name, as in `resnet18-f37072fd.pth`.
    """
    path = Path(model_dir or Path(get_dir(), "checkpoints"), file_name or urlparse(url).path.rpartition("/")[2])
    if not path.is_file():
        raise FileNotFoundError(
            f"rushlight does not download pretrained weights. Save {url} as {path} and run this again, or"
            " build the model without weights and call model.load_state_dict(rushlight.load(FILE))"
        )
    if check_hash and (wanted := re.search(r"-([0-9a-f]{8,})\.", path.name)):
        with path.open("rb") as file:
            if not (found := hashlib.file_digest(file, "sha256").hexdigest()).startswith(wanted[1]):
                raise RuntimeError(f"{path} is damaged: its SHA-256 is {found}")
    return load(path, map_location, weights_only=weights_only)


_missing.explain_missing_names(__name__)
