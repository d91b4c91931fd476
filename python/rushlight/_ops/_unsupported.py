"""PyTorch's tensor methods that are not implemented yet, and say so. It is imported after the operations."""

from typing import NoReturn

from rushlight._C import Tensor
from rushlight._support.missing import missing_attribute

MISSING_METHODS = frozenset(("dequantize", "int_repr", "to_mkldnn"))


class _MissingMethod:
    """Stands on `Tensor` in place of a `__getattr__`, which would slow every attribute down."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise missing_attribute("Tensor", self.__name__)


for _name in MISSING_METHODS:
    setattr(Tensor, _name, _MissingMethod(_name))
