//! Scaled dot-product attention.

use super::compare::select;
use super::copy::MemoryFormat;
use super::slice::resized;
use crate::autograd::Call;
use crate::promotion::accumulation_type;
use crate::{DType, Result, Tensor, is_grad_enabled};
use rushlight_base::layout::{broadcast_shapes, broadcasts_to, dims, same_dims};
use rushlight_base::primitive::{AttentionSpec, Combine};
use rushlight_base::{Dims, Layout, Primitive};

operations! {
    /// `softmax(query @ key.mT * scale + attn_mask) @ value`, computed in blocks so that memory grows with the length and
    /// not its square. A bool mask is true where a key takes part. `scale` is `1 / sqrt(features)` by default.
    [INTERNAL | CAST_DOWN; draws(["dropout_p"])] scaled_dot_product_attention(query: &Tensor, key: &Tensor, value: &Tensor, attn_mask: Option<&Tensor> = None, dropout_p: f64 = 0.0, is_causal: bool = False; scale: Option<f64> = None, enable_gqa: bool = False)
        => attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa);
}

/// How many heads a key or value has, which the query's must be able to share.
fn shared_heads(tensor: &Tensor, query: &Tensor) -> Result<usize> {
    let (heads, own) = (query.shape()[query.dim() - 3], tensor.shape()[tensor.dim() - 3]);
    ensure!(
        own > 0 && heads.is_multiple_of(own),
        Runtime,
        "{heads} query heads cannot share {own} key or value heads equally"
    );
    Ok(own)
}

/// Repeats each head of a key or value for the query heads that share it.
fn share_heads(tensor: &Tensor, query: &Tensor) -> Result<Tensor> {
    let (own, heads) = (shared_heads(tensor, query)?, query.shape()[query.dim() - 3]);
    if own == heads {
        return Ok(tensor.clone());
    }
    let single = tensor.unsqueeze(-3)?;
    single.expand_to(&resized(single.shape(), single.dim() - 3, heads / own))?.flatten(-4, -3)
}

/// A new `[batch, heads, rows, size]`. Heads that were split off the features of `like` lie beside each other here too, so
/// that scripts can merge them by `view`.
fn empty_heads(like: &Tensor, size: usize) -> Result<Tensor> {
    let (shape, strides) = (resized(like.shape(), 3, size), like.strides());
    let lie_beside = shape[1] > 1 && shape[2] > 1 && strides[1] < strides[2];
    let layout = if lie_beside { Layout::in_order(&shape, &[0, 2, 1, 3]) } else { Layout::contiguous(&shape) };
    Tensor::allocate(layout, like.dtype(), like.device())
}

fn attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<&Tensor>,
    dropout: f64,
    causal: bool,
    scale: Option<f64>,
    grouped: bool,
) -> Result<Tensor> {
    let dtype = q.require_float()?;
    q.require_same_dtype("the query", k, "the key")?;
    q.require_same_dtype("the query", v, "the value")?;
    ensure!(
        !grouped || [q, k, v].iter().all(|tensor| tensor.dim() >= 3),
        Index,
        "enable_gqa needs a dimension of heads, but the shapes are {:?}, {:?} and {:?}",
        q.shape(),
        k.shape(),
        v.shape()
    );
    // The kernels share heads only among keys and values alike.
    if grouped && shared_heads(k, q)? != shared_heads(v, q)? {
        return attention(q, &share_heads(k, q)?, &share_heads(v, q)?, mask, dropout, causal, scale, false);
    }
    let mismatch =
        || error!(Runtime, "query {:?}, key {:?} and value {:?} do not fit together", q.shape(), k.shape(), v.shape());
    let ([q_batch @ .., queries, features], [k_batch @ .., keys, k_features], [v_batch @ .., values, width]) =
        (q.shape(), k.shape(), v.shape())
    else {
        return Err(mismatch());
    };
    if features != k_features || keys != values {
        return Err(mismatch());
    }
    let mut key_batch = broadcast_shapes(k_batch, v_batch)?;
    let key_heads = key_batch.last().copied().unwrap_or(1);
    if grouped && let Some(heads) = key_batch.last_mut() {
        *heads = 1;
    }
    let batch = broadcast_shapes(q_batch, &key_batch)?;
    let (heads, outer) = batch.split_last().map_or((1, 1), |(heads, outer)| (*heads, outer.iter().product()));
    let whole = |heads: usize, rows: usize, columns: usize| -> Dims {
        let mut shape = dims(&batch);
        shape.last_mut().into_iter().for_each(|size| *size = heads);
        shape.extend([rows, columns]);
        shape
    };
    if let Some(mask) = mask {
        let scores = whole(heads, *queries, *keys);
        ensure!(
            broadcasts_to(mask.shape(), &scores),
            Runtime,
            "a mask of shape {:?} does not broadcast to {scores:?}",
            mask.shape()
        );
        ensure!(
            [DType::Bool, DType::F32, dtype].contains(&mask.dtype()),
            Runtime,
            "the mask must be bool or {dtype}, not {}",
            mask.dtype()
        );
    }
    let spec = AttentionSpec {
        scale: scale.unwrap_or(1.0 / (*features.max(&1) as f64).sqrt()),
        causal,
        dropout: super::dropout::check(dropout)?.then(|| super::dropout::draw_mask(dropout, q.device())),
    };
    let four_dims = |tensor: &Tensor, heads: usize, rows: usize, columns: usize| {
        let shape = [outer, heads, rows, columns];
        if same_dims(tensor.shape(), &shape) && batch.len() == 2 {
            Ok(tensor.clone())
        } else {
            tensor.expand_to(&whole(heads, rows, columns))?.reshape_to(&shape)
        }
    };
    let q = four_dims(q, heads, *queries, *features)?;
    let (k, v) = (four_dims(k, key_heads, *keys, *features)?, four_dims(v, key_heads, *keys, *width)?);
    let wide =
        |mask: &Tensor| mask.to_dtype(if mask.dtype().is_float() { accumulation_type(dtype) } else { DType::Bool });
    let mask = mask.map(|mask| four_dims(&wide(mask)?, heads, *queries, *keys)).transpose()?;
    let learns_mask = is_grad_enabled() && mask.as_ref().is_some_and(Tensor::requires_grad);
    let blockwise = !learns_mask && [&q, &k, &v].iter().all(|tensor| tensor.numel() > 0);
    let y =
        if blockwise { fused(&q, &k, &v, mask.as_ref(), spec)? } else { composite(&q, &k, &v, mask.as_ref(), spec)? };
    if batch.len() != 2 {
        return y.reshape_to(&whole(heads, *queries, *width));
    }
    if !blockwise && heads > 1 && *queries > 1 && q.strides()[1] < q.strides()[2] {
        return y.copy_to_layout(Layout::in_order(y.shape(), &[0, 2, 1, 3]), dtype, y.device());
    }
    Ok(y)
}

