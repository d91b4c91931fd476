"""Custom `autograd.Function`s under `vmap`: by their own rule, by a generated one, or once for each sample."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rushlight._C import Tensor
from rushlight._ops._nested import map_tensors
from rushlight._transforms.trees import for_each_leaf
from rushlight.autograd.function import Function, apply_function
from rushlight.utils._pytree import tree_flatten, tree_map

from . import loop as looping
from .level import BatchingError, Level, NeedsValues, UnbatchedWrite
from .rules import composed_rule


class VmapInfo(NamedTuple):
    """What a user's rule is told."""

    batch_size: int
    randomness: str


def by_own_rule(level: Level, name: str, rule: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls `rule(info, in_dims, *args)`, which answers the output and the place of the batch in it."""
    if level.has_any(kwargs.values()):
        raise BatchingError(f"{name}: a vmap rule cannot take a batched tensor as a keyword-only argument")
    in_dims = tree_map(lambda own: 0 if level.has(own) else None, tuple(args))
    info = VmapInfo(level.batch_size, level.randomness)
    answer = rule(info, in_dims, *tree_map(level.unwrap, tuple(args)), **kwargs)
    if not (isinstance(answer, tuple) and len(answer) == 2):
        raise BatchingError(f"{name}: its vmap rule must return a tuple (output, out_dims)")
    leaves, spec = tree_flatten(answer[0])
    if (out_dims := for_each_leaf(answer[1], spec)) is None:
        raise BatchingError(f"{name}: its vmap rule returned out_dims {answer[1]}, which do not match the output")
    for place, (leaf, dim) in enumerate(zip(leaves, out_dims, strict=True)):
        if dim is not None and isinstance(leaf, Tensor):
            if leaf.size(dim) != level.batch_size:
                shape = list(leaf.shape)
                raise BatchingError(
                    f"{name}: its vmap rule returned shape {shape}, in which dimension {dim} is not the batch"
                )
            leaves[place] = level.stand_in(leaf.movedim(dim, 0) if dim else leaf)
    return spec.unflatten(leaves)


class _Plan(NamedTuple):
    level: Level
    function: Any
    is_batched: list[bool]

    def logical(self, values: Sequence[Any], is_batched: Sequence[bool] | None = None) -> list[Any]:
        """Stand-ins for the tensors among the values: for all, or for those that are marked."""
        marks = [True] * len(values) if is_batched is None else is_batched
        pairs = zip(values, marks, strict=True)
        return [self.level.stand_in(own) if on and isinstance(own, Tensor) else own for own, on in pairs]


class Vmapped(Function):
    """Runs the methods of another Function under `vmap`, on one context. Its last argument is the plan."""

    generate_vmap_rule = True

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *physical, plan = args
        level, function, inputs = plan.level, plan.function, plan.logical(physical, plan.is_batched)
        ctx.needs_input_grad = ctx.needs_input_grad[:-1]
        with level.active():
            if function.setup_context is Function.setup_context:
                answer = function.forward(ctx, *inputs)
            else:
                answer = function.forward(*inputs)
                function.setup_context(ctx, tuple(inputs), answer)
        results = answer if isinstance(answer, tuple) else (answer,)
        outputs = {id(own): level.separate(own) for own in results if isinstance(own, Tensor)}

        def lowered(tensor: Any) -> Any:
            return outputs[id(tensor)] if id(tensor) in outputs else level.unwrap(tensor)

        if not all(map(level.has, ctx._dirty)):
            raise UnbatchedWrite.of(function.__name__)
        kept = ctx._to_save, getattr(ctx, "_for_forward", ())
        marks = [[id(own) in outputs or level.has(own) for own in tensors] for tensors in kept]
        shapes = [own.shape if isinstance(own, Tensor) else None for own in inputs]
        # Each level of nesting has its own entry.
        ctx._plans = [*getattr(ctx, "_plans", ()), (plan, marks, shapes)]
        ctx._to_save, ctx._for_forward, ctx._dirty, ctx._constant = (
            tuple(map(lowered, tensors)) for tensors in (*kept, ctx._dirty, ctx._constant)
        )
        return tuple(map(lowered, results)) if isinstance(answer, tuple) else lowered(answer)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return _Step(ctx, len(ctx._plans) - 1).backward(*gradients)


class _Step(NamedTuple):
    """One level of a `Vmapped` whose derivative is being computed."""

    ctx: Any
    depth: int

    def backward(self, *gradients: Any) -> Any:
        plan, (saved, _), shapes = self.ctx._plans[self.depth]
        results = self._run("backward", saved, plan.logical(gradients))
        with plan.level.active():
            for place, (result, shape) in enumerate(zip(results, shapes, strict=False)):
                if shape is not None and not self.ctx.needs_input_grad[place]:
                    results[place] = None
                elif isinstance(result, Tensor) and shape is not None and result.shape != shape:
                    results[place] = result.sum_to_size(shape)
        return *self._finished(results), None

    def jvp(self, *tangents: Any) -> Any:
        plan, (_, saved), _ = self.ctx._plans[self.depth]
        return self._finished(self._run("jvp", saved, plan.logical(tangents[:-1], plan.is_batched)))

    def _run(self, method: str, is_batched: list[bool], given: list[Any]) -> list[Any]:
        ctx, plan = self.ctx, self.ctx._plans[self.depth][0]
        saved = plan.logical(ctx.saved_tensors, is_batched)

        def run(arguments: Any) -> list[Any]:
            ctx._lent[threading.get_ident()] = tuple(arguments[0])
            if self.depth:
                answer = getattr(_Step(ctx, self.depth - 1), method)(*arguments[1])
            else:
                answer = getattr(plan.function, method)(ctx, *arguments[1])
            return list(answer) if isinstance(answer, tuple) else [answer]

        try:
            with plan.level.active():
                return run((saved, given))
        except (NeedsValues, UnbatchedWrite):
            if plan.function.generate_vmap_rule and not self.depth:
                raise
        return looping.loop(plan.level, plan.function.__name__, run, (saved, given))

    def _finished(self, results: list[Any]) -> tuple[Any, ...]:
        level = self.ctx._plans[self.depth][0].level
        lowered = tuple(map_tensors(level.physical, results))
        level.close()
        return lowered


class VmappedWithJvp(Vmapped):
    """For a Function that has a `jvp`."""

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _Step(ctx, len(ctx._plans) - 1).jvp(*tangents)


def _generated(level: Level, function: Any, args: Sequence[Any]) -> Any:
    # An input that all samples share gets the sum of their gradients through its expansion.
    marks = [isinstance(own, Tensor) and (level.has(own) or own.requires_grad) for own in args]
    physical = [level.physical(own) if on else own for own, on in zip(args, marks, strict=True)]
    has_jvp = getattr(function, "jvp", None) is not getattr(Function, "jvp", None)
    answer = (VmappedWithJvp if has_jvp else Vmapped).apply(*physical, _Plan(level, function, marks))
    originals = {id(lower): own for lower, own in zip(physical, args, strict=True) if level.has(own)}

    def raised(result: Any) -> Any:
        if not isinstance(result, Tensor):
            return result
        return originals[id(result)] if id(result) in originals else level.stand_in(result)

    return tuple(map(raised, answer)) if isinstance(answer, tuple) else raised(answer)


@composed_rule(apply_function)
def _apply(level: Level, function: Any, *args: Any) -> Any:
    # The library's own are made of operations, and may draw random numbers or hold stand-ins in other arguments.
    is_ours, has_rule = function.__module__.startswith("rushlight."), function.vmap is not Function.vmap
    if not level.has_any(args) and (has_rule or not (is_ours and level.batches_functions)):
        return NotImplemented
    if has_rule and function.generate_vmap_rule:
        raise BatchingError(f"{function.__name__} has both generate_vmap_rule=True and a vmap method: keep one")
    if has_rule:
        return by_own_rule(level, function.__name__, function.vmap, args, {})
    if function.generate_vmap_rule:
        return _generated(level, function, args)
    if is_ours:
        # A backward pass could not loop over what an object holds, so the operation that called this must loop.
        if any(level.has_any(getattr(own, "__dict__", {}).values()) for own in args if not isinstance(own, Tensor)):
            raise NeedsValues(f"{function.__name__} cannot run under vmap")
        with suppress(NeedsValues, UnbatchedWrite):
            return _generated(level, function, args)
    return looping.loop(level, function.__name__, lambda own: function.apply(*own), args, writes=True)
