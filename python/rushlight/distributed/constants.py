"""The time-outs that process groups have unless they are given one."""

from rushlight._support import missing as _missing
from rushlight.distributed._world import default_pg_timeout

__all__ = ["default_pg_nccl_timeout", "default_pg_timeout"]

default_pg_nccl_timeout = default_pg_timeout


_missing.explain_missing_names(__name__)
