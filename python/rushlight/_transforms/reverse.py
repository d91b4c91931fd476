"""Reverse mode as four operations, so that the other transforms can see it and give it rules.

Autograd records what reaches the kernels, beneath all modes, and one graph serves every level of nesting.
"""

from collections.abc import Sequence

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._define import operation
from rushlight.autograd import enable_grad

_START = "TrackBackward"


@operation(aliases="input", node=_START)
def _start(input: Tensor) -> Tensor:
    return input.detach().requires_grad_().view_as(input)


@operation(aliases="input")
def track(input: Tensor) -> Tensor:
    """A fresh differentiable alias. It continues the input's history, if there is one and gradients are on."""
    has_history = input.requires_grad and _C.is_grad_enabled()
    with enable_grad():
        return input.view_as(input) if has_history else _start(input)


@operation(aliases="cotangents", autocast="off")
def pull_back(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], cotangents: Sequence[Tensor], create_graph: bool
) -> list[Tensor]:
    """The cotangents times the Jacobian, with zeros for an input that is not used. The graph is kept."""
    live = [place for place, output in enumerate(outputs) if output.requires_grad]
    found: Sequence[Tensor | None] = [None] * len(inputs)
    if live:
        ends, weights = [outputs[place] for place in live], [cotangents[place] for place in live]
        found = _C.gradients(ends, weights, list(inputs), True, create_graph)
    return [_C.zeros_like(input) if own is None else own for own, input in zip(found, inputs, strict=True)]


def graph_position() -> int:
    """The current position in the autograd graph, for `needs_graph` and `untrack`."""
    return _C.Watch.next_node()


@operation()
def needs_graph(tensors: Sequence[Tensor], since: int) -> bool:
    """Whether a gradient of these could be asked for, other than for what has been tracked `since` a position."""
    return any(
        tensor.requires_grad and (tensor.grad_fn is None or tensor.grad_fn._reaches_before(since, _START))
        for tensor in tensors
    )


@operation(aliases="input")
def untrack(input: Tensor, since: int) -> Tensor:
    """The input, detached if its history serves only what was tracked `since` a position, or if gradients are off.

    Unlike `detach` it hides no derivative from anyone, so forward mode must carry tangents through it.
    """
    return input if _C.is_grad_enabled() and needs_graph([input], since) else input.detach()
