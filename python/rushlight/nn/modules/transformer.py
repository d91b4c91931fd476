"""The Transformer of "Attention Is All You Need" (Vaswani and others, 2017), and its parts."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from rushlight import _C
from rushlight._C import Tensor
from rushlight.backends.mha import get_fastpath_enabled
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.common_types import _Device, _DType
from rushlight.nn.modules._attention import MultiheadAttention
from rushlight.nn.modules._layer import Layer
from rushlight.nn.modules.activation import GELU, ReLU
from rushlight.nn.modules.container import ModuleList
from rushlight.nn.modules.dropout import Dropout
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.module import Module
from rushlight.nn.modules.normalization import LayerNorm

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

_Activation = str | Callable[[Tensor], Tensor]


def _get_clones(module: Module, count: int) -> ModuleList:
    from copy import deepcopy

    return ModuleList(deepcopy(module) for _ in range(count))


def _is_causal(mask: Tensor | None, hint: bool | None) -> bool:
    """The hint, or without one whether `mask` hides just the later positions. Attention then skips half its work."""
    if _C.recorder() is not None:  # a traced model must take any mask, and the bits are the same either way
        return bool(hint)
    if hint is not None or mask is None or mask.dim() != 2 or mask.shape[0] != mask.shape[1]:
        return bool(hint)
    hidden = -math.inf if mask.is_floating_point() else 1
    # Looking at a mask on a GPU would wait for it, and one on the meta device has nothing to show.
    return mask.is_cpu and not mask.requires_grad and bool((mask == _C.full_like(mask, hidden).triu(1)).all())


class _TransformerLayer(Layer):
    """Attention blocks and then a feed-forward block, each with a residual link, a norm and dropout."""

    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: _Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__()
        known = callable(activation) or activation in ("relu", "gelu")
        self._require(known, f"activation must be 'relu', 'gelu' or a function, not {activation!r}", RuntimeError)
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            self.add_module(name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common))
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            self.add_module(f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
        for block in blocks:
            self.add_module(f"dropout{block}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation

    def _residual(self, x: Tensor, norm: Module, block: Callable[..., Tensor], *args: Any) -> Tensor:
        return x + block(norm(x), *args) if self.norm_first else norm(x + block(x, *args))

    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Tensor:
        last_dropout = getattr(self, f"dropout{len(self._attentions) + 1}")
        return last_dropout(self.linear2(self.dropout(self.activation(self.linear1(x)))))


def _attend(
    attention: Module, x: Tensor, source: Tensor, mask: Tensor | None, padding: Tensor | None, is_causal: bool
) -> Tensor:
    return attention(
        x, source, source, attn_mask=mask, key_padding_mask=padding, is_causal=is_causal, need_weights=False
    )[0]


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention and a feed-forward block. `norm_first` puts each norm before its block, not after the sum."""

    _attentions = ("self_attn",)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "activation_relu_or_gelu": self.activation_relu_or_gelu}  # for PyTorch

    @cached_property
    def activation_relu_or_gelu(self) -> int:
        """1 for a ReLU, 2 for a GELU, and 0 for any other activation."""
        kinds = ((F.relu, ReLU), (F.gelu, GELU))
        found = [self.activation is function or isinstance(self.activation, layer) for function, layer in kinds]
        return found.index(True) + 1 if any(found) else 0

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        x = self._residual(src, self.norm1, self._sa_block, src_mask, src_key_padding_mask, is_causal)
        return self._residual(x, self.norm2, self._ff_block)


