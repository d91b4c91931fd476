"""Modules as functions of their weights."""

from collections.abc import Mapping, Sequence
from typing import Any

from rushlight._C import Tensor, stack
from rushlight.nn.modules.batchnorm import _BatchNorm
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
    """Calls `module(*args, **kwargs)` with these tensors in place of the named parameters and buffers.

    With `tie_weights`, a tensor replaces a tied weight under all its names. With `strict`, the names must be exactly
    the module's. The module is modified during the call, so no other thread may use it.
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
                raise ValueError(f"functional_call: {name} is tied to a weight that was given a different tensor")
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


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of models with the same structure, stacked by name for use with `vmap`."""
    if len(models) == 0:
        raise RuntimeError("stack_module_state: it needs at least one model")
    if any(type(model) is not type(models[0]) or model.training != models[0].training for model in models):
        raise RuntimeError(
            "stack_module_state: the models must have the same class and the same mode, training or eval"
        )
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


def _stacked(tables: list[Any]) -> dict[str, Tensor]:
    if any(table.keys() != tables[0].keys() for table in tables):
        raise RuntimeError("stack_module_state: the models must have parameters and buffers of the same names")
    stacked = {}
    for name, first in tables[0].items():
        if any(table[name].requires_grad != first.requires_grad for table in tables):
            raise RuntimeError(f"stack_module_state: {name} must require grad in all the models or in none")
        stacked[name] = stack([table[name].detach() for table in tables]).requires_grad_(first.requires_grad)
    return stacked


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Removes the running statistics, which `vmap` cannot update, from each batch norm. Returns `root`."""
    for module in root.modules():
        if isinstance(module, _BatchNorm) and module.track_running_stats:
            module.track_running_stats = False
            for name in ("running_mean", "running_var", "num_batches_tracked"):
                setattr(module, name, None)
    return root
