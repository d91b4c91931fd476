"""Operators that programs define: composed operations whose body chooses among the registered kernels."""

import enum
import inspect
import keyword
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._library.derivative import Callback, recording
from rushlight._library.schema import Schema
from rushlight._ops._nested import tensors_in
from rushlight.autograd.graph import increment_version
from rushlight.overrides import handle_torch_function, has_torch_function

EXPLICIT, IMPLICIT = "CompositeExplicitAutograd", "CompositeImplicitAutograd"
DEVICE_KEYS = {"cpu": "CPU", "cuda": "CUDA", "meta": "Meta"}

# By full name, and by dispatch key. A kernel may come before its operator's definition.
KERNELS: defaultdict[str, dict[str, Callback]] = defaultdict(dict)
# By `namespace::name`, and by the overload's name.
OPERATORS: dict[str, dict[str, "Operator"]] = {}


class Tag(enum.Enum):
    """Tags for an operator's definition. `nondeterministic_seeded` declares that it draws random numbers."""

    core = enum.auto()
    cudagraph_unsafe = enum.auto()
    data_dependent_output = enum.auto()
    dynamic_output_shape = enum.auto()
    flexible_layout = enum.auto()
    inplace_view = enum.auto()
    needs_contiguous_strides = enum.auto()
    needs_exact_strides = enum.auto()
    needs_fixed_stride_order = enum.auto()
    nondeterministic_bitwise = enum.auto()
    nondeterministic_seeded = enum.auto()
    pointwise = enum.auto()
    pt2_compliant_tag = enum.auto()
    reduction = enum.auto()
    view_copy = enum.auto()


class OpOverload:
    """One signature of an operator, such as `ops.aten.add.Tensor`."""

    def __init__(self, name: str, overload: str) -> None:
        self.namespace, _, self._opname = name.partition("::")
        self._overloadname = overload or "default"
        self._name = name if self._overloadname == "default" else f"{name}.{overload}"
        self.__name__ = f"{self._opname}.{self._overloadname}"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def name(self) -> str:
        return self._name

    @property
    def overloadpacket(self) -> Any:
        from rushlight import ops

        return getattr(getattr(ops, self.namespace), self._opname)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.overloadpacket, self._overloadname)

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self) -> str:
        return f"<OpOverload(op='{self.namespace}.{self._opname}', overload='{self._overloadname}')>"


class _Running(threading.local):
    """The autocast and autograd kernels that are at work. Each calls its operator again, to reach the next kernel."""

    def __init__(self) -> None:
        self.kernels: set[tuple[str, str]] = set()


_running = _Running()


