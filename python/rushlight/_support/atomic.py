"""Replacing a file so that a kill or a full disk leaves the old one whole."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rushlight._support.system import system_module

# Windows renames nothing that is open, and virus scanners open each new file for a moment.
_WINDOWS_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4)
_IN_USE = (
    "Windows cannot replace a file that is mapped or locked, so it is unchanged. Save under another name, or first"
    " close the file and delete the tensors that were mapped from it"
)


@contextmanager
def replacing(path: str | bytes | os.PathLike[str]) -> Iterator[str]:
    """A path to write, which takes the place of `path` if the block ends well. Links and permissions are kept."""
    given = os.fsdecode(path)
    try:
        old = os.stat(given)
    except FileNotFoundError:
        old = None
    if old is not None and not (stat.S_ISREG(old.st_mode) and old.st_nlink):
        yield given  # a pipe, a device or a file without a name cannot be replaced
        return
    if old is not None and not os.access(given, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), given)
    target = os.path.realpath(given)
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    mode = 0o666 if old is None else stat.S_IMODE(old.st_mode) | stat.S_IRUSR | stat.S_IWUSR
    is_only_copy = False
    try:
        try:
            os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        except OSError as error:
            raise OSError(error.errno, error.strerror, given) from None
        mode = stat.S_IMODE((old or os.stat(draft)).st_mode)
        yield draft
        _flush_to_disk(draft, os.O_RDWR)
        with suppress(OSError):  # some file systems have no permissions
            os.chmod(draft, mode)
        if (old is not None and _is_held(old)) or not _rename(draft, target):
            is_only_copy = True
            if not _overwrite(draft, target):
                is_only_copy = False
                raise PermissionError(errno.EACCES, _IN_USE, given)
            _flush_to_disk(target, os.O_RDWR)
            is_only_copy = False
            os.unlink(draft)
    except BaseException as error:
        if not is_only_copy:
            with suppress(OSError):
                os.unlink(draft)
        elif not _rename(draft, target):
            error.add_note(f"{given} was written in part only. The whole new file is {draft}")
        raise
    with suppress(OSError):  # not every system can flush a folder
        _flush_to_disk(folder, os.O_RDONLY)


def _is_held(file: os.stat_result) -> bool:
    """Whether it is to be read through a handle that is open already, as with `save(x, NamedTemporaryFile().name)`.

    A handle for reading only, such as that of a mapped checkpoint, must go on seeing the old contents.
    """
    if not file.st_size:
        return True
    if (fcntl := system_module("fcntl")) is None or not os.path.isdir("/dev/fd"):
        return False
    accesses = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # closed in the meantime
            if os.path.samestat(os.fstat(descriptor), file):
                accesses.add(fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR))
    return bool(accesses) and os.O_RDONLY not in accesses


def _rename(draft: str, target: str) -> bool:
    """False for a file that is mounted by itself, as into a container, or that stays open on Windows."""
    if sys.platform == "win32":
        for pause in _WINDOWS_PAUSES:
            with suppress(PermissionError):
                os.replace(draft, target)
                return True
            time.sleep(pause)
        return False
    try:
        os.replace(draft, target)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def _overwrite(draft: str, target: str) -> bool:
    """False if Windows would not open the target, which is then unchanged."""
    try:
        shutil.copyfile(draft, target)
    except OSError as error:
        if sys.platform != "win32" or error.filename != target:
            raise
        return False
    return True


def _flush_to_disk(path: str, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
