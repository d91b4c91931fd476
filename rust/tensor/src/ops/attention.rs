//! Scaled dot-product attention.

use super::compare::select;
use super::copy::MemoryFormat;
use crate::autograd::Call;
use crate::promotion::accumulation_type;
use crate::{DType, Device, Result, Tensor, is_grad_enabled};
use rushlight_base::layout::{broadcast_shapes, broadcasts_to};
use rushlight_base::primitive::{AttentionSpec, Combine};
use rushlight_base::{Layout, Primitive};

operations! {
    /// `softmax(query @ key.mT * scale + attn_mask) @ value`, computed in blocks so that memory grows with the length and
    /// not its square. A bool mask is true where a key takes part. `scale` is `1 / sqrt(features)` by default.
    [INTERNAL | CAST_DOWN; draws(["dropout_p"])] scaled_dot_product_attention(query: &Tensor, key: &Tensor, value: &Tensor, attn_mask: Option<&Tensor> = None, dropout_p: f64 = 0.0, is_causal: bool = False; scale: Option<f64> = None, enable_gqa: bool = False)
        => attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa);
}

/// Repeats each head of a key or value for the query heads that share it.
fn share_heads(tensor: &Tensor, query: &Tensor) -> Result<Tensor> {
    let (heads, own) = (query.shape()[query.wrap_dim(-3)?], tensor.shape()[tensor.wrap_dim(-3)?]);
    ensure!(
        own > 0 && heads.is_multiple_of(own),
        Runtime,
        "{heads} query heads cannot share {own} key or value heads equally"
    );
    let single = tensor.unsqueeze(-3)?;
    single.expand_to(&super::slice::resized(single.shape(), single.dim() - 3, heads / own))?.flatten(-4, -3)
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
    let (k, v) = if grouped { (share_heads(k, q)?, share_heads(v, q)?) } else { (k.clone(), v.clone()) };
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
    let batch = broadcast_shapes(&broadcast_shapes(q_batch, k_batch)?, v_batch)?;
    let whole = |rows: usize, columns: usize| [&batch[..], &[rows, columns]].concat();
    if let Some(mask) = mask {
        let scores = whole(*queries, *keys);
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
    let (heads, outer) = batch.split_last().map_or((1, 1), |(heads, outer)| (*heads, outer.iter().product()));
    // A GPU's tensor cores take 16-bit floats as they are.
    let (wide, keeps_half) = (accumulation_type(dtype), matches!(q.device(), Device::Cuda(_)));
    let four_dims = |tensor: &Tensor, dtype: DType, rows: usize, columns: usize| {
        let tensor = tensor.to_dtype(if tensor.dtype() == DType::Bool { DType::Bool } else { dtype })?;
        let shape = [outer, heads, rows, columns];
        if tensor.shape() == shape && batch.len() == 2 {
            Ok(tensor)
        } else {
            tensor.expand_to(&whole(rows, columns))?.reshape_to(&shape)
        }
    };
    let operand =
        |tensor: &Tensor, rows, columns| four_dims(tensor, if keeps_half { dtype } else { wide }, rows, columns);
    let (q, k, v) = (operand(q, *queries, *features)?, operand(&k, *keys, *features)?, operand(&v, *keys, *width)?);
    let mask = mask.map(|mask| four_dims(mask, wide, *queries, *keys)).transpose()?;
    let learns_mask = is_grad_enabled() && mask.as_ref().is_some_and(Tensor::requires_grad);
    let blockwise = !learns_mask && [&q, &k, &v].iter().all(|tensor| tensor.numel() > 0);
    let y =
        if blockwise { fused(&q, &k, &v, mask.as_ref(), spec)? } else { composite(&q, &k, &v, mask.as_ref(), spec)? };
    if batch.len() != 2 {
        return y.reshape_to(&whole(*queries, *width))?.to_dtype(dtype);
    }
    // Heads that were split off the features come back beside each other, so that scripts can merge them by `view`.
    if heads > 1 && *queries > 1 && q.strides()[1] < q.strides()[2] {
        return y.copy_to_layout(Layout::in_order(y.shape(), &[0, 2, 1, 3]), dtype, y.device());
    }
    y.to_dtype(dtype)
}

fn fused(q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<&Tensor>, spec: AttentionSpec) -> Result<Tensor> {
    let mut call = Call::begin(&[q, k, v]);
    let y = q.new_empty(&super::slice::resized(q.shape(), 3, v.shape()[3]))?;
    let statistics = q.empty_as(&super::slice::resized(q.shape(), 3, 2), accumulation_type(q.dtype()))?;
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
        let (q, k, v, statistics, y) =
            (b.saved(0)?, b.saved(1)?, b.saved(2)?, b.saved(4)?.contiguous()?, b.saved(5)?.contiguous()?);
        let (dq, dk, dv) = (q.new_empty(q.shape())?, k.new_empty(k.shape())?, v.new_empty(v.shape())?);
        launch!(Primitive::AttentionBackward(spec), [&b.grad()?, &q, &k, &v, &mask, &y, &statistics] => [&dq, &dk, &dv])?;
        grads![b; dq, dk, dv]
    })
}

fn composite(q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<&Tensor>, spec: AttentionSpec) -> Result<Tensor> {
    if q.dtype().is_half() {
        let wide = |tensor: &Tensor| tensor.to_dtype(DType::F32);
        return composite(&wide(q)?, &wide(k)?, &wide(v)?, mask, spec)?.to_dtype(q.dtype());
    }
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
