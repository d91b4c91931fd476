"""A graph's steps, and the JSON that the native module runs and stores."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.jit._arguments import values_in
from rushlight.jit._values import Value, dtype_name

if TYPE_CHECKING:
    from rushlight.jit._recorder import Recorder

_DRAWING = frozenset(
    """rand randn rand_like randn_like randperm uniform_ normal_ exponential_ random_ bernoulli poisson
    standard_gamma""".split()
)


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
    # A dtype and a shape for each tensor, and None for a number.
    results: list[Any] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)

    def add_results(self, values: list[Value]) -> None:
        self.values = values
        self.results = [None if value.tensor is None else list(describe(value.tensor).values()) for value in values]


def describe(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}


def uses_dropout(step: Step) -> bool:
    return bool(step.args["train"] and step.args["p"] if "dropout" in step.op else step.args.get("dropout_p"))


def is_random(step: Step) -> bool:
    return step.op in _DRAWING or "generator" in step.args or uses_dropout(step)


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def changed_values(step: Step) -> list[Any]:
    """What a step writes to. The runtime, in `graph/replay.rs`, has the same list."""
    if step.op == "batch_norm":
        targets = [step.args["running_mean"], step.args["running_var"]] if step.args["training"] else []
    elif step.op == "write_out":
        targets = step.args["outs"]
    elif step.op in ("write_back", "__setitem__") or step.copy_back or _is_in_place(step.op):
        targets = [next(iter(step.args.values()))]
    else:
        targets = []
    return [target for target in (*step.out, *targets) if target is not None]


def _needed_steps(steps: list[Step], needed: set[Value]) -> list[Step]:
    """The steps that `needed` depends on, and those that write, guard or draw. Adds what they use to `needed`."""
    kept = []
    for step in reversed(steps):
        # The number of a split's parts is checked too, since Python may have counted them.
        if (
            len(step.values) != 1
            or step.values[0] in needed
            or is_random(step)
            or step.op in ("unbind", "split", "chunk")
        ):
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
            {key: item for key, item in vars(step).items() if key != "values" and (item or key == "results")}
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
            "random": any(map(is_random, steps)),
            "rushlight": _C.__version__,
        },
    }
    text = json.dumps(graph, separators=(",", ":"), allow_nan=False, default=numbers.__getitem__)
    return text, [weight.tensor for weight in weights]


def steps_of(graph: dict[str, Any], values: list[Any]) -> Any:
    """Yields a stored graph's steps with `values[n]` in place of each `%n`. The caller appends each step's results."""

    def resolved(item: Any) -> Any:
        if isinstance(item, list):
            return [resolved(entry) for entry in item]
        return values[int(item[1:])] if isinstance(item, str) and item[:1] == "%" and item[1:].isdigit() else item

    for stored in graph["steps"]:
        arguments = {key: resolved(item) for key, item in stored["args"].items()}
        yield Step(**{**stored, "args": arguments, "out": resolved(stored.get("out", []))})
