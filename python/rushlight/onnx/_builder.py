"""An ONNX graph under construction. It knows each value's type, and those sizes that no input can change."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy
import onnx
from onnx import TensorProto, helper, numpy_helper


class _Types(dict[str, int]):
    def __missing__(self, name: str) -> int:
        raise NotImplementedError(f"tensors of dtype {name} cannot be exported to ONNX: convert them before tracing")


TYPES = _Types(
    {
        "bool": TensorProto.BOOL,
        "uint8": TensorProto.UINT8,
        "uint16": TensorProto.UINT16,
        "uint32": TensorProto.UINT32,
        "uint64": TensorProto.UINT64,
        "int8": TensorProto.INT8,
        "int16": TensorProto.INT16,
        "int32": TensorProto.INT32,
        "int64": TensorProto.INT64,
        "float16": TensorProto.FLOAT16,
        "bfloat16": TensorProto.BFLOAT16,
        "float32": TensorProto.FLOAT,
        "float64": TensorProto.DOUBLE,
    }
)
_NAMES: dict[int, str] = {code: name for name, code in TYPES.items()}
_NUMBER_TYPES = {bool: "bool", int: "int64", float: "float64"}
LAST = (1 << 63) - 1
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "min": min,
    "max": max,
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NODES = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "==": "Equal", "<": "Less", ">": "Greater"}
_NODES |= {"<=": "LessOrEqual", ">=": "GreaterOrEqual", "min": "Min", "max": "Max"}


class Unsupported(Exception):
    """Says what ONNX, or this exporter, cannot express."""


@dataclass(frozen=True, eq=False)
class Term:
    """A value of the ONNX graph. Python's own numbers stand for those that are known at export."""

    name: str
    dtype: str
    # An int where the size is known, else a dynamic axis's name or None.
    dims: tuple[int | str | None, ...] | None
    # It stands for a Python number, so it gives way to a tensor's dtype.
    is_number: bool = False

    @property
    def shape(self) -> tuple[int | str | None, ...]:
        assert self.dims is not None, "each step's results are given their traced rank"
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


def dtype_of(value: Any) -> str:
    return value.dtype if isinstance(value, Term) else _NUMBER_TYPES[type(value)]


def known(value: Any, what: str) -> Any:
    """A setting that ONNX takes as an attribute."""
    if any(isinstance(item, Term) for item in (value if isinstance(value, list) else [value])):
        raise Unsupported(f"a {what} that depends on a dynamic size")
    return value


