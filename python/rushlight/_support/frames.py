"""Who is calling: the user's own lines on the stack, and the thread or task."""

import os
import sys
import threading
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _user_frame() -> tuple[FrameType | None, int]:
    """The innermost frame outside this package, and its `stacklevel` for the function that asks."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return frame, level


def user_line() -> str:
    """`file:line`."""
    frame = _user_frame()[0]
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line."""
    import warnings

    warnings.warn(message, category, stacklevel=_user_frame()[1])


def user_stack(depth: int = 8) -> str:
    """The innermost frames outside this package, as a traceback shows them."""
    import traceback

    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_PACKAGE)]
    return "".join(traceback.format_list(frames[-depth:])).rstrip()


def caller() -> int:
    """A number for the running asyncio task, or else for the thread."""
    # If asyncio is absent, or another thread is still importing it, no loop runs here.
    current_task = getattr(sys.modules.get("asyncio"), "current_task", None)
    loop = current_task and sys.modules["asyncio"]._get_running_loop()
    task = current_task(loop) if current_task and loop else None
    return threading.get_ident() if task is None else id(task)


def origin() -> tuple[str, int]:
    return user_line(), caller()
