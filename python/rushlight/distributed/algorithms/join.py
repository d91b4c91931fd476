"""Lets ranks take different numbers of steps: those that have finished go on answering the others' collectives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight import _C
from rushlight.distributed._collectives import gather_numbers
from rushlight.distributed._group import ProcessGroup
from rushlight.distributed._work import Work
from rushlight.distributed._world import required

__all__ = ["Join", "JoinHook", "Joinable"]


class JoinHook:
    """What a rank that has finished does for one `Joinable`."""

    def main_hook(self) -> None:
        """Make the collectives of one step. It is called once for each step that other ranks still take."""

    def post_hook(self, is_last_joiner: bool) -> None:
        """Called on every rank once all have finished. `is_last_joiner` says whether this one took the most steps."""


class _JoinConfig(NamedTuple):
    enable: bool = False
    throw_on_early_termination: bool = False
    is_first_joinable: bool = False


class Joinable(ABC):
    """Something with collectives in each step, before which it calls `Join.notify_join_context(self)`."""

    _join_config = _JoinConfig()

    @abstractmethod
    def join_hook(self, **kwargs: Any) -> JoinHook:
        """Its hook. `kwargs` are those given to `Join`, which all its joinables get."""

    @property
    @abstractmethod
    def join_device(self) -> _C.device:
        """The device of its collectives."""

    @property
    @abstractmethod
    def join_process_group(self) -> Any:
        """The group of its collectives."""


def _count_unfinished(group: ProcessGroup, is_unfinished: bool, must_be_even: bool) -> int:
    rows = group._on_host("the start of a step within Join", lambda host: gather_numbers(host, [int(is_unfinished)]))
    count: int = sum(flag for (flag,) in rows)
    if must_be_even and 0 < count < group.size():
        if is_unfinished:
            raise RuntimeError("Detected at least one rank that exhausted inputs. Throwing across all ranks.")
        raise RuntimeError(f"Rank {group.rank()} exhausted all inputs.")
    return count


class Join:
    """A block around a training loop, which every rank leaves together, however many steps each has taken.

    `joinables` come in the order of their collectives in a step. With `throw_on_early_termination`, every rank raises
    `RuntimeError` as soon as one has finished and another has not.
    """

    def __init__(
        self,
        joinables: Sequence[Joinable],
        enable: bool = True,
        throw_on_early_termination: bool = False,
        **kwargs: Any,
    ) -> None:
        if not joinables:
            raise ValueError("Join needs at least one joinable")
        self._joinables, self._enable, self._must_be_even = list(joinables), enable, throw_on_early_termination
        self._hooks = [joinable.join_hook(**kwargs) for joinable in joinables]
        self._group, *others = (required(joinable.join_process_group) for joinable in joinables)
        if any(other is not self._group for other in others):
            raise ValueError("Join: the joinables must all use one process group")

    def __enter__(self) -> None:
        for place, joinable in enumerate(self._joinables):
            joinable._join_config = _JoinConfig(self._enable, self._must_be_even, place == 0)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._enable and kind is None:
                self._stand_in()
        finally:
            for joinable in self._joinables:
                joinable._join_config = _JoinConfig()

    def _stand_in(self) -> None:
        is_last_joiner = True
        while _count_unfinished(self._group, False, self._must_be_even):
            is_last_joiner = False
            for hook in self._hooks:
                hook.main_hook()
        for hook in self._hooks:
            hook.post_hook(is_last_joiner)

    @staticmethod
    def notify_join_context(joinable: Joinable) -> Work | None:
        """Say that this rank takes another step. The first joinable gets work whose result counts those that do."""
        config = joinable._join_config
        if not (config.enable and config.is_first_joinable):
            return None
        count = _count_unfinished(required(joinable.join_process_group), True, config.throw_on_early_termination)
        work = Work([_C.full((1,), float(count), device=joinable.join_device)])
        work._finished.set()
        return work
