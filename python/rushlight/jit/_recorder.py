"""The recorder: a mode that sees every operation. The native module also tells it of every other look at a tensor."""

from __future__ import annotations

import os
import sys
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from rushlight import _C
from rushlight._C import Size, Tensor
from rushlight._ops._modes import Mode
from rushlight.autograd import no_grad
from rushlight.jit import _arguments
from rushlight.jit._arguments import values_in
from rushlight.jit._graph import Step
from rushlight.jit._symbols import Symbol, plain, symbol
from rushlight.jit._values import (
    UNRECORDED,
    Memory,
    Source,
    TracerWarning,
    Value,
    Weight,
    called_by_user,
    dtype_name,
    escaped,
    paused,
    printable,
    unscoped_copy,
    user_frame,
)
from rushlight.nn import Module
from rushlight.nn import Parameter as Trained

_OPPOSITES = {"==": "!=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_RECORDS = {operation.name: operation for operation in _C.stored_operations()}
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_GUARDED = "The traced model raises an error for any input for which"


class Recorder(Mode):
    """The graph so far. Tensors are known by their Python objects, which it keeps alive."""

    listed = _arguments.Listed
    _kind = "recorder"

    def __init__(self, layer_names: dict[int, str]) -> None:
        self.inputs: list[Value] = []
        self.weights: list[Weight] = []
        self.steps: list[Step] = []
        self.fixed_sizes: set[tuple[Value, int]] = set()
        self.has_custom_backward = False
        self._layer_names = layer_names
        self._known: dict[int, tuple[Tensor, Value]] = {}
        self._memories: dict[int, Memory] = {}
        self._unrecorded: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._measures: dict[tuple[Value, str, int | None], Symbol] = {}
        self._size_of: dict[Value, tuple[Value, int]] = {}
        self._guards: set[tuple[Any, ...]] = set()
        self._warned: set[tuple[str, str]] = set()
        self._unfinished: Step | None = None
        self._grad_was_enabled = _C.is_grad_enabled()

    @contextmanager
    def recording(self) -> Iterator[None]:
        UNRECORDED[id(self)] = self._unrecorded
        try:
            # A trace that is under way on this thread sees nothing of this one.
            with paused(), self:
                yield
            self._check_finished()
        finally:
            del UNRECORDED[id(self)]

    def release(self) -> None:
        """Lets go of every tensor now, though symbols and cycles still lead to the values."""
        for memory in self._memories.values():
            for value in memory.values:
                value.tensor = value.memory = None
        for table in (self._known, self._memories, self.weights):
            table.clear()

    def is_listening(self) -> bool:
        return _C.recorder() is self

    # Messages

    def line(self) -> str:
        """The user's line, without its folder, and the layer that is running."""
        layer = self._layer_names.get(id(_running_layer()))
        return _place_of(user_frame()[0]) + printable(f" in layer {layer}" if layer else "")

    def warn(self, message: str) -> None:
        frame, level = user_frame()
        line = _place_of(frame)
        if (message, line) not in self._warned:
            self._warned.add((message, line))
            warnings.warn(f"{line}: {message}", TracerWarning, stacklevel=level)

    def cannot_record(self, what: str) -> RuntimeError:
        return RuntimeError(f"jit.trace cannot record {what} ({self.line()})")

    def refuse(self, what: str) -> None:
        raise self.cannot_record(what)

    # Values

    def define(self, tensor: Tensor, text: str, source: Source, rank_varies: bool = False) -> Value:
        value = Value(text, source, _C.own_handle(tensor), rank_varies=rank_varies)
        self._known[id(tensor)] = tensor, value
        self._locate(value)
        return value

    def _locate(self, value: Value) -> None:
        assert value.tensor is not None
        block, value.version = _C.storage_state(value.tensor)
        memory = self._memories.setdefault(block, Memory())
        if memory is not value.memory:
            value.memory = memory
            memory.values.append(value)
        value.recorded_writes = memory.recorded_writes

    def add_weight(self, tensor: Tensor, name: str | None, kind: str) -> Weight:
        if tensor.layout != _C.strided:
            raise self.cannot_record("a sparse weight or constant: store its indices and values, or call to_dense()")
        name = escaped(name or f"_constant{len(self.weights)}")
        # A parameter stays the module's own, so that training either model trains both.
        is_shared = kind != "constant" or isinstance(tensor, Trained)
        value = self.define(tensor, name, Source.WEIGHTS if is_shared else Source.CONSTANTS)
        weight = Weight(name, kind, tensor if is_shared else unscoped_copy(tensor), value)
        assert value.memory is not None
        value.memory.weights.append(weight)
        self.weights.append(weight)
        return weight

    def _find(self, tensor: Tensor) -> Value | None:
        """The tensor's value, unless it is a constant that has not been met yet."""
        if id(tensor) in self._known:
            value = self._known[id(tensor)][1]
            assert value.tensor is not None and value.memory is not None
            if value.recorded_writes != value.memory.recorded_writes:
                self._locate(value)
            elif _C.storage_state(value.tensor)[1] != value.version:
                raise self.cannot_record(f"a write to {value.text} by another thread, or outside a tensor operation")
            return value
        memory = self._memories.get(_C.storage_state(tensor)[0])
        is_computed = memory is not None and (not memory.weights or any(weight.written for weight in memory.weights))
        if is_computed or self._unrecorded.get(id(tensor)) is tensor:
            raise self.cannot_record("a tensor that was created on another thread, or outside a tensor operation")
        return None

    def value_of(self, tensor: Tensor) -> Value:
        return self._find(tensor) or self.add_weight(tensor, None, "constant").value

    # Operations

    def step(self, name: str, **arguments: Any) -> Step:
        return Step(name, arguments, self.line(), operation=_RECORDS[name])

    def handle(self, call: _C.Call) -> Any:
        if call.operation.body is not None:
            return call.open()
        step = self._begin(call)
        return self._finish(step, call.run())

    def _begin(self, call: _C.Call) -> Step:
        self._check_finished()
        operation, given, out = call.operation, call.arguments, call.kwargs.get("out")
        stored = {key: _arguments.stored_form(self, kind, given[key]) for key, kind, *_ in operation.parameters}
        step = Step(operation.name, stored, self.line(), copy_back=operation.copies_back, operation=operation)
        step.out = [self.value_of(tensor) for tensor in ((out,) if isinstance(out, Tensor) else out or ())]
        step.no_grad = self._grad_was_enabled and not _C.is_grad_enabled()
        first = next((value.tensor for value in values_in(stored) if value.tensor is not None), None)
        if first is not None and (low_type := _C.get_autocast(first.device.type)) is not None:
            step.autocast = dtype_name(low_type)
        self._warn_of_training(step)
        for value in step.written:
            self._save_weights_under(value)
        self._unfinished = step
        return step

    def _finish(self, step: Step, result: Any) -> Any:
        self._unfinished = None
        operands = list(values_in(step.args))
        source = max((value.source for value in operands), default=Source.CONSTANTS)
        if step.is_random or (source and self._shape_follows_values(step, operands)):
            source = Source.INPUTS
        rank_varies = source == Source.INPUTS and (
            step.has("RANK_FROM_SIZES") or any(value.rank_varies for value in operands)
        )
        changed = step.written
        for value in changed:
            self.note_write(value, source)
            value.rank_varies |= rank_varies
        if type(result) is int:
            return self._number(step, f"{step.op}()", result, False)
        if type(result) is bool and not step.has("QUERY"):
            self.fix(self._number(step, f"{step.op}()", result, True))
            return result
        tensors = (result,) if isinstance(result, Tensor) else result if isinstance(result, tuple) else None
        if tensors is None and not changed:
            return result  # it answers a question about dtypes or layout
        if tensors is not None and not (step.out or step.copy_back or step.has("IN_PLACE")):
            step.add_results([self.define(tensor, f"{step.op}(...)", source, rank_varies) for tensor in tensors])
            step.is_view = bool(operands) and any(value.memory is operands[0].memory for value in step.values)
        self.steps.append(step)
        return result

    def _check_finished(self) -> None:
        if (step := self._unfinished) is not None:
            self._unfinished = None
            self.warn(
                f"an error from {step.op} at {step.line} was caught. The traced model always runs the code that "
                "followed it"
            )

    @staticmethod
    def _shape_follows_values(step: Step, operands: list[Value]) -> bool:
        kinds = {name: kind for name, kind, *_ in step.operation.parameters}
        return any(value.tensor is None for value in operands) or any(
            kinds[name] != "Indices" or (value.tensor is not None and value.tensor.dtype in (_C.bool, _C.uint8))
            for name in step.operation.shape_from
            for value in values_in(step.args[name])
        )

    def _warn_of_training(self, step: Step) -> None:
        advice = "Call model.eval() before tracing"
        if step.is_random and step.operation.draws_when:
            self.warn(f"dropout is in training mode, so the traced model gives random results. {advice}")
        elif step.is_random and not called_by_user() and getattr(_running_layer(), "training", False):
            self.warn(f"a layer draws random numbers, as dropout does in training mode. {advice}")
        elif step.op == "batch_norm" and step.written:
            self.warn(f"batch norm is in training mode, so a sample's result depends on its batch. {advice}")

    def _save_weights_under(self, value: Value) -> None:
        assert value.memory is not None
        if len(value.memory.weights) > 1:
            names = " and ".join(weight.name for weight in value.memory.weights)
            raise self.cannot_record(f"a write to memory that {names} share")
        for weight in value.memory.weights:
            if not weight.written:
                weight.written = True
                weight.before = unscoped_copy(weight.tensor).requires_grad_(weight.tensor.requires_grad)
                if not weight.is_local and not weight.name.endswith(_STATISTICS):
                    self.warn(
                        f"the model changes {weight.name} in place. The traced model does so too, in Python and in a "
                        "jit.Context. Any other run, in the runtime or in ONNX, starts from the saved value"
                    )

    def undo_writes(self) -> None:
        """Gives the weights that the model wrote to their values from before the trace."""
        for weight in self.weights:
            if weight.before is None:
                continue
            if weight.tensor.shape == weight.before.shape and not weight.is_local:
                with no_grad():
                    weight.tensor.copy_(weight.before)
            else:
                weight.tensor, weight.is_local = weight.before, True

    def note_write(self, value: Value, source: Source) -> None:
        assert value.memory is not None
        value.memory.recorded_writes += 1
        source = max(source, value.memory.source)
        self._locate(value)  # growing moves it to other memory
        value.memory.source = source
        # It may have another shape now.
        self._measures.clear()

    # Other ways to make a tensor

    def constant(self, tensor: Tensor) -> Tensor:
        if _C.storage_state(tensor)[0] not in self._memories:
            self.add_weight(tensor, None, "constant").is_local = True
        return tensor

    def tensor(self, data: Any, dtype: Any, device: Any, requires_grad: bool) -> Tensor:
        made = _C.tensor(data, dtype=dtype, device=device)
        leaves = list(_leaves(data))
        if not any(isinstance(leaf, Tensor | Symbol) for leaf in leaves):
            return self.constant(made.requires_grad_(requires_grad))
        shape = made.shape
        with paused(False):
            if isinstance(data, Tensor):
                return data.detach().to(made.device, made.dtype, copy=True).requires_grad_(requires_grad)
            parts = [
                _C.full((1,), leaf, dtype=made.dtype, device=made.device)
                if isinstance(leaf, int | float)
                else _C.tensor(leaf, dtype=made.dtype, device=made.device).flatten()
                for leaf in leaves
            ]
            return _C.cat(parts).view(shape).requires_grad_(requires_grad)

    def as_tensor(self, data: Any, dtype: Any, device: Any) -> Tensor:
        if isinstance(data, Tensor):
            with paused(False):
                return data.to(device, dtype)
        if isinstance(data, Sequence | Symbol):
            return self.tensor(data, dtype, device, False)
        return self.constant(_C.as_tensor(data, dtype, device))

    def constructed(self, tensor: Tensor, data: tuple[Any, ...]) -> None:
        """`Tensor(*data)` has made `tensor`."""
        if id(tensor) in self._known:
            return
        first = data[0] if data else 0
        with paused(False):
            if len(data) > 1 or isinstance(first, Size) or not hasattr(first, "__len__"):
                recorded = _C.empty(*data or (0,), device=tensor.device)
            else:
                recorded = _C.as_tensor(first, tensor.dtype, tensor.device)
        if tensor.layout != _C.strided or tensor.data_ptr() != recorded.data_ptr():
            tensor.data = recorded
        self.same(tensor, recorded)

    def same(self, tensor: Tensor, original: Tensor, operation: str = "to") -> None:
        """`tensor` sees the elements of `original`, though no operation made it."""
        if id(original) not in self._known and self._unrecorded.get(id(original)) is original:
            self._unrecorded[id(tensor)] = tensor
            return
        known = self.value_of(original)
        step = self.step(operation, input=known, **({"device": None} if operation == "to" else {}))
        step.add_results([self.define(tensor, known.text, known.source, known.rank_varies)])
        step.is_view = True
        self.steps.append(step)

    def detached(self, tensor: Tensor, original: Tensor) -> None:
        self.same(tensor, original, "detach")

    def custom_function(self, outputs: list[Tensor], results: list[Tensor], dirty: set[int]) -> None:
        """An `autograd.Function` hands out `results` for the `outputs` of its forward half, which was recorded."""
        self.has_custom_backward = True
        with paused():
            for output, result in zip(outputs, results, strict=True):
                if id(output) in dirty and id(output) in self._known:
                    self.note_write(self._known[id(output)][1], Source.CONSTANTS)
                self.same(result, output)

    def assign_data(self, tensor: Tensor, source: Tensor) -> None:
        # `x.data += y` assigns what is there already.
        if len({(side.data_ptr(), side.dtype, side.shape, side.stride()) for side in (tensor, source)}) > 1:
            raise self.cannot_record("an assignment to .data: use copy_(), or another variable")

    # Numbers

    def _number(self, step: Step, text: str, number: Any, from_values: bool) -> Symbol:
        source = max(value.source for value in values_in(step.args))
        value = Value(text if len(text) < 100 else "a computed number", source)
        step.add_results([value])
        self.steps.append(step)
        return symbol(self, value, number, from_values)

    def measure(self, tensor: Tensor, what: str, dim: int | None, found: Any) -> Any:
        """Symbols for `found`, which is what the tensor's method `what` gives, unless no call can change it."""
        value = self._find(tensor)
        if value is None or value.source < (Source.WEIGHTS if what == "item" else Source.INPUTS):
            return found
        if isinstance(found, complex):
            raise self.cannot_record("item() of a complex tensor")
        if what == "item":
            return self._number(self.step("graph.item", input=value), f"{value.text}.item()", found, True)
        if isinstance(found, tuple):
            self.read_rank(tensor)
            return tuple.__new__(type(found), [self.measure(tensor, what, dim, n) for dim, n in enumerate(found)])
        if dim is not None and not value.rank_varies:
            dim %= tensor.dim()
        if (value, what, dim) not in self._measures:
            step = self.step(f"graph.{what}", input=value, **({} if dim is None else {"dim": dim}))
            made = self._number(step, f"{value.text}.{what}({'' if dim is None else dim})", found, False)
            self._measures[value, what, dim] = made
            if what == "size" and dim is not None:
                self._size_of[made._value] = value, dim
        return self._measures[value, what, dim]

    def _text(self, number: Any) -> str:
        stored = _arguments.number(self, number)
        return stored.text if isinstance(stored, Value) else str(stored)

    def arithmetic(self, operator: str, result: Any, *operands: Any) -> Symbol:
        stored = {name: _arguments.number(self, operand) for name, operand in zip("ab", operands, strict=False)}
        step = self.step("graph.binary" if len(operands) == 2 else "graph.unary", operator=operator, **stored)
        texts = map(self._text, operands)
        text = f"{operator}({', '.join(texts)})" if operator.isalpha() else f"({f' {operator} '.join(texts)})"
        from_values = any(isinstance(operand, Symbol) and operand._from_values for operand in operands)
        return self._number(step, text, result, from_values)

    # Guards

    def require(self, a: Symbol, relation: str, b: Any, holds: bool, warn: bool = True, what: str = "") -> None:
        """The traced code went on as it did because `a relation b` is `holds`."""
        other = _arguments.number(self, b)
        key = (a._value, relation, other, holds)
        if key in self._guards or (other is a._value and not a._from_values):
            return
        self._guards.add(key)
        what = printable(what) or f"{self._text(a)} {relation if holds else _OPPOSITES[relation]} {self._text(b)}"
        self.steps.append(self.step("graph.require", a=a._value, relation=relation, b=other, holds=holds, what=what))
        if relation == "==" and holds and not isinstance(other, Value) and a._value in self._size_of:
            self.fixed_sizes.add(self._size_of[a._value])
        # The library branches on values only to refuse bad ones, and so does the guard.
        if warn and (_follows_inputs(a) or _follows_inputs(b)) and called_by_user():
            self.warn(f"a branch on a tensor's value is fixed in the trace. {_GUARDED} the other branch would be taken")

    def fix(self, number: Symbol) -> None:
        value = plain(number)
        if value != value:
            self.require(number, "==", number, False, warn=False)
        else:
            self.require(number, "==", value, True, warn=False)
        if _follows_inputs(number):
            self.warn(
                f"a tensor's value became a plain Python number, so it is fixed in the trace. {_GUARDED} it differs. "
                "Compute with the tensor, or with its item()"
            )

    def read_rank(self, tensor: Tensor) -> None:
        value = self._find(tensor)
        if value is not None and value.rank_varies:
            self.fix(self.measure(tensor, "dim", None, tensor.dim()))

    def read_length(self, tensor: Tensor) -> None:
        if tensor.dim() and isinstance(length := self.measure(tensor, "size", 0, len(tensor)), Symbol):
            self.fix(length)

    def _single_value(self, tensor: Tensor) -> Symbol | None:
        found = self.measure(tensor, "item", None, tensor.item()) if tensor.numel() == 1 else None
        return found if isinstance(found, Symbol) else None

    def read_truth(self, tensor: Tensor) -> None:
        if (number := self._single_value(tensor)) is not None:
            if isinstance(plain(number), bool):
                self.require(number, "==", plain(number), True)
            else:
                self.require(number, "==", 0, plain(number) == 0)

    def read_number(self, tensor: Tensor) -> None:
        if (number := self._single_value(tensor)) is not None:
            self.fix(number)

    def read_address(self, tensor: Tensor) -> None:
        value = self._find(tensor)
        if value is not None and value.source == Source.INPUTS and called_by_user():
            self.warn("reads and writes through data_ptr() are not recorded in the trace")

    def read(self, tensor: Tensor, how: str) -> None:
        """All of a tensor's values leave for Python."""
        value = self._find(tensor)
        if value is None or value.source == Source.CONSTANTS:
            return
        expected = self.value_of(self.constant(tensor.detach().clone()))
        self.steps.append(self.step("graph.require_values", input=value, expected=expected, what=value.text))
        if value.source == Source.INPUTS:
            self.warn(f"{how} reads a tensor's values, so they are fixed in the trace. {_GUARDED} they differ")


def _running_layer() -> Module | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not Module.__call__.__code__:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["self"]


def _place_of(frame: FrameType) -> str:
    return printable(f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}")


def _follows_inputs(number: Any) -> bool:
    return isinstance(number, Symbol) and number._from_values and number._value.source == Source.INPUTS


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, Sequence):
        for item in data:
            yield from _leaves(item)
    else:
        yield data
