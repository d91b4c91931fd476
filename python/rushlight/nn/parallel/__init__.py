"""Data-parallel training: over the ranks of a job, or over the devices of one process."""

from rushlight._support import missing as _missing
from rushlight.nn.parallel._data_parallel import DataParallel, data_parallel, parallel_apply, replicate
from rushlight.nn.parallel._scatter_gather import gather, scatter
from rushlight.nn.parallel.distributed import DistributedDataParallel

__all__ = [
    "DataParallel",
    "DistributedDataParallel",
    "data_parallel",
    "gather",
    "parallel_apply",
    "replicate",
    "scatter",
]


_missing.explain_missing_names(__name__)
