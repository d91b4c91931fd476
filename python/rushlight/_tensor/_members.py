"""Adding members to the native class."""

from collections.abc import Callable
from typing import Any, TypeVar

from rushlight._C import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def method(function: _Function) -> _Function:
    setattr(Tensor, function.__name__, function)
    return function
