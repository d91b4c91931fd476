"""From a traced graph to an ONNX model. ONNX has no writes and no views, so each write makes a new value."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy
import onnx
from onnx import helper

from rushlight import _C
from rushlight._C import Tensor
from rushlight.jit import ScriptModule
from rushlight.jit._arguments import values_in
from rushlight.jit._graph import Step, steps_of
from rushlight.jit._values import Source, Value
from rushlight.onnx import (  # noqa: F401  # they fill RULES
    _arithmetic,
    _convolution,
    _creation,
    _layers,
    _numbers,
    _reductions,
    _resampling,
    _shapes,
)
from rushlight.onnx._builder import RULES, TYPES, Builder, Term, Unsupported
from rushlight.onnx._complex import PARTS, Pair, pair, rule_for

_ALONG_A_DIMENSION = frozenset(
    """softmax log_softmax cumsum topk sort argsort gather scatter scatter_add scatter_combine index_select
    unfold""".split()
)
# The kernels compute on 16-bit floats in float32, and round once. So does every rule except those of `_shapes`, which
# move values, plain arithmetic on two tensors, and these, which are exact or which runtimes sum in float32.
_STAY_IN_16_BITS = re.compile(
    r"""graph\..*|(max|adaptive_max)_pool.d|conv(_transpose)?.d|linear|matmul|b?mm|recurrent|relu|neg|abs|eq|ne|[lg][te]
    |where|masked_fill|(arg|a)?(max|min)|topk|(arg)?sort|searchsorted|any|all|(feature_)?dropout|embedding|write_back
    |(empty|zeros|ones|full|randn?)(_like)?|zero|fill|copy|arange""",
    re.VERBOSE,
)
_HALF_TYPES = ("float16", "bfloat16")
_TEXT = ("what", "operator", "relation")

Axes = Mapping[str, Mapping[int, str]]


@dataclass(eq=False)
class _TracedTensor:
    """A tensor of the traced graph, and the ONNX value that holds its elements now."""

    term: Term
    traced_shape: list[int]
    # For a view: what it was taken from, by which step, with which arguments, and which result it is.
    origin: tuple[_TracedTensor, Step, dict[str, Any], int] | None = None
    # The writes to its root that `term` shows.
    writes: int = 0

    @property
    def root(self) -> _TracedTensor:
        held = self
        while held.origin is not None:
            held = held.origin[0]
        return held


class _Converter:
    def __init__(self, builder: Builder) -> None:
        self.g = builder

    def read(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self.read(entry) for entry in item]
        if not isinstance(item, _TracedTensor):
            return float(item) if item in ("inf", "-inf", "nan") else item
        if item.writes != item.root.writes:
            item.term, item.writes = self._seen_through(item, item.root.term), item.root.writes
        self.g.example_shapes[item.term.name] = item.traced_shape
        return item.term

    def _seen_through(self, held: _TracedTensor, root: Term) -> Term:
        """What the view would be if `root` were its root."""
        if held.origin is None:
            return root
        parent, step, arguments, place = held.origin
        source = self._seen_through(parent, root)
        self.g.example_shapes[source.name] = parent.traced_shape
        results = self._apply(step, {**arguments, next(iter(arguments)): source}, step.results)
        return _with_rank(results[place], len(held.traced_shape))

    def write(self, target: _TracedTensor, term: Term) -> None:
        g, root, old = self.g, target.root, self.read(target)
        term = replace(g.cast(term, old.dtype), dims=old.dims, is_number=False)
        if root is not target:
            if isinstance(root.term, Pair) or isinstance(old, Pair):
                raise Unsupported("a write through a view of complex numbers")
            new = g.put(root.term, self._seen_through(target, g.positions(root.term)), term)
            root.term = replace(new, dims=root.term.dims)
        root.writes += 1
        target.term, target.writes = term, root.writes

    def _apply(self, step: Step, arguments: dict[str, Any], traced: list[Any]) -> list[Any]:
        g = self.g
        name = step.op if step.op in RULES else step.op.removesuffix("_")
        if name not in RULES:
            raise Unsupported("this operation")
        if step.autocast:
            raise Unsupported("autocast")
        g.line, g.traced_count = step.line, len(traced)
        if traced and traced[0]:
            g.dtype, g.traced_shape = traced[0]
        try:
            inspect.signature(RULES[name]).bind(g, **arguments)
        except TypeError:
            raise Unsupported(f"the arguments {list(arguments)}") from None
        # These treat a 0-dim tensor as a vector, which ONNX does not.
        is_lifted = name in _ALONG_A_DIMENSION and not arguments["input"].rank
        if is_lifted:
            arguments = {key: _as_vector(g, item) for key, item in arguments.items()}
        if _needs_float32(name, arguments):
            arguments = {key: _widened(g, item) for key, item in arguments.items()}
            g.dtype = "float32" if g.dtype in _HALF_TYPES else g.dtype
        results = rule_for(name, arguments, traced)(g, **arguments)
        results = [] if results is None else results if isinstance(results, list) else [results]
        return (
            [g.reshape(term, shape) for term, (_, shape) in zip(results, traced, strict=True)] if is_lifted else results
        )

    def reshaped(self, step: Step) -> _TracedTensor:
        """What takes the place of a tensor whose shape a step changes."""
        target, *settings = step.args.values()
        blank = _C.empty((), device="cpu").expand(target.traced_shape)
        shape = list(getattr(blank, step.op)(*settings).shape)
        as_view = replace(step, op=step.op[:-1], results=[[target.term.dtype, shape]], is_view=True)
        view: _TracedTensor = self.convert(as_view)[0]
        return view

    def convert(self, step: Step) -> list[Any]:
        """The step's results."""
        arguments = {key: item if key in _TEXT else self.read(item) for key, item in step.args.items()}
        if any(isinstance(step.args.get(key), _TracedTensor) for key in ("size", "shape")):
            raise Unsupported("sizes that are a tensor's values")
        # What an operation writes beside its result, as batch norm does, is state, which ONNX does not keep.
        targets = [] if step.results else step.written
        if targets:
            self._convert_write(step, arguments, targets)
            return []
        results = self._apply(step, arguments, step.results)
        first: Any = next(iter(step.args.values()))
        if step.is_view and step.has("PASSES_THROUGH"):
            return [_TracedTensor(first.term, first.traced_shape, (first, step, arguments, 0), first.writes)]
        made = []
        for place, (result, traced) in enumerate(zip(results, step.results, strict=True)):
            if traced is not None:
                result = _TracedTensor(_with_rank(self.g.cast(result, traced[0]), len(traced[1])), traced[1])
                if step.is_view:
                    result.origin, result.writes = (first, step, arguments, place), first.writes
            made.append(result)
        return made

    def _convert_write(self, step: Step, arguments: dict[str, Any], targets: list[_TracedTensor]) -> None:
        if step.has("CHANGES_LAYOUT") or step.out or step.op == "write_out":
            raise Unsupported("out=, or resizing a tensor")
        target = targets[0]
        (result,) = self._apply(step, arguments, [[target.term.dtype, target.traced_shape]])
        if result is not target.term:
            self.write(target, result)


