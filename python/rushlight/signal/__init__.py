"""Signal processing."""

from rushlight._support import missing as _missing
from rushlight.signal import windows

__all__ = ["windows"]

_missing.explain_missing_names(__name__)
