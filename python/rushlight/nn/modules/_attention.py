"""Multi-head attention, which users find in `activation`, as in PyTorch."""

from __future__ import annotations

from rushlight._C import Tensor, layer_members
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.common_types import _Device, _DType
from rushlight.nn.modules._layer import Layer
from rushlight.nn.modules.linear import NonDynamicallyQuantizableLinear


class MultiheadAttention(Layer):
    """Multi-head attention: softmax(Q Kᵀ / sqrt(head_dim) + mask) V for each head, between learned projections.

    Inputs are `(length, batch, features)`, batch first with `batch_first`, or without a batch. In a boolean mask, True
    forbids attention. It returns the output and the attention weights; without `need_weights` those are None, and
    memory grows only with the length.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__()
        self._require(embed_dim > 0 and num_heads > 0, f"{embed_dim=} and {num_heads=} must be positive")
        self._require(
            embed_dim % num_heads == 0,
            f"embed_dim={embed_dim!r} is not divisible by num_heads={num_heads!r}",
            AssertionError,
        )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = embed_dim if kdim is None else kdim, embed_dim if vdim is None else vdim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        joint = self._qkv_same_embed_dim = self.kdim == self.vdim == embed_dim
        extra_key = (1, 1, embed_dim) if add_bias_kv else None
        self._add_parameters(
            device,
            dtype,
            in_proj_weight=(3 * embed_dim, embed_dim) if joint else None,
            q_proj_weight=None if joint else (embed_dim, embed_dim),
            k_proj_weight=None if joint else (embed_dim, self.kdim),
            v_proj_weight=None if joint else (embed_dim, self.vdim),
            in_proj_bias=(3 * embed_dim,) if bias else None,
            bias_k=extra_key,
            bias_v=extra_key,
        )
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for weight in (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight):
            if weight is not None:
                init.xavier_uniform_(weight)
        for bias in (self.in_proj_bias, self.out_proj.bias):
            if bias is not None:
                init.constant_(bias, 0.0)
        for row in (self.bias_k, self.bias_v):
            if row is not None:
                init.xavier_normal_(row)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        turn = self.batch_first and query.dim() == 3
        if turn:  # inputs that are one tensor stay one, so that they are projected together
            turned = {id(tensor): tensor.transpose(0, 1) for tensor in (query, key, value)}
            query, key, value = turned[id(query)], turned[id(key)], turned[id(value)]
        q_weight, k_weight, v_weight = layer_members(self, ("q_proj_weight", "k_proj_weight", "v_proj_weight"))
        stacked, bias, bias_k, bias_v = layer_members(self, ("in_proj_weight", "in_proj_bias", "bias_k", "bias_v"))
        out_proj = self.out_proj
        output, weights = F.multi_head_attention_forward(
            query,
            key,
            value,
            self.embed_dim,
            self.num_heads,
            stacked,
            bias,
            bias_k,
            bias_v,
            self.add_zero_attn,
            self.dropout,
            out_proj.weight,
            out_proj.bias,
            training=self.training,
            key_padding_mask=key_padding_mask,
            need_weights=need_weights,
            attn_mask=attn_mask,
            use_separate_proj_weight=not self._qkv_same_embed_dim,
            q_proj_weight=q_weight,
            k_proj_weight=k_weight,
            v_proj_weight=v_weight,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        return output.transpose(0, 1) if turn else output, weights
