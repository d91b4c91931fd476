"""`trace`: running a model once under a recorder, and checking what came of it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rushlight import _C, _ops
from rushlight._C import Tensor
from rushlight._ops._common import FLOAT8_TYPES
from rushlight.autograd import no_grad, set_grad_enabled
from rushlight.jit import _graph, _trees
from rushlight.jit._module import ScriptModule
from rushlight.jit._recorder import Recorder
from rushlight.jit._symbols import Symbol, plain
from rushlight.jit._values import Source, Value, Weight, escaped, paused, printable, unscoped_copy
from rushlight.nn import Module


class TracingCheckError(RuntimeError):
    """The traced model's outputs differ from those of the Python model."""

    __module__ = "rushlight.jit"


def _argument_names(function: Callable[..., Any], count: int, taken: Iterable[str]) -> list[str]:
    try:
        parameters = list(
            inspect.signature(function.forward if isinstance(function, Module) else function).parameters.values()
        )
    except (TypeError, ValueError):
        parameters = []
    names = [own.name for own in parameters if own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD)][:count]
    if isinstance(function, ScriptModule) and "_trace" in vars(function):
        names = list(function._trace.notes["inputs"])[:count]
    used = {*names, *taken}
    spare = (f"input{place}" for place in range(len(names), 2 * count + len(used)) if f"input{place}" not in used)
    return names + [next(spare) for _ in range(count - len(names))]


def _tensors_of(module: Module) -> dict[str, Any]:
    return {**module._parameters, **module._buffers, **vars(module)}


def _add_members(recorder: Recorder, root: Module) -> list[tuple[str, Module, str, Tensor, Weight]]:
    """Gives the recorder the names of a module's tensors, and answers where each one is."""
    members, seen = [], dict[int, Weight]()
    for prefix, module in root.named_modules(remove_duplicate=False):
        for name, tensor in _tensors_of(module).items():
            if not isinstance(tensor, Tensor) or tensor.closed or tensor.layout != _C.strided:
                continue
            is_buffer = name in module._buffers and name not in module._non_persistent_buffers_set
            kind = "parameter" if name in module._parameters else "buffer" if is_buffer else "constant"
            path = f"{prefix}.{name}" if prefix else name
            if id(tensor) not in seen:
                seen[id(tensor)] = recorder.add_weight(tensor, path, kind)
            elif kind != "constant":
                weight = seen[id(tensor)]
                if weight.kind == "constant":
                    weight.name, weight.kind, weight.tensor = escaped(path), kind, tensor
                else:
                    weight.other_names.append(escaped(path))
            members.append((escaped(prefix), module, name, tensor, seen[id(tensor)]))
    return members


def _as_tensor(output: Tensor | Symbol) -> Tensor:
    if isinstance(output, Tensor):
        return output
    return _C.full((), output, dtype=type(plain(output)))  # type: ignore[arg-type]


