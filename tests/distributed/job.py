"""What the `job_*.py` scripts share. They run once in each rank, and take a back end and a device type."""

import os
import re
import sys
from contextlib import contextmanager
from datetime import timedelta

import rushlight as rl
import rushlight.distributed as dist


def join():
    backend, kind = sys.argv[1:3]
    device = rl.device("cpu") if kind == "cpu" else rl.device("cuda", int(os.environ["LOCAL_RANK"]))
    if kind != "cpu":
        rl.cuda.set_device(device)
        rl.backends.cudnn.allow_tf32 = False
    dist.init_process_group(backend, timeout=timedelta(seconds=120))
    return dist.get_rank(), dist.get_world_size(), device


def run_checks(namespace):
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            check()
            print(f"{name} passed")
    dist.destroy_process_group()


@contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error), re.DOTALL), error
    else:
        raise AssertionError(f"no {kind.__name__} about {pattern!r}")
