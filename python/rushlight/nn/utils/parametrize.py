"""Parametrizations: a module's tensor computed, each time it is read, from the ones that are trained."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from rushlight._C import Tensor
from rushlight.autograd import no_grad
from rushlight.nn.modules.container import ModuleDict, ModuleList
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

_M = TypeVar("_M", bound=Module)

_cache: ContextVar[dict[ParametrizationList, Tensor] | None] = ContextVar("cache", default=None)


@contextmanager
def cached() -> Iterator[None]:
    """Within this block, compute each parametrized tensor only once."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def _require_alike(what: str, result: Any, like: Tensor) -> None:
    if not isinstance(result, Tensor):
        raise ValueError(f"{what} must be a tensor, not a {type(result).__name__}")
    if (result.dtype, result.shape) != (like.dtype, like.shape):
        raise ValueError(
            f"{what} must be {like.dtype} of shape {list(like.shape)}, not {result.dtype} of shape {list(result.shape)}"
        )


class ParametrizationList(ModuleList):
    """The chain of modules that computes one tensor, from `original` or from `original0`, `original1` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("a ParametrizationList needs at least one module")
        super().__init__(modules)
        self.unsafe = unsafe
        like, sources = original.detach(), self._inverted(original, lenient=True)
        self.is_tensor = isinstance(sources, Tensor)
        parts = [sources] if self.is_tensor else sources
        if not (isinstance(parts, Sequence) and all(isinstance(part, Tensor) for part in parts)):
            raise ValueError(f"right_inverse must return a tensor or a sequence of tensors, not {sources!r}")
        self.ntensors = len(parts)
        if self.is_tensor and parts[0].dtype != like.dtype:
            raise ValueError(f"right_inverse must keep the dtype {like.dtype}, but returned {parts[0].dtype}")
        trained = isinstance(original, Parameter)
        for name, part in zip(self._names(), parts, strict=True):
            if not self.is_tensor:
                part = Parameter(part, original.requires_grad) if trained else part
            elif part is not original:
                original.data, part = part, original  # an optimizer may hold this very parameter
            (self.register_parameter if trained else self.register_buffer)(name, part)
        try:
            if not unsafe:
                _require_alike("a parametrization's result, unless unsafe=True,", self(), like)
        except BaseException:
            original.data = like
            raise

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{place}" for place in range(self.ntensors)]

    def _inverted(self, value: Any, lenient: bool) -> Any:
        """What the chain maps to `value`. When `lenient`, a module with no inverse counts as the identity."""
        with no_grad():
            for module in reversed(list(self)):
                try:
                    if not hasattr(module, "right_inverse"):
                        raise NotImplementedError(
                            f"{type(module).__name__} has no right_inverse, so it cannot be assigned"
                        )
                    value = module.right_inverse(value)
                except NotImplementedError:
                    if not lenient:
                        raise
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the chain gives `value`."""
        sources = self._inverted(value, lenient=False)
        parts, originals = [sources] if self.is_tensor else sources, [getattr(self, name) for name in self._names()]
        if not isinstance(parts, Sequence) or len(parts) != self.ntensors:
            raise ValueError(f"right_inverse must return {self.ntensors} tensors, as it did at first")
        for original, part in zip(originals, parts, strict=True):
            if not isinstance(part, Tensor) or part.dtype != original.dtype:
                raise ValueError(f"right_inverse must return tensors of {original.dtype}, as it did at first")
        for original, part in zip(originals, parts, strict=True):
            original.data = part

    def forward(self) -> Tensor:
        values = [getattr(self, name) for name in self._names()]
        for module in self:
            values = [module(*values)]
        return values[0]


def _computed(name: str) -> property:
    def read(module: Module) -> Tensor:
        chain, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            return chain()
        if chain not in cache:
            cache[chain] = chain()
        return cache[chain]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _blank(plain: type, names: frozenset[str]) -> Module:
    return object.__new__(_class_computing(plain, names))


@functools.cache
def _class_computing(plain: type, names: frozenset[str]) -> type:
    """A subclass with a property for each name. It knows no instance, so modules share it and it holds no tensor."""

    def reduce(module: Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (plain, names), module.__getstate__()

    attributes = {**{name: _computed(name) for name in names}, "__reduce_ex__": reduce, "__module__": __name__}
    return type(f"Parametrized{plain.__name__}", (plain,), attributes) if names else plain


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether `module` has any parametrization, or one of `tensor_name`."""
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (len(chains) > 0 if tensor_name is None else tensor_name in chains)


def type_before_parametrizations(module: Module) -> type:
    """The class that `module` had before it was parametrized."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def _install(module: Module, name: str, chain: ParametrizationList) -> None:
    plain = type_before_parametrizations(module)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[name] = chain
    delattr(module, name)
    module.__class__ = _class_computing(plain, frozenset(module.parametrizations))


def register_parametrization(module: _M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> _M:
    """Make `module.<tensor_name>` the result of `parametrization`, applied to what it was.

    If `parametrization` has a `right_inverse`, the value is kept and can be assigned. Unless `unsafe`, the shape and
    dtype must stay the same.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            value = getattr(module, tensor_name)
            _require_alike("a parametrization's result, unless unsafe=True,", parametrization(value), value)
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
    elif (original := {**module._parameters, **module._buffers}.get(tensor_name)) is not None:
        _install(module, tensor_name, ParametrizationList([parametrization], original, unsafe))
    else:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    return module


def remove_parametrizations(module: _M, tensor_name: str, leave_parametrized: bool = True) -> _M:
    """Make `tensor_name` a plain tensor again: its computed value, or with `leave_parametrized=False` the original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    chain = module.parametrizations[tensor_name]
    if not (chain.is_tensor or leave_parametrized):
        raise ValueError(f"{tensor_name!r} has {chain.ntensors} originals, so only its computed value can be kept")
    tensor = getattr(chain, chain._names()[0])
    trained = isinstance(tensor, Parameter)
    if leave_parametrized:
        value = getattr(module, tensor_name).detach()
        if chain.is_tensor:
            tensor.data = value
        else:
            tensor = Parameter(value, tensor.requires_grad) if trained else value
    plain = type_before_parametrizations(module)
    del module.parametrizations[tensor_name]
    module.__class__ = _class_computing(plain, frozenset(module.parametrizations))
    if not is_parametrized(module):
        del module.parametrizations
    (module.register_parameter if trained else module.register_buffer)(tensor_name, tensor)
    return module