def _copies(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [unscoped_copy(tensor) for tensor in tensors]


def record(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[ScriptModule, list[Tensor]]:
    """The traced model, and the tensors that `function` returned."""
    owner = function if isinstance(function, Module) else getattr(function, "__self__", None)
    root = owner if isinstance(owner, Module) else Module().eval()
    recorder = Recorder({id(module): name for name, module in root.named_modules()})
    try:
        return _record(recorder, root, function, args, kwargs)
    finally:
        recorder.release()


def _record(
    recorder: Recorder, root: Module, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[ScriptModule, list[Tensor]]:
    names = _argument_names(function, len(args), kwargs)
    leaves: dict[str, Any] = {}
    trees = {
        name: _trees.flatten(value, name, leaves) for name, value in (*zip(names, args, strict=True), *kwargs.items())
    }
    if not all(isinstance(leaf, Tensor) and leaf.layout == _C.strided for leaf in leaves.values()):
        raise TypeError("jit.trace: the example inputs must be dense tensors and plain numbers")
    # The model may write to its inputs, and one tensor may stand for two of them.
    examples, inputs = _copies(leaves.values()), _copies(leaves.values())
    recorder.inputs = [
        recorder.define(own, printable(name), Source.INPUTS) for name, own in zip(leaves, inputs, strict=True)
    ]
    members = _add_members(recorder, root)
    args, kwargs = _trees.with_tensors((args, kwargs), iter(inputs))

    results: dict[str, Any] = {}
    with recorder.recording():
        result = function(*args, **kwargs)
        output_tree = _trees.flatten(result, "output", results)
        tensors = [_as_tensor(output) for output in results.values()]
    if not tensors:
        raise RuntimeError(f"jit.trace: the model must return a tensor, and returned {result!r}")
    if any(tensor.layout != _C.strided for tensor in tensors):
        raise recorder.cannot_record("a sparse output: call to_dense()")
    outputs = {printable(name): recorder.value_of(tensor) for name, tensor in zip(results, tensors, strict=True)}
    if any(weight.written for weight in recorder.weights):
        tensors = _copies(tensors)  # one may be a view of what is put back
        recorder.undo_writes()
    notes = {
        "name": getattr(function, "__name__", type(function).__name__),
        "training": root.training,
        "modules": list(dict.fromkeys(prefix for prefix, *_ in members if prefix)),
        "inputs": trees,
        "outputs": output_tree,
    }
    source, weights = _graph.as_json(recorder, examples, outputs, notes)
    used = {value for step in recorder.steps for value in _graph.values_in(step.args)}
    for _, module, name, tensor, weight in members:
        if weight.value in used and not weight.written and _tensors_of(module).get(name) is not tensor:
            recorder.warn(
                f"the model changes {weight.name} by assigning another tensor, which a trace does not record. Write to "
                "it in place, or pass state in as an input and return the new state"
            )
    return ScriptModule._of(_C.Model(source), weights, examples), tensors


def _compare(found: list[Tensor], wanted: list[Tensor], tolerance: float, which: str) -> None:
    if len(found) != len(wanted):
        raise TracingCheckError(
            f"jit.trace: for {which}, the model has {len(wanted)} outputs, but its trace has {len(found)}"
        )
    for place, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        alike = ours.shape == theirs.shape and ours.dtype == theirs.dtype
        if alike and ours.dtype in FLOAT8_TYPES:
            ours, theirs = ours.float(), theirs.float()
        if not (alike and _ops.allclose(ours.cpu(), theirs.cpu(), tolerance, tolerance, equal_nan=True)):
            raise TracingCheckError(
                f"jit.trace: for {which}, output {place} of the trace differs from the model's. The model depends on "
                "something other than tensor operations, such as a write through NumPy or a changing Python variable"
            )


def _as_arguments(example: Any) -> tuple[Any, ...]:
    if isinstance(example, tuple | list):
        return tuple(example)
    return () if example is None else (example,)


def trace(
    func: Callable[..., Any],
    example_inputs: Any = None,
    optimize: bool | None = None,
    check_trace: bool = True,
    check_inputs: Iterable[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
) -> ScriptModule:
    """Runs a module or function once, and returns a module that repeats its tensor operations without Python.

    `example_inputs` is a tensor or a tuple of arguments. Shapes stay dynamic, unless the code converts a size to a
    plain number, in which case each call checks that size. The result shares its parameters with `func`.

    With `check_trace`, the trace must reproduce the model's outputs for the example, and for each of `check_inputs`.
    `optimize` and `strict` are accepted for PyTorch scripts, and have no effect.
    """
    if not callable(func):
        raise TypeError(f"jit.trace: expected a module or a function, not {type(func).__name__}")
    if example_inputs is None and example_kwarg_inputs is None:
        raise TypeError("jit.trace: pass an example input, as in jit.trace(model, x)")
    if (outer := _C.recorder()) is not None:
        raise outer.cannot_record("another call of jit.trace: trace the inner model first")
    with paused():
        model, results = record(func, _as_arguments(example_inputs), example_kwarg_inputs or {})
        if not check_trace or model._trace.notes["random"]:
            return model
        grad_was_enabled = _C.is_grad_enabled()
        with no_grad():
            _compare(model._run(_copies(model._trace.examples or ())), results, check_tolerance, "the example")
            for place, other in enumerate(check_inputs or ()):
                by_name = example_inputs is None and isinstance(other, Mapping)
                args, kwargs = ((), dict(other)) if by_name else (_as_arguments(other), {})
                found = model._run(_copies(model._inputs(args, kwargs)))
                wanted: dict[str, Any] = {}
                state = model._state()
                before = _copies(state)
                with set_grad_enabled(grad_was_enabled):  # a layer may work otherwise without gradients
                    _trees.flatten(func(*args, **kwargs), "output", wanted)
                traced: dict[str, Any] = {}
                _trees.flatten(_trees.build(model._trace.notes["outputs"], iter(found)), "output", traced)
                _compare(list(traced.values()), list(wanted.values()), check_tolerance, f"check_inputs[{place}]")
                for tensor, values in zip(state, before, strict=True):
                    tensor.copy_(values)
    return model


def inline(
    recorder: Recorder, native: _C.Model, weights: list[Tensor], inputs: list[Tensor], device: Any
) -> list[Tensor]:
    """Runs a traced model that a model under trace calls, and makes its steps the recorder's."""
    with paused():
        graph = json.loads(native.source)
        values = [recorder.value_of(tensor) for tensor in (*inputs, *weights)]
        given, first = list(values), len(recorder.steps)
        for place, weight in enumerate(graph["weights"], len(inputs)):
            if weight.get("written"):
                copying = recorder.step("clone", input=values[place], memory_format=None)
                values[place] = Value(weight["name"], Source.WEIGHTS)
                copying.values, copying.results = [values[place]], [[weight["dtype"], weight["shape"]]]
                recorder.steps.append(copying)
        for step in _graph.steps_of(native, graph, values):
            step.values = [Value(f"{step.op}(...)", Source.INPUTS) for _ in step.results]
            values += step.values
            recorder.steps.append(step)
        outputs = native.run(weights, inputs, device)
        for value, tensor in zip(given, inputs, strict=False):
            if _C.storage_state(tensor)[1] != value.version:
                if value.memory is not None and value.memory.weights:
                    raise recorder.cannot_record(f"a traced model that writes to {value.text}: pass it a clone")
                recorder.note_write(value, Source.INPUTS)
        recorder.has_custom_backward |= bool(graph["notes"]["custom_backward"])
        rank_varies = any(value.rank_varies for value in given) or any(
            step.has("RANK_FROM_SIZES") for step in recorder.steps[first:]
        )
        for tensor, port in zip(outputs, graph["outputs"], strict=True):
            step = recorder.step("to", input=values[int(port["value"][1:])], device=None)
            step.add_results([recorder.define(tensor, "a traced model's output", Source.INPUTS, rank_varies)])
            step.is_view = True
            recorder.steps.append(step)
    return outputs
