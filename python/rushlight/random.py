"""The default random number generators. After `manual_seed(n)`, the CPU generates the same numbers as PyTorch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import SupportsInt

from rushlight import _C
from rushlight._C import Generator, Tensor, default_generator

__all__ = ["default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def manual_seed(seed: SupportsInt) -> Generator:
    """Seed the default generators of all devices, and return the CPU's generator."""
    _C.cuda_seed_all(default_generator.manual_seed(int(seed)).initial_seed())
    return default_generator


def seed() -> int:
    """Seed the default generators with an unpredictable number, and return it."""
    return manual_seed(default_generator.seed()).initial_seed()


def initial_seed() -> int:
    """The seed that the default generator last started from."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state, as a uint8 tensor."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restore a state from `get_rng_state`."""
    default_generator.set_state(new_state)


def _states(devices: Iterable[int | str | _C.device] | None = None) -> list[tuple[Generator, Tensor]]:
    """The default generators of the CPU and of these GPUs, or of all that are in use, each with its state."""
    named = [_C.device(device) for device in (_C.cuda_started() if devices is None else devices)]
    gpus = [_C.cuda_current_device() if gpu.index is None else gpu.index for gpu in named if gpu.type == "cuda"]
    generators = [default_generator, *map(_C.cuda_generator, gpus)]
    return [(generator, _C.own_handle(generator.get_state())) for generator in generators]


def _restore(states: list[tuple[Generator, Tensor]]) -> None:
    for generator, state in states:
        generator.set_state(state)


@contextmanager
def fork_rng(
    devices: Iterable[int | str | _C.device] | None = None, enabled: bool = True, device_type: str = "cuda"
) -> Iterator[None]:
    """A context manager that restores the generators on exit: the CPU's, and those of `devices` or the GPUs in use."""
    states = _states(devices)
    try:
        yield
    finally:
        if enabled:
            _restore(states)
