"""Optimizers whose state is spread over the ranks."""

from rushlight._support import missing as _missing
from rushlight.distributed.optim.zero_redundancy_optimizer import ZeroRedundancyOptimizer

__all__ = ["ZeroRedundancyOptimizer"]


_missing.explain_missing_names(__name__)
