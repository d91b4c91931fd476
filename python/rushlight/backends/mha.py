"""The switch for PyTorch's fast path of attention layers in inference."""

__all__ = ["get_fastpath_enabled", "set_fastpath_enabled"]

_enabled = True


def get_fastpath_enabled() -> bool:
    """Whether `TransformerEncoder` may zero padding in inference."""
    return _enabled


def set_fastpath_enabled(value: bool) -> None:
    """Choose whether `TransformerEncoder` may zero padding in inference, which is all that the switch does here."""
    global _enabled
    _enabled = value