class Builder:
    """Calling it adds a node."""

    def __init__(self, opset: int, reserved: Iterable[str]) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, TensorProto] = {}
        # Each must be among the outputs' sources, and is 0 unless it fails.
        self.guards: list[Term] = []
        # The traced dtype and shape of what the step in hand gives.
        self.dtype, self.traced_shape = "float32", list[int]()
        self.traced_count = 1
        self.example_shapes: dict[str, list[int]] = {}
        self.line = ""
        self._taken = set(reserved)
        self._literals: dict[tuple[Any, ...], Term] = {}
        self._sizes: dict[tuple[str, int] | str, Term] = {}

    def fresh_name(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{len(self._taken)}" if name == stem else name + "_"
        self._taken.add(name)
        return name

    def array(self, values: numpy.ndarray[Any, Any], dtype: str, name: str, is_reserved: bool = False) -> Term:
        name = name if is_reserved else self.fresh_name(name)
        self.constants[name] = numpy_helper.from_array(values, name)
        return Term(name, dtype, values.shape)

    def constant(self, value: Any, dtype: str) -> Term:
        key = (repr(value), dtype)
        if key not in self._literals:
            with numpy.errstate(over="ignore"):
                values = numpy.array(value).astype(helper.tensor_dtype_to_np_dtype(TYPES[dtype]))
            self._literals[key] = self.array(values, dtype, "constant")
        return self._literals[key]

    def many(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[Term]:
        """A node with `count` outputs. Lists become int64 vectors, and numbers take the last tensor's dtype."""
        model = next((item.dtype for item in reversed(inputs) if isinstance(item, Term)), "int64")
        terms = [
            item
            if item is None or isinstance(item, Term)
            else self.ints(item)
            if isinstance(item, list)
            else self.constant(item, model)
            for item in inputs
        ]
        names = [self.fresh_name(op) for _ in range(count)]
        node = helper.make_node(op, [term.name if term else "" for term in terms], names, names[0], **attributes)
        present = [term for term in terms if term]
        types = {term.name: helper.make_tensor_type_proto(TYPES[term.dtype], term.dims) for term in present}
        small = {
            term.name: self.constants[term.name]
            for term in present
            if term.name in self.constants and len(self.constants[term.name].raw_data) <= 1024
        }
        try:
            schema = onnx.defs.get_schema(op, self.opset)
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, small, opset_imports=self.opsets())
        except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise Unsupported(f"this use of ONNX's {op} in opset {self.opset} ({error})") from None
        self.nodes.append(node)
        return [_term(name, found[name].tensor_type) for name in names]

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Term:
        result = self.many(op, 1, *inputs, **attributes)[0]
        if result.dims is None and op.endswith("OrEqual"):  # before opset 16, ONNX infers no shape for these
            return replace(result, dims=self("Less", *inputs).dims)
        return result

    def opsets(self) -> list[onnx.OperatorSetIdProto]:
        return [helper.make_opsetid("", self.opset)]

    def cast(self, value: Any, dtype: str) -> Term:
        if not isinstance(value, Term):
            return self.constant(value, dtype)
        return value if value.dtype == dtype else self("Cast", value, to=TYPES[dtype])

    # Numbers

    def number(self, sign: str, a: Any, b: Any) -> Any:
        """Python's `a sign b`."""
        if not isinstance(a, Term) and not isinstance(b, Term):
            return OPERATORS[sign](a, b)
        if (sign, b) in (("*", 1), ("//", 1), ("+", 0), ("-", 0)) and type(b) is int and a.dtype != "bool":
            return a
        is_float = (
            sign == "/" or "float64" in (dtype_of(a), dtype_of(b)) or (sign == "**" and isinstance(b, int) and b < 0)
        )
        x, y = (self.cast(side, "float64" if is_float else "int64") for side in (a, b))
        if sign in ("//", "%"):
            rest = self("Mod", x, y)
            return replace(rest if sign == "%" else self("Div", self("Sub", x, rest), y), is_number=True)
        return replace(self(_NODES[sign], x, y), is_number=True)

    def product(self, factors: Iterable[Any]) -> Any:
        result: Any = 1
        for factor in factors:
            result = self.number("*", factor, result)
        return result

    def size(self, x: Term, dim: int) -> Any:
        dim %= x.rank
        size = x.shape[dim]
        if isinstance(size, int):
            return size
        key = (x.name, dim)
        if key not in self._sizes:
            self._sizes[key] = replace(self("Gather", self("Shape", x), self.constant(dim, "int64")), is_number=True)
        return self._sizes[key]

    def sizes(self, x: Term) -> list[Any]:
        return [self.size(x, dim) for dim in range(x.rank)]

    def ints(self, items: Sequence[Any]) -> Term:
        if not any(isinstance(item, Term) for item in items):
            return self.constant(list(items), "int64")
        parts = [
            self("Unsqueeze", self.cast(item, "int64"), [0]) if isinstance(item, Term) else [item] for item in items
        ]
        return self("Concat", *parts, axis=0)

    def require(self, condition: Any, message: str) -> None:
        """Makes a run fail unless `condition` holds. ONNX has no assertion, but an index out of range is an error."""
        if not isinstance(condition, Term):
            if not condition:
                raise Unsupported(f"an example for which it is false that {message}")
            return
        self.guards.append(self("Gather", [0], self.cast(self("Not", condition), "int64")))
        self.nodes[-1].name = self.fresh_name(f"the trace holds only if {message} ({self.line})")

    # Shapes

    def reshape(self, x: Term, sizes: Sequence[Any]) -> Term:
        # A 0 must mean itself, and a -1 may not stand beside such a one.
        literal_zeros = -1 not in sizes
        result = self("Reshape", x, list(sizes), **({"allowzero": 1} if literal_zeros else {}))
        return result if not any(isinstance(size, Term) for size in sizes) else with_sizes(result, sizes)

    def expand(self, x: Term, sizes: Sequence[Any]) -> Term:
        return with_sizes(self("Expand", x, list(sizes)), sizes)

    def slice(self, x: Term, dim: int, start: Any, stop: Any, step: Any = 1) -> Term:
        result = self("Slice", x, [start], [stop], [dim], [step])
        if any(isinstance(end, Term) for end in (start, stop, step)):
            return replace(result, dims=tuple(None if own == dim % x.rank else n for own, n in enumerate(x.shape)))
        return result

    def permute(self, x: Term, order: Sequence[int]) -> Term:
        order = [dim % x.rank for dim in order]
        return x if order == sorted(order) else self("Transpose", x, perm=order)

    def transpose(self, x: Term, first: int, second: int) -> Term:
        order = list(range(max(x.rank, 1)))
        order[first], order[second] = order[second], order[first]
        return self.permute(x, order) if x.rank else x

    def reduce(self, op: str, x: Term, dims: Sequence[int], keep: bool) -> Term:
        """No `dims` means all."""
        axes = [dim % x.rank for dim in dims] if dims and x.rank else list(range(x.rank))
        if not axes:
            return x
        if self.opset >= 18 or op == "ReduceSum":
            return self(op, x, axes, keepdims=int(keep))
        return self(op, x, axes=axes, keepdims=int(keep))

    def count_to(self, end: Any) -> Term:
        return with_sizes(self("Range", 0, self.cast(end, "int64"), 1), [end])

    def where(self, condition: Term, a: Term, b: Term) -> Term:
        if a.dtype == "bool":  # ONNX Runtime has no Where for them
            return self("Or", self("And", condition, a), self("And", self("Not", condition), b))
        return self("Where", condition, a, b)

    def positions(self, x: Term) -> Term:
        """Each element's place in row-major order."""
        sizes = self.sizes(x)
        return self.reshape(self.count_to(self.product(sizes)), sizes)

    def put(self, x: Term, positions: Term, values: Term, accumulate: bool = False) -> Term:
        """`x` with `values`, broadcast, at these of its `positions`."""
        if values.rank > positions.rank:
            values = self("Squeeze", values, list(range(values.rank - positions.rank)))
        updates = self.expand(self.cast(values, x.dtype), self.sizes(positions))
        flat = [self.reshape(part, [-1]) for part in (x, positions, updates)]
        return self.reshape(
            self("ScatterElements", *flat, **({"reduction": "add"} if accumulate else {})), self.sizes(x)
        )


def with_sizes(term: Term, sizes: Sequence[Any]) -> Term:
    return replace(term, dims=tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes))


def _term(name: str, found: onnx.TypeProto.Tensor) -> Term:
    dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in found.shape.dim]
    return Term(name, _NAMES[found.elem_type], tuple(dims) if found.HasField("shape") else None)


Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Registers how to export operations. A rule gets the builder, and the step's arguments by name."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
