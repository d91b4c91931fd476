"""A second instance of MPICH, for a process in which the first has started as a world of its own.

Importing `mpi4py.MPI` does that, and Lightning imports it to look for mpiexec. MPI cannot start twice, and MPICH cannot
connect two such worlds. So the library and mpi4py's module are loaded once more, from memory, and the first pair is
left to whoever imported it.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from rushlight._support.memory_files import MemoryFile
from rushlight.distributed._errors import DistError

# The dynamic loader takes libraries of one name for the same. These have one length, so nothing else in a file moves.
_NAME, _OTHER_NAME = b"libmpi.so.12\0", b"libmpj.so.12\0"


def _renamed_copy(path: str) -> str:
    contents = Path(path).read_bytes()
    if _NAME not in contents:
        raise OSError(f"{path} does not name MPICH's library")
    # It stays open, since the loader would also take another file with this path for the same.
    with MemoryFile.create() as memory:
        descriptor = os.dup(memory.fileno())
    with open(descriptor, "wb", closefd=False) as file:
        file.write(contents.replace(_NAME, _OTHER_NAME))
    return f"/proc/self/fd/{descriptor}"


def load(first: Any) -> Any:
    """A module like `first`, whose MPI has not started."""
    flags = sys.getdlopenflags()
    try:
        if sys.platform != "linux":
            raise OSError("only Linux can do that")
        library = re.search(r"/.*/libmpi\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
        if library is None:
            raise OSError("MPICH's library is not among those loaded")
        # Each copy must find its own symbols before those of the first pair.
        sys.setdlopenflags(mode := os.RTLD_NOW | os.RTLD_DEEPBIND)
        ctypes.CDLL(_renamed_copy(library[0]), mode)
        loader = ExtensionFileLoader(first.__name__, path := _renamed_copy(first.__file__))
        second = module_from_spec(ModuleSpec(first.__name__, loader, origin=path))
        second.__file__ = path
        loader.exec_module(second)
    except (OSError, ImportError) as error:
        raise DistError(
            f"init_process_group: importing mpi4py.MPI has started MPI, and a second one cannot be loaded ({error}). "
            "Call init_process_group before that import, or run the script with mpiexec"
        ) from None
    finally:
        sys.setdlopenflags(flags)
        sys.modules[first.__name__] = first
    return second
