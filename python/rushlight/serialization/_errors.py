"""What is said about a file that cannot be loaded."""

from pickle import UnpicklingError


class CheckpointError(RuntimeError, UnpicklingError):
    """A file is truncated, damaged, too new, no checkpoint at all, or holds something that is not allowed."""

    __module__ = "rushlight.serialization"


class TruncatedError(CheckpointError, EOFError):
    """Scripts catch `EOFError` for an empty file."""


def truncated(detail: str) -> CheckpointError:
    return TruncatedError(f"the checkpoint is truncated: {detail}")


def damaged(detail: str) -> CheckpointError:
    return CheckpointError(f"the checkpoint is damaged: {detail}")


def newer(found: int, known: int) -> CheckpointError:
    return CheckpointError(
        f"the checkpoint is newer than this rushlight: its format has version {found}, and the latest known is {known}"
    )