def _needs_float32(name: str, arguments: dict[str, Any]) -> bool:
    if name in ("add", "sub", "mul", "div", "maximum", "minimum"):
        a, b, *settings = arguments.values()
        are_alike = isinstance(a, Term) and isinstance(b, Term) and a.dtype == b.dtype
        return not are_alike or any(setting is not None for setting in settings)
    if getattr(RULES[name], "func", RULES[name]).__module__ == _shapes.__name__:
        return bool(name == "scatter_add" or arguments.get("reduce") or arguments.get("accumulate"))
    return not _STAY_IN_16_BITS.fullmatch(name)


def _widened(g: Builder, item: Any) -> Any:
    if not isinstance(item, Term) or item.dtype not in _HALF_TYPES:
        return item
    wide = replace(g.cast(item, "float32"), dims=item.dims)
    g.example_shapes[wide.name] = g.example_shapes.get(item.name, [])
    return wide


def _as_vector(g: Builder, item: Any) -> Any:
    return g.reshape(item, [1]) if isinstance(item, Term) and not item.is_number and not item.rank else item


def _with_rank(term: Term, rank: int) -> Term:
    return replace(term, dims=(None,) * rank if term.dims is None else term.dims, is_number=False)


def _array(tensor: Tensor) -> numpy.ndarray[Any, Any]:
    host = tensor.detach().cpu().contiguous()
    code = TYPES[str(host.dtype).removeprefix("torch.")]
    return (
        host.view(_C.int16).numpy().view(helper.tensor_dtype_to_np_dtype(code))
        if host.dtype == _C.bfloat16
        else host.numpy()
    )


def _weight(g: Builder, tensor: Tensor, dtype: str, name: str, is_reserved: bool) -> Term:
    if dtype not in PARTS:
        return g.array(_array(tensor), dtype, name, is_reserved)
    return pair(*(g.array(_array(getattr(tensor, part)), PARTS[dtype], f"{name}.{part}") for part in ("real", "imag")))


