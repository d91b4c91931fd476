"""Forward-mode derivatives as functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._transforms.batching.level import BatchingError
from rushlight._transforms.forward.from_backward import keeps_graph, recording
from rushlight._transforms.forward.level import Level, RecordingLevel
from rushlight._transforms.reverse import graph_position, pull_back, track, untrack
from rushlight._transforms.vmap import vmap
from rushlight.func._reverse import Argnums, inexact_leaves, jacrev, of_chosen
from rushlight.utils._pytree import TreeSpec, tree_flatten, tree_map_only


class _Pass:
    """One run of a function on dual tensors."""

    def __init__(
        self, name: str, level: Level, func: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool
    ) -> None:
        leaves, spec = inexact_leaves(name, "the primals", primals)
        if not leaves:
            raise RuntimeError(f"{name}: the primals contain no tensor")
        try:
            with level:
                duals = list(map(level.make_dual, leaves, _tangent_leaves(name, tangents, leaves, spec)))
                self.result = func(*spec.unflatten(duals))
                self.aux: tuple[Any, ...] = ()
                if has_aux:
                    if not (isinstance(self.result, tuple) and len(self.result) == 2):
                        raise RuntimeError(f"{name}: with has_aux=True, the function must return a tuple (output, aux)")
                    self.result, self.aux = self.result[0], self.result[1:]
                self.outputs, self.output_spec = _output_leaves(name, self.result)
                self.found = list(map(level.tangent_of, self.outputs))
        finally:
            level.close()

    def tangents(self) -> list[Tensor]:
        pairs = zip(self.outputs, self.found, strict=True)
        return [_C.zeros_like(output) if tangent is None else tangent for output, tangent in pairs]


def _tangent_leaves(name: str, tangents: Any, primals: Sequence[Tensor], spec: TreeSpec) -> list[Tensor]:
    leaves, own_spec = inexact_leaves(name, "the tangents", tangents)
    if own_spec != spec:
        raise RuntimeError(f"{name}: the tangents have the structure {own_spec}, and the primals {spec}")
    for tangent, primal in zip(leaves, primals, strict=True):
        if tangent.shape != primal.shape:
            raise RuntimeError(
                f"{name}: a tangent has shape {list(tangent.shape)}, but its primal has shape {list(primal.shape)}"
            )
    return leaves


def _output_leaves(name: str, result: Any) -> tuple[list[Tensor], TreeSpec]:
    leaves, spec = tree_flatten(result)
    if not leaves:
        raise RuntimeError(f"{name}: the function's output contains no tensor")
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            raise RuntimeError(f"{name}: the function's output must contain only tensors, not {type(leaf).__name__}")
    return leaves, spec


def jvp(
    func: Callable[..., Any], primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and the Jacobian-vector product with `tangents`. Both are tuples of the same structure.

    `strict` makes it an error that an output does not depend on the primals, where its tangent is otherwise zero.
    With `has_aux`, `func` returns `(output, aux)`, and `aux` is a third result.
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: the primals must be a tuple, as in jvp(f, (x,), (t,)), not {type(primals).__name__}")
    run = _Pass("jvp", Level(), func, primals, tangents, has_aux)
    if strict and any(tangent is None for tangent in run.found):
        raise RuntimeError("jvp: an output is independent of the inputs, which strict=True forbids")
    return run.result, run.output_spec.unflatten(run.tangents()), *run.aux


def _refuse_complex(what: str, tensors: Sequence[Tensor]) -> None:
    if any(tensor.is_complex() for tensor in tensors):
        raise RuntimeError(f"jacfwd: the {what} must be real. Use jvp, or view_as_real")


def jacfwd(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Callable[..., Any]:
    """A function that computes the Jacobian of `func` with respect to the arguments `argnums`, by forward mode.

    It has a block for each output and input, of the output's shape followed by the input's. It is quicker than
    `jacrev` where there are fewer inputs than outputs. `randomness` is that of `vmap`. With `has_aux`, `func` returns
    `(output, aux)`, and the new function `(Jacobian, aux)`.
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, primals = of_chosen("jacfwd", functools.partial(func, **kwargs), args, argnums)
        inputs, spec = inexact_leaves("jacfwd", "what is differentiated", primals)
        _refuse_complex("inputs", inputs)
        if not inputs:
            raise RuntimeError("jacfwd: the arguments to differentiate contain no tensor")
        sizes = [input.numel() for input in inputs]
        runs: list[_Pass] = []

        def column(basis: list[Any], batches_tracked: bool) -> list[list[Tensor]]:
            basis[0]._level.batches_functions = randomness == "different"
            basis[0]._level.batches_tracked = batches_tracked
            run = _Pass("jacfwd", Level(), partial, primals, spec.unflatten(basis), has_aux)
            _refuse_complex("outputs", run.outputs)
            runs.append(run)
            return [run.tangents(), [leaf for leaf in tree_flatten(run.aux)[0] if isinstance(leaf, Tensor)]]

        def blocks(columns: Tensor) -> Any:
            parts = zip(columns.movedim(0, -1).split(sizes, -1), inputs, strict=True)
            found = spec.unflatten([part.reshape((*columns.shape[1:], *input.shape)) for part, input in parts])
            return found if isinstance(argnums, tuple) else found[0]

        all_columns, basis = vmap(column, randomness=randomness), _standard_basis(inputs, sizes)
        try:
            columns, copies = all_columns(basis, batches_tracked=True)
        except BatchingError:
            # A `grad` inside has batched its input, so that one backward pass would serve all columns. A function that
            # branches on values, or fills a tensor of its own, needs a shared input, and so a pass for each column.
            columns, copies = all_columns(basis, batches_tracked=False)
        run, aux = runs.pop(), iter(copies)
        found = run.output_spec.unflatten([blocks(own) for own in columns])
        return (found, tree_map_only(Tensor, lambda _: next(aux)[0], run.aux[0])) if has_aux else found

    return jacobian


