"""A level of forward-mode differentiation: the mode that computes a tangent beside each result.

Results and tangents come from ordinary calls, so autograd and the modes below see both, and that is how levels nest.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._modes import Mode
from rushlight._ops._nested import tensors_in
from rushlight._transforms import reverse
from rushlight._transforms.batching.level import Level as Batching
from rushlight._transforms.batching.level import NeedsValues, UnbatchedWrite
from rushlight._transforms.forward import functions, passes
from rushlight._transforms.forward.calls import (
    DualCall,
    can_have_tangent,
    conform_tangent,
    invoke,
    require_dense,
    results_of,
    shares_memory,
)
from rushlight._transforms.forward.from_backward import recording, run_tracked, through_backward
from rushlight._transforms.forward.kinds import Kind, base_name, kind_of, non_tensor_parameters
from rushlight._transforms.forward.rules import RULES, apply_to_tangents, linear_parameters
from rushlight._transforms.forward.tangents import Step, Tangents
from rushlight.autograd._passes import gradients
from rushlight.autograd.function import apply_function


class Level(Mode):
    """Inside its `with` block, what is computed from a dual tensor is dual too."""

    _kind = "transform"
    # For what the tangents' graph saves. A user's hooks must see what they would see without tangents, or a
    # checkpointed function would save other tensors when it runs again.
    saved_hooks: Any = None

    def __init__(self) -> None:
        self.tangents = Tangents()
        self.gives_tangents = True
        # The tangents that the user gave, and that need gradients.
        self.recorded_seeds: list[Tensor] = []

    def close(self) -> None:
        """Lets go of all tangents."""
        self.tangents.clear()
        self.recorded_seeds.clear()

    def paused(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls a function, whose operations this level ignores."""
        before, self.gives_tangents = self.gives_tangents, False
        try:
            return function(*args)
        finally:
            self.gives_tangents = before

    def make_dual(self, primal: Tensor, tangent: Tensor) -> Tensor:
        """An alias of `primal` with this tangent."""
        require_dense([primal, tangent])
        for batching in self._batchings_above():
            if batching.has_any([primal, tangent]):
                return batching.stand_in(self.make_dual(batching.physical(primal), batching.physical(tangent)))
        if tangent.shape != primal.shape or tangent.device != primal.device:
            got, wanted = (f"{list(own.shape)} on {own.device}" for own in (tangent, primal))
            raise RuntimeError(f"make_dual: the tangent is {got}, but the primal is {wanted}")
        if tangent.is_complex() and not primal.is_complex():
            raise RuntimeError("make_dual: a real tensor cannot have a complex tangent")
        if self.tangents.has(tangent):
            raise RuntimeError("make_dual: a tangent cannot itself have a tangent at the same level")
        dual, tangent = self.paused(_C.alias, primal), tangent.to(primal.dtype)
        if tangent.requires_grad:
            with recording():
                tangent = self.paused(_C.alias, tangent)
            self.recorded_seeds.append(tangent)
        self.tangents.start(dual, tangent)
        return dual

    def _batchings_above(self) -> list[Batching]:
        """The `vmap`s that began inside this level, the innermost first. It knows only their physical tensors."""
        modes = _C.transforms()
        return [mode.level for mode in modes[: modes.index(self) : -1] if hasattr(mode, "level")]

    def tangent_of(self, tensor: Tensor) -> Tensor | None:
        for batching in self._batchings_above():
            if batching.has(tensor):
                return batching.wrap(self.tangent_of(batching.physical(tensor)))
        return self.paused(self.tangents.get, tensor)

    def primal_of(self, tensor: Tensor) -> Tensor:
        """An alias without a tangent."""
        for batching in self._batchings_above():
            if batching.has(tensor):
                return batching.stand_in(self.primal_of(batching.physical(tensor)))
        primal: Tensor = self.paused(_C.alias, tensor)
        self.tangents.start(primal, None)
        return primal

    def handle(self, call: _C.Call) -> Any:
        if not self.gives_tangents:
            return call.run()
        operation = call.operation
        if operation.body is not None:
            return _COMPOSED.get(operation.function, Level._open)(self, call)
        kind = kind_of(operation)
        if kind is Kind.VIEW and not operation.draws(call.arguments) and "out" not in call.kwargs:
            return self._view(call)
        if kind is Kind.LAYOUT:
            return self._change_layout(call)
        if not self._has_duals(call):
            return call.run()
        if (out := call.kwargs.get("out")) is not None:
            return self._write_out(call, kind, results_of(out))
        if kind is Kind.WRITE:
            return self._write(call)
        if kind is Kind.CONSTANT:
            return call.run()
        if call.operation.name == "write_out":
            found = [self.tangents.get(result) for result in call.arguments["results"]]
            return self._fill_outs(call, call.arguments["outs"], lambda: found)
        dual = self._dual_call(call)
        if not dual.draws:
            dual.result = call.run()
        return self._finish(dual)

    def _has_duals(self, call: _C.Call) -> bool:
        return any(map(self.tangents.has, tensors_in((*call.args, *call.kwargs.values()))))

    # New tensors

    def _tangents_in(self, value: Any) -> Any:
        """`None` if it holds no dual tensor."""
        if isinstance(value, Tensor):
            return self.tangents.get(value)
        if isinstance(value, (list, tuple)) and any(map(self.tangents.has, tensors_in(value))):
            return [self._tangents_in(item) for item in value]
        return None

    def _tangents_of(self, operation: _C.Operation, arguments: dict[str, Any]) -> dict[str, Any]:
        found = {name: own for name, value in arguments.items() if (own := self._tangents_in(value)) is not None}
        for name in found.keys() & non_tensor_parameters(operation):
            raise NotImplementedError(f"{operation.name}: {name} is read as plain numbers, and would lose its tangent")
        return found

    def _dual_call(self, call: _C.Call, overwritten: Sequence[Tensor] = ()) -> DualCall:
        operation, arguments = call.operation, call.arguments
        tangents = self._tangents_of(operation, arguments)
        name = base_name(operation)
        if overwritten and RULES.get(name) is not apply_to_tangents and name not in ("add", "sub"):
            arguments = {key: _copied_if_among(value, overwritten) for key, value in arguments.items()}
        return DualCall(name, arguments, tangents, operation.draws(arguments))

    def _apply_rule(self, dual: DualCall) -> list[Tensor | None]:
        """The tangent of each result."""
        if not dual.tangents or not (dual.draws or any(map(can_have_tangent, results_of(dual.result)))):
            return [None] * len(results_of(dual.result))
        return self.differentiate(_tangents_by_rule, dual)

    def differentiate(self, rule: Callable[..., Any], *args: Any) -> Any:
        """Calls a function that computes tangents."""
        if self.saved_hooks is None and _C.saved_hooks() is None:
            return rule(*args)
        with _SavedHooks(self.saved_hooks):
            return rule(*args)

    def _finish(self, dual: DualCall) -> Any:
        for tangent, result in zip(self._apply_rule(dual), results_of(dual.result), strict=True):
            if tangent is not None:
                self.tangents.start(result, tangent)
        return dual.result

    # Views

    def _view(self, call: _C.Call) -> Any:
        """Even the views of a plain tensor are noted, since a write can make it dual."""
        result, input = call.run(), next(iter(call.arguments.values()))
        views = results_of(result)
        if result is input or not views or not can_have_tangent(input):
            return result
        if not shares_memory(views[0], input):
            dual = self._dual_call(call)
            dual.result = result
            return self._finish(dual)
        if call.operation.name == "as_strided":
            self.tangents.put(result, self.tangents.window(input, result))
            return result
        alias = self.tangents.alias(input).child(_step(call, result))
        alias.needs_buffer |= call.operation.name == "view_as_complex"
        if isinstance(result, Tensor):
            self.tangents.put(result, alias)
        else:
            for place, view in enumerate(views):
                self.tangents.put(view, alias.child(operator.itemgetter(place)))
        return result

    def _change_layout(self, call: _C.Call) -> Any:
        name, input = call.operation.name, call.arguments["input"]
        if not can_have_tangent(input):
            return call.run()
        alias, tangent = self.tangents.alias(input), self.tangents.get(input) if name == "resize_" else None
        call.run()
        if name == "resize_":
            self.tangents.start(input, None if tangent is None else _resized(tangent, input))
        elif name == "as_strided_":
            self.tangents.put(input, self.tangents.window(input, input))
        else:
            self.tangents.put(input, alias.child(_step(call, input)))
        return input

    # Writes

    def _write(self, call: _C.Call) -> Any:
        operation, arguments = call.operation, call.arguments
        name, (first, target) = base_name(operation), next(iter(arguments.items()))
        if not can_have_tangent(target):
            return call.run()
        if name == "detach":
            call.run()
            self.tangents.start(target, None)
            return target
        if name in ("copy", "fill", "write_back") or "RANDOM" in operation.flags:
            source = [*arguments.values()][1]
            tangent = self.tangents.get(source) if isinstance(source, Tensor) else None
            result = call.run()
            self.tangents.overwrite(target, conform_tangent(tangent, target, [tangent]))
            return result
        if name in ("__setitem__", "index_put", "scatter", "scatter_add") and linear_parameters(name, arguments):
            return self._write_part(call, first, target)
        dual = self._dual_call(call, [target])
        if not dual.draws:
            dual.result = call.run()
        (tangent,) = self._apply_rule(dual)
        if dual.draws:
            _C.write_back(target, dual.result)
        self.tangents.overwrite(target, tangent)
        return target

    def _write_part(self, call: _C.Call, first: str, target: Tensor) -> Any:
        """A linear write, which is repeated on the tangent at a cost that does not grow with the target."""
        operation, others = call.operation, {name: own for name, own in call.arguments.items() if name != first}
        dual = DualCall(base_name(operation), others, self._tangents_of(operation, others), False)
        result = call.run()
        changes = {name: dual.tangent_or_zeros(name) for name in linear_parameters(dual.name, others)}
        self.tangents.update(
            target,
            lambda view: invoke(operation.name, {first: view, **others, **changes}),
            list(dual.tangents.values()),
        )
        return result

    def _write_out(self, call: _C.Call, kind: Kind, outs: Sequence[Tensor]) -> Any:
        dual = self._dual_call(call, outs)

        def tangents() -> Sequence[Tensor | None]:
            if kind is Kind.CONSTANT or not dual.tangents:
                return [None] * len(outs)
            dual.result = dual.again()
            return self._apply_rule(dual)

        return self._fill_outs(call, outs, tangents)

    def _fill_outs(self, call: _C.Call, outs: Sequence[Tensor], tangents: Callable[[], Sequence[Any]]) -> Any:
        shapes, result = [out.shape for out in outs], call.run()
        for out, shape, tangent in zip(outs, shapes, tangents(), strict=True):
            tangent = None if tangent is None else conform_tangent(tangent.reshape_as(out).clone(), out, [])
            (self.tangents.overwrite if out.shape == shape else self.tangents.start)(out, tangent)
        return result

    # Composed operations

    def _open(self, call: _C.Call) -> Any:
        operation = call.operation
        if operation.name == "as_tensor":
            return self._convert(call)
        defined = getattr(operation.function, "operator", None)
        is_hidden = operation.name in ("set_", "apply_") or (defined is not None and not defined.is_composite())
        if is_hidden and self._has_duals(call):
            raise NotImplementedError(
                f"{operation.name}: forward mode does not support this operation, so it cannot take a dual tensor"
            )
        try:
            return call.open()
        except (NeedsValues, UnbatchedWrite):
            if call.is_opened or operation.writes() or operation.draws() or "out" in call.kwargs:
                raise
        return self._as_a_whole(call)

    def _as_a_whole(self, call: _C.Call) -> Any:
        """For a `vmap` below that cannot batch the parts, and so must run the operation once for each sample."""
        result, count, values = call.run(), len(call.args), [*call.args, *call.kwargs.values()]

        def again(*values: Any) -> Any:
            assert call.operation.function is not None
            return call.operation.function(*values[:count], **dict(zip(call.kwargs, values[count:], strict=True)))

        if self._has_duals(call):
            _, found = self.differentiate(run_tracked, again, values, list(map(self._tangents_in, values)))
            for tangent, own in zip(found, results_of(result), strict=True):
                if tangent is not None:
                    self.tangents.start(own, conform_tangent(tangent, own, ()))
        return result

    def _convert(self, call: _C.Call) -> Any:
        """`as_tensor` is not opened, since a `vmap` below has a rule that would hide its part."""
        data, result = call.args[0] if call.args else call.kwargs.get("data"), call.run()
        if isinstance(data, Tensor) and result is not data and self.tangents.has(data):
            self.tangents.start(result, conform_tangent(self.tangents.get(data), result, []))
        return result

    def same(self, view: Tensor, original: Tensor) -> None:
        """`view` is an alias of `original` that no operation made, as `as_subclass` and `Tensor(original)` give."""
        if can_have_tangent(original) and shares_memory(view, original):
            self.tangents.put(view, self.tangents.alias(original).child(_unchanged))

    def _track(self, call: _C.Call) -> Any:
        """The tangent does not pass through the new node, on which the rule of `pull_back` relies."""
        (input,), result = _bound(call, "input"), call.run()
        with recording():
            self.tangents.put(result, self.tangents.alias(input).child(_unchanged))
        return result

    def _untrack(self, call: _C.Call) -> Any:
        (input, since), result = _bound(call, "input", "since"), call.run()
        if result is not input and (tangent := self.tangents.get(input)) is not None:
            self.tangents.start(result, reverse.untrack(tangent, since))
        return result

    def _needs_graph(self, call: _C.Call) -> Any:
        tensors, since = _bound(call, "tensors", "since")
        tangents = [tangent for tangent in map(self.tangents.get, tensors) if tangent is not None]
        return reverse.needs_graph([*tensors, *tangents], since)

    def _pull_back(self, call: _C.Call) -> Any:
        found = call.run()
        arguments = _bound(call, "outputs", "inputs", "cotangents", "create_graph")
        return passes.with_tangents(self, found, passes.tangents_of_gradients(self, *arguments))

    def _gradients(self, call: _C.Call) -> Any:
        outputs, weights, inputs, _, create_graph = call.args
        return passes.gradients(self, call.run, outputs, weights, inputs, create_graph)

    def _apply_function(self, call: _C.Call) -> Any:
        return functions.apply(self, call)

    def backward(self, run: Callable[[], None], *arguments: Any) -> None:
        """What `autograd.backward` calls, since it is no operation."""
        self.paused(passes.backward, self, run, *arguments)


