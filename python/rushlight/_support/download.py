"""Receiving a download."""

from contextlib import nullcontext
from typing import IO, Any

from rushlight._support.progress import Progress


def receive(
    response: Any, file: IO[bytes], digest: Any, name: str, *, progress: bool, limit: int | None = None
) -> None:
    """Copies a response of `urlopen` into `file` and `digest`. One that ends early or exceeds `limit` is an error."""
    total, size = getattr(response, "length", None), 0
    with Progress(f"Downloading {name}", total, "bytes") if progress else nullcontext() as line:
        while piece := response.read(1 << 17):
            if limit is not None and size + len(piece) > limit:
                raise OSError(f"{name} has more than {limit} bytes")
            size += file.write(piece)
            digest.update(piece)
            if line is not None:
                line.advance(len(piece))
    if total and size < total:
        raise ConnectionError(f"the download of {name} was interrupted after {size} of {total} bytes")
