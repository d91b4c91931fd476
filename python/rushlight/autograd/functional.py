"""Derivatives of a function at a point. Inputs and outputs are tensors or tuples of them.

`create_graph` makes the results differentiable. `strict` makes it an error that an output does not depend on an input,
where the derivative is otherwise zero. `vectorize` computes all rows of a Jacobian in one backward pass, as
`func.jacrev` does. The strategy `"forward-mode"` computes all its columns in one forward pass, as `func.jacfwd` does.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd._passes import grad
from rushlight.autograd.grad_mode import enable_grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Tensors = Tensor | tuple[Tensor, ...]
_Function = Callable[..., Any]


def _several(value: Any, what: str) -> tuple[Tensor, ...]:
    values = value if isinstance(value, tuple) else (value,)
    for each in values:
        if not isinstance(each, Tensor):
            raise TypeError(f"{what} must be a tensor or a tuple of tensors, and a {type(each).__name__} is neither")
    return values


def _like(pattern: object, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(pattern, tuple) else values[0]


class _Call:
    """A function's value at a point, with the graph between them. It needs gradients on."""

    def __init__(
        self, func: _Function, inputs: _Tensors, create_graph: bool, strict: bool, vectorize: bool = False
    ) -> None:
        if vectorize and strict:
            raise RuntimeError("strict=True and vectorize=True cannot be combined")
        self.create_graph, self.strict = create_graph, strict
        # Each gets a node of its own, so that one tensor may be given twice.
        self.inputs = tuple(
            x.clone() if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in _several(inputs, "the inputs")
        )
        self.tape: Any = nullcontext()
        if vectorize:
            from rushlight._transforms.tape import Tape

            self.tape = Tape(self.inputs)
        with self.tape:
            self.result = func(*self.inputs)
        self.outputs = _several(self.result, "the function's result")

    def value(self) -> Any:
        return _like(self.result, [y if self.create_graph else y.detach() for y in self.outputs])

    def pull_back(
        self, ends: Sequence[Tensor], starts: Sequence[Tensor], weights: Sequence[Tensor], keep_graph: bool = False
    ) -> list[Tensor]:
        live = [place for place, end in enumerate(ends) if end.requires_grad]
        found: Sequence[Tensor | None] = [None] * len(starts)
        if live:
            chosen, their_weights = [ends[place] for place in live], [weights[place] for place in live]
            found = grad(chosen, starts, their_weights, True, keep_graph or self.create_graph, allow_unused=True)
        if self.strict and (len(live) < len(ends) or any(each is None for each in found)):
            raise RuntimeError("an output is independent of an input, which strict=True forbids")
        return [_C.zeros_like(start) if each is None else each for each, start in zip(found, starts, strict=True)]


