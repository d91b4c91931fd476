"""Custom operators, with a kernel for each device and a derivative. They appear under `ops`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, update_wrapper
from typing import Any, NoReturn

from rushlight import _C
from rushlight._library import operators as _operators
from rushlight._library.annotations import infer_schema
from rushlight._library.derivative import Callback, recording
from rushlight._library.namespaces import OpOverloadPacket
from rushlight._library.operators import DEVICE_KEYS, EXPLICIT, IMPLICIT, KERNELS, Operator, OpOverload
from rushlight._library.schema import Schema
from rushlight._support import missing as _missing
from rushlight.amp.autocast_mode import _cast, autocast

__all__ = [
    "CustomOpDef",
    "Library",
    "custom_op",
    "define",
    "fallthrough_kernel",
    "get_ctx",
    "impl",
    "impl_abstract",
    "infer_schema",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_vmap",
]

_Devices = str | Sequence[str] | None
# Kernels for the devices that rushlight lacks are kept, and never chosen.
_BACK_ENDS = "CPU CUDA Meta HIP HPU IPU Lazy MAIA MPS MTIA PrivateUse1 PrivateUse2 PrivateUse3 VE XLA XPU".split()
_LAYERS = ("", "Autocast", "Autograd", "Sparse", "SparseCsr", "Quantized", "NestedTensor", "Mkldnn")
_KEYS = {
    *(layer + back_end for layer in _LAYERS for back_end in _BACK_ENDS),
    *(EXPLICIT, IMPLICIT, "Autograd", "BackendSelect", "Batched", "FuncTorchBatched", "Functionalize"),
}


def _keys(devices: _Devices) -> list[str]:
    """The dispatch keys of device types. Dispatch keys stay as they are."""
    names = ["default"] if devices is None else [devices] if isinstance(devices, str) else devices
    known = {"default": EXPLICIT, **{back_end.lower(): back_end for back_end in _BACK_ENDS}}
    return [known.get(name, name) for name in names]


def _split(qualname: str) -> tuple[str, str]:
    namespace, _, name = qualname.partition("::")
    if not namespace or not name:
        raise ValueError(f"an operator's name must look like 'namespace::name', not {qualname!r}")
    return namespace, name


def _full_name(op: Any) -> str:
    if isinstance(op, CustomOpDef):
        op = op._opoverload
    if isinstance(op, OpOverloadPacket):
        op = op.default
    if not isinstance(op, str | OpOverload):
        raise ValueError(f"expected an operator or its name, not {type(op).__name__}")
    return op.removesuffix(".default") if isinstance(op, str) else op.name()


def _defined(op: Any) -> Operator:
    if (found := _operators.find(name := _full_name(op))) is not None:
        return found
    if name.startswith("aten::"):
        raise NotImplementedError(f"changing a built-in operator such as {name} is not implemented in rushlight")
    raise RuntimeError(f"the operator {name} does not exist")


def _registering(function: Callback | None, register: Callable[[Callback], object]) -> Any:
    """Registers the function, or without one is a decorator that does."""
    if function is None:
        return partial(_registering, register=register)
    register(function)
    return function


def fallthrough_kernel() -> NoReturn:
    """Pass this to `Library.impl` to make a dispatch key fall through to the next kernel."""
    raise NotImplementedError("fallthrough_kernel is only a marker, and must not be called")


class Library:
    """Defines operators in the namespace `ns` (kinds `"DEF"` and `"FRAGMENT"`), and gives them kernels (any kind)."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL"):
            raise ValueError(f"a library's kind must be 'DEF', 'FRAGMENT' or 'IMPL', not {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo: list[Callable[[], object]] = []

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        """Define an operator by a schema such as `"twice(Tensor x) -> Tensor"`, and return its name."""
        if self.kind == "IMPL":
            raise RuntimeError("a library of kind 'IMPL' cannot define operators: use 'DEF' or 'FRAGMENT'")
        made = _operators.define(Schema(self.ns, schema), tags, False, weakref.ref(self))
        self._undo.append(partial(_operators.remove, made))
        return _split(made.name())[1]

    def impl(self, op_name: Any, fn: Callback, dispatch_key: str = "", *, allow_override: bool = True) -> None:
        """Register an operator's kernel for a key such as `"CPU"`, `"Meta"`, `"Autograd"` or `"AutocastCUDA"`."""
        if not callable(fn):
            raise TypeError(f"a kernel must be a function, not {type(fn).__name__}")
        name, key = _full_name(op_name), dispatch_key or self.dispatch_key or IMPLICIT
        name, key = name if "::" in name else f"{self.ns}::{name}", key.removesuffix("NonFunctional")
        if key not in _KEYS:
            raise RuntimeError(f"the dispatch key {key!r} is unknown, or not implemented in rushlight")
        if name.startswith("aten::") and key.endswith((*DEVICE_KEYS.values(), "Autograd")):
            _defined(name)
        kernels = KERNELS[name]
        if (old := kernels.get(key)) is not None and not allow_override:
            raise RuntimeError(f"{name} already has a kernel for {key}")
        self._undo.append(partial(_set_kernel, kernels, key, old))
        _set_kernel(kernels, key, None if fn is fallthrough_kernel else fn)

    def _register_fake(self, op_name: str, fn: Callback, _stacklevel: int = 1, *, allow_override: bool = True) -> None:
        self.impl(op_name, fn, "Meta", allow_override=allow_override)

    def _destroy(self) -> None:
        while self._undo:
            self._undo.pop()()


def _set_kernel(kernels: dict[str, Callback], key: str, kernel: Callback | None) -> None:
    if kernel is None:
        kernels.pop(key, None)
    else:
        kernels[key] = kernel


@contextmanager
def _scoped_library(ns: str, kind: str, dispatch_key: str = "") -> Iterator[Library]:
    library = Library(ns, kind, dispatch_key)
    try:
        yield library
    finally:
        library._destroy()


def define(qualname: str | Library, schema: str, *, lib: Library | None = None, tags: Any = ()) -> Any:
    """Define the operator `"namespace::name"` by a schema without a name, such as `"(Tensor x) -> Tensor"`.

    In the older form, `define(library, schema)` decorates the kernel of an operator that the schema names.
    """
    if isinstance(qualname, Library):
        return _registering(None, lambda kernel: qualname.impl(qualname.define(schema), kernel))
    namespace, name = _split(qualname)
    if not schema.lstrip().startswith("("):
        raise ValueError(f"the schema must have no name, as in '(Tensor x) -> Tensor', but is {schema!r}")
    if lib is None:
        _operators.define(Schema(namespace, name + schema), tags, False, lambda: True)
    else:
        lib.define(qualname + schema, tags=tags)
    return None


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None, dispatch_key: str = "") -> Any:
    """Register an operator's kernel for device types, or for all with `"default"`. Without `func` it is a decorator.

    The older form is the decorator `impl(library, name, dispatch_key)`.
    """
    if isinstance(qualname, Library):
        return _registering(None, lambda kernel: qualname.impl(types, kernel, func or dispatch_key))
    library = lib or Library(_split(qualname)[0], "IMPL")

    def register(kernel: Callback) -> None:
        for key in _keys(types):
            library.impl(qualname, kernel, key)

    return _registering(func, register)


