"""The default generator. After `manual_seed(n)` its numbers are PyTorch's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import SupportsInt

from rushlight._C import Generator, Tensor, default_generator

__all__ = ["default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def manual_seed(seed: SupportsInt) -> Generator:
    """Make the random numbers that follow repeatable, and return the default generator."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Start again from an unpredictable seed, and return it."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed that the default generator last started from."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state, as a uint8 tensor."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Go back to a state from `get_rng_state`."""
    default_generator.set_state(new_state)


@contextmanager
def fork_rng(devices: object = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """Put the default generator back as it was when the block ends."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
