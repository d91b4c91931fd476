"""Running examples through a float model, to see what each weight is applied to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from copy import copy, deepcopy
from typing import Any, NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._modes import Mode
from rushlight.autograd import no_grad
from rushlight.nn import Module

# The operations that have an integer kernel: what each is, and its parameters for the input and the weight.
_OPERATIONS = {
    "linear": ("linear", "input", "weight"),
    "addmm": ("product", "mat1", "mat2"),
    "mm": ("product", "input", "mat2"),
    "matmul": ("product", "input", "other"),
    "embedding": ("embedding", "input", "weight"),
    "conv1d": ("convolution", "input", "weight"),
    "conv2d": ("convolution", "input", "weight"),
}


class Use(NamedTuple):
    """One call that took the weight `name`, or a view of it."""

    name: str
    kind: str
    input: Tensor
    is_view: bool
    call: _C.Call


class _Observer(Mode):
    def __init__(self, weights: dict[str, Tensor], see: Callable[[Use], None]) -> None:
        self._names = {id(weight): name for name, weight in weights.items()}
        self._memories = {_C.storage_state(weight)[0]: name for name, weight in weights.items() if not weight.is_meta}
        self._see = see

    def handle(self, call: _C.Call) -> Any:
        operation = call.operation
        if operation.body is not None:
            return call.open()
        arguments = call.arguments
        for target in (call.kwargs.get("out"), *(arguments[name] for name in operation.writes(arguments))):
            for tensor in target if isinstance(target, list | tuple) else (target,):
                is_dense = isinstance(tensor, Tensor) and tensor.layout == _C.strided
                if is_dense and (name := self._memories.get(_C.storage_state(tensor)[0])):
                    raise ValueError(
                        f"the model writes to {name}, so it cannot be quantised: exclude its layer with the filter "
                        "argument"
                    )
        result = call.run()
        if operation.name in _OPERATIONS:
            kind, input, weight = _OPERATIONS[operation.name]
            given = arguments[weight]
            name = self._names.get(id(given)) or self._names.get(id(given._base))
            if name is not None and arguments[input].layout == _C.strided and arguments[input].numel():
                self._see(Use(name, kind, arguments[input], id(given) not in self._names, call))
        return result


def observe(model: Module, weights: Mapping[str, Tensor], examples: Any, see: Callable[[Use], None]) -> None:
    """Runs the examples in eval mode, and shows `see` each use of `weights`.

    They run on a copy, which shares only those weights and may not write to them, so the model stays as it is.
    """
    shared = {name: copy(weight) for name, weight in weights.items()}
    twin = deepcopy(model, {id(weights[name]): alias for name, alias in shared.items()}).eval()
    batches = [examples] if isinstance(examples, Tensor | Mapping) else examples
    if not isinstance(batches, Iterable) or isinstance(batches, str):
        raise TypeError(f"examples must be a tensor, or a list or another iterable of inputs, not {examples!r}")
    count = 0
    for count, batch in enumerate(batches, 1):
        args = () if isinstance(batch, Mapping) else tuple(batch) if isinstance(batch, tuple | list) else (batch,)
        try:
            with no_grad(), _Observer(shared, see):
                twin(*args, **batch if isinstance(batch, Mapping) else {})
        except Exception as error:
            error.add_note(
                f"This happened in example {count}. Each example must hold the model's arguments, and no labels."
            )
            raise
    if not count:
        raise ValueError("examples is empty")
