"""Records a call of an operator as one node, whose derivative is a registered function."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rushlight._library.schema import Schema
from rushlight._ops._nested import tensors_in
from rushlight.autograd import Function

Callback = Callable[..., Any]
# For each value its length if it is a list with tensors, which a `Function` must get one by one.
Lengths = list[int | None]


def _flattened(values: Sequence[Any]) -> tuple[list[Any], Lengths]:
    lengths = [len(own) if isinstance(own, list) and [*tensors_in(own)] else None for own in values]
    pairs = zip(values, lengths, strict=True)
    return [item for value, length in pairs for item in ([value] if length is None else value)], lengths


def _nested(items: Iterable[Any], lengths: Lengths) -> list[Any]:
    rest = iter(items)
    return [next(rest) if length is None else [next(rest) for _ in range(length)] for length in lengths]


def _one_for_each_input(answer: Any, lengths: Lengths, schema: Schema) -> list[Any]:
    given = list(answer) if isinstance(answer, tuple) else [answer]
    # Parameters with defaults at the end may be left out.
    needed = sum(not own.has_default for own in schema.arguments[: schema.positional])
    if len(given) < needed or any(extra is not None for extra in given[len(lengths) :]):
        raise RuntimeError(f"the backward of {schema.full_name} returned {len(given)} gradients, not {needed}")
    items = []
    for gradient, length in zip(given + [None] * len(lengths), lengths, strict=False):
        if length is None or gradient is None:
            items += [gradient] * (length or 1)
        elif isinstance(gradient, list | tuple) and len(gradient) == length:
            items += gradient
        else:
            raise RuntimeError(f"the backward of {schema.full_name} must return a list for a list of {length} tensors")
    return items


def recording(schema: Schema, backward: Callback, setup_context: Callback | None) -> Callback:
    """A function of a kernel and the bound arguments, which runs the one on the others and records `backward`."""
    is_single = len(schema.returns) == 1

    def forward(ctx: Any, kernel: Callback, values: list[Any], shape: list[Lengths], *_inputs: Any) -> Any:
        args, kwargs = schema.split(values)
        result = kernel(values)
        ctx._shape, ctx._flat_needs = shape, ctx.needs_input_grad[3:]
        ctx.needs_input_grad = tuple(_nested(ctx._flat_needs, shape[0]))
        if setup_context is not None and kwargs:
            setup_context(ctx=ctx, inputs=args, keyword_only_inputs=kwargs, output=result)
        elif setup_context is not None:
            setup_context(ctx, args, result)
        outputs, lengths = _flattened([result] if is_single else result or ())
        shape.append(lengths)
        # The history of what was overwritten no longer describes it.
        written = tensors_in(value for own, value in zip(schema.arguments, values, strict=True) if own.is_write)
        if stale := [tensor for tensor in written if tensor.grad_fn is not None]:
            ctx.mark_dirty(*stale)
        return *outputs, *stale

    def differentiate(ctx: Any, *gradients: Any) -> Any:
        inputs, outputs = ctx._shape
        return None, None, None, *_one_for_each_input(backward(ctx, *_nested(gradients, outputs)), inputs, schema)

    members = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    function: Any = type(schema.full_name.replace("::", "_").replace(".", "_"), (Function,), members)

    def record(kernel: Callback, values: list[Any]) -> Any:
        inputs, lengths = _flattened(values[: schema.positional])
        shape = [lengths]
        outputs = function.apply(kernel, values, shape, *inputs)
        results = _nested(outputs, shape[1])
        return results[0] if is_single else tuple(results) or None

    return record
