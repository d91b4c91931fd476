"""Ways of training on several ranks: with unequal numbers of steps, and with other ways to combine gradients."""

from rushlight._support import missing as _missing
from rushlight.distributed.algorithms import ddp_comm_hooks, join
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook

__all__ = ["Join", "JoinHook", "Joinable", "ddp_comm_hooks", "join"]


_missing.explain_missing_names(__name__)
