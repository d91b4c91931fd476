"""Embedding layers."""

from __future__ import annotations

from typing import Any, Self

from rushlight._C import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.common_types import _Device, _DType
from rushlight.nn.modules._layer import Layer
from rushlight.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]

_LOOKUP_OPTIONS = (("max_norm", None), ("norm_type", 2), ("scale_grad_by_freq", False))


class _Table(Layer):
    _shown = "{num_embeddings}, {embedding_dim}"

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__()
        if padding_idx is not None:
            inside = -num_embeddings <= padding_idx < num_embeddings
            self._require(
                inside, f"padding_idx={padding_idx} is out of range for num_embeddings={num_embeddings}", AssertionError
            )
            padding_idx %= num_embeddings
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        shape = [num_embeddings, embedding_dim]
        table = self._empty("weight", shape, device, dtype) if _weight is None else _weight
        self._require(list(table.shape) == shape, f"_weight has shape {list(table.shape)}, not {shape}", AssertionError)
        self.weight = Parameter(table, requires_grad=not _freeze)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight from N(0, 1), and zero the row at `padding_idx`."""
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()

    @classmethod
    def _around(cls, embeddings: Tensor, freeze: bool, **settings: Any) -> Self:
        if embeddings.dim() != 2:
            raise AssertionError(f"{cls.__name__}: the embeddings must have 2 dimensions, not {embeddings.dim()}")
        return cls(*embeddings.shape, _weight=embeddings, **settings).requires_grad_(not freeze)  # type: ignore[misc]


class Embedding(_Table):
    """Looks up a learned vector for each index. With `sparse`, the gradient holds only the rows that were used."""

    _shown_unless = (("padding_idx", None), *_LOOKUP_OPTIONS, ("sparse", False))

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer whose weight shares memory with `embeddings`."""
        lookup = {"max_norm": max_norm, "norm_type": norm_type, "scale_grad_by_freq": scale_grad_by_freq}
        return cls._around(embeddings, freeze, _freeze=freeze, padding_idx=padding_idx, sparse=sparse, **lookup)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )


class EmbeddingBag(_Table):
    """The sum, mean or maximum of each bag of embeddings. A bag is a row of indices, or starts at an offset."""

    _shown_unless = _LOOKUP_OPTIONS

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        lookup = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
        super().__init__(num_embeddings, embedding_dim, *lookup, _weight, device=device, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer whose weight shares memory with `embeddings`."""
        lookup = {"max_norm": max_norm, "norm_type": norm_type, "scale_grad_by_freq": scale_grad_by_freq}
        bags = {"mode": mode, "include_last_offset": include_last_offset}
        return cls._around(embeddings, freeze, padding_idx=padding_idx, sparse=sparse, **lookup, **bags)

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        lookup = (self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse)
        return F.embedding_bag(
            input, self.weight, offsets, *lookup, per_sample_weights, self.include_last_offset, self.padding_idx
        )

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{super().extra_repr()}, mode={self.mode!r}{padding}"
