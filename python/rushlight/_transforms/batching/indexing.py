"""Rules for square brackets, gathering and scattering."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops import as_tensor

from .level import Batched, Level, padded
from .rules import Call, decomposition, physical_dim, require, rows, rule

_ALL = slice(None)


def _is_mask(index: Any) -> bool:
    return isinstance(index, Tensor) and index.dtype in (_C.bool, _C.uint8)


def _entries(level: Level, indices: Any) -> list[Any]:
    """What stands between the brackets, with lists and arrays as tensors."""
    is_tuple = isinstance(indices, tuple) or (
        isinstance(indices, list) and len(indices) < 32 and not all(isinstance(own, int) for own in indices)
    )
    entries = list(indices) if is_tuple else [indices]
    for place, entry in enumerate(entries):
        if isinstance(entry, Tensor):
            require(entry.ndim or not _is_mask(entry))
        elif hasattr(entry, "__len__"):
            require(not level.has_any([entry]))
            listed = as_tensor(entry)
            entries[place] = listed if listed.numel() else listed.long()
    return entries


class _Subscript:
    """A subscript taken apart: a view with the indexed dimensions first, and the indices for those.

    `view[indices]` has the batch, then the indices' `rank` dimensions, then the rest. In the logical result, those
    dimensions stand at `place`.
    """

    def __init__(self, level: Level, input: Tensor, indices: Any) -> None:
        entries = _entries(level, indices)
        used = sum(
            own.ndim if _is_mask(own) else not (own is None or own is Ellipsis or isinstance(own, bool))
            for own in entries
        )
        skipped = input.ndim - used
        require(skipped >= 0)
        basic: list[Any] = []
        chosen: dict[int, Tensor] = {}
        dim = 0
        for entry in entries:
            if entry is Ellipsis:
                basic, dim, skipped = basic + [_ALL] * skipped, dim + skipped, 0
            elif isinstance(entry, bool):
                chosen[dim] = _C.zeros(int(entry), dtype=_C.int64, device=input.device)
                basic, dim = [*basic, None], dim + 1
            elif isinstance(entry, Tensor) and (entry.ndim or isinstance(entry, Batched)):
                require(not (_is_mask(entry) and level.has(entry)))
                chosen[dim] = entry
                count = entry.ndim if _is_mask(entry) else 1
                basic, dim = basic + [_ALL] * count, dim + count
            else:
                basic, dim = [*basic, entry], dim + (entry is None or isinstance(entry, slice))
        lead = int(level.has(input))
        self.view = level.unwrap(input)[(*[_ALL] * lead, *basic)]
        self.indices: tuple[Any, ...] = ()
        self.rank = self.place = 0
        self.result_rank = self.view.ndim - lead
        if chosen:
            self._bring_forward(level, lead, chosen)

    def _bring_forward(self, level: Level, lead: int, chosen: dict[int, Tensor]) -> None:
        spans = {first: range(first, first + (own.ndim if _is_mask(own) else 1)) for first, own in chosen.items()}
        dims = [dim for span in spans.values() for dim in span]
        # A 0-dim index acts as an integer, which is applied before the others are placed.
        scalars = [first for first, own in chosen.items() if not own.ndim]
        left = [dim - sum(own < dim for own in scalars) for dim in dims if dim not in scalars]
        self.place = left[0] if left and left[-1] - left[0] + 1 == len(left) else 0
        self.rank = max(1 if _is_mask(own) else own.ndim for own in chosen.values())
        self.result_rank += self.rank - len(dims)
        if dims != list(range(len(dims))):
            self.view = self.view.movedim([lead + dim for dim in dims], [lead + own for own in range(len(dims))])
        self.indices = tuple(level.aligned(own, self.rank) for own in chosen.values())
        if lead and level.has_any(chosen.values()):
            self.indices = (padded(_C.arange(level.batch_size, device=self.view.device), self.rank), *self.indices)
        elif lead:
            self.indices = (_ALL, *self.indices)

    def places(self) -> tuple[list[int], list[int]]:
        """Where the indices' dimensions are in `view[indices]`, and where in the physical result."""
        return [1 + dim for dim in range(self.rank)], [1 + self.place + dim for dim in range(self.rank)]


def _is_basic(entry: Any) -> bool:
    return type(entry) in (int, slice) or entry is None or entry is Ellipsis


