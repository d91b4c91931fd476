"""A graph's steps, and the JSON that the native module runs and stores."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.jit._arguments import values_in
from rushlight.jit._values import Value, dtype_name

if TYPE_CHECKING:
    from rushlight.jit._recorder import Recorder

_FOR_TRACING_ONLY = ("operation", "values")


@dataclass(eq=False)
class Step:
    """One call, with the fields of `docs/model-format.md`."""

    op: str
    args: dict[str, Any]
    line: str
    out: list[Any] = field(default_factory=list)
    copy_back: bool = False
    autocast: str | None = None
    no_grad: bool = False
    is_view: bool = False
    fused: list[str] = field(default_factory=list)
    # A dtype and a shape for each tensor, and None for a number.
    results: list[Any] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    operation: _C.Operation = field(kw_only=True)

    @property
    def written(self) -> list[Any]:
        targets = [self.args[name] for name in self.operation.writes(self.args)]
        listed = [target if isinstance(target, list) else [target] for target in targets]
        return [target for target in chain(self.out, *listed) if target is not None]

    @property
    def is_random(self) -> bool:
        return self.operation.draws(self.args)

    def has(self, flag: str) -> bool:
        return flag in self.operation.flags

    def add_results(self, values: list[Value]) -> None:
        self.values = values
        self.results = [None if value.tensor is None else list(describe(value.tensor).values()) for value in values]


def describe(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}


def _needed_steps(steps: list[Step], needed: set[Value]) -> list[Step]:
    """The steps that `needed` depends on, and those that write, guard or draw. Adds what they use to `needed`."""
    kept = []
    for step in reversed(steps):
        # The number of a split's parts is checked too, since Python may have counted them.
        if len(step.values) != 1 or step.values[0] in needed or step.is_random or step.has("COUNT_FROM_SIZES"):
            needed.update(values_in([step.args, step.out]))
            kept.append(step)
    return kept[::-1]


def as_json(
    recorder: Recorder, inputs: list[Tensor], outputs: dict[str, Value], notes: dict[str, Any]
) -> tuple[str, list[Tensor]]:
    """The graph, and its weights in order. `inputs` are the examples as they were before the trace."""
    needed = set(outputs.values())
    steps = _needed_steps(recorder.steps, needed)
    weights = [weight for weight in recorder.weights if weight.kind != "constant" or weight.value in needed]
    values = [*recorder.inputs, *(weight.value for weight in weights), *(v for step in steps for v in step.values)]
    numbers = {value: f"%{number}" for number, value in enumerate(values)}
    graph = {
        "default_dtype": dtype_name(_C.get_default_dtype()),
        "inputs": [
            {
                "name": value.text,
                **describe(example),
                "fixed": [dim for dim in range(example.dim()) if (value, dim) in recorder.fixed_sizes],
            }
            for value, example in zip(recorder.inputs, inputs, strict=True)
        ],
        "weights": [{"name": weight.name, **describe(weight.tensor), "written": weight.written} for weight in weights],
        "steps": [
            {
                key: item
                for key, item in vars(step).items()
                if key not in _FOR_TRACING_ONLY and (item or key == "results")
            }
            for step in steps
        ],
        "outputs": [
            {"name": name, **describe(value.tensor), "value": value}
            for name, value in outputs.items()
            if value.tensor is not None
        ],
        "notes": {
            **notes,
            "weights": [
                {
                    "kind": weight.kind,
                    "requires_grad": weight.tensor.requires_grad,
                    "other_names": weight.other_names,
                    "is_state": weight.written and not weight.is_local,
                }
                for weight in weights
            ],
            "escaped_names": True,
            "custom_backward": recorder.has_custom_backward,
            "random": any(step.is_random for step in steps),
            "rushlight": _C.__version__,
        },
    }
    text = json.dumps(graph, separators=(",", ":"), allow_nan=False, default=numbers.__getitem__)
    return text, [weight.tensor for weight in weights]


def steps_of(model: _C.Model, graph: dict[str, Any], values: list[Any]) -> Any:
    """Yields a stored graph's steps with `values[n]` in place of each `%n`. The caller appends each step's results."""

    def resolved(item: Any) -> Any:
        if isinstance(item, list):
            return [resolved(entry) for entry in item]
        return values[int(item[1:])] if isinstance(item, str) and item[:1] == "%" and item[1:].isdigit() else item

    for stored, operation in zip(graph["steps"], model.operations(), strict=True):
        arguments = {key: resolved(item) for key, item in stored["args"].items()}
        yield Step(**{**stored, "args": arguments, "out": resolved(stored.get("out", []))}, operation=operation)
