"""A traced model as a module, which runs and saves itself."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, cast

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import frames as _frames
from rushlight._support.atomic import replacing
from rushlight.autograd import Function, no_grad
from rushlight.jit import _trees
from rushlight.jit._context import Context
from rushlight.jit._values import TracerWarning, paused, unescaped
from rushlight.nn import Module, Parameter

File = str | os.PathLike[str] | IO[bytes]


@dataclass(frozen=True)
class Verification:
    """The result of a self-check. It prints as a report."""

    __module__ = "rushlight.jit"

    #: "identical", "within tolerance" or "failed".
    verdict: str
    tolerance: float
    #: The largest relative difference.
    error: float
    first_difference: str | None
    _report: str

    @property
    def ok(self) -> bool:
        """Whether the model passed."""
        return self.verdict != "failed"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self._report


class _UntracedDerivative(Function):
    @staticmethod
    def forward(ctx: Any, reason: str, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.reason = reason
        return tuple(tensor.detach() for tensor in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise RuntimeError(f"this traced model has no gradient: {ctx.reason}")


class _Trace:
    """All of a traced model but the weights that its module owns: all of them, or if it is optimised, its state."""

    def __init__(self, native: _C.Model, examples: list[Tensor] | None) -> None:
        self.native, self.examples = native, examples
        graph = json.loads(native.source)
        self.notes = graph["notes"]
        self.names: list[str] = [weight["name"] for weight in graph["weights"]]
        self.state_places = [place for place, note in enumerate(self.notes["weights"]) if note.get("is_state")]
        self.own_places = self.state_places if native.is_optimized else range(len(self.names))
        self.port_names: list[list[str]] = [[port["name"] for port in graph[side]] for side in ("inputs", "outputs")]

    @cached_property
    def with_state(self) -> _C.Model:
        """The graph, with the last values of its state as further outputs. A run writes only to copies of weights."""
        graph = json.loads(self.native.source)
        for place in self.state_places:
            port = {key: graph["weights"][place][key] for key in ("name", "dtype", "shape")}
            graph["outputs"].append({**port, "value": f"%{len(graph['inputs']) + place}"})
        return _C.Model(json.dumps(graph, separators=(",", ":")))

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.native.is_optimized:
            return _restored, (self.native.source, self.examples)
        ports = json.loads(self.native.source)["weights"]
        # The module pickles the state itself, and makes a new self-check for it.
        blank = [_C.zeros(ports[own]["shape"], dtype=getattr(_C, ports[own]["dtype"])) for own in self.own_places]
        return _restored_from_file, (self.native.to_bytes(blank, None if blank else self.examples), self.examples)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Trace:
        return self


def _restored(source: str, examples: list[Tensor] | None) -> _Trace:
    """Pickles name this function."""
    return _Trace(_C.Model(source), examples)


def _restored_from_file(contents: bytes, examples: list[Tensor] | None) -> _Trace:
    """Pickles name this function."""
    return _Trace(_C.Model.from_bytes(contents)[0], examples)


class ScriptModule(Module):
    """What `trace` and `load` return: a module that runs a recorded graph, with the weights under their own names."""

    __module__ = "rushlight.jit"

    _trace: _Trace
    # For each weight of the graph, the children that lead to its module, and its name there.
    _places: list[tuple[list[str], str]]

    @classmethod
    def _of(cls, native: _C.Model, weights: list[Tensor], examples: list[Tensor] | None) -> ScriptModule:
        model, trace = cls(), _Trace(native, examples)
        vars(model).update(_trace=trace, _places=[], training=bool(trace.notes["training"]))
        original = unescaped if trace.notes.get("escaped_names") else str
        for path in trace.notes["modules"]:  # in the original's order
            model._child_at(original(path).split("."))
        named = list(zip(trace.names, trace.notes["weights"], strict=True))
        for (name, note), tensor in zip((named[place] for place in trace.own_places), weights, strict=True):
            if note["kind"] == "parameter" and not isinstance(tensor, Parameter):
                tensor = Parameter(tensor, bool(note["requires_grad"]))
            places = [model._attach(original(path), tensor, note["kind"]) for path in (name, *note["other_names"])]
            model._places.append(places[0])
        return model

    def _child_at(self, children: list[str]) -> Module:
        if len(children) > 64:
            raise ValueError("a weight's name has more than 64 dots")
        module: Module = self
        for child in children:
            if child not in module._modules:
                _put(module, "_modules", child, Module().train(self.training))
            module = module._modules[child]
        return module

    def _attach(self, path: str, tensor: Tensor, kind: str) -> tuple[list[str], str]:
        *children, name = path.split(".")
        module = self._child_at(children)
        _put(module, "_parameters" if kind == "parameter" else "_buffers", name, tensor)
        module._set_persistent(name, kind != "constant")
        return children, name

    def _weights(self) -> Iterator[Tensor]:
        for children, name in self._places:
            module: Module = self
            for child in children:
                module = module._modules[child]
            yield cast(Tensor, (module._parameters if name in module._parameters else module._buffers)[name])

    def _inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        trees: dict[str, Any] = self._trace.notes["inputs"]
        given = dict(zip(trees, args, strict=False))
        if len(args) + len(kwargs) != len(trees) or (given | kwargs).keys() != trees.keys():
            found = ", ".join([*("..." for _ in args), *(f"{name}=..." for name in kwargs)])
            raise TypeError(f"the traced model takes ({', '.join(trees)}), not ({found})")
        tensors: list[Tensor] = []
        for name, tree in trees.items():
            _trees.match(tree, given[name] if name in given else kwargs[name], name, tensors)
        return tensors

    def _state(self) -> list[Tensor]:
        """The weights that a call writes to."""
        weights = list(self._weights())
        return weights if self._trace.native.is_optimized else [weights[place] for place in self._trace.state_places]

    def _unpacked(self) -> ScriptModule:
        """An optimised model as an ordinary one, whose fused steps run by their parts."""
        with paused():
            native, weights, _ = self._trace.native.unpacked(self._state())
            for place, tensor in zip(self._trace.state_places, self._state(), strict=True):
                weights[place] = tensor
            return ScriptModule._of(native, weights, self._trace.examples)

    def _run_packed(self, inputs: list[Tensor]) -> list[Tensor]:
        outputs = self._trace.native.run(self._state(), inputs, "cpu")
        if not (_C.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)):
            return outputs
        reason = "it is optimised for inference. Use jit.freeze for gradients with respect to the inputs"
        return list(_UntracedDerivative.apply(reason, len(outputs), *outputs, *inputs))

    def _run(self, inputs: list[Tensor], native: _C.Model | None = None) -> list[Tensor]:
        weights, native = list(self._weights()), native or self._trace.native
        notes = self._trace.notes["weights"]
        own = (weight for weight, note in zip(weights, notes, strict=True) if note["kind"] != "constant")
        device = next((tensor.device for group in (own, inputs, weights) for tensor in group), "cpu")
        if (recorder := _C.recorder()) is not None:
            from rushlight.jit._tracing import inline

            return inline(recorder, native, weights, inputs, device)
        if not (self._trace.notes["custom_backward"] and _C.is_grad_enabled()):
            return native.run(weights, inputs, device)
        with no_grad():
            outputs = native.run(weights, inputs, device)
        reason = "the trace does not include the backward of an autograd.Function"
        return list(_UntracedDerivative.apply(reason, len(outputs), *outputs, *inputs, *weights))

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the graph."""
        trace = self._trace
        if trace.native.is_optimized:
            if _C.recorder() is not None:
                return self._unpacked().forward(*args, **kwargs)
            return _trees.build(trace.notes["outputs"], iter(self._run_packed(self._inputs(args, kwargs))))
        outputs = self._run(self._inputs(args, kwargs), trace.with_state if trace.state_places else None)
        if trace.state_places:
            with no_grad():
                for tensor, last in zip(self._state(), outputs[-len(trace.state_places) :], strict=True):
                    tensor.copy_(last)
        return _trees.build(trace.notes["outputs"], iter(outputs))

    @property
    def graph(self) -> str:
        """The graph as text: the inputs, a line for each operation, and the outputs."""
        return str(self._trace.native)

    def _to_bytes(self, self_check: bool, extra_files: Mapping[str, str | bytes] | None = None) -> bytes:
        native = self._trace.native
        if extra_files:
            files = {
                name: base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
                for name, data in extra_files.items()
            }
            native = native.with_notes(json.dumps({**self._trace.notes, "files": files}))
        if self_check and self._trace.notes["random"]:
            _frames.warn("the model draws random numbers, so it is saved without a self-check", TracerWarning)
            self_check = False
        with paused():
            return native.to_bytes(list(self._weights()), self._trace.examples if self_check else None)

    def save(self, f: File, _extra_files: Mapping[str, str | bytes] | None = None, *, self_check: bool = True) -> None:
        """Saves the graph and the current weights. A file at the path is replaced atomically.

        The self-check stores the example input in the file. Pass `self_check=False` if that input is private.
        """
        contents = self._to_bytes(self_check, _extra_files)
        if not isinstance(f, str | os.PathLike):
            f.write(contents)
            return
        with replacing(f) as draft, open(draft, "wb") as file:
            file.write(contents)

    def context(self) -> Context:
        """A callable that shares the weights, and has its own copy of the buffers that the model writes to."""
        return Context(self)

    def verify(self) -> Verification:
        """Runs the self-check on the CPU: it compares the outputs for the example input with the stored ones."""
        native, weights = self._trace.native, list(self._weights())
        is_outdated = native.is_optimized and bool(weights)  # its state may have moved on
        if (
            (is_outdated or not native.has_self_check)
            and self._trace.examples is not None
            and not self._trace.notes["random"]
        ):
            native, weights, _ = _C.Model.from_bytes(self._to_bytes(True))
        return Verification(*native.verify(weights))

    def extra_repr(self) -> str:
        return f"original_name={self._trace.notes['name']}" if "_trace" in vars(self) else ""


def _put(module: Module, table: str, name: str, member: Any) -> None:
    """Adds a member, also under the name of a method, but never over what the module needs."""
    taken = any(name in names for names in (vars(module), module._parameters, module._buffers, module._modules))
    if not name or taken or name == "forward" or (name[0] == "_" and hasattr(type(module), name)):
        raise ValueError(f"a weight's name cannot contain {name!r}, which is empty or already in use")
    getattr(module, table)[name] = member


def save(m: ScriptModule, f: File, _extra_files: Mapping[str, str | bytes] | None = None, **options: bool) -> None:
    """`m.save(f)`."""
    if not (isinstance(m, ScriptModule) and "_trace" in vars(m)):
        refuse_to_save()
    ScriptModule.save(m, f, _extra_files, **options)


def refuse_to_save(*args: Any, **kwargs: Any) -> None:
    raise TypeError("only a traced model can be saved for the runtime: use jit.trace(model, example).save(path)")
