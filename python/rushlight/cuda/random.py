"""The default generator of each GPU. A seed gives repeatable numbers, but not PyTorch's. Seeding needs no GPU."""

from collections.abc import Iterable
from typing import SupportsInt

from rushlight import _C
from rushlight._C import Tensor
from rushlight.cuda._devices import Device, device_count, index_of

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _generator(device: Device = None) -> _C.Generator:
    return _C.cuda_generator(index_of(device))


def manual_seed(seed: SupportsInt) -> None:
    """Seed the current GPU's generator."""
    _generator().manual_seed(int(seed))


def manual_seed_all(seed: SupportsInt) -> None:
    """Seed every GPU's generator."""
    _C.cuda_seed_all(_generator().manual_seed(int(seed)).initial_seed())


def seed() -> None:
    """Give the current GPU's generator an unpredictable seed."""
    _generator().seed()


def seed_all() -> None:
    """Give every GPU's generator the same unpredictable seed."""
    _C.cuda_seed_all(_generator().seed())


def initial_seed() -> int:
    """The seed that the current GPU's generator last started from."""
    return _generator().initial_seed()


def get_rng_state(device: Device = "cuda") -> Tensor:
    """A GPU generator's state, as a uint8 tensor on the CPU."""
    return _generator(device).get_state()


def set_rng_state(new_state: Tensor, device: Device = "cuda") -> None:
    """Restore a state from `get_rng_state`."""
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """The state of each GPU's generator."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore the states from `get_rng_state_all`."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