fn fused(q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<&Tensor>, spec: AttentionSpec) -> Result<Tensor> {
    let mut call = Call::begin(&[q, k, v]);
    let y = empty_heads(q, v.shape()[3])?;
    let statistics = q.empty_as(&resized(q.shape(), 3, 2), accumulation_type(q.dtype()))?;
    launch!(Primitive::Attention(spec), [q, k, v, mask] => [&y, &statistics])?;
    [Some(q), Some(k), Some(v), mask, Some(&statistics)].into_iter().try_for_each(|tensor| call.save(tensor))?;
    call.save_output(0);
    call.finish("ScaledDotProductAttentionBackward0", y, move |b| {
        let mask = b.saved_optional(3)?;
        if is_grad_enabled() {
            return b.through_fallback(|inputs| match inputs {
                [Some(q), Some(k), Some(v)] => Ok(vec![composite(q, k, v, mask.as_ref(), spec)?]),
                _ => bail!(Runtime, "the inputs of attention were not saved"),
            });
        }
        let (q, k, v, statistics, y) = (b.saved(0)?, b.saved(1)?, b.saved(2)?, b.saved(4)?.contiguous()?, b.saved(5)?);
        // A hook may have given the saved result other strides.
        let y = if y.strides()[3] == 1 { y } else { y.contiguous()? };
        let like = |operand: &Tensor| empty_heads(operand, operand.shape()[3]);
        let (dq, dk, dv) = (like(&q)?, like(&k)?, like(&v)?);
        launch!(Primitive::AttentionBackward(spec), [&b.grad()?, &q, &k, &v, &mask, &y, &statistics] => [&dq, &dk, &dv])?;
        grads![b; dq, dk, dv]
    })
}

fn composite(q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<&Tensor>, spec: AttentionSpec) -> Result<Tensor> {
    if q.dtype().is_half() {
        let wide = |tensor: &Tensor| tensor.to_dtype(DType::F32);
        return composite(&wide(q)?, &wide(k)?, &wide(v)?, mask, spec)?.to_dtype(q.dtype());
    }
    let shared =
        |tensor: &Tensor| if tensor.shape()[1] == q.shape()[1] { Ok(tensor.clone()) } else { share_heads(tensor, q) };
    let (k, v) = (&shared(k)?, &shared(v)?);
    let mut scores = q.matmul(&k.mt()?)?.mul(spec.scale)?;
    if scores.numel() == 0 {
        return scores.matmul(v);
    }
    match mask {
        Some(mask) if mask.dtype() == DType::Bool => scores = select(mask, scores, f64::NEG_INFINITY)?,
        Some(mask) => scores = scores.add(mask)?,
        None => {}
    }
    if spec.causal {
        let visible = Tensor::full(&scores.shape()[2..], true, DType::Bool, q.device())?.triangle(false, 0)?;
        scores = select(&visible, scores, f64::NEG_INFINITY)?;
    }
    let blind = scores.detach().extreme(Combine::Max, &[-1], true)?.eq(f64::NEG_INFINITY)?;
    let weights = select(&blind, 0, select(&blind, 0, scores)?.softmax(-1)?)?;
    spec.dropout.map_or(Ok(weights.clone()), |dropout| weights.drop_by(dropout, MemoryFormat::Contiguous))?.matmul(v)
}
