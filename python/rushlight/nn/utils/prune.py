"""Pruning: a mask of zeros and ones that multiplies a parameter before each call of its module.

Pruning `weight` moves the parameter to `weight_orig`, adds the buffer `weight_mask`, and makes `weight` their product.
An `amount` is a count of units if it is an int, and a fraction of those that are left if it is a float.
"""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rushlight import _C, _ops
from rushlight._C import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils.parametrize import _M

__all__ = [
    "BasePruningMethod",
    "CustomFromMask",
    "Identity",
    "L1Unstructured",
    "LnStructured",
    "PruningContainer",
    "RandomStructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]


def _validate_pruning_amount_init(amount: Any) -> None:
    if not isinstance(amount, numbers.Real):
        raise TypeError(f"prune: amount must be an int or a float, not {amount!r}")
    if not 0 <= float(amount) <= (math.inf if isinstance(amount, numbers.Integral) else 1):
        raise ValueError(f"prune: amount must be a count, or a fraction from 0 to 1, not {amount}")


def _validate_pruning_amount(amount: float, tensor_size: int) -> None:
    if isinstance(amount, numbers.Integral) and amount > tensor_size:
        raise ValueError(f"prune: amount={amount} is more than the {tensor_size} units that can be pruned")


def _compute_nparams_toprune(amount: float, tensor_size: int) -> int:
    _validate_pruning_amount(amount, tensor_size)
    return int(amount) if isinstance(amount, numbers.Integral) else round(amount * tensor_size)


def _channels(t: Tensor, dim: int) -> int:
    if t.dim() < 2:
        raise ValueError(f"prune: structured pruning needs 2 or more dimensions, not shape {list(t.shape)}")
    if not -t.dim() <= dim < t.dim():
        raise IndexError(f"prune: dim={dim} is out of range for shape {list(t.shape)}")
    return t.shape[dim]


def _copy_of(mask: Tensor) -> Tensor:
    return mask.clone(memory_format=_C.contiguous_format)


def _hook_key(module: Module, name: str) -> Any:
    hooks = module._forward_pre_hooks.items()
    return next((key for key, hook in hooks if isinstance(hook, BasePruningMethod) and hook._tensor_name == name), None)


def _scores_for(tensor: Tensor, scores: Tensor | None) -> Tensor:
    if scores is not None and scores.shape != tensor.shape:
        raise AssertionError(f"prune: importance_scores have shape {list(scores.shape)}, not {list(tensor.shape)}")
    return tensor if scores is None else scores


class BasePruningMethod(ABC):
    """A way to prune, and the forward pre-hook that applies its mask.

    A subclass defines `compute_mask`, and `PRUNING_TYPE`, which says what a later round is shown of the tensor: the
    elements that are left ("unstructured"), the channels along `dim` that are left ("structured"), or all ("global").
    """

    PRUNING_TYPE: str
    _tensor_name: str

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """The mask for the importance scores `t`. It keeps the zeros of `default_mask`."""

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned tensor."""
        original = getattr(module, f"{self._tensor_name}_orig")
        return getattr(module, f"{self._tensor_name}_mask").to(original.dtype) * original

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prune `module.<name>` with `cls(*args, **kwargs)`, and return the hook. If it raises, nothing has changed."""
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name = name
        tensor, key = getattr(module, name), _hook_key(module, name)
        if key is None:
            if not isinstance(tensor, Parameter):
                raise TypeError(f"prune: {type(module).__name__}.{name} is a {type(tensor).__name__}, not a Parameter")
            mask = method.compute_mask(_scores_for(tensor, importance_scores), _C.ones_like(tensor))
            module.register_parameter(f"{name}_orig", tensor)
            del module._parameters[name]
        else:
            earlier = module._forward_pre_hooks[key]
            method = PruningContainer(*(earlier if isinstance(earlier, PruningContainer) else [earlier]), method)
            before = _copy_of(getattr(module, f"{name}_mask").detach())
            mask = method.compute_mask(_scores_for(tensor, importance_scores), before)
            del module._forward_pre_hooks[key]
        module.register_buffer(f"{name}_mask", mask)
        setattr(module, name, method.apply_mask(module))
        module.register_forward_pre_hook(method)
        return method

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """A pruned copy of `t`."""
        default_mask = _C.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores_for(t, importance_scores), default_mask=default_mask)

    def remove(self, module: Module) -> None:
        """Make the pruning permanent, and restore the parameter's original name."""
        name, pruned = self._tensor_name, self.apply_mask(module)
        parameter = module._parameters.pop(f"{name}_orig")
        assert parameter is not None
        parameter.data = pruned.detach()  # an optimizer may hold this very parameter
        delattr(module, f"{name}_mask")
        setattr(module, name, parameter)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Add the next round."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"PruningContainer holds pruning methods, not a {type(method).__name__}")
        if vars(self).setdefault("_tensor_name", method._tensor_name) != method._tensor_name:
            raise ValueError(f"this PruningContainer prunes {self._tensor_name!r}, not {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """The last method's mask of what `default_mask` has left."""
        method: Any = self[-1]
        mask = _copy_of(default_mask.to(t.dtype))
        left: Any
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            alive = mask.movedim(method.dim, 0).reshape(_channels(t, method.dim), -1).sum(1) != 0
            left = (slice(None),) * (method.dim % t.dim()) + (alive,)
        elif method.PRUNING_TYPE == "global":
            left = ...
        else:
            raise ValueError(f"PRUNING_TYPE is 'unstructured', 'structured' or 'global', not {method.PRUNING_TYPE!r}")
        mask[left] = method.compute_mask(t[left], default_mask=mask[left]).to(mask.dtype)
        return mask


class Identity(BasePruningMethod):
    """Prunes nothing, and only sets up the mask."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class _ByAmount(BasePruningMethod):
    def __init__(self, amount: float) -> None:
        _validate_pruning_amount_init(amount)
        self.amount = amount


class RandomUnstructured(_ByAmount):
    """Prunes elements at random."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        mask = _copy_of(default_mask)
        if count := _compute_nparams_toprune(self.amount, t.numel()):
            mask.view(-1)[_C.rand_like(t).flatten().topk(count).indices] = 0
        return mask


class L1Unstructured(_ByAmount):
    """Prunes the elements of least magnitude."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        mask = _copy_of(default_mask)
        if count := _compute_nparams_toprune(self.amount, t.numel()):
            mask.view(-1)[t.detach().abs().flatten().topk(count, largest=False).indices] = 0
        return mask


class RandomStructured(_ByAmount):
    """Prunes whole channels along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        channels = _channels(t, self.dim)
        if not (count := _compute_nparams_toprune(self.amount, channels)):
            return default_mask
        dropped = _C.rand(channels).topk(count, largest=False).indices
        return default_mask.to(t.dtype).index_fill(self.dim, dropped.to(t.device), 0)


class LnStructured(_ByAmount):
    """Prunes the channels along `dim` whose norm of order `n` is least."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount)
        self.n, self.dim = n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        channels = _channels(t, self.dim)
        if not (count := _compute_nparams_toprune(self.amount, channels)):
            return default_mask
        norms = _ops.norm(t.detach(), self.n, [dim for dim in range(t.dim()) if dim != self.dim % t.dim()])
        return _C.zeros_like(t).index_fill(self.dim, norms.topk(channels - count).indices, 1) * default_mask.to(t.dtype)


class CustomFromMask(BasePruningMethod):
    """Prunes where the given `mask` is 0."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"prune: the mask has shape {list(self.mask.shape)}, not {list(default_mask.shape)}")
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: _M, name: str) -> _M:
    """Set up pruning with a mask of ones, as is needed to load a pruned `state_dict`."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: _M, name: str, amount: float) -> _M:
    """Prune elements at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: _M, name: str, amount: float, importance_scores: Tensor | None = None) -> _M:
    """Prune the elements whose value, or whose score, has the least magnitude."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: _M, name: str, amount: float, dim: int) -> _M:
    """Prune channels along `dim` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: _M, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> _M:
    """Prune the channels along `dim` whose values, or whose scores, have the least norm of order `n`."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: _M, name: str, mask: Tensor) -> _M:
    """Prune where `mask` is 0."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several `(module, name)` as if they were one vector, with `pruning_method(**kwargs)`."""
    if not isinstance(importance_scores, Mapping | None):
        raise TypeError(f"prune: importance_scores must be a dict, not a {type(importance_scores).__name__}")
    method = pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"prune: global_unstructured cannot use a {method.PRUNING_TYPE} method")
    method._tensor_name = "all"
    places, scores, masks = list(parameters), [], []
    for module, name in places:
        tensor = getattr(module, name)
        scores.append(_scores_for(tensor, (importance_scores or {}).get((module, name))).flatten())
        masks.append(getattr(module, f"{name}_mask", _C.ones_like(tensor)).flatten())
    mask = PruningContainer(method).compute_mask(_C.cat(scores), _C.cat(masks))
    for (module, name), part in zip(places, mask.split([len(each) for each in masks]), strict=True):
        custom_from_mask(module, name, part.view_as(getattr(module, name)))


def remove(module: _M, name: str) -> _M:
    """Make the pruning permanent: `name` is a plain parameter again, with its zeros."""
    if (key := _hook_key(module, name)) is None:
        raise ValueError(f"prune: {type(module).__name__}.{name} is not pruned")
    module._forward_pre_hooks[key].remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Whether any tensor in `module`, or below it, is pruned."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
