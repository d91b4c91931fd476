"""Finding the user's own lines on the call stack."""

import os

_PACKAGE = os.path.dirname(__file__) + os.sep


def user_stack(depth: int = 8) -> str:
    """The innermost frames outside this package, as a traceback shows them."""
    import traceback

    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_PACKAGE)]
    return "".join(traceback.format_list(frames[-depth:])).rstrip()
