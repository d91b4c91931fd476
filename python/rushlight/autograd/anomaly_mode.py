"""Anomaly detection finds the forward operation behind a bad gradient. It is slow, so use it only to debug."""

from typing import Any

from rushlight import _C

__all__ = ["detect_anomaly", "is_anomaly_check_nan_enabled", "is_anomaly_enabled", "set_detect_anomaly"]


def is_anomaly_enabled() -> bool:
    """Whether anomaly detection is on."""
    return _C.get_anomaly()[0]


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly detection, when on, looks for NaN."""
    return _C.get_anomaly()[1]


class set_detect_anomaly:
    """Turn anomaly detection on or off for all threads: permanently as a function, or for a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = _C.swap_anomaly((mode, check_nan))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _C.swap_anomaly(self._before)


class detect_anomaly(_C.Switch):
    """A context manager in which a NaN gradient raises an error, and backward errors show the forward traceback."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan

    def _change(self) -> tuple[Any, Any, None]:
        return _C.swap_anomaly, (True, self.check_nan), None
