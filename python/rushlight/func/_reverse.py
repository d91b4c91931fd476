"""Reverse-mode derivatives as functions."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._transforms.jacobian import jacobian_blocks
from rushlight._transforms.reverse import graph_position, needs_graph, pull_back, track, untrack
from rushlight._transforms.tape import Tape
from rushlight.autograd import enable_grad
from rushlight.utils._pytree import TreeSpec, tree_flatten, tree_map_only

Argnums = int | tuple[int, ...]


def of_chosen(
    name: str, func: Callable[..., Any], args: Sequence[Any], argnums: Argnums
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`func` as a function of only the arguments that `argnums` names, and those arguments."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or not all(isinstance(number, int) for number in numbers):
        raise RuntimeError(f"{name}: argnums must be an int or a tuple of at least one int, not {argnums!r}")
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise RuntimeError(f"{name}: argnums is {argnums}, but there are only {len(args)} positional arguments")
    places = [number % len(args) for number in numbers]
    if len(set(places)) < len(places):
        raise RuntimeError(f"{name}: argnums names an argument twice: {argnums}")

    def partial(*chosen: Any) -> Any:
        given = dict(zip(places, chosen, strict=True))
        return func(*(given.get(place, own) for place, own in enumerate(args)))

    return partial, tuple(args[place] for place in places)


def inexact_leaves(name: str, what: str, tree: Any) -> tuple[list[Tensor], TreeSpec]:
    """`tree_flatten` of something that must hold only tensors which can have derivatives."""
    leaves, spec = tree_flatten(tree)
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            raise RuntimeError(f"{name}: {what} must contain only tensors, not {type(leaf).__name__}")
        if not (leaf.dtype.is_floating_point or leaf.dtype.is_complex):
            raise RuntimeError(f"{name}: {what} must be floating point or complex, not {leaf.dtype}")
    return leaves, spec


class _Pass:
    """One run of a function, with the graph from its inputs to its outputs."""

    def __init__(
        self, name: str, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool, is_taped: bool = False
    ) -> None:
        self.since = graph_position()
        leaves, self.input_spec = inexact_leaves(name, "what is differentiated", primals)
        self.inputs = [track(leaf) for leaf in leaves]
        self.tape = Tape(self.inputs)
        with enable_grad(), self.tape if is_taped else nullcontext():
            result = func(*self.input_spec.unflatten(self.inputs))
        self.aux: tuple[Any, ...] = ()
        if has_aux:
            if not (isinstance(result, tuple) and len(result) == 2):
                raise RuntimeError(f"{name}: with has_aux=True, the function must return a tuple (output, aux)")
            result, self.aux = result[0], (self.released(result[1]),)
        self.outputs, self.output_spec = inexact_leaves(name, "the function's output", result)
        if not self.outputs:
            raise RuntimeError(f"{name}: the function's output contains no tensor")
        self.result = result
        self.is_nested = _C.is_grad_enabled() and needs_graph(self.outputs, self.since)

    def released(self, tree: Any) -> Any:
        return tree_map_only(Tensor, lambda tensor: untrack(tensor, self.since), tree)

    def pull_back(self, cotangents: list[Tensor], create_graph: bool) -> list[Tensor]:
        # A recorded backward pass cannot use fused kernels, so it is recorded only if someone can differentiate it.
        create_graph = create_graph and (self.is_nested or needs_graph(cotangents, graph_position()))
        return pull_back(self.outputs, self.inputs, cotangents, create_graph)


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function that maps cotangents of that output to a tuple of gradients for `primals`.

    With `has_aux`, `func` returns `(output, aux)`, and `aux` is a third result.
    """
    run = _Pass("vjp", func, primals, has_aux)

    def vjp_fn(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        leaves, spec = inexact_leaves("vjp", "the cotangents", cotangents)
        if spec != run.output_spec:
            raise RuntimeError(f"vjp: the cotangents have the structure {spec}, and the output {run.output_spec}")
        for cotangent, output in zip(leaves, run.outputs, strict=True):
            if cotangent.shape != output.shape:
                raise RuntimeError(
                    f"vjp: a cotangent has shape {list(cotangent.shape)}, but its output has shape {list(output.shape)}"
                )
        recorded = _C.is_grad_enabled() if create_graph is None else create_graph
        return run.input_spec.unflatten(run.pull_back(leaves, recorded))

    return run.released(run.result), vjp_fn, *run.aux


def _gradient(
    name: str, func: Callable[..., Any], args: Sequence[Any], argnums: Argnums, has_aux: bool
) -> tuple[Any, _Pass]:
    run = _Pass(name, *of_chosen(name, func, args, argnums), has_aux)
    if not isinstance(run.result, Tensor):
        raise RuntimeError(f"{name}: the function must return a tensor, not {type(run.result).__name__}")
    if run.result.dim() != 0 or run.result.dtype.is_complex:
        got = f"{run.result.dtype} of shape {list(run.result.shape)}"
        raise RuntimeError(f"{name}: the function must return a real scalar tensor, not {got}. Use vjp or jacrev")
    one = _C.ones((), dtype=run.result.dtype, device=run.result.device)
    gradients = run.input_spec.unflatten(run.pull_back([one], _C.is_grad_enabled()))
    return gradients if isinstance(argnums, tuple) else gradients[0], run


def grad(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that computes the gradient of the scalar `func` with respect to the arguments `argnums`.

    With `has_aux`, `func` returns `(output, aux)`, and the new function `(gradient, aux)`.
    """

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        found, run = _gradient("grad", functools.partial(func, **kwargs), args, argnums, has_aux)
        return (found, *run.aux) if has_aux else found

    return gradient


def grad_and_value(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `grad`, but the new function returns `(gradient, what func returned)`."""

    @functools.wraps(func, updated=())
    def gradient_and_value(*args: Any, **kwargs: Any) -> Any:
        found, run = _gradient("grad_and_value", functools.partial(func, **kwargs), args, argnums, has_aux)
        value = run.released(run.result)
        return found, (value, *run.aux) if has_aux else value

    return gradient_and_value


def jacrev(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """A function that computes the Jacobian of `func` with respect to the arguments `argnums`, by reverse mode.

    Each output tensor becomes a pytree like the inputs, whose blocks have the output's shape followed by the input's.
    `has_aux` is as in `grad`. `chunk_size` limits the rows that are computed at once, and so the memory.
    """
    if chunk_size is not None and not (isinstance(chunk_size, int) and chunk_size > 0):
        raise ValueError(f"jacrev: chunk_size must be None or a positive int, not {chunk_size!r}")

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        run = _Pass("jacrev", *of_chosen("jacrev", functools.partial(func, **kwargs), args, argnums), has_aux, True)
        if any(own.dtype.is_complex for own in (*run.inputs, *run.outputs)):
            raise RuntimeError("jacrev: the inputs and outputs must be real, not complex")
        blocks = jacobian_blocks(run.tape, run.outputs, run.is_nested, chunk_size)
        trees = [run.input_spec.unflatten(row) for row in blocks]
        found = run.output_spec.unflatten(trees if isinstance(argnums, tuple) else [tree[0] for tree in trees])
        return (found, *run.aux) if has_aux else found

    return jacobian
