//! Sums of chosen rows of a matrix, for bags of embeddings and sparse products of integers. The rows are gathered a
//! block at a time, so the working memory does not grow with their number.

use super::gather::as_indices;
use crate::autograd::Call;
use crate::promotion::accumulation_type;
use crate::{DType, Result, Tensor};
use rushlight_base::primitive::Combine;

operations! {
    /// A matrix of `count` rows, to whose row `places[i]` is added `factors[i] * table[picks[i]]`.
    /// `scale_grad_by_freq` divides a row's gradient by its count in `picks`.
    [INTERNAL] sum_rows(table: &Tensor, picks: &Tensor, places: &Tensor, count: i64, factors: Option<&Tensor> = None, scale_grad_by_freq: bool = False) => {
        ensure!(table.dim() == 2, Runtime, "the table must be a matrix, not of shape {:?}", table.shape());
        ensure!(count >= 0, Runtime, "the number of rows cannot be {count}");
        let vectors = [Some(picks), Some(places), factors].into_iter().flatten().all(|vector| vector.shape() == [picks.numel()]);
        ensure!(vectors, Runtime, "the picks, places and factors must be vectors of one length");
        table.require_float()?;
        sum_rows(table, &as_indices(picks)?, &as_indices(places)?, count as usize, factors, scale_grad_by_freq)
    };
}

/// The start and length of each block of the `count` rows to be gathered from `table`.
fn blocks(count: usize, table: &Tensor) -> impl Iterator<Item = (i64, i64)> + use<> {
    // A block stays in the processor's cache. A GPU needs more to be busy. Without values, one block will do.
    let elements = match table.device() {
        device if device.is_async() => 1 << 24,
        device if device.holds_values() => 1 << 18,
        _ => usize::MAX,
    };
    let rows = (elements / table.shape()[1].max(1)).max(1);
    (0..count).step_by(rows).map(move |start| (start as i64, rows.min(count - start) as i64))
}

fn gathered(table: &Tensor, picks: &Tensor, (start, length): (i64, i64)) -> Result<Tensor> {
    table.index_select(0, &picks.narrow(0, start, length)?)?.to_dtype(accumulation_type(table.dtype()))
}

pub(super) fn sum_rows(
    table: &Tensor,
    picks: &Tensor,
    places: &Tensor,
    count: usize,
    factors: Option<&Tensor>,
    by_frequency: bool,
) -> Result<Tensor> {
    let mut call = Call::begin_with([Some(table), factors]);
    [Some(picks), Some(places), factors].into_iter().try_for_each(|tensor| call.save(tensor))?;
    call.save_for(1, table)?;
    let sums = Tensor::zeros(&[count, table.shape()[1]], accumulation_type(table.dtype()), table.device())?;
    for block @ (start, length) in blocks(picks.numel(), table) {
        let terms = gathered(table, picks, block)?;
        if let Some(factors) = factors {
            terms.mul_(factors.narrow(0, start, length)?.unsqueeze(1)?)?;
        }
        sums.scatter_entries_(0, &places.narrow(0, start, length)?, &terms, Some(Combine::Sum))?;
    }
    call.finish("SumRowsBackward0", sums.to_dtype(table.dtype())?, move |b| {
        let (grad, picks, places, factors) = (b.grad()?, b.saved(0)?, b.saved(1)?, b.saved_optional(2)?);
        let for_table = |rows: usize| {
            let total = sum_rows(&grad, &places, &picks, rows, factors.as_ref(), false)?;
            if !by_frequency {
                return Ok(total);
            }
            let uses = Tensor::zeros(&[rows], DType::I64, picks.device())?;
            uses.scatter_(0, &picks, &picks.new_empty(picks.shape())?.filled(1)?, Some(Combine::Sum))?;
            total.shared_among(&uses.maximum(1)?.unsqueeze(1)?)
        };
        grads![b; for_table(b.input_shape(0)[0])?, dot_rows(&grad, &places, &b.saved(3)?, &picks)?]
    })
}

/// The vector of `left[ours[i]] · right[theirs[i]]`. It and `sum_rows` are each other's derivatives.
fn dot_rows(left: &Tensor, ours: &Tensor, right: &Tensor, theirs: &Tensor) -> Result<Tensor> {
    let mut call = Call::begin(&[left, right]);
    [left, ours, right, theirs].into_iter().try_for_each(|tensor| call.save(tensor))?;
    let dots = left.new_empty(ours.shape())?;
    for block @ (start, length) in blocks(ours.numel(), left) {
        let products = gathered(left, ours, block)?;
        products.mul_(gathered(right, theirs, block)?)?;
        dots.narrow(0, start, length)?.copy_(products.sum(&[1], false)?)?;
    }
    call.finish("DotRowsBackward0", dots, |b| {
        let (grad, left, ours, right, theirs) = (b.grad()?, b.saved(0)?, b.saved(1)?, b.saved(2)?, b.saved(3)?);
        grads![b;
            sum_rows(&right, &theirs, &ours, left.shape()[0], Some(&grad), false)?,
            sum_rows(&left, &ours, &theirs, right.shape()[0], Some(&grad), false)?
        ]
    })
}
