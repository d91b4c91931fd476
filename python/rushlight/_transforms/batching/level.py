"""One `vmap` in progress, and the tensors that stand for one sample of its batch.

A stand-in has the logical shape, which the mapped function sees. Its physical tensor has the batch as one more
dimension, always the first, and may itself be a stand-in of an outer level.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._modes import Mode
from rushlight._ops._nested import map_tensors, tensor_leaves


class BatchingError(RuntimeError):
    """The mapped function does something that has no meaning for a batch."""


class NeedsValues(BatchingError):
    """Python asked for the values of a stand-in."""


class UnbatchedWrite(BatchingError):
    """Each sample would write its own values to one tensor."""

    @classmethod
    def of(cls, name: str) -> UnbatchedWrite:
        advice = (
            "Use the out-of-place operation, or create the destination from a batched tensor, for example with "
            "new_zeros"
        )
        if name.endswith("_norm"):
            advice = "Use eval mode, batched running statistics, or func.replace_all_batch_norm_modules_"
        return cls(
            f"{name}: under vmap, a tensor that all samples share cannot be modified in place with batched values. "
            f"{advice}"
        )


class Level:
    """`batch_size` and `randomness` are what a user's own rule may ask of it."""

    def __init__(self, batch_size: int, randomness: str, handler: Callable[[Level, _C.Call], Any]) -> None:
        self.batch_size, self.randomness, self.handler = batch_size, randomness, handler
        # Whether `zeros` and the like make a tensor for each sample.
        self.batches_factories = False
        # Forward mode turns these off where only tangents differ among the samples, so that primals stay shared. They
        # say whether `track` and the library's Functions give batched results for arguments that are not.
        self.batches_tracked = self.batches_functions = True
        self.has_ended = False
        self._stand_ins: list[weakref.ref[Batched]] = []

    def active(self) -> Mode:
        """A block in which operations take stand-ins. Rules and backward passes enter it again."""
        return _Batching(self)

    def is_active(self) -> bool:
        return any(getattr(mode, "level", None) is self for mode in _C.transforms())

    def close(self) -> None:
        """Once `vmap` has ended, makes the stand-ins that are still alive raise an error outside `active`."""
        if not self.has_ended:
            return
        for reference in self._stand_ins:
            if (stand_in := reference()) is not None:
                stand_in.__class__ = _Escaped
        self._stand_ins.clear()

    def has(self, value: object) -> bool:
        return isinstance(value, Batched) and value._level is self

    def has_any(self, values: Iterable[Any]) -> bool:
        for value in values:
            if isinstance(value, Batched):
                if value._level is self:
                    return True
            elif isinstance(value, (tuple, list)) and self.has_any(value):
                return True
        return False

    def stand_in(self, physical: Tensor) -> Tensor:
        made = Tensor._stand_in(Batched, physical)
        made._level, made._physical = self, physical
        self._stand_ins.append(weakref.ref(made))
        return made

    def wrap(self, result: Any) -> Any:
        return map_tensors(self.stand_in, result)

    def unwrap(self, value: Any) -> Any:
        """The physical tensor of a stand-in, and anything else as it is."""
        return value._physical if isinstance(value, Batched) and value._level is self else value

    def physical(self, tensor: Tensor) -> Tensor:
        """The tensor with a batch dimension. One that all samples share is expanded."""
        if isinstance(tensor, Batched) and tensor._level is self:
            return tensor._physical
        return tensor.expand(self.batch_size, *tensor.shape)

    def separate(self, tensor: Tensor) -> Tensor:
        """As `physical`, but each sample has memory of its own."""
        return self.physical(tensor) if self.has(tensor) else self.physical(tensor).clone()

    def aligned(self, value: Any, rank: int) -> Any:
        """The value, fit to be broadcast against a batch of samples with `rank` dimensions."""
        if isinstance(value, Batched) and value._level is self:
            return padded(value._physical, rank)
        return value

    def sample(self, tensor: Tensor) -> Tensor:
        """A tensor with the layout of one sample."""
        if not self.has(tensor):
            return tensor
        return self.physical(tensor)[0] if self.batch_size else self.physical(tensor).new_zeros(tensor.shape)


def padded(physical: Tensor, rank: int) -> Tensor:
    """A view in which each sample has `rank` dimensions, the new ones first."""
    missing = rank + 1 - physical.ndim
    return physical[(slice(None), *[None] * missing)] if missing > 0 else physical


