"""The tangents of one level, kept right for all the aliases of a tensor.

A base has the tangent, and a view gets its own by repeating on that the operations that made it. A tangent that has
been handed out is never written to: a write to a whole base replaces it, and writes to parts go to a private buffer,
of which readers get copies. So a loop that fills a tensor takes linear time, and no saved tangent goes stale.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd.grad_mode import enable_grad, set_grad_enabled
from rushlight.memory._scope import disown

# Makes a view's tangent from its parent's.
Step = Callable[[Any], Any]


class _Base:
    """What a tensor and its views share."""

    __slots__ = ("is_buffer", "layout", "replacements", "tangent", "writes")

    def __init__(self, tangent: Tensor | None) -> None:
        self.tangent, self.is_buffer = tangent, False
        self.replacements = self.writes = 0
        self.layout: _Layout | None = None

    def replace(self, tangent: Tensor | None, is_buffer: bool) -> None:
        disown(tangent)
        self.tangent, self.is_buffer = tangent, is_buffer
        self.replacements += 1
        self.writes += 1

    def move_to_buffer(self, sources: Sequence[Tensor]) -> None:
        assert self.layout is not None
        old = [] if self.tangent is None else [self.tangent]
        with enable_grad():
            buffer = self.layout.zeros([*sources, *old])
            self.replace(buffer.copy_(old[0]) if old else buffer, True)


class _Layout:
    """Where a base's elements lie. Every view of the base is also a view of a buffer that lies in the same way."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.strides, self.offset = tensor.shape, tensor.stride(), tensor.storage_offset()
        self.dtype, self.device = tensor.dtype, tensor.device

    def zeros(self, sources: Sequence[Tensor]) -> Tensor:
        """Under `vmap`, it is batched wherever one of `sources` is."""
        zero: Any = sum(_C.zeros_like(own, dtype=self.dtype, device=self.device).sum() for own in sources)
        order = sorted(range(len(self.shape)), key=lambda dim: -self.strides[dim])
        span, has_gaps, overlaps = 1, False, False
        for dim in reversed(order):
            if self.shape[dim] > 1:
                has_gaps, overlaps = has_gaps or self.strides[dim] > span, overlaps or self.strides[dim] < span
                span += (self.shape[dim] - 1) * self.strides[dim]
        if has_gaps and not overlaps and 0 not in self.shape:
            return zero.expand(span).clone().as_strided(self.shape, self.strides)
        dense: Tensor = zero.expand([self.shape[dim] for dim in order]).clone(memory_format=_C.contiguous_format)
        return dense.permute([order.index(dim) for dim in range(len(order))])

    def window(self, view: Tensor) -> Step:
        """The step from a buffer to any view of the same memory."""
        shape, strides, offset = view.shape, view.stride(), view.storage_offset()
        is_complex, has_complex_base = view.is_complex(), self.dtype.is_complex
        if is_complex and not has_complex_base:
            shape, strides, offset = (*shape, 2), (*(2 * stride for stride in strides), 1), 2 * offset  # type: ignore[assignment]
        is_of_parts = has_complex_base and not is_complex
        offset -= self.offset * (2 if is_of_parts else 1)

        def step(buffer: Tensor) -> Tensor:
            buffer = _C.view_as_real(buffer) if is_of_parts else buffer
            found = buffer.as_strided(shape, strides, buffer.storage_offset() + offset)
            return _C.view_as_complex(found) if is_complex and not has_complex_base else found

        return step


