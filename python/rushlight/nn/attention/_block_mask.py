"""Masks of attention that are described by a function, and by the blocks of scores in which it allows anything."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight import _C, cuda
from rushlight._C import Tensor
from rushlight.nn import functional as F
from rushlight.nn.attention._indexed import over_indices
from rushlight.nn.common_types import _Device

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

_DEFAULT_SPARSE_BLOCK_SIZE = 128


def noop_mask(batch: Tensor, head: Tensor, token_q: Tensor, token_kv: Tensor) -> Tensor:
    """The `mask_mod` that allows everything."""
    return _C.ones((), dtype=_C.bool, device=batch.device)


def _lost_by_slicing(*indices: Tensor) -> Tensor:
    raise RuntimeError("a slice of a BlockMask counts its queries from 0 again, so set its mask_mod again")


def _pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _listed_blocks(chosen: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of blocks, how many are chosen, and the columns with the chosen ones first."""
    chosen = chosen.int()
    return chosen.sum(-1).int(), chosen.argsort(dim=-1, descending=True, stable=True).int()


class BlockMask:
    """A block-sparse attention mask: a `mask_mod`, with each row's partial (`kv_`) and full (`full_kv_`) blocks.

    Row r has the blocks `kv_indices[..., r, :kv_num_blocks[..., r]]`. Make one with `create_block_mask`.
    """

    seq_lengths: tuple[int, int]
    kv_num_blocks: Tensor
    kv_indices: Tensor
    full_kv_num_blocks: Tensor | None
    full_kv_indices: Tensor | None
    BLOCK_SIZE: tuple[int, int]
    mask_mod: MaskMod

    @classmethod
    def from_kv_blocks(
        cls,
        kv_num_blocks: Tensor,
        kv_indices: Tensor,
        full_kv_num_blocks: Tensor | None = None,
        full_kv_indices: Tensor | None = None,
        BLOCK_SIZE: int | tuple[int, int] = _DEFAULT_SPARSE_BLOCK_SIZE,
        mask_mod: MaskMod | None = None,
        seq_lengths: tuple[int, int] | None = None,
        compute_q_blocks: bool = True,
    ) -> BlockMask:
        """The mask with these blocks."""
        if kv_indices.dim() < 2:
            raise RuntimeError(f"BlockMask: kv_indices needs rows and columns, not shape {list(kv_indices.shape)}")
        if (full_kv_num_blocks is None) != (full_kv_indices is None):
            raise AssertionError("BlockMask: full_kv_num_blocks and full_kv_indices must be given together")
        mask = cls()
        mask.kv_num_blocks, mask.kv_indices = kv_num_blocks, kv_indices
        mask.full_kv_num_blocks, mask.full_kv_indices = full_kv_num_blocks, full_kv_indices
        mask.BLOCK_SIZE = rows, columns = _pair(BLOCK_SIZE)
        mask.mask_mod = mask_mod or noop_mask
        mask.seq_lengths = seq_lengths or (kv_indices.shape[-2] * rows, kv_indices.shape[-1] * columns)
        return mask

    @property
    def shape(self) -> tuple[int, ...]:
        """`(batch, heads, queries, keys)`."""
        return (*self.kv_indices.shape[:-2], *self.seq_lengths)

    def numel(self) -> int:
        """The number of scores, masked or not."""
        return math.prod(self.shape)

    def _chosen(self, counts: Tensor | None, indices: Tensor | None) -> Tensor:
        """Whether each block is in its row's list."""
        columns = max(-(-self.seq_lengths[1] // self.BLOCK_SIZE[1]), self.kv_indices.shape[-1])
        chosen = _C.zeros((*self.kv_indices.shape[:-1], columns + 1), dtype=_C.bool, device=self.kv_indices.device)
        if counts is not None and indices is not None:
            unused = _C.arange(indices.shape[-1], device=indices.device) >= counts[..., None]
            chosen.scatter_(-1, indices.long().masked_fill(unused, columns), True)
        return chosen[..., :columns]

    def _partial_and_full(self) -> tuple[Tensor, Tensor]:
        partial = self._chosen(self.kv_num_blocks, self.kv_indices)
        return partial, self._chosen(self.full_kv_num_blocks, self.full_kv_indices)

    def to_dense(self) -> Tensor:
        """1 for each block in which anything is allowed, and 0 for the others."""
        partial, full = self._partial_and_full()
        return (partial | full).int()

    def sparsity(self) -> float:
        """The percentage of blocks in which nothing is allowed."""
        return 100 * (1 - self.to_dense().float().mean().item())

    def _changed(self, change: Callable[[Tensor], Tensor], mask_mod: MaskMod, lengths: tuple[int, int]) -> BlockMask:
        lists = (self.kv_num_blocks, self.kv_indices, self.full_kv_num_blocks, self.full_kv_indices)
        changed: list[Any] = [None if each is None else change(each) for each in lists]
        return self.from_kv_blocks(changed[0], changed[1], changed[2], changed[3], self.BLOCK_SIZE, mask_mod, lengths)

    def to(self, device: _Device) -> BlockMask:
        """The same mask on another device."""
        return self._changed(lambda each: each.to(device), self.mask_mod, self.seq_lengths)

    def __getitem__(self, index: Any) -> BlockMask:
        """Some batches, heads and rows of blocks. No dimension is dropped. The result needs a new `mask_mod`."""
        parts = index if isinstance(index, tuple) else (index,)
        kept = tuple([part] if isinstance(part, int) else part for part in parts)

        def picked(each: Tensor) -> Tensor:
            for dim, part in enumerate(kept):
                each = each[(slice(None),) * dim + (part,)]
            return each

        rows, size = picked(self.kv_num_blocks).shape[-1], self.BLOCK_SIZE[0]
        starts = _C.arange(self.kv_num_blocks.shape[-1], device=self.kv_indices.device) * size
        last = int(picked(starts.expand(self.kv_num_blocks.shape)).flatten()[-1]) if rows else 0
        queries = max(rows - 1, 0) * size + min(size, self.seq_lengths[0] - last) * (rows > 0)
        return self._changed(picked, _lost_by_slicing, (queries, self.seq_lengths[1]))

    def _adjust(self, new_q_len: int, new_kv_len: int) -> BlockMask:
        """The upper left corner of the mask."""
        rows, columns = (-(-n // size) for n, size in zip((new_q_len, new_kv_len), self.BLOCK_SIZE, strict=True))
        partial, full = (_listed_blocks(each[..., :rows, :columns]) for each in self._partial_and_full())
        return self.from_kv_blocks(*partial, *full, self.BLOCK_SIZE, self.mask_mod, (new_q_len, new_kv_len))

    def _allowed(self, spans: list[range], device: _Device) -> Tensor:
        """Whether each score within `spans` counts."""
        rows, columns = (
            _C.arange(span.start, span.stop, device=device) // size
            for span, size in zip(spans[2:], self.BLOCK_SIZE, strict=True)
        )
        partial, full = (each.index_select(-2, rows).index_select(-1, columns) for each in self._partial_and_full())
        return full | (partial & over_indices(self.mask_mod, spans, device).bool())

    def __repr__(self) -> str:
        return f"BlockMask(shape={self.shape}, sparsity={self.sparsity():.2f}%)"


def create_block_mask(
    mask_mod: MaskMod,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: _Device = None,
    BLOCK_SIZE: int | tuple[int, int] = _DEFAULT_SPARSE_BLOCK_SIZE,
    _compile: bool = False,
    separate_full_blocks: bool = True,
) -> BlockMask:
    """The `BlockMask` of `mask_mod(batch, head, query, key)`. A `B` or `H` of None broadcasts."""
    height, width = _pair(BLOCK_SIZE)
    if min(Q_LEN, KV_LEN, height, width) < 1:
        raise ValueError(f"create_block_mask needs positive sizes, not {Q_LEN=}, {KV_LEN=} and {BLOCK_SIZE=}")
    batch, heads, counts = 1 if B is None else B, 1 if H is None else H, []
    device = default_device(device)
    for start in range(0, Q_LEN, height):  # a row of blocks at a time, to keep memory linear in the length
        spans = [range(batch), range(heads), range(start, min(start + height, Q_LEN)), range(KV_LEN)]
        allowed = over_indices(mask_mod, spans, device).bool().expand(-1, -1, len(spans[2]), KV_LEN).sum(2)
        counts.append(F.pad(allowed, (0, -KV_LEN % width)).unflatten(2, (-1, width)).sum(3).expand(batch, heads, -1))
    count = _C.stack(counts, 2)
    lengths, full = (Q_LEN, KV_LEN), count == height * width
    if not separate_full_blocks:
        return BlockMask.from_kv_blocks(*_listed_blocks(count > 0), None, None, BLOCK_SIZE, mask_mod, lengths)
    partial = _listed_blocks((count > 0) & ~full)
    return BlockMask.from_kv_blocks(*partial, *_listed_blocks(full), BLOCK_SIZE, mask_mod, lengths)


def default_device(device: _Device) -> _Device:
    """Masks are made on the GPU, if there is one."""
    return ("cuda" if cuda.is_available() else "cpu") if device is None else device