@rule("__getitem__")
def _get(call: Call, input: Tensor, indices: Any) -> Any:
    entries = indices if isinstance(indices, tuple) else (indices,)
    if all(map(_is_basic, entries)):
        return call.level.physical(input)[(_ALL, *entries)]
    subscript = _Subscript(call.level, input, indices)
    picked = subscript.view[subscript.indices]
    return picked.movedim(*subscript.places()) if subscript.place else picked


def _put(level: Level, input: Tensor, indices: Any, value: Any, accumulate: bool) -> None:
    entries = _entries(level, indices)
    is_single = not isinstance(value, Tensor) or value.ndim == 0
    if is_single and not accumulate and len(entries) == 1 and level.has(mask := entries[0]) and _is_mask(mask):
        require(mask.shape == input.shape[: mask.ndim])
        with level.active():
            input.masked_fill_(mask.bool()[(..., *[None] * (input.ndim - mask.ndim))], value)
        return
    subscript = _Subscript(level, input, tuple(entries))
    if isinstance(value, Tensor) and (value.ndim or level.has(value)):
        is_scalar, value = value.ndim == 0, level.physical(value)
        while value.ndim - 1 > subscript.result_rank:
            require(value.shape[1] == 1)
            value = value[:, 0]
        value = padded(value, subscript.result_rank).movedim(*subscript.places()[::-1])
        # Without tensors among the logical indices this is a copy, which converts.
        if is_scalar or subscript.rank == 0:
            value = value.to(input.device, input.dtype)
    if accumulate:
        subscript.view.index_put_(subscript.indices, value, True)
    else:
        subscript.view[subscript.indices] = value


@rule("__setitem__")
def _set(call: Call, input: Tensor, indices: Any, value: Any) -> None:
    _put(call.level, input, indices, value, False)


@rule("index_put")
def _index_put(call: Call, input: Tensor, indices: Any, values: Tensor, accumulate: bool) -> Any:
    level = call.level
    target = input if call.signature.is_in_place else level.stand_in(level.physical(input).clone())
    _put(level, target, indices, values, accumulate)
    return level.physical(target)


@rule("gather scatter scatter_add scatter_combine")
def _by_index(call: Call, input: Tensor, dim: int, index: Tensor, **arguments: Any) -> Any:
    level = call.level
    require(not arguments.get("sparse_grad"))
    # These operations take a 0-dim tensor for a vector.
    tensors = {name: padded(level.physical(own), 1) for name, own in arguments.items() if isinstance(own, Tensor)}
    if "value" in tensors:
        require(arguments["value"].ndim == 0)
        tensors["value"] = padded(tensors["value"], index.ndim).expand(-1, *(index.shape or [1]))
    result = call(
        padded(level.physical(input), 1),
        dim=physical_dim(dim, input.ndim),
        index=padded(level.physical(index), 1),
        **tensors,
    )
    return result if (index if call.signature.name == "gather" else input).ndim else result[:, 0]


@rule("index_select")
def _index_select(call: Call, input: Tensor, dim: int, index: Tensor) -> Any:
    level, place = call.level, physical_dim(dim, input.ndim)
    require(input.ndim and index.ndim <= 1)
    if not level.has(index):
        return call.on_batch(dim=place)
    picks = rows(level.physical(index))
    if not level.has(input):
        return call(input, index=picks.flatten()).unflatten(place - 1, picks.shape).movedim(place - 1, 0)
    physical = level.physical(input)
    shape = [*physical.shape[:place], picks.shape[1], *physical.shape[place + 1 :]]
    spread = picks[(_ALL, *[None] * (place - 1), _ALL, *[None] * (input.ndim - place))]
    return physical.gather(place, spread.long().expand(shape))


@rule("embedding")
def _embedding(call: Call, input: Tensor, weight: Tensor, scale_grad_by_freq: bool, **arguments: Any) -> Any:
    require(not scale_grad_by_freq)
    if not call.level.has(weight):
        return call.on_batch()
    require(weight.ndim == 2 and not input.dtype.is_floating_point)
    return _rows_of_each(call, input, weight, arguments["padding_idx"])


@decomposition
def _rows_of_each(call: Call, input: Tensor, weight: Tensor, padding_idx: int | None) -> Tensor:
    picked = weight.index_select(0, input.flatten()).view(*input.shape, weight.shape[1])
    if padding_idx is None or not picked.requires_grad:
        return picked
    return _C.where((input == padding_idx % weight.shape[0]).unsqueeze(-1), picked.detach(), picked)
