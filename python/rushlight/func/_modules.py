"""Calling a module with other weights than its own."""

from collections.abc import Mapping, Sequence
from typing import Any

from rushlight._C import Tensor
from rushlight.nn.modules.module import Module


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)` with these tensors in the places of the named parameters and buffers.

    With `tie_weights`, a tensor stands in under all of a tied weight's names. With `strict`, the names must be exactly
    the module's. The module is changed while it runs, so no other thread may use it.
    """
    tables = parameter_and_buffer_dicts
    tables = [tables] if isinstance(tables, Mapping) else tables
    given = {name: tensor for table in tables for name, tensor in table.items()}
    if len(given) < sum(map(len, tables)):
        raise ValueError("functional_call: a name is in more than one of the dictionaries")
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if tie_weights:
        stand_ins: dict[int, Tensor] = {}
        for name in given.keys() & own.keys():
            if stand_ins.setdefault(id(own[name]), given[name]) is not given[name]:
                raise ValueError(f"functional_call: {name} is tied to a weight that was given another tensor")
        given |= {name: stand_ins[id(tensor)] for name, tensor in own.items() if id(tensor) in stand_ins}
    if strict and given.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - given.keys()), sorted(given.keys() - own.keys())
        raise RuntimeError(f"functional_call: missing keys {missing}, and unexpected keys {unexpected}")
    replaced = []
    try:
        for path, tensor in given.items():
            owner, name = module._owner_and_name(path)
            places: tuple[dict[str, Any], ...] = (owner._parameters, owner._buffers, vars(owner))
            if (table := next((place for place in places if name in place), None)) is None:
                continue
            replaced.append((table, name, table[name]))
            table[name] = tensor
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for table, name, tensor in reversed(replaced):
            table[name] = tensor
