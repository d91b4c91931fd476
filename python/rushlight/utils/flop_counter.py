"""Counts the floating-point operations of matrix multiplications, convolutions, attention and recurrent layers."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, Self
from weakref import WeakKeyDictionary

from rushlight import _C
from rushlight._ops._modes import Mode
from rushlight._support import missing as _missing
from rushlight.nn.modules.module import Module, register_module_forward_hook, register_module_forward_pre_hook
from rushlight.utils._pytree import tree_map_only

__all__ = ["FlopCounterMode"]

_GLOBAL = "Global"


def _count(event: _C.WatchEvent) -> tuple[str, int]:
    """PyTorch's name for a launch, and its FLOPs. The primitives' descriptions explain the shapes."""
    inputs, outputs = ([shape or [0] for shape in shapes] for shapes in (event.inputs, event.outputs))
    convolution = "aten.convolution" if event.within is None else "aten.convolution_backward"
    match event.name:
        case "MatMul":
            is_batched, adds = len(outputs[0]) > 2, event.inputs[2] is not None
            name = ("baddbmm" if adds else "bmm") if is_batched else ("addmm" if adds else "mm")
            return f"aten.{name}", 2 * prod(outputs[0]) * inputs[0][-1]
        case "Conv":
            return convolution, 2 * prod(outputs[0]) * prod(inputs[1][1:])
        case "ConvInputGrad":
            return convolution, 2 * prod(inputs[0]) * prod(inputs[1][1:])
        case "ConvWeightGrad":
            return convolution, 2 * prod(inputs[0]) * prod(outputs[0][1:])
        case "Attention":
            query, key, value = inputs[:3]
            return "aten.scaled_dot_product_attention", 2 * prod(query[:3]) * key[2] * (key[3] + value[3])
        case "AttentionBackward":
            # It computes the scores again, and then two gradients for each of the two products.
            query, key, value = inputs[1:4]
            scores = prod(query[:3]) * key[2]
            return "aten.scaled_dot_product_attention_backward", 2 * scores * (3 * key[3] + 2 * value[3])
        case "Recurrent":
            return "aten.addmm", 2 * inputs[0][0] * (prod(inputs[1]) + prod(inputs[5]))
        case "RecurrentBackward":
            return "aten.mm", 2 * outputs[0][0] * (prod(inputs[3]) + prod(outputs[4]) + prod(outputs[5]))
    return "", 0


class FlopCounterMode(Mode):
    """Counts the FLOPs that this thread computes in the `with` block, forward and backward, in all and by module.

    A multiply-add is two. It works on any device, so a model on `meta` is counted without being computed.

    With `display`, leaving the block prints `get_table(depth)`. Modules are found as they are called, and named after
    the class of the outermost one, or of one among `mods`. `custom_mapping` gives operations formulas of your own: each
    takes the call's arguments with shapes in place of tensors, and `out_shape`.
    """

    def __init__(
        self,
        mods: Module | Sequence[Module] | None = None,
        depth: int = 2,
        display: bool = True,
        custom_mapping: Mapping[Callable[..., Any], Callable[..., int]] | None = None,
    ) -> None:
        self.depth, self.display = depth, display
        self.flop_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._formulas = dict(custom_mapping or {})
        operations = {id(record.function) for record in _C.operations()}
        if unknown := [own for own in self._formulas if id(own) not in operations]:
            raise ValueError(f"custom_mapping takes operations such as torch.mm as its keys, not {unknown[0]!r}")
        self._names: WeakKeyDictionary[Module, str] = WeakKeyDictionary()
        for module in [mods] if isinstance(mods, Module) else mods or ():
            self._name(module)
        self._is_on = False

    def __enter__(self) -> Self:
        if self._is_on:
            raise RuntimeError("this FlopCounterMode is already in use")
        self.flop_counts.clear()
        self._thread, self._watch = threading.get_ident(), _C.Watch()
        # The modules that are being called. From each node number in `_starts` on, they were those in `_scopes`.
        self._stack: list[tuple[Module, str]] = []
        self._starts, self._scopes = [0], [list[str]()]
        self._hooks = [
            register_module_forward_pre_hook(self._enter_module),
            register_module_forward_hook(self._leave_module, always_call=True),
        ]
        self._is_on = True
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._collect()
        self._is_on = False
        self._watch.stop()
        for hook in self._hooks:
            hook.remove()
        if self.display and error[0] is None:
            print(self.get_table())

    def _name(self, module: Module) -> str:
        if module not in self._names:
            for name, part in module.named_modules(prefix=type(module).__name__):
                self._names.setdefault(part, name)
        return self._names[module]

    def _enter_module(self, module: Module, _: Any) -> None:
        if threading.get_ident() == self._thread:
            self._set_stack([*self._stack, (module, self._name(module))])

    def _leave_module(self, module: Module, *_: Any) -> None:
        if threading.get_ident() == self._thread and self._stack and self._stack[-1][0] is module:
            self._set_stack(self._stack[:-1])

    def _set_stack(self, stack: list[tuple[Module, str]]) -> None:
        self._collect()
        self._stack = stack
        self._starts.append(_C.Watch.next_node())
        self._scopes.append([name for _, name in stack])

    def handle(self, call: _C.Call) -> Any:
        """Runs a call, and counts the primitives that it launches, unless `custom_mapping` has a formula for it."""
        self._collect()
        formula = self._formulas.get(call.operation.function)
        if formula is None:
            return call.open()
        result = call.run()
        self._watch.take()
        args, kwargs, shapes = tree_map_only(_C.Tensor, lambda own: own.shape, (call.args, call.kwargs, result))
        self._add(f"aten.{call.operation.name}", formula(*args, **kwargs, out_shape=shapes), None)
        return result

    def _collect(self) -> None:
        if self._is_on:
            for event in self._watch.take():
                self._add(*_count(event), event.within)

    def _add(self, operation: str, flops: int, node: int | None) -> None:
        """A backward node's work counts for the modules that made the node."""
        if flops:
            makers = [] if node is None else self._scopes[bisect_right(self._starts, node) - 1]
            for name in dict.fromkeys((_GLOBAL, *makers, *self._scopes[-1])):
                self.flop_counts[name][operation] += flops

    def get_total_flops(self) -> int:
        """The sum of everything that was counted."""
        return sum(self.get_flop_counts().get(_GLOBAL, {}).values())

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """For `"Global"` and each module's dotted name, the FLOPs of each kind of operation, such as `"aten.mm"`."""
        self._collect()
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        """The counts as text, down to modules whose names have `depth` parts."""
        counts, total = self.get_flop_counts(), self.get_total_flops()
        depth = self.depth if depth is None else depth
        names = sorted(name for name in counts if name != _GLOBAL and (depth is None or name.count(".") < depth))
        if not any(counts[name] == counts[_GLOBAL] for name in names):
            names.insert(0, _GLOBAL)
        power = min(max(len(str(total)) - 2, 0) // 3, 4)
        rows = [("Module", "FLOP", "% Total")]
        for name in names:
            indent, own = " " * (name.count(".") + (names[0] == _GLOBAL != name)), counts.get(name, {})
            for label, flops in [(name, sum(own.values())), *((f" - {kind}", flops) for kind, flops in own.items())]:
                amount = f"{flops / 1000**power:.3f}{' KMBT'[power]}".rstrip()
                rows.append((indent + label, amount, f"{flops / max(total, 1):.2%}"))
        left, middle, right = (max(len(row[column]) for row in rows) for column in range(3))
        rows.insert(1, ("-" * left, "-" * middle, "-" * right))
        return "\n".join(f"{label:{left}}  {amount:>{middle}}  {share:>{right}}" for label, amount, share in rows)


_missing.explain_missing_names(__name__)
