"""Downloads weights into the folder where PyTorch keeps them, so that the two libraries share the files."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from rushlight._support import missing as _missing
from rushlight._support.atomic import replacing
from rushlight._support.download import receive
from rushlight.serialization import load

__all__ = ["HASH_REGEX", "download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

# The start of a file's SHA-256 in its name, as in `resnet18-f37072fd.pth`.
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_TIMEOUT_SECONDS = 60

_chosen: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("TORCH_HOME") or f"{cache}/torch")


def get_dir() -> str:
    """The folder from `set_dir`, or else `hub` in `$TORCH_HOME`, `$XDG_CACHE_HOME/torch` or `~/.cache/torch`."""
    return os.path.expanduser(_chosen or os.path.join(_get_torch_home(), "hub"))


def set_dir(d: str | os.PathLike[str]) -> None:
    """Set the folder whose `checkpoints` subfolder holds downloaded weights."""
    global _chosen
    _chosen = os.fspath(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download `url` to `dst`, which is replaced only if the download completes and matches `hash_prefix`.

    `hash_prefix` is the start of the file's SHA-256. The download times out if the server sends nothing for a minute.
    """
    from urllib.request import Request, urlopen

    path, digest = Path(dst).expanduser(), hashlib.sha256()
    request = Request(url, headers={"User-Agent": "rushlight"})
    with urlopen(request, timeout=_TIMEOUT_SECONDS) as response, replacing(path) as draft, open(draft, "wb") as file:
        receive(response, file, digest, path.name, progress=progress)
        if hash_prefix and not digest.hexdigest().startswith(hash_prefix.lower()):
            raise RuntimeError(f"invalid hash value for {url}: expected {hash_prefix}, got {digest.hexdigest()}")


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool | None = None,
) -> Any:
    """Load the file from `url`, which is downloaded into `model_dir` unless it is there already.

    With `check_hash`, its SHA-256 must start with the digits that end its name, as in `resnet18-f37072fd.pth`.
    """
    name = file_name or urlparse(url).path.rpartition("/")[2]
    if name in ("", ".", ".."):
        raise ValueError(f"{url} does not end with a file name: pass file_name")
    path = Path(model_dir or Path(get_dir(), "checkpoints"), name).expanduser()
    prefix = named[1] if check_hash and (named := HASH_REGEX.search(path.name)) else ""
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            download_url_to_file(url, path, prefix, progress)
        except OSError as error:
            error.add_note(f"To work offline, save {url} as {path} and run this again.")
            raise
    elif len(prefix) >= 8:  # a shorter one may be a word, or a number of layers
        with path.open("rb") as file:
            if not (found := hashlib.file_digest(file, "sha256").hexdigest()).startswith(prefix):
                raise RuntimeError(f"{path} is damaged: its SHA-256 is {found}")
    return load(path, map_location, weights_only=weights_only)


_missing.explain_missing_names(__name__)
