"""Replacing a file so that a kill or a full disk leaves the old one whole."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def replacing(path: str | bytes | os.PathLike[str]) -> Iterator[str]:
    """A path to write, which takes the place of `path` if the block ends well. Links and permissions are kept."""
    given = os.fsdecode(path)
    try:
        old = os.stat(given)
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old.st_mode):
        yield given  # a pipe or a device cannot be replaced, and has nothing to lose
        return
    if old is not None and not os.access(given, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), given)
    target = os.path.realpath(given)
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    mode = 0o666 if old is None else stat.S_IMODE(old.st_mode) | stat.S_IRUSR | stat.S_IWUSR
    try:
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
    except OSError as error:
        raise OSError(error.errno, error.strerror, given) from None
    try:
        mode = stat.S_IMODE((old or os.stat(draft)).st_mode)
        yield draft
        _flush_to_disk(draft, os.O_RDWR)
        with suppress(OSError):  # some file systems have no permissions
            os.chmod(draft, mode)
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
    with suppress(OSError):  # not every system can flush a folder
        _flush_to_disk(folder, os.O_RDONLY)


def _flush_to_disk(path: str, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
