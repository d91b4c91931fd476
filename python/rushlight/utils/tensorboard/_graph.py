"""Models as graphs that TensorBoard draws, where slashes in a name make boxes."""

import json
import os
import re
from importlib import import_module
from typing import Any

from rushlight.utils.tensorboard._protos import GraphDef


def of_model(model: Any, example: Any) -> Any:
    from rushlight import jit  # on first use, since it stands on `nn`

    modes = [(module, module.training) for module in model.modules()]
    try:
        traced = jit.trace(model.eval(), tuple(example) if isinstance(example, list) else example, check_trace=False)
    finally:
        for module, mode in modes:
            module.training = mode
    return _of_trace(json.loads(traced._trace.native.source), type(model).__name__)


def of_onnx_file(path: str | os.PathLike[str]) -> Any:
    source, graph = import_module("onnx").load(path, load_external_data=False).graph, GraphDef()
    makers = {value: node.output[0] for node in source.node for value in node.output}
    for name in dict.fromkeys(value.name for value in (*source.input, *source.initializer)):
        graph.node.add(name=name, op="Variable")
    for node in source.node:
        sources = [makers.get(value, value) for value in node.input if value]
        graph.node.add(name=node.output[0], op=node.op_type, input=sources)
    return graph


def _of_trace(trace: dict[str, Any], root: str) -> Any:
    graph = GraphDef()
    makers: list[str] = []  # the node that makes each value

    def add(name: str, op: str, arguments: object, shapes: list[list[int] | None]) -> None:
        sources = [makers[int(number)] for number in re.findall(r'"%(\d+)"', json.dumps(arguments))]
        node = graph.node.add(name=name, op=op, input=sources)
        for shape in shapes:
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in shape or ()])
        makers.extend([name] * len(shapes))

    for port in trace["inputs"]:
        add(f"input/{port['name']}", "input", None, [port["shape"]])
    for weight in trace["weights"]:
        add(f"{root}/{weight['name'].replace('.', '/')}", "weight", None, [weight["shape"]])
    for number, step in enumerate(trace["steps"]):
        layer = step["line"].partition(" in layer ")[2]
        name = "/".join(filter(None, [root, *layer.split("."), f"{step['op']}_{number}"]))
        add(name, step["op"], step["args"], [result and result[1] for result in step["results"]])
    for port in trace["outputs"]:
        add(f"output/{port['name']}", "output", port["value"], [])
    return graph