class TransformerDecoderLayer(_TransformerLayer):
    """Self-attention, attention to the encoder's output `memory`, and a feed-forward block."""

    _attentions = ("self_attn", "multihead_attn")

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout2(_attend(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal))

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = self._residual(tgt, self.norm1, self._sa_block, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._residual(
            x, self.norm2, self._mha_block, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return self._residual(x, self.norm3, self._ff_block)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(layer, num_layers), num_layers, norm

    def _through_layers(self, x: Tensor, *args: Tensor, **masks: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **masks)
        return x

    def _normed(self, x: Tensor) -> Tensor:
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of `encoder_layer`, then `norm`.

    In inference, padding at the end of the sequences is zeroed before `norm`, wherever PyTorch's nested tensors have
    that effect: with `enable_nested_tensor`, no `mask`, and standard layers that are `batch_first`.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "use_nested_tensor": self.use_nested_tensor}  # for PyTorch

    @cached_property
    def use_nested_tensor(self) -> bool:
        """Whether the settings allow zeroing the padding."""
        layer = next(iter(self.layers), None)
        enabled = getattr(self, "enable_nested_tensor", False)  # modules from PyTorch 1.11 lack it
        if not (enabled and isinstance(layer, TransformerEncoderLayer)) or layer.norm_first:
            return False
        attention = layer.self_attn
        return bool(
            isinstance(attention, MultiheadAttention)
            and attention.batch_first
            and attention._qkv_same_embed_dim
            and attention.in_proj_bias is not None
            and attention.num_heads % 2 == 0
            and layer.activation_relu_or_gelu
            and getattr(layer.norm1, "eps", None) == getattr(layer.norm2, "eps", None)
        )

    def _positions_to_zero(self, src: Tensor, padding: Tensor) -> Tensor | None:
        if not (self.use_nested_tensor and get_fastpath_enabled()) or (layer := self.layers[0]).training:
            return None
        if src.dim() != 3 or padding.shape != src.shape[:2] or _C.get_autocast("cuda") is not None:
            return None
        if _C.is_grad_enabled() and any(tensor.requires_grad for tensor in (src, *layer.parameters())):
            return None
        if _is_in_onnx_export():  # PyTorch's export zeroes nothing either
            return None
        padded = padding != 0
        # One gap inside a sequence turns it off for the batch. A tensor decides, so that no GPU is waited for.
        return padded & ~(padded[:, :-1] & ~padded[:, 1:]).any() if self.mask_check else padded

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        causal = _is_causal(mask, is_causal)
        padding = src_key_padding_mask
        zeroed = self._positions_to_zero(src, padding) if padding is not None and mask is None else None
        if padding is not None and zeroed is not None:
            src = src.masked_fill(zeroed[..., None], 0)  # so that NaN in the padding reaches nothing
            padding = padding.masked_fill(zeroed, -math.inf) if padding.is_floating_point() else padding
        output = self._through_layers(src, src_mask=mask, src_key_padding_mask=padding, is_causal=causal)
        return self._normed(output if zeroed is None else output.masked_fill(zeroed[..., None], 0))


class TransformerDecoder(_Stack):
    """`num_layers` copies of `decoder_layer`, then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        output = self._through_layers(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=_is_causal(tgt_mask, tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )
        return self._normed(output)


class Transformer(Module):
    """An encoder of `src`, and a decoder of `tgt` that attends to it."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: _Activation = F.relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__()

        def stack(kind: Callable[..., Module], layer_kind: type[_TransformerLayer], count: int) -> Module:
            options = (dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias)
            layer = layer_kind(d_model, nhead, *options, device, dtype)
            return kind(layer, count, LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype))

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.dim() > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        batch_dim = 0 if self.batch_first else 1
        if src.dim() == 3 and src.shape[batch_dim] != tgt.shape[batch_dim]:
            raise RuntimeError(
                f"src has batch size {src.shape[batch_dim]}, but tgt has batch size {tgt.shape[batch_dim]}"
            )
        if not src.shape[-1] == tgt.shape[-1] == self.d_model:
            raise RuntimeError(
                f"src has {src.shape[-1]} features and tgt has {tgt.shape[-1]}, but d_model is {self.d_model}"
            )
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal)
        masks = {"tgt_mask": tgt_mask, "memory_mask": memory_mask}
        paddings = {"tgt_key_padding_mask": tgt_key_padding_mask, "memory_key_padding_mask": memory_key_padding_mask}
        return self.decoder(
            tgt, memory, **masks, **paddings, tgt_is_causal=tgt_is_causal, memory_is_causal=memory_is_causal
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: _Device = None, dtype: _DType = None) -> Tensor:
        """The causal mask of `sz` positions: -inf above the diagonal, and 0 elsewhere."""
        return _C.full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)


def _is_in_onnx_export() -> bool:
    onnx = sys.modules.get("rushlight.onnx")
    return onnx is not None and _C.recorder() is not None and onnx.is_in_onnx_export()
