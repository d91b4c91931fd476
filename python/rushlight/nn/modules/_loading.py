"""Loading a `state_dict` into a tree of modules, wholly or not at all."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.frames import warn
from rushlight.autograd import no_grad
from rushlight.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from rushlight.nn.modules.module import Module

EXTRA_STATE = "_extra_state"
# Keys of a module's `local_metadata`, the one argument that reaches through an overridden `_load_from_state_dict`.
ASSIGN = "assign_to_params_buffers"
CHECK_ONLY = "check_only"
# The child under which a model that PyTorch has compiled keeps the original.
_COMPILED = "_orig_mod"


class _IncompatibleKeys(NamedTuple):
    """The keys that the model has and the dictionary lacks, and the other way round."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __str__(self) -> str:
        if self.missing_keys or self.unexpected_keys:
            return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"
        return "<All keys matched successfully>"

    def __repr__(self) -> str:
        return str(self)


def _is_expanded(tensor: Tensor) -> bool:
    return tensor.layout == _C.strided and any(
        n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


def _overwrite(target: Tensor, source: Tensor) -> None:
    with no_grad():
        if target.layout != _C.strided:  # its number of entries may change, so it takes new storage
            target.data = source.to(target, copy=True)
        else:
            target.copy_(source)


def load_tensor(module: Module, name: str, source: Any, metadata: Mapping[str, Any]) -> str | None:
    """Load one parameter or buffer, or say why `source` does not fit it."""
    target: Any = module._parameters[name] if name in module._parameters else module._buffers[name]
    if not isinstance(source, Tensor):
        return f"it is a {type(source).__name__}, not a tensor"
    if is_lazy(target):
        if is_lazy(source) or source.shape == (0,) or metadata.get(CHECK_ONLY):  # it was saved lazy too
            return None
        target.materialize(source.shape)
    if target.dim() == 0 and source.shape == (1,):  # old checkpoints had no 0-dim tensors
        source = source[0]
    if source.shape != target.shape:
        return (
            f"size mismatch: the state_dict has shape {list(source.shape)}, but the model has shape "
            f"{list(target.shape)}"
        )
    if not metadata.get(ASSIGN):
        if source.layout != target.layout:
            return f"the state_dict has layout {source.layout}, but the model has layout {target.layout}"
        if source.is_meta and not target.is_meta:
            return "it is on the meta device, so it has no values to copy"
        if _is_expanded(target):
            return "the model's tensor is an expanded tensor, whose elements share memory"
        if not metadata.get(CHECK_ONLY):
            if target.is_meta and not source.is_meta:
                warn(f"{name} is on the meta device, so copying into it has no effect: pass assign=True")
            _overwrite(target, source)
    elif target.requires_grad and not (source.is_floating_point() or source.is_complex()):
        return f"a tensor of {source.dtype} cannot replace one that requires a gradient"
    elif not metadata.get(CHECK_ONLY):
        if isinstance(target, Parameter):
            source = (source if isinstance(source, Parameter) else Parameter(source, False)).requires_grad_(
                target.requires_grad
            )
        setattr(module, name, source)
    return None


def without_compiled_prefix(root: Module, state: Mapping[str, Any]) -> Mapping[str, Any]:
    """`state` with each `_orig_mod` taken out of its keys, since `compile` makes no wrapper of that name here."""
    if not any(_COMPILED in key for key in state) or any(_COMPILED in module._modules for module in root.modules()):
        return state

    def shortened(key: str) -> str:
        return ".".join(part for part in key.split(".") if part != _COMPILED)

    renamed: Any = OrderedDict()
    for key, value in state.items():
        short = shortened(key)
        renamed[key if short in state or short in renamed else short] = value  # a second candidate stays unexpected
    # A child's entry comes after its wrapper's, and so replaces it.
    renamed._metadata = {shortened(key): value for key, value in (getattr(state, "_metadata", None) or {}).items()}
    return renamed


def _parts_for_children(module: Module, prefix: str, state: Mapping[str, Any]) -> list[tuple[Module, str, Any]]:
    """Each child with its prefix and its entries, found in one pass over the keys."""
    groups: dict[str, list[str]] = {}
    for key in state if module._modules else ():
        groups.setdefault(key[len(prefix) :].partition(".")[0], []).append(key)
    parts = []
    for name, child in module._modules.items():
        if child is not None:
            start, keys = f"{prefix}{name}.", groups.get(name.partition(".")[0], ())
            parts.append((child, start, OrderedDict((key, state[key]) for key in keys if key.startswith(start))))
    return parts


def load_tree(root: Module, state: Mapping[str, Any], strict: bool, options: dict[str, bool]) -> _IncompatibleKeys:
    """Offer each module its part of `state`, and raise one error that lists everything that did not fit."""
    metadata = getattr(state, "_metadata", None) or {}
    keys, errors = _IncompatibleKeys([], []), list[str]()
    # Each part is a copy, since hooks edit it.
    pending: list[tuple[Module, str, Any]] = [(root, "", OrderedDict(state))]
    pending[0][2]._metadata = metadata
    while pending:
        module, prefix, part = pending.pop()
        if part is None:
            for hook in list(module._load_state_dict_post_hooks.values()):
                hook(module, keys)
            continue
        module._load_from_state_dict(part, prefix, {**metadata.get(prefix[:-1], {}), **options}, True, *keys, errors)
        pending += [(module, prefix, None), *reversed(_parts_for_children(module, prefix, part))]
    if strict:
        for kind, names in zip(("Missing", "Unexpected"), keys, strict=True):
            errors += [f"{kind} keys: {', '.join(map(repr, names))}"] if names else []
    if errors:
        raise RuntimeError(
            "\n  ".join([f"The state_dict does not fit {type(root).__name__}, which is unchanged:", *errors])
        )
    return keys


@contextmanager
def restored_on_failure(root: Module) -> Iterator[None]:
    """Put every parameter and buffer back, with its values, if the block raises."""
    tables: list[Any] = [
        (table, dict(table)) for module in root.modules() for table in (module._parameters, module._buffers)
    ]
    values = [
        (tensor, tensor.detach().clone()) for tensor in (*root.parameters(), *root.buffers()) if not is_lazy(tensor)
    ]
    try:
        yield
    except BaseException:
        for table, members in tables:
            table.clear()
            table.update(members)
        for tensor, value in values:
            if (tensor.shape, tensor.dtype) == (value.shape, value.dtype) and not _is_expanded(tensor):
                _overwrite(tensor, value)
            else:
                tensor.data = value
        raise
