"""What the simulated GPU has been asked for."""

import ctypes
import os
from contextlib import contextmanager

SIMULATED = bool(os.environ.get("RUSHLIGHT_CUDA_SIM"))


def count(name):
    """One of the simulator's counters. A real GPU has none, so there they stay at 0."""
    if not SIMULATED:
        return 0
    counter = ctypes.CDLL(os.path.join(os.environ["RUSHLIGHT_CUDA_LIBRARIES"], "libcuda.so")).rushlight_sim_counter
    counter.restype = ctypes.c_int64
    value = counter(name.encode())
    assert value >= 0, name
    return value


@contextmanager
def counting(*names):
    """Gives a dictionary, which at the end has how much each counter rose."""
    before, rises = {name: count(name) for name in names}, {}
    yield rises
    rises.update({name: count(name) - start for name, start in before.items()})
