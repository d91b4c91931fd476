"""The module in which PyTorch defines what `distributed` offers. Libraries import from it by name."""

import sys
from typing import Any

from rushlight._support import missing as _missing
from rushlight.distributed._group import ProcessGroup
from rushlight.distributed._world import Group, member_of, required

__all__: list[str] = []


def _get_default_group() -> ProcessGroup:
    return required(None)


def _rank_not_in_group(group: Group) -> bool:
    return group is not None and member_of(group) is None


def __getattr__(name: str) -> Any:
    package = sys.modules["rushlight.distributed"]
    if name in package.__all__:
        return getattr(package, name)
    raise _missing.missing_attribute(__name__, name)
