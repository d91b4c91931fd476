"""The `no_leaks` fixture, which pytest finds through an entry point."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any
from unittest import TestCase

import pytest

from rushlight import memory


@pytest.fixture
def no_leaks() -> None:
    """Fail the test if memory that it allocates is still alive when it returns, apart from long-lived state."""


# Around the body alone, so that other fixtures' tensors are no leaks, and a leak is a failure of the test itself.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    if isinstance(item, pytest.Function) and "no_leaks" in item.fixturenames:
        item.obj = _checked(item.obj)
        # `unittest` looks the method up itself.
        if isinstance(item.instance, TestCase):
            setattr(item.instance, item.name, item.obj)
    return (yield)


def _checked(test: Callable[..., Any]) -> Callable[..., Any]:
    # A coroutine runs in a task of its own, and leaks are counted by task.
    @functools.wraps(test)
    async def checked_coroutine(*args: Any, **kwargs: Any) -> Any:
        with memory.no_leaks():
            return await test(*args, **kwargs)

    return checked_coroutine if inspect.iscoroutinefunction(test) else memory.no_leaks()(test)
