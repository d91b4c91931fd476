"""Fetching a file, which appears under its name only once it is whole and has the right checksum."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rushlight._support.atomic import replacing
from rushlight._support.download import receive

MAX_BYTES = 1 << 30
TIMEOUT_SECONDS = 30


def md5_of(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


def has_checksum(path: Path, md5: str) -> bool:
    return path.is_file() and md5_of(path.read_bytes()) == md5


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Several processes may do this at once, as the ranks of a job do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, open(draft, "wb") as file:
        yield file


def download_file(urls: Sequence[str], path: Path, md5: str) -> None:
    """Tries the addresses in turn."""
    from http.client import HTTPException
    from urllib.request import urlopen

    failures = []
    for url in urls:
        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as reply, open_atomically(path) as file:
                digest = hashlib.md5(usedforsecurity=False)
                receive(reply, file, digest, path.name, progress=True, limit=MAX_BYTES)
                if digest.hexdigest() != md5:
                    raise OSError(f"its MD5 checksum is {digest.hexdigest()}, not {md5}")
            return
        except (OSError, HTTPException) as error:
            failures.append(f"\n  {url}: {error}")
    raise RuntimeError(f"{path} could not be downloaded:{''.join(failures)}")
