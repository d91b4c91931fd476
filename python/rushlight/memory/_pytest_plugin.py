"""The `no_leaks` fixture, which pytest finds through an entry point."""

from collections.abc import Generator

import pytest

from rushlight import memory


@pytest.fixture
def no_leaks() -> None:
    """Fail the test if memory that its body makes is still alive when it returns, lasting state aside."""


# Around the body alone, so that other fixtures' tensors are no leaks, and a leak is a failure of the test itself.
@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    if "no_leaks" not in pyfuncitem.fixturenames:
        return (yield)
    with memory.no_leaks():
        return (yield)
