"""`copy.copy` and `copy.deepcopy`."""

from __future__ import annotations

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._tensor._members import method
from rushlight._tensor.storage import UntypedStorage, view_of


def _copied_elements(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    """Tensors that share a storage share its copy."""
    if tensor.layout != _C.strided or _C.recorder() is not None:
        return tensor.detach().clone()
    key = (UntypedStorage, _C.storage_state(tensor)[0])
    if key not in memo:
        # The original stays in the memo, so that no other storage can get its number.
        whole = _C.storage_bytes(tensor)
        memo[key] = whole.clone(), whole
    return view_of(memo[key][0], tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())


@method
def __deepcopy__(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    from copy import deepcopy

    if not self.is_leaf:
        raise RuntimeError("only leaf tensors can be deep-copied, and this one has a grad_fn: use detach() or clone()")
    with _C.DisableTorchFunction():
        copy = memo[id(self)] = Tensor._make_subclass(type(self), _copied_elements(self, memo), self.requires_grad)
    copy.grad = deepcopy(self.grad, memo)
    vars(copy).update(deepcopy(vars(self), memo))
    return copy


@method
def __copy__(self: Tensor) -> Tensor:
    copy = Tensor._make_subclass(type(self), self, self.requires_grad)
    vars(copy).update(vars(self))
    return copy