def register_kernel(
    op: Any, device_types: _Devices, func: Callback | None = None, /, *, lib: Library | None = None
) -> Any:
    """Register an operator's kernel for device types, or for all with `None`. Without `func` it is a decorator."""
    return impl(_defined(op).name(), device_types, func, lib=lib)


def register_fake(
    op: Any,
    func: Callback | None = None,
    /,
    *,
    lib: Library | None = None,
    _stacklevel: int = 1,
    allow_override: bool = True,
) -> Any:
    """Register an operator's fake kernel, which computes the shapes of its outputs on the meta device."""
    operator = _defined(op)
    library = lib or Library(operator.namespace, "IMPL")
    return _registering(func, lambda kernel: library.impl(operator, kernel, "Meta", allow_override=allow_override))


impl_abstract = register_fake


def register_vmap(op: Any, func: Callback | None = None, /, *, lib: Library | None = None) -> Any:
    """Register a `vmap` rule, `func(info, in_dims, *args, **kwargs)`, which returns `(output, out_dims)`.

    Without one, the operator is called once for each sample.
    """
    return register_kernel(op, "FuncTorchBatched", func, lib=lib)


def register_autograd(
    op: Any, backward: Callback, /, *, setup_context: Callback | None = None, lib: Library | None = None
) -> None:
    """Register an operator's derivative, `backward(ctx, *grads)`, which returns a gradient or `None` for each input.

    `setup_context(ctx, inputs, output)` saves what that needs. It also gets `keyword_only_inputs`, if there are any.
    """
    operator = _defined(op)
    schema = operator._schema
    if any(own.alias for own in (*schema.arguments, *schema.returns)):
        raise RuntimeError(
            "a derivative can be registered only for an operator that writes to no argument and returns no view: "
            f"{schema}"
        )
    if any(own.kwarg_only and own.base == "Tensor" for own in schema.arguments):
        raise NotImplementedError(f"a keyword-only tensor cannot get a gradient: {schema}")
    if lib is not None:
        lib._undo.append(partial(setattr, operator, "record", operator.record))
    operator.record = recording(schema, backward, setup_context)


