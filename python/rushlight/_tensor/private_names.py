"""Members that PyTorch keeps private, but that public code uses. Each works or raises: none is a mere attribute."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import frames as _frames
from rushlight._tensor._members import method

_Hooks = Mapping[Any, Callable[[Tensor], Any]] | None


def _hook_table(after_accumulation: bool) -> property:
    def read(self: Tensor) -> _Hooks:
        """The registered hooks, read-only. Assigning replaces all of them."""
        hooks = [hook for hook, _ in _C.hooks_of(self, after_accumulation)]
        return MappingProxyType(dict(enumerate(hooks))) if hooks else None

    def replace(self: Tensor, hooks: _Hooks) -> None:
        earlier = _C.hooks_of(self, after_accumulation)
        for hook in list((hooks or {}).values()):
            (self.register_post_accumulate_grad_hook if after_accumulation else self.register_hook)(hook)
        for _, handle in earlier:
            handle.remove()

    return property(read, replace)


def _grad_fn(self: Tensor) -> Any:
    """`grad_fn`. Assigning `None` takes the tensor out of the graph."""
    return self.grad_fn


def _set_grad_fn(self: Tensor, node: None) -> None:
    if node is not None:
        raise RuntimeError("_grad_fn can only be set to None")
    self.detach_()


def _grad_dtype(self: Tensor) -> _C.dtype:
    """The dtype of the gradient, which is always the tensor's own."""
    return self.dtype


def _set_grad_dtype(self: Tensor, dtype: _C.dtype | None) -> None:
    if dtype != self.dtype:
        raise NotImplementedError(f"a gradient has the dtype of its tensor, {self.dtype}, so grad_dtype cannot be set")


def _volatile(self: Tensor, value: object = None) -> bool:
    """Always False."""
    _frames.warn("volatile has no effect: use `with no_grad():`", UserWarning)
    return False


def _set_volatile(self: Tensor, value: object) -> None:
    _volatile(self)


def _cdata(self: Tensor) -> int:
    """A number that no other live tensor has."""
    return id(self)


@method
def _is_view(self: Tensor) -> bool:
    return self._base is not None


for _name, _member in {
    "_backward_hooks": _hook_table(False),
    "_post_accumulate_grad_hooks": _hook_table(True),
    "_cdata": property(_cdata),
    "_grad": vars(Tensor)["grad"],
    "_grad_fn": property(_grad_fn, _set_grad_fn),
    "grad_dtype": property(_grad_dtype, _set_grad_dtype),
    "volatile": property(_volatile, _set_volatile),
}.items():
    setattr(Tensor, _name, _member)