def _vectors(v: _Tensors | None, likes: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if v is None:
        if len(likes) != 1 or likes[0].numel() != 1:
            raise RuntimeError("v can be omitted only if it would have exactly one element")
        return (_C.ones_like(likes[0]),)
    vectors = _several(v, "v")
    given, wanted = ([list(each.shape) for each in side] for side in (vectors, likes))
    if given != wanted:
        raise RuntimeError(f"v must have the shapes {wanted}, not {given}")
    return vectors


def _gradient(call: _Call) -> list[Tensor]:
    if isinstance(call.result, tuple) or call.result.numel() != 1:
        raise RuntimeError("the function must return one tensor with one element")
    return call.pull_back(call.outputs, call.inputs, [_C.ones_like(call.result)], keep_graph=True)


def _push_forward(call: _Call, ends: Sequence[Tensor], v: _Tensors | None) -> list[Tensor]:
    """`u J` is linear in `u`, so its own backward pass gives `J v`."""
    weights = [_C.zeros_like(end, requires_grad=end.is_floating_point() or end.is_complex()) for end in ends]
    pulled = call.pull_back(ends, call.inputs, weights, keep_graph=True)
    return call.pull_back(pulled, weights, _vectors(v, call.inputs))


def _all_blocks(call: _Call, ends: Sequence[Tensor], vectorize: bool) -> list[list[Tensor]]:
    if not vectorize:
        return [_blocks(call, end) for end in ends]
    from rushlight._transforms.jacobian import jacobian_blocks

    return jacobian_blocks(call.tape, ends, call.create_graph)


def _is_forward(strategy: str, strict: bool) -> bool:
    if strategy not in ("forward-mode", "reverse-mode"):
        raise ValueError(f"the strategy must be 'forward-mode' or 'reverse-mode', not {strategy!r}")
    if strict and strategy == "forward-mode":
        raise RuntimeError("strict=True and the strategy 'forward-mode' cannot be combined")
    return strategy == "forward-mode"


def _forward_jacobian(func: _Function, inputs: _Tensors, create_graph: bool) -> Any:
    from rushlight.func import jacfwd

    def checked(*given: Tensor) -> Any:
        _several(result := func(*given), "the function's result")
        return result

    def detached(blocks: Any) -> Any:
        return blocks.detach() if isinstance(blocks, Tensor) else tuple(map(detached, blocks))

    points = [x if create_graph else x.detach() for x in _several(inputs, "the inputs")]
    found = jacfwd(checked, _like(inputs, range(len(points))), randomness="same")(*points)
    return found if create_graph else detached(found)


def _blocks(call: _Call, end: Tensor) -> list[Tensor]:
    """The derivative of one tensor with respect to each input."""
    flat = end.reshape(-1)
    rows = [call.pull_back([element], call.inputs, [_C.ones_like(element)]) for element in flat.unbind()]
    return [
        (_C.stack([row[place] for row in rows]) if rows else x.new_zeros(0)).view((*end.shape, *x.shape))
        for place, x in enumerate(call.inputs)
    ]


@enable_grad()
def vjp(
    func: _Function, inputs: _Tensors, v: _Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's output, and the vector-Jacobian product with `v`."""
    call = _Call(func, inputs, create_graph, strict)
    return call.value(), _like(inputs, call.pull_back(call.outputs, call.inputs, _vectors(v, call.outputs)))


@enable_grad()
def jvp(
    func: _Function, inputs: _Tensors, v: _Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's output, and the Jacobian-vector product with `v`."""
    call = _Call(func, inputs, create_graph, strict)
    return call.value(), _like(call.result, _push_forward(call, call.outputs, v))


@enable_grad()
def jacobian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian: for each output and each input, a tensor with the output's shape followed by the input's."""
    if _is_forward(strategy, strict):
        return _forward_jacobian(func, inputs, create_graph)
    call = _Call(func, inputs, create_graph, strict, vectorize)
    return _like(call.result, [_like(inputs, row) for row in _all_blocks(call, call.outputs, vectorize)])


@enable_grad()
def hessian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The Hessian of a scalar function, with a block for each pair of inputs."""
    if _is_forward(outer_jacobian_strategy, strict):

        def gradient(*given: Tensor) -> Any:
            from rushlight._transforms.reverse import track

            return _like(inputs, _gradient(_Call(func, tuple(map(track, given)), True, False)))

        return _forward_jacobian(gradient, inputs, create_graph)
    call = _Call(func, inputs, create_graph, strict, vectorize)
    with call.tape:
        slopes = _gradient(call)
    return _like(inputs, [_like(inputs, row) for row in _all_blocks(call, slopes, vectorize)])


@enable_grad()
def vhp(
    func: _Function, inputs: _Tensors, v: _Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar function's output, and the vector-Hessian product with `v`."""
    call = _Call(func, inputs, create_graph, strict)
    return call.value(), _like(inputs, call.pull_back(_gradient(call), call.inputs, _vectors(v, call.inputs)))


def hvp(
    func: _Function, inputs: _Tensors, v: _Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar function's output, and the Hessian-vector product with `v`. By symmetry it equals `vhp`."""
    return vhp(func, inputs, v, create_graph, strict)