def register_autocast(op: Any, device_type: str, cast_inputs: _C.dtype, /, *, lib: Library | None = None) -> None:
    """Under autocast, cast the operator's floating-point tensors to `cast_inputs`, and run it with autocast off."""
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"the device type must be 'cpu' or 'cuda', not {device_type!r}")
    operator = _defined(op)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with autocast(device_type, enabled=False):
            return operator(*_cast(args, device_type, cast_inputs), **_cast(kwargs, device_type, cast_inputs))

    register_kernel(operator, f"Autocast{DEVICE_KEYS[device_type]}", kernel, lib=lib)


def get_ctx() -> NoReturn:
    """Always raises an error. A fake kernel calls it for a data-dependent size, which meta tensors cannot have."""
    raise RuntimeError(
        "the shape of this operator's result depends on values, which tensors on the meta device do not have"
    )


class CustomOpDef:
    """The callable that `custom_op` returns. Its methods are this module's `register_*` functions for this operator."""

    def __init__(self, operator: Operator, function: Callback) -> None:
        update_wrapper(self, function, updated=())
        self._opoverload, self._init_fn, self._qualname = operator, function, operator.name()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._qualname})>"

    def register_kernel(self, device_types: _Devices, fn: Callback | None = None, /) -> Any:
        return register_kernel(self, device_types, fn)

    def register_fake(self, fn: Callback, /) -> Any:
        return register_fake(self, fn)

    def register_vmap(self, func: Callback | None = None) -> Any:
        return register_vmap(self, func)

    def register_autograd(self, backward: Callback, /, *, setup_context: Callback | None = None) -> None:
        register_autograd(self, backward, setup_context=setup_context)

    def register_autocast(self, device_type: str, cast_inputs: _C.dtype) -> None:
        register_autocast(self, device_type, cast_inputs)

    @contextmanager
    def set_kernel_enabled(self, device_type: str, enabled: bool = True) -> Iterator[None]:
        """A context manager that turns the kernel for one device type on or off. The default kernel is the fallback."""
        with _scoped_library(self._opoverload.namespace, "IMPL") as library:
            if not enabled:
                library.impl(self, fallthrough_kernel, *_keys(device_type))
            yield


def custom_op(
    name: str,
    fn: Callback | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: _Devices = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Define the operator `"namespace::name"` from a function. Without `fn` it is a decorator.

    The schema comes from its annotations, unless one is given. `mutates_args` names all the parameters that it writes
    to. Autograd does not look inside it, so it may use NumPy, and it needs `register_autograd` to be differentiated.
    """
    namespace, own_name = _split(name)

    def decorate(function: Callback) -> CustomOpDef:
        parsed = Schema(namespace, own_name + (schema or infer_schema(function, mutates_args=mutates_args)))
        written = {own.name for own in parsed.arguments if own.is_write}
        if schema and mutates_args != "unknown" and written != set(mutates_args):
            raise ValueError(f"mutates_args is {mutates_args}, but the schema {schema} writes to {sorted(written)}")
        if any(own.kwarg_only and own.base == "Tensor" and not own.is_write for own in parsed.arguments):
            raise NotImplementedError(f"a custom operator cannot take keyword-only tensors: {parsed}")
        made = CustomOpDef(_operators.define(parsed, tags, True, lambda: False), function)
        made.register_kernel(device_types, function)
        return made

    return decorate if fn is None else decorate(fn)


_missing.explain_missing_names(__name__)
