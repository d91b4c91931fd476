"""Fetching a file, which appears under its name only once it is whole and has the right checksum."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rushlight._support.atomic import replacing
from rushlight._support.progress import Progress

MAX_BYTES = 1 << 30
SILENT_SECONDS = 30


def md5_of(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


def has_checksum(path: Path, md5: str) -> bool:
    return path.is_file() and md5_of(path.read_bytes()) == md5


@contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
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
            with urlopen(url, timeout=SILENT_SECONDS) as reply, written_whole(path) as file:
                digest, total = hashlib.md5(usedforsecurity=False), getattr(reply, "length", None)
                with Progress(f"Downloading {path.name}", total, "bytes") as progress:
                    while piece := reply.read(1 << 16):
                        if file.tell() + len(piece) > MAX_BYTES:
                            raise OSError(f"it has more than {MAX_BYTES} bytes")
                        file.write(piece)
                        digest.update(piece)
                        progress.advance(len(piece))
                if total and file.tell() < total:
                    raise OSError(f"it was interrupted after {file.tell()} of {total} bytes")
                if digest.hexdigest() != md5:
                    raise OSError(f"its MD5 checksum is {digest.hexdigest()}, not {md5}")
            return
        except (OSError, HTTPException) as error:
            failures.append(f"\n  {url}: {error}")
    raise RuntimeError(f"{path} could not be downloaded:{''.join(failures)}")