def _declared(name: str, port: Mapping[str, Any], dims: Sequence[Any], axes: Axes) -> Term:
    if port["dtype"].startswith("complex"):
        raise NotImplementedError(f"onnx.export: '{name}' is complex: pass its parts, as view_as_real gives them")
    named = {axis + len(dims) if axis < 0 else axis: label for axis, label in axes.get(name, {}).items()}
    if wrong := [axis for axis in named if not 0 <= axis < len(dims)]:
        raise ValueError(f"onnx.export: '{name}' has {len(dims)} dimensions, so axis {wrong[0]} cannot be dynamic")
    if fixed := [axis for axis in named if axis in port.get("fixed", ())]:
        raise RuntimeError(
            f"onnx.export: axis {fixed[0]} of '{name}' cannot be dynamic, since the model converts its size to a plain "
            "number, as len(x), int() and range() do. The lines with graph.require in jit.trace(model, x).graph show "
            "where"
        )
    return Term(name, port["dtype"], tuple(named.get(axis, size) for axis, size in enumerate(dims)))


def _value_info(term: Term) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(term.name, TYPES[term.dtype], term.dims)


def _read_members(model: _C.Model, graph: dict[str, Any]) -> list[int]:
    """The places of the parameters and buffers that some step reads."""
    values = [Value("", Source.WEIGHTS) for _ in graph["inputs"] + graph["weights"]]
    weights, read = values[len(graph["inputs"]) :], set[Value]()
    for step in steps_of(model, graph, values):
        read.update(values_in(step.args))
        values += [Value("", Source.INPUTS) for _ in step.results]
    notes = graph["notes"]["weights"]
    return [place for place, value in enumerate(weights) if value in read and notes[place]["kind"] != "constant"]


def convert(
    traced: ScriptModule,
    input_names: list[str],
    output_names: list[str],
    axes: Axes,
    opset: int,
    with_weights: bool,
    weights_are_inputs: bool,
) -> onnx.ModelProto:
    """Names beyond the inputs' go to the weights that the graph reads, in the order of the `state_dict`."""
    graph, g = json.loads(traced._trace.native.source), Builder(opset, input_names + output_names)
    converter = _Converter(g)
    inputs = [
        _declared(name, port, port["shape"], axes) for name, port in zip(input_names, graph["inputs"], strict=False)
    ]
    given_names = dict(zip(_read_members(traced._trace.native, graph), input_names[len(inputs) :], strict=False))
    weights = [
        _weight(g, tensor, port["dtype"], given_names.get(place, port["name"]), is_reserved=place in given_names)
        for place, (port, tensor) in enumerate(zip(graph["weights"], traced._weights(), strict=True))
    ]
    ports = graph["inputs"] + graph["weights"]
    values: list[Any] = [_TracedTensor(term, port["shape"]) for term, port in zip(inputs + weights, ports, strict=True)]
    for step in steps_of(traced._trace.native, graph, values):
        try:
            if step.has("CHANGES_LAYOUT") and step.has("VIEW") and step.op[:-1] in RULES:
                values[values.index(step.args["input"])] = converter.reshaped(step)
            else:
                values += converter.convert(step)
        except Unsupported as error:
            raise NotImplementedError(f"onnx.export cannot export {error}: {step.op} at {step.line}") from None

    outputs = []
    for name, port in zip(output_names, graph["outputs"], strict=True):
        term = converter.read(values[int(port["value"][1:])])
        outputs.append(_declared(name, port, term.shape, axes))
        if g.guards:
            shape = g("Shape", term)
            while g.guards:
                shape = g("Add", shape, g.guards.pop())
            term = g("Reshape", term, shape, allowzero=1)
        g.nodes.append(helper.make_node("Identity", [term.name], [name], g.fresh_name("Identity")))

    needed, nodes = set(output_names), []
    for node in reversed(g.nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    if weights_are_inputs or not with_weights:
        notes = graph["notes"]["weights"]
        given = [
            term
            for term, note in zip(weights, notes, strict=True)
            if note["kind"] != "constant" and term.name in needed
        ]
        if complex_weights := [term.name.removesuffix(".real") for term in given if isinstance(term, Pair)]:
            raise NotImplementedError(f"onnx.export: the complex weight '{complex_weights[0]}' cannot be an input")
        inputs += given
        if not with_weights:
            needed -= {term.name for term in given}
    made = helper.make_graph(
        nodes[::-1], graph["notes"]["name"], [*map(_value_info, inputs)], [*map(_value_info, outputs)]
    )
    model = helper.make_model(
        made, opset_imports=g.opsets(), producer_name="rushlight", producer_version=_C.__version__
    )
    model.ir_version = helper.find_min_ir_version_for(g.opsets())
    for name in [name for name in g.constants if name in needed]:
        model.graph.initializer.add().CopyFrom(g.constants.pop(name))
    return model
