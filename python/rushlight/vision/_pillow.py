"""Pillow, which is optional."""

import sys
from functools import cache
from importlib import import_module
from typing import Any


def require(module: str = "Image") -> Any:
    """A module of Pillow, or an error that says how to install it."""
    try:
        return import_module(f"PIL.{module}")
    except ImportError as error:
        raise ImportError("this needs Pillow: run pip install pillow") from error


@cache
def version() -> tuple[int, int]:
    """The major and minor version whose bits the native code gives: the installed one, or else 13.0."""
    try:
        major, minor = import_module("PIL").__version__.split(".")[:2]
    except ImportError:
        return 13, 0
    return int(major), int(minor)


def is_image(value: object) -> bool:
    """Whether it is a Pillow image, which it cannot be before Pillow has been imported."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)
