"""Intel's GPUs, for which there is no back end. Scripts ask, and seed every kind of device."""

from rushlight._as_torch.mps import device_count, empty_cache, is_available, manual_seed
from rushlight._support import missing as _missing

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]

manual_seed_all = manual_seed


_missing.explain_missing_names(__name__, "rushlight.xpu")
