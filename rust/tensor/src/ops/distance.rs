//! Distances between all pairs of rows, with no tensor of their differences.

use super::compare::select;
use crate::autograd::Call;
use crate::{DType, Result, Tensor, is_grad_enabled};
use rushlight_base::Primitive;
use rushlight_base::primitive::Metric;

operations! {
    /// For batches of matrices, the distance of order 1, 2 or infinity from each row of `input` to each row of `other`.
    /// Without `other`, those between the rows of `input`, in the order (0, 1), (0, 2), ..., (1, 2), ...
    [INTERNAL] distances(input: &Tensor, other: Option<&Tensor> = None, p: f64 = 2.0) => {
        let metric = match p {
            1.0 => Metric::Manhattan,
            2.0 => Metric::Euclidean,
            f64::INFINITY => Metric::Chebyshev,
            _ => bail!(Runtime, "p must be 1, 2 or infinity, not {p}"),
        };
        distances(input, other, metric)
    };
}

fn distances(a: &Tensor, b: Option<&Tensor>, metric: Metric) -> Result<Tensor> {
    let shape = match (a.shape(), b.map(Tensor::shape)) {
        (&[batch, m, _], None) => vec![batch, m.saturating_mul(m.saturating_sub(1)) / 2],
        (&[batch, m, k], Some(&[others, n, width])) if (batch, k) == (others, width) => vec![batch, m, n],
        (ours, theirs) => {
            let theirs = theirs.unwrap_or(ours);
            bail!(Runtime, "expected equally long batches of matrices of one width, not shapes {ours:?} and {theirs:?}")
        }
    };
    a.require_wide_float()?;
    b.map_or(Ok(()), |b| a.require_same_dtype("the input", b, "the other"))?;
    let mut call = Call::begin_with([Some(a), b]);
    call.save(a)?;
    call.save(b)?;
    call.save_output(0);
    let y = a.new_empty(&shape)?;
    launch!(Primitive::Distances(metric), [&a.contiguous()?, &b.map(Tensor::contiguous).transpose()?] => [&y])?;
    call.finish(if b.is_some() { "CdistBackward0" } else { "PdistBackward0" }, y, move |b| {
        let (grad, left, right, y) = (b.grad()?, b.saved(0)?, b.saved_optional(1)?, b.saved(2)?);
        let of = if is_grad_enabled() { composite_gradient } else { gradient };
        let for_right = || of(metric, [&grad.mt()?, &y.mt()?], right.as_ref().unwrap_or(&left), Some(&left));
        grads![b; of(metric, [&grad, &y], &left, right.as_ref())?, for_right()?]
    })
}

fn gradient(metric: Metric, [grad, y]: [&Tensor; 2], a: &Tensor, b: Option<&Tensor>) -> Result<Tensor> {
    let (da, b) = (a.new_empty(a.shape())?, b.map(Tensor::contiguous).transpose()?);
    launch!(Primitive::DistancesBackward(metric), [grad, y, &a.contiguous()?, &b] => [&da])?;
    Ok(da)
}

/// The same in tensor operations, for a backward pass that is itself recorded.
fn composite_gradient(metric: Metric, [grad, y]: [&Tensor; 2], a: &Tensor, b: Option<&Tensor>) -> Result<Tensor> {
    let (mut grad, mut y) = (grad.clone(), y.clone());
    let mut gaps = a.unsqueeze(2)?.sub(b.unwrap_or(a).unsqueeze(1)?)?;
    if b.is_none() {
        // Each pair's values go to both of its places in a square, whose diagonal gets a 0 that is put in front.
        let (batch, m) = (a.shape()[0], a.shape()[1]);
        let columns = Tensor::positions(m, a.device())?;
        let (i, j) = (columns.unsqueeze(1)?.minimum(&columns)?, columns.unsqueeze(1)?.maximum(&columns)?);
        let places = i.mul(i.rsub(2 * m as i64 - 1)?)?.floor_divide(2)?.add(j.sub(&i)?)?;
        let places = places.mul(i.ne(&j)?.to_dtype(DType::I64)?)?.flatten(0, 1)?;
        let square = |pairs: Tensor| pairs.pad(&[1, 0], 0.into())?.index_select(1, &places)?.reshape_to(&[batch, m, m]);
        (grad, y, gaps) = (square(grad)?, square(y)?, select(&i.eq(&j)?.unsqueeze(2)?, 0, gaps)?);
    }
    let (grad, y) = (grad.unsqueeze(3)?, y.unsqueeze(3)?);
    let signs = || select(&gaps.eq(&gaps)?, gaps.sign()?, f64::NAN);
    let terms = match metric {
        Metric::Manhattan => grad.mul(signs()?)?,
        Metric::Euclidean => select(&y.eq(0)?, 0, grad.div(select(&y.eq(0)?, 1, &y)?)?)?.mul(&gaps)?,
        Metric::Chebyshev => {
            let shortfall = gaps.detach().abs()?.sub(y.detach())?;
            grad.mul(signs()?.mul(select(&shortfall.lt(0)?, 0, shortfall.add(1)?)?)?)?
        }
    };
    terms.sum(&[2], false)
}
