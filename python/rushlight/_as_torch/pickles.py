"""Plain `pickle` of tensors and their kin while running as `torch`, in a form that PyTorch reads."""

import copyreg
import io
from collections import OrderedDict
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import tuples
from rushlight.nn.parameter import Buffer, Parameter

_RESULT_FIELDS = tuples.PYTORCH_RESULT_FIELDS


def _named_in(module: str) -> Callable[[Any], Any]:
    def name(function: Any) -> Any:
        function.__module__ = module
        return function

    return name


@_named_in("torch.storage")
def _load_from_bytes(data: bytes) -> Any:
    return import_module("rushlight.serialization").load(io.BytesIO(data), weights_only=True)


@_named_in("torch._utils")
def _rebuild_parameter_with_state(data: Tensor, requires_grad: bool, hooks: object, state: Any) -> Tensor:
    return _with_state(Parameter(data, requires_grad), state)


@_named_in("torch._tensor")
def _rebuild_from_type_v2(rebuild: Callable[..., Tensor], cls: type[Tensor], arguments: Any, state: Any) -> Tensor:
    if cls is Tensor and isinstance(state, dict) and state.get("_is_buffer") is True:
        cls, state = Buffer, {name: value for name, value in state.items() if name != "_is_buffer"}
    data = rebuild(*arguments)
    return _with_state(Tensor._make_subclass(cls, data, data.requires_grad), state)


def _with_state(tensor: Tensor, state: Any) -> Tensor:
    if state:
        import_module("rushlight.serialization._names").set_state(tensor, state)
    return tensor


def _saved(tensor: Tensor) -> bytes:
    serialization = import_module("rushlight.serialization")
    if tensor.layout == _C.strided and serialization._memory.span(tensor) > tensor.numel():
        tensor = tensor.detach().clone().requires_grad_(tensor.requires_grad)  # a column is not worth its matrix
    serialization.save(tensor, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    return file.getvalue()


def __reduce_ex__(self: Tensor, protocol: object) -> tuple[Any, ...]:
    with _C.DisableTorchFunction():
        data, requires_grad = self.detach(), self.requires_grad
    cls, state = type(self), self.__getstate__() or {}
    if cls is Parameter:
        return _rebuild_parameter_with_state, (data, requires_grad, OrderedDict(), state)
    if cls is Buffer:
        cls, state = Tensor, {**vars(self), "_is_buffer": True}
    arguments = (_saved(data.requires_grad_(requires_grad)),)
    if cls is Tensor and not state:
        return _load_from_bytes, arguments
    return _rebuild_from_type_v2, (_load_from_bytes, cls, arguments, state)


def _reduce_generator(generator: _C.Generator) -> tuple[Any, ...]:
    return _C.Generator, (generator.device,), (generator.initial_seed(), None, generator.get_state())


def _set_generator_state(generator: _C.Generator, state: Any) -> None:
    generator.set_state(state[2] if isinstance(state, tuple) else state)


class _ResultType(type):
    """`torch.return_types.max` and its kin, which stand for every class of results with that name."""

    def __call__(cls, tensors: Iterable[Tensor], _: object = None) -> Any:
        return tuples.named_result(cls.__name__, _RESULT_FIELDS[cls.__name__], tensors)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, tuples.NamedResult) and type(value).__name__ == cls.__name__


_RESULT_TYPES = {name: _ResultType(name, (), {"__module__": "torch.return_types"}) for name in _RESULT_FIELDS}
globals().update({f"{name}_result": kind for name, kind in _RESULT_TYPES.items()})


def _reduce_result(own: Callable[[Any], Any], result: tuples.NamedResult) -> Any:
    kind = _RESULT_TYPES.get(type(result).__name__)
    return own(result) if kind is None else (kind, (tuple(result),))


def install() -> None:
    """Pickle in these forms from now on."""
    own = tuples.NamedResult.__reduce__
    for owner, name, method in (
        (Tensor, "__reduce_ex__", __reduce_ex__),
        (_C.Generator, "__setstate__", _set_generator_state),
        (tuples.NamedResult, "__reduce__", lambda result: _reduce_result(own, result)),
    ):
        setattr(owner, name, method)
    copyreg.pickle(_C.Generator, _reduce_generator)