class RecordingLevel(Level):
    """A level whose tangents are recorded even under `no_grad`, in a graph that later writes do not spoil."""

    saved_hooks = (_C.clone, lambda saved: saved)

    def differentiate(self, rule: Callable[..., Any], *args: Any) -> Any:
        with recording():
            return super().differentiate(rule, *args)


_COMPOSED: dict[Any, Callable[[Level, _C.Call], Any]] = {
    apply_function: Level._apply_function,
    gradients: Level._gradients,
    reverse.needs_graph: Level._needs_graph,
    reverse.pull_back: Level._pull_back,
    reverse.track: Level._track,
    reverse.untrack: Level._untrack,
}


class _SavedHooks(_C.Switch):
    def __init__(self, hooks: Any) -> None:
        self._hooks = hooks

    def _change(self) -> tuple[Any, Any, None]:
        return _C.swap_saved_hooks, self._hooks, None


def _tangents_by_rule(dual: DualCall) -> list[Tensor | None]:
    found, given = results_of(RULES.get(dual.name, through_backward)(dual)), list(tensors_in(dual.tangents.values()))
    return [
        conform_tangent(tangent, result, given) for tangent, result in zip(found, results_of(dual.result), strict=True)
    ]


def _bound(call: _C.Call, *names: str) -> list[Any]:
    """All the arguments of a composed call. `call.arguments` is far slower."""
    return [*call.args, *(call.kwargs[name] for name in names[len(call.args) :])]


def _copied_if_among(value: Any, overwritten: Sequence[Tensor]) -> Any:
    is_among = isinstance(value, Tensor) and any(shares_memory(value, own) for own in overwritten)
    return value.clone() if is_among else value


def _unchanged(tangent: Tensor) -> Tensor:
    return tangent


def _step(call: _C.Call, result: Any) -> Step:
    """What does to a tangent what the call did to its first argument. It keeps no tensor alive but indices."""
    name, (first, *_) = base_name(call.operation), call.arguments
    if "PASSES_THROUGH" in call.operation.flags:
        return _unchanged
    # The tangent's strides may not allow a view.
    if name in ("view", "view_as", "reshape_as", "expand_as"):
        return operator.methodcaller("expand" if name == "expand_as" else "reshape", result.shape)
    arguments = {**call.arguments, first: None}
    if name == "squeeze" and arguments.get("dim", 0) is None:
        del arguments["dim"]
    return lambda tangent: invoke(name, {**arguments, first: tangent})


def _resized(tangent: Tensor, like: Tensor) -> Tensor:
    return _C.constant_pad_nd(tangent.reshape(-1), (0, like.numel() - tangent.numel())).reshape_as(like)