class Alias:
    """One tensor's way to its tangent. It outlives the tensor while a view needs it."""

    __slots__ = ("base", "copied_at", "copy", "follows_graph", "needs_buffer", "parent", "step", "view", "viewed_at")

    def __init__(self, base: _Base, parent: Alias | None = None, step: Step | None = None) -> None:
        self.base, self.parent, self.step = base, parent, step
        self.needs_buffer: bool = parent is not None and parent.needs_buffer
        # False for a view that was made under `no_grad`.
        self.follows_graph: bool = parent is None or parent.follows_graph
        self.view: Any = None
        self.copy: Any = None
        self.viewed_at = self.copied_at = -1

    def child(self, step: Step) -> Alias:
        """The alias of a view that is being made."""
        child = Alias(self.base, self, step)
        child.follows_graph &= _C.is_grad_enabled()
        return child

    def true_view(self) -> Any:
        """This tensor's part of the base's tangent, with no copy."""
        stale, alias, now = [], self, self.base.replacements
        while alias.parent is not None and alias.viewed_at != now:
            stale.append(alias)
            alias = alias.parent
        view = self.base.tangent if alias.parent is None else alias.view
        if stale:
            with enable_grad():
                for alias in reversed(stale):
                    assert alias.step is not None
                    view = alias.view = alias.step(view)
                    alias.viewed_at = now
                    disown(view)
        return view

    def read(self) -> Tensor | None:
        base = self.base
        if base.tangent is None or (self.parent is None and not base.is_buffer):
            return base.tangent
        if self.needs_buffer and not base.is_buffer:
            base.move_to_buffer([])
        if self.follows_graph and not base.is_buffer:
            return self.true_view()
        if self.copied_at != base.writes:
            view = self.true_view()
            with set_grad_enabled(self.follows_graph):
                self.copy, self.copied_at = view.clone(), base.writes
            disown(self.copy)
        return self.copy


class _Key(weakref.ref[Tensor]):
    __slots__ = ("alias", "number")

    alias: Alias
    number: int


class Tangents:
    """Tensors are known by their Python objects, and are not kept alive."""

    def __init__(self) -> None:
        keys: dict[int, _Key] = {}
        self._keys, self._forget = keys, lambda key: keys.pop(key.number, None)

    def clear(self) -> None:
        self._keys.clear()

    def _find(self, tensor: Tensor) -> Alias | None:
        key = self._keys.get(id(tensor))
        if key is not None:
            return key.alias
        # It may be a view from before the level began.
        base = tensor._base
        return self._adopt(tensor, base) if base is not None and id(base) in self._keys else None

    def _adopt(self, view: Tensor, base: Tensor) -> Alias:
        return self.put(view, self.window(base, view))

    def put(self, tensor: Tensor, alias: Alias) -> Alias:
        key = _Key(tensor, self._forget)
        key.alias, key.number = alias, id(tensor)
        self._keys[key.number] = key
        return alias

    def alias(self, tensor: Tensor) -> Alias:
        """The alias of a tensor that is about to be viewed or written to."""
        alias = self._find(tensor)
        if alias is None:
            base = tensor._base
            alias = self.put(tensor, Alias(_Base(None))) if base is None else self._adopt(tensor, base)
        if alias.base.layout is None:
            alias.base.layout = _Layout(tensor)
        return alias

    def window(self, parent: Tensor, view: Tensor) -> Alias:
        """The alias of a view that is known only by its strides."""
        above = self.alias(parent)
        assert above.base.layout is not None
        alias = Alias(above.base, Alias(above.base), above.base.layout.window(view))
        alias.needs_buffer, alias.follows_graph = True, above.follows_graph
        return alias

    def has(self, tensor: Tensor) -> bool:
        alias = self._find(tensor)
        return alias is not None and alias.base.tangent is not None

    def get(self, tensor: Tensor) -> Tensor | None:
        alias = self._find(tensor)
        return None if alias is None else alias.read()

    def start(self, tensor: Tensor, tangent: Tensor | None) -> None:
        """Gives a tensor a tangent that no other tensor shares."""
        disown(tangent)
        self.put(tensor, Alias(_Base(tangent)))

    def overwrite(self, tensor: Tensor, tangent: Tensor | None) -> None:
        """All of the tensor's elements were written to."""
        alias = self.alias(tensor)
        if alias.parent is None:
            alias.base.replace(tangent, False)
        elif tangent is None:
            self.update(tensor, Tensor.zero_, [])
        else:
            self.update(tensor, lambda view: view.copy_(tangent), [tangent])

    def update(self, tensor: Tensor, write: Callable[[Tensor], object], sources: Sequence[Tensor]) -> None:
        """`write` changes the tensor's tangent in place, and reads the tangents `sources`."""
        alias = self.alias(tensor)
        base = alias.base
        if base.tangent is None and not sources:
            return
        base.writes += 1
        if base.is_buffer:
            try:
                write(alias.true_view())
                return
            except RuntimeError:
                pass  # A source may be batched where the buffer is not. Any other error comes again.
        base.move_to_buffer([tensor, *sources])
        write(alias.true_view())
