"""Starting a backward pass."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

Tensors = Tensor | Iterable[Tensor]
Gradients = Tensor | Iterable[Tensor | None] | None


def _is_checkpoint_valid() -> bool:
    """Whether a node may start a backward pass of its own, which fills the `.grad` of every leaf below it."""
    return not _C.is_partial_pass()


def _run_pass(outputs: Any, weights: Any, inputs: Any, retain_graph: bool | None, create_graph: bool) -> Any:
    return _C.gradients(outputs, weights, inputs, retain_graph, create_graph)


# The pass of `grad` as an operation, so that `vmap` sees it. It is called only while a transform is active.
gradients = _C.Composed.define(
    "grad", _run_pass, ["outputs", "weights", "inputs", "retain_graph", "create_graph"], [], {"aliases": ["weights"]}
)


def forward_level() -> Any:
    """The innermost level of forward mode that now gives this thread's results tangents, or `None`."""
    return next((mode for mode in reversed(_C.transforms()) if getattr(mode, "gives_tangents", False)), None)


def _accumulate(outputs: list[Tensor], weights: list[Any], inputs: Any, retain_graph: Any, create_graph: bool) -> None:
    if (level := forward_level()) is None:
        return _C.backward(outputs, weights, inputs, retain_graph, create_graph)
    inputs = None if inputs is None else tensor_list(inputs)
    run = partial(_accumulate, outputs, weights, inputs, retain_graph, create_graph)
    level.backward(run, outputs, weights, inputs, create_graph)


def tensor_list(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _one_for_each(gradients: Gradients, outputs: list[Tensor]) -> list[Tensor | None]:
    if gradients is None:
        return [None] * len(outputs)
    return [gradients] if isinstance(gradients, Tensor) else list(gradients)


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Gradients = None,
    inputs: Tensors | None = None,
) -> None:
    """Accumulate the gradients of `tensors` into the `.grad` of `inputs`, or by default of every leaf.

    `grad_tensors` are the gradients with respect to `tensors`, and are needed for any that is not a scalar.
    """
    outputs = tensor_list(tensors)
    weights = _one_for_each(grad_variables if grad_tensors is None else grad_tensors, outputs)
    _accumulate(outputs, weights, inputs, retain_graph, create_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Compute and return the gradients of `outputs` with respect to `inputs`, without changing any `.grad`.

    `grad_outputs` are the gradients with respect to `outputs`. An input that the outputs do not depend on raises an
    error. It gives `None` instead with `allow_unused`, and zeros with `materialize_grads`. With `is_grads_batched`, the
    first dimension of `grad_outputs` and of the results is a batch of separate backward passes.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or unset")
    outputs, inputs = tensor_list(outputs), tensor_list(inputs)
    weights = _one_for_each(grad_outputs, outputs)
    if not inputs:
        raise RuntimeError("grad: inputs cannot be empty")
    run = gradients if _C.transforms() else _C.gradients
    if is_grads_batched:
        rows = zip(*(() if weight is None else weight.unbind() for weight in weights), strict=True)
        passes = [run(outputs, list(row), inputs, True, create_graph) for row in rows]
        if not passes:
            raise RuntimeError("grad: is_grads_batched needs grad_outputs with a first dimension that is not empty")
        columns: Iterable[Any] = zip(*passes, strict=True)
        found = [None if column[0] is None else _C.stack(column) for column in columns]
    else:
        found = run(outputs, weights, inputs, retain_graph, create_graph)
    for place, gradient in enumerate(found):
        if gradient is None and materialize_grads:
            found[place] = _C.zeros_like(inputs[place], requires_grad=create_graph)
        elif gradient is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {place} was not used in the graph; pass allow_unused=True if that is intended"
            )
    return tuple(found)


class _EveryTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """A deprecated way to create a leaf. It returns `data.detach().requires_grad_(requires_grad)`."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable takes a tensor, not {type(data).__name__}")
        return data.detach().requires_grad_(requires_grad)
