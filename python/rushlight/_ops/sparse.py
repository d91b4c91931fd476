"""Making sparse tensors."""

from typing import Any, NoReturn

__all__ = ["sparse_csc_tensor", "sparse_csr_tensor"]


def sparse_csr_tensor(*arguments: Any, **options: Any) -> NoReturn:
    """Raises `NotImplementedError`: only the layout `sparse_coo` is implemented."""
    raise NotImplementedError("only the layout sparse_coo is implemented")


def sparse_csc_tensor(*arguments: Any, **options: Any) -> NoReturn:
    """Raises `NotImplementedError`: only the layout `sparse_coo` is implemented."""
    raise NotImplementedError("only the layout sparse_coo is implemented")