def _standard_basis(inputs: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
    """For each input, its part of every unit vector."""
    count, start, parts = sum(sizes), 0, []
    for input, size in zip(inputs, sizes, strict=True):
        part = _C.zeros(count, size, dtype=input.dtype, device=input.device)
        part.diagonal(-start).fill_(1)
        parts.append(part.view((count, *input.shape)))
        start += size
    return parts


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that computes the Hessian of `func` with respect to the arguments `argnums`: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(func, argnums), argnums)


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function that computes Jacobian-vector products there without running `func` again.

    It keeps the intermediate values that it needs.
    """
    leaves, spec = inexact_leaves("linearize", "the primals", primals)
    since, is_nested = graph_position(), keeps_graph(leaves)
    with recording():
        # The tangents' graph is linear, so that of its backward pass is a copy that can be run with any tangents.
        seeds = [track(_C.zeros_like(leaf)) for leaf in leaves]
    run = _Pass("linearize", RecordingLevel(), func, primals, spec.unflatten(seeds), False)
    with recording():
        ends = run.tangents()
        places = [place for place, end in enumerate(ends) if end.requires_grad]
        cotangents = [track(_C.zeros_like(ends[place])) for place in places]
        gradients = pull_back([ends[place] for place in places], seeds, cotangents, True)
    is_nested = is_nested or keeps_graph([untrack(gradient, since) for gradient in gradients])
    output_spec, likes = run.output_spec, [(end.shape, end.dtype, end.device) for end in ends]

    def jvp_fn(*tangents: Any) -> Any:
        given = _tangent_leaves("linearize", tangents, seeds, spec)
        for tangent, seed in zip(given, seeds, strict=True):
            if (tangent.dtype, tangent.device) != (seed.dtype, seed.device):
                got = f"{tangent.dtype} on {tangent.device}, and its primal {seed.dtype} on {seed.device}"
                raise RuntimeError(f"linearize: a tangent is {got}")
        create_graph = (is_nested and _C.is_grad_enabled()) or keeps_graph(given)
        found = dict(zip(places, pull_back(gradients, cotangents, given, create_graph) if places else (), strict=True))
        return output_spec.unflatten(
            [
                found[place] if place in found else _C.zeros(shape, dtype=dtype, device=device)
                for place, (shape, dtype, device) in enumerate(likes)
            ]
        )

    return run.result, jvp_fn