class _Batching(Mode):
    _kind = "transform"
    is_vmap = True

    def __init__(self, level: Level) -> None:
        self.level = level

    def handle(self, call: _C.Call) -> Any:
        return self.level.handler(self.level, call)


def _of_physical(name: str) -> Any:
    return property(lambda self: getattr(self._physical, name))


def _refusal(what: str) -> Any:
    def refuse(self: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
        raise NeedsValues(
            f"{what} needs the values of one tensor, but under vmap each sample has its own. "
            "Use tensor operations, such as where in place of if, or do this outside vmap"
        )

    return refuse


class Batched(Tensor):
    """A stand-in. Natively it is a meta tensor, so what bypasses the mode finds no values, and not wrong ones."""

    __torch_function__ = _C._disabled_torch_function_impl
    _level: Level
    _physical: Tensor

    device, is_cpu, is_cuda, is_meta = map(_of_physical, ("device", "is_cpu", "is_cuda", "is_meta"))
    grad_fn, is_leaf, _version = map(_of_physical, ("grad_fn", "is_leaf", "_version"))
    _backward_hooks = _of_physical("_backward_hooks")

    __bool__ = _refusal("bool(), as in data-dependent control flow,")
    item = __int__ = __float__ = __complex__ = __index__ = _refusal("item(), or a conversion to a number,")
    tolist = numpy = __array__ = __dlpack__ = _refusal("a conversion to a list or an array")
    data_ptr = storage = untyped_storage = __reduce_ex__ = _refusal("access to the storage")

    def become(self, physical: Tensor) -> None:
        """Stands for another tensor from now on, as after `unsqueeze_`."""
        vars(Tensor)["data"].__set__(self, Tensor._stand_in(Tensor, physical))
        self._physical = physical

    # Sizes are read from the physical tensor, which a trace knows.
    @property
    def shape(self) -> _C.Size:
        return self._physical.shape[1:]

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self._physical.size(self._place(dim))

    def stride(self, dim: int | None = None) -> Any:
        return self._physical.stride()[1:] if dim is None else self._physical.stride(self._place(dim))

    def _place(self, dim: int) -> int:
        if not -self.ndim <= dim < self.ndim:
            raise IndexError(f"dimension {dim} is out of range for a tensor of shape {list(self.shape)}")
        return dim % self.ndim + 1

    def numel(self) -> int:
        return self.shape.numel()

    def _whole_batch(self) -> Tensor:
        return self._physical._whole_batch() if isinstance(self._physical, Batched) else self._physical

    def storage_offset(self) -> int:
        return self._physical.storage_offset()

    @property
    def requires_grad(self) -> bool:
        return self._physical.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        if requires_grad != self.requires_grad:
            # The physical tensor may be the caller's own.
            self._physical = self._physical.detach().requires_grad_(requires_grad)
        return self

    @property
    def data(self) -> Tensor:
        return self._level.stand_in(self._physical.data)

    @data.setter
    def data(self, value: Tensor) -> None:
        self.become(self._level.separate(value).detach())

    def as_subclass(self, cls: Any) -> Any:
        return self._level.stand_in(self._physical.as_subclass(Tensor if issubclass(cls, Batched) else cls))

    def backward(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BatchingError("backward() cannot be called under vmap: use func.grad, or call it on vmap's result")

    def retain_grad(self) -> NoReturn:
        raise BatchingError("retain_grad() cannot be called under vmap, where tensors have no .grad: use func.grad")

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Any:
        level = self._level

        def on_batch(gradient: Tensor) -> Tensor | None:
            try:
                with level.active():
                    changed = hook(level.stand_in(gradient))
                return None if changed is None else level.physical(changed)
            finally:
                level.close()

        return self._physical.register_hook(on_batch)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone()

    def __copy__(self) -> Tensor:
        return self.detach()

    def __repr__(self) -> str:
        return f"BatchedTensor(shape={list(self.shape)}, batch={self._physical!r})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)


class _Escaped(Batched):
    """A stand-in whose `vmap` has returned. Only a backward pass that enters the level again can use it."""

    @classmethod
    def __torch_function__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_attribute = getattr(func, "__name__", "") in ("__get__", "dim", "is_floating_point", "element_size")
        for tensor in () if is_attribute else tensor_leaves((tuple(args), kwargs)):
            if isinstance(tensor, _Escaped) and not tensor._level.is_active():
                raise BatchingError(
                    f"a tensor of shape {list(tensor.shape)} has escaped from a function under vmap, where it stood "
                    "for one sample. Return it from that function to use it outside"
                )
        return _C._disabled_torch_function_impl(func, types, args, kwargs)
