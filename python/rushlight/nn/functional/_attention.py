"""Attention, and its multi-head form with projections."""

from enum import IntEnum
from math import inf

from rushlight import _C
from rushlight._C import Tensor, linear
from rushlight._ops._common import require_real
from rushlight._ops._define import operation

from ._dropout import dropout

__all__ = ["multi_head_attention_forward", "scaled_dot_product_attention"]


class CausalBias:
    """A causal mask of `seq_len_q` queries and `seq_len_kv` keys, anchored at the corner that `variant` names."""

    __module__ = "rushlight.nn.attention.bias"

    def __init__(self, variant: IntEnum, seq_len_q: int, seq_len_kv: int) -> None:
        self.variant, self.seq_len_q, self.seq_len_kv = variant, seq_len_q, seq_len_kv

    @property
    def _diagonal(self) -> int:
        return self.seq_len_kv - self.seq_len_q if self.variant.name == "LOWER_RIGHT" else 0

    def _materialize(self, device: _C.device | None = None) -> Tensor:
        return _C.ones(self.seq_len_q, self.seq_len_kv, dtype=_C.bool, device=device).tril(self._diagonal)

    def __repr__(self) -> str:
        return repr(self._materialize())


@operation(draws="dropout_p")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | CausalBias | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Scaled dot-product attention, softmax(Q Kᵀ * scale + mask) V, computed without storing the scores.

    A bool mask is true where a key takes part. It may also come from `nn.attention.bias`. With `enable_gqa`, groups of
    the query's heads share a head of the keys and values.
    """
    if isinstance(attn_mask, CausalBias):
        if is_causal:
            raise ValueError("scaled_dot_product_attention takes a CausalBias or is_causal=True, not both")
        is_causal = attn_mask._diagonal == 0
        attn_mask = None if is_causal else attn_mask._materialize(query.device)
    return _C.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


def _refusal(message: str) -> AssertionError:
    return AssertionError(f"multi_head_attention_forward: {message}")


def _check_inputs(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int) -> None:
    if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim or key.shape[:-1] != value.shape[:-1]:
        raise _refusal(
            f"query {list(query.shape)}, key {list(key.shape)} and value {list(value.shape)} must all be "
            "(length, [batch,] features), with as many keys as values"
        )
    if query.shape[-1] != width:
        raise _refusal(f"expected a query with {width} features, not {query.shape[-1]}")
    if heads <= 0 or width % heads:
        raise _refusal(f"{width} features are not divisible by {heads} heads")
    if query.shape[1:-1] != key.shape[1:-1]:
        raise RuntimeError(f"the query's batch size ({query.shape[1]}) differs from the key's ({key.shape[1]})")


def _heads(projected: Tensor, heads: int, static: Tensor | None = None) -> Tensor:
    """Turns `(length, [batch,] features)` into `(batch, heads, length, features / heads)`, or takes `static` for it."""
    batch, width = projected.shape[1] if projected.ndim == 3 else 1, projected.shape[-1] // heads
    if static is None:
        return projected.reshape(projected.shape[0], batch, heads, width).permute(1, 2, 0, 3)
    if static.ndim != 3 or (static.shape[0], static.shape[2]) != (batch * heads, width):
        raise _refusal(f"static keys and values must be [{batch * heads}, length, {width}], not {list(static.shape)}")
    return static.unflatten(0, (batch, heads))


def _with_row(projected: Tensor, row: Tensor) -> Tensor:
    require_real(row)
    return _C.cat([projected, row.flatten().expand(1, *projected.shape[1:]).to(projected.dtype)])


def _additive(name: str, mask: Tensor, dtype: _C.dtype) -> Tensor:
    """A mask as numbers to add to the scores."""
    if mask.dtype == _C.bool:
        return _C.zeros_like(mask, dtype=dtype).masked_fill(mask, -inf)
    if not mask.is_floating_point():
        raise _refusal(f"{name} must be bool or floating-point, not {mask.dtype}")
    return mask.to(dtype)


def _merged_mask(
    attn_mask: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, batched: bool
) -> Tensor | None:
    """Both masks as one that broadcasts to `(batch, heads, queries, keys)`."""
    batch, heads, queries, _ = q.shape
    mask = None
    if attn_mask is not None:
        if tuple(attn_mask.shape) not in ((queries, keys), (batch * heads, queries, keys)):
            message = (
                f"attn_mask must be [{queries}, {keys}] or [{batch * heads}, {queries}, {keys}], "
                f"not {list(attn_mask.shape)}"
            )
            raise RuntimeError(message) if attn_mask.ndim in (2, 3) else _refusal(message)
        mask = _additive("attn_mask", attn_mask, q.dtype)
        mask = mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads))
    if padding is None:
        return mask
    shape = [batch, keys] if batched else [keys]
    if list(padding.shape) != shape:
        raise _refusal(f"key_padding_mask must be {shape}, not {list(padding.shape)}")
    padding = _additive("key_padding_mask", padding, q.dtype).reshape(batch, 1, 1, keys)
    return padding if mask is None else mask + padding


def _projections(
    inputs: tuple[Tensor, Tensor, Tensor], weights: Tensor | list[Tensor | None] | None, bias: Tensor | None
) -> list[Tensor]:
    """The projected query, key and value, from one stacked weight or from three."""
    query, key, value = inputs
    if weights is not None and not isinstance(weights, list):  # a quantised weight is no Tensor
        if key.shape[-1] != value.shape[-1]:
            raise _refusal(
                f"one weight cannot project keys of {key.shape[-1]} features and values of {value.shape[-1]}"
            )
        if query is key is value:
            return list(linear(query, weights, bias).chunk(3, -1))
        weights = list(weights.chunk(3))
    given = [weight for weight in weights or () if weight is not None]
    if len(given) != 3:
        raise _refusal("pass in_proj_weight, or with use_separate_proj_weight all of q_, k_ and v_proj_weight")
    biases = (None, None, None) if bias is None else bias.chunk(3)
    return [linear(*arguments) for arguments in zip(inputs, given, biases, strict=True)]


@operation(draws="dropout_p training")
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Projects inputs shaped `(length, [batch,] features)`, attends with each head, and projects the joined heads.

    Returns the result, and the attention weights if `need_weights`; without them no matrix of scores is stored.
    A bool mask is true where a key is left out, and any other is added to the scores. `is_causal` promises that
    `attn_mask` is the causal one, which is then not read unless there is padding.
    `bias_k` and `bias_v`, then `add_zero_attn`, each append a key and a value.
    `static_k` and `static_v` replace the projected keys and values.
    """
    _check_inputs(query, key, value, embed_dim_to_check, num_heads)
    if is_causal and attn_mask is None:
        raise RuntimeError("is_causal is only a hint that attn_mask is causal, so attn_mask must be given too")
    weights = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else in_proj_weight
    q, k, v = _projections((query, key, value), weights, in_proj_bias)
    if bias_k is not None or bias_v is not None:
        if bias_k is None or bias_v is None or static_k is not None or static_v is not None:
            raise _refusal("bias_k and bias_v must be given together, and cannot be combined with static_k or static_v")
        k, v = _with_row(k, bias_k), _with_row(v, bias_v)
    q, k, v = _heads(q, num_heads), _heads(k, num_heads, static_k), _heads(v, num_heads, static_v)
    if add_zero_attn:
        k, v = _C.constant_pad_nd(k, (0, 0, 0, 1)), _C.constant_pad_nd(v, (0, 0, 0, 1))

    batched, appended = query.ndim == 3, (bias_k is not None) + bool(add_zero_attn)
    is_causal = is_causal and not need_weights and not appended and key_padding_mask is None
    mask = _merged_mask(None if is_causal else attn_mask, key_padding_mask, q, k.shape[2] - appended, batched)
    if mask is not None and appended:
        mask = _C.constant_pad_nd(mask, (0, appended))
    chance, shares = dropout_p if training else 0.0, None
    if need_weights:
        scores = (q * q.shape[3] ** -0.5) @ k.transpose(2, 3)
        shares = dropout((scores if mask is None else scores + mask).softmax(-1), chance)
        attended = shares @ v
        shares = shares.mean(1) if average_attn_weights else shares
        shares = shares if batched else shares.squeeze(0)
    else:
        attended = _C.scaled_dot_product_attention(q, k, v, mask, chance, is_causal)
    return linear(attended.permute(2, 0, 1, 3).reshape(query.shape), out_proj_weight, out_proj_bias), shares