class Operator(OpOverload):
    """A defined operator. An `opaque` one hides its kernel from autograd, and its results must be new tensors."""

    def __init__(self, schema: Schema, tags: Iterable[Any], opaque: bool, is_held: Callable[[], Any]) -> None:
        super().__init__(schema.name, schema.overload_name)
        self._schema, self.tags, self.is_held, self._opaque = schema, list(tags), is_held, opaque
        self.kernels = KERNELS[self._name]
        self.record: Callback | None = None
        self._record_without_derivative = recording(schema, self._no_derivative, None)
        self._operation = self._composed()

    def _composed(self) -> Callback:
        arguments = self._schema.arguments
        names = [own.name + "_" * keyword.iskeyword(own.name) for own in arguments]
        returned = {own.alias.strip("!") for own in self._schema.returns} - {""}
        effects = {
            "writes": [name for name, own in zip(names, arguments, strict=True) if own.is_write],
            "aliases": [name for name, own in zip(names, arguments, strict=True) if own.alias.strip("!") in returned],
        }
        draws = Tag.nondeterministic_seeded in self.tags

        def body(*values: Any) -> Any:
            return self._dispatch(list(values))

        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        vars(body)["__signature__"] = inspect.Signature(parameters)
        made: Any = _C.Composed.define(self._name, body, names, ["RANDOM"] * draws, effects)
        made.__name__ = made.__qualname__ = self._name
        made.operator = self
        return made

    def is_composite(self) -> bool:
        """Whether its only kernel is made of other operations, which `vmap` may then see."""
        return self.kernels.keys() == {IMPLICIT} and self.record is None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function(tensors := tuple(tensors_in((*args, *kwargs.values())))):
            return handle_torch_function(self, tensors, *args, **kwargs)
        return self._operation(*self._schema.bind(args, kwargs))

    def _dispatch(self, values: list[Any]) -> Any:
        tensors = list(tensors_in(values))
        kinds = {own.device.type for own in tensors} or {own.type for own in values if isinstance(own, _C.device)}
        device = next((kind for kind in ("meta", "cuda") if kind in kinds), "cpu")
        key = DEVICE_KEYS[device]
        is_recorded = _C.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        wrappers = [f"Autocast{key}"] if device != "meta" and _C.get_autocast(device) is not None else []
        # With nothing to record, an autograd kernel runs only if it is all that there is.
        if is_recorded or self.kernels.keys().isdisjoint((key, EXPLICIT, IMPLICIT)):
            wrappers += [f"Autograd{key}", "Autograd"]
        for wrapper in wrappers:
            if wrapper in self.kernels and (mark := (self._name, wrapper[:8])) not in _running.kernels:
                _running.kernels.add(mark)
                try:
                    return self._call(self.kernels[wrapper], values)
                finally:
                    _running.kernels.discard(mark)
        if sparse := [tensor for tensor in tensors if tensor.layout is not _C.strided]:
            key = ("Sparse" if all(tensor.is_sparse for tensor in sparse) else "SparseCsr") + key
        chosen = next((own for own in (key, EXPLICIT, IMPLICIT) if own in self.kernels), None)
        if device == "meta" and self._opaque and chosen != key:
            # The real kernel may need values.
            if not self._schema.returns:
                return None
            chosen = None
        if chosen is None:
            remedy = "register_fake" if device == "meta" else "register_kernel"
            raise NotImplementedError(f"no kernel is registered for {key} tensors: register one with library.{remedy}")

        def run(values: list[Any]) -> Any:
            return self._run(self.kernels[chosen], values)

        if not is_recorded:
            return run(values)
        if self.record is not None or self._opaque:
            return (self.record or self._record_without_derivative)(run, values)
        result = run(values)
        results = list(tensors_in([result]))
        if chosen == IMPLICIT or any(own.requires_grad for own in results) or self._schema.is_mutable:
            return result
        # The kernel worked outside the graph, which backward must not pass over in silence.
        return self._record_without_derivative(lambda _: result, values)

    def _call(self, kernel: Callback, values: list[Any]) -> Any:
        args, kwargs = self._schema.split(values)
        return kernel(*args, **kwargs)

    def _run(self, kernel: Callback, values: list[Any]) -> Any:
        pairs = zip(self._schema.arguments, values, strict=True)
        written = [(tensor, tensor._version) for own, value in pairs if own.is_write for tensor in tensors_in([value])]
        result = self._checked(self._call(kernel, values))
        # A kernel may write through NumPy or a pointer, which nothing counts.
        if written and _C.recorder() is None:
            increment_version([tensor for tensor, version in written if tensor._version == version])
        if self._opaque and not any(own.alias for own in self._schema.returns):
            new = _blocks([result])
            if len(set(new)) < len(new) or not set(new).isdisjoint(_blocks(values)):
                raise RuntimeError("an output shares memory with an input or another output: return a clone of it")
        return result

    def _checked(self, result: Any) -> Any:
        returns = self._schema.returns
        given = [result] if len(returns) == 1 else () if result is None else result
        if isinstance(given, list | tuple) and len(given) == len(returns):
            try:
                pairs = zip(returns, given, strict=True)
                results = [None if value is None else own.converted(value) for own, value in pairs]
                return results[0] if len(returns) == 1 else tuple(results) or None
            except TypeError:
                pass
        raise RuntimeError(
            f"the kernel returned a {type(result).__name__} that does not match the schema {self._schema}"
        )

    def _no_derivative(self, ctx: Any, *gradients: Tensor) -> tuple[None, ...]:
        message = f"{self._name} has no derivative: register one with library.register_autograd"
        if self._opaque:
            raise RuntimeError(message)
        warnings.warn(f"{message}. No gradient passes through it", stacklevel=1)
        return (None,) * self._schema.positional


def _blocks(values: list[Any]) -> list[int]:
    return [_C.storage_state(tensor)[0] for tensor in tensors_in(values) if tensor.layout == _C.strided]


def define(schema: Schema, tags: Any, opaque: bool, is_held: Callable[[], Any]) -> Operator:
    """Adds an operator. It may take the place of one whose `is_held` is false, as when a cell runs again."""
    if schema.name.startswith("aten::"):
        raise NotImplementedError("adding operators to aten is not implemented in rushlight: use another namespace")
    if (old := find(schema.full_name)) is not None:
        if old.is_held():
            raise RuntimeError(f"the operator {schema.full_name} is already defined, as {old._schema}")
        remove(old)
    made = Operator(schema, tags if isinstance(tags, Iterable) else [tags] * (tags is not None), opaque, is_held)
    OPERATORS.setdefault(schema.name, {})[made._overloadname] = made
    return made


def find(full_name: str) -> Operator | None:
    name, _, overload = full_name.partition(".")
    return OPERATORS.get(name, {}).get(overload or "default")


def remove(operator: Operator) -> None:
    if find(operator._name) is operator:
        del OPERATORS[operator._schema.name][operator._overloadname], KERNELS[operator._name]
