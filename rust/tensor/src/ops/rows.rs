//! Sums of chosen rows of a matrix, for bags of embeddings and sparse products of integers. The rows are read in
//! place, or gathered a block at a time, so the working memory does not grow with their number.

use super::gather::as_indices;
use crate::autograd::{Backward, Call, Grads, without_derivative};
use crate::promotion::accumulation_type;
use crate::{DType, Result, Tensor};
use rushlight_base::Primitive;
use rushlight_base::primitive::{Combine, ScanOp};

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
    /// `sum_rows` for bags of consecutive picks, which begin at the rising `starts`. The first begins at 0. A negative
    /// pick counts from the end.
    [INTERNAL] sum_bags(table: &Tensor, picks: &Tensor, starts: &Tensor, factors: Option<&Tensor> = None, scale_grad_by_freq: bool = False)
        => sum_bags(table, picks, starts, factors, scale_grad_by_freq);
    /// For each such bag and each column, the first of the picked rows with the largest value, or -1 if the bag is empty.
    [INTERNAL | NO_DERIVATIVE] bag_winners(table: &Tensor, picks: &Tensor, starts: &Tensor) => bag_winners(table, picks, starts);
}

/// Bags as the rows of a sparse matrix. The tables are checked copies, which is what the kernels need.
struct Bags {
    picks: Tensor,
    edges: Tensor,
    /// The shape of a row for each bag.
    shape: [usize; 2],
    /// What a kernel reads: a contiguous matrix, and the picks among its rows.
    rows: Tensor,
    columns: Tensor,
}

impl Bags {
    fn new(table: &Tensor, picks: &Tensor, starts: &Tensor) -> Result<Bags> {
        let (&[size, width], &[count], &[bags]) = (table.shape(), picks.shape(), starts.shape()) else {
            let shapes = [table, picks, starts].map(Tensor::shape);
            bail!(Runtime, "expected a matrix and two vectors, not shapes {shapes:?}")
        };
        table.require_float()?;
        ensure!(count == 0 || (size > 0 && bags > 0), Index, "{count} picks need a row to pick and a bag to go to");
        let (picks, starts) = (as_indices(picks)?, as_indices(starts)?);
        let (given, mut picks) = (picks.contiguous()?, picks.new_empty(&[count])?);
        launch!(Primitive::WrapIndex { dim: 0, size }, [&given] => [&picks])?;
        if picks.device().is_async() {
            // A pick that is out of range is reported only later.
            picks = picks.maximum(0)?.minimum(size as i64 - 1)?;
        }
        let cuts =
            starts.narrow(0, bags.min(1) as i64, bags.saturating_sub(1) as i64)?.maximum(0)?.minimum(count as i64)?;
        let cuts = cuts.index_select(0, &cuts.scan(ScanOp::ArgMax, 0)?)?;
        let edges = cuts.pad(&[1, 0], 0.into())?.pad(&[0, 1], (count as i64).into())?;
        // If the table has to be copied, the picked rows may be fewer.
        let is_copied = !table.is_contiguous() || (table.dtype().is_half() && table.device().is_host());
        let (rows, columns) = match is_copied && count < size {
            true => (table.index_select(0, &picks)?, Tensor::positions(count, table.device())?),
            false => (table.contiguous()?, picks.clone()),
        };
        Ok(Bags { picks, edges, shape: [bags, width], rows, columns })
    }

    fn values(&self, factors: Option<&Tensor>) -> Result<Tensor> {
        let dtype = accumulation_type(self.rows.dtype());
        match factors {
            Some(factors) => factors.to_dtype(dtype)?.contiguous(),
            None => self.rows.empty_as(self.picks.shape(), dtype)?.filled(1),
        }
    }
}

fn sum_bags(
    table: &Tensor,
    picks: &Tensor,
    starts: &Tensor,
    factors: Option<&Tensor>,
    by_frequency: bool,
) -> Result<Tensor> {
    let fits = factors.is_none_or(|factors| factors.shape() == picks.shape() && factors.dtype().is_float());
    ensure!(fits, Runtime, "the factors must be a float for each pick");
    let mut call = Call::begin_with([Some(table), factors]);
    let bags = Bags::new(table, picks, starts)?;
    [Some(&bags.picks), Some(&bags.edges), factors].into_iter().try_for_each(|tensor| call.save(tensor))?;
    call.save_for(1, table)?;
    let (y, [count, width], values) = (table.new_empty(&bags.shape)?, bags.shape, bags.values(factors)?);
    let (from, to) = ([1, bags.rows.shape()[0], width], [1, count, width]);
    launch!(Primitive::SparseMatMul, [bags.rows.shaped(&from), &bags.edges, &bags.columns, &values] => [y.shaped(&to)])?;
    call.finish("EmbeddingBagBackward0", y, move |b| {
        let (positions, edges) = (Tensor::positions(b.saved(0)?.numel(), b.saved(0)?.device())?, b.saved(1)?);
        gradients(b, &edges.searchsorted(&positions, true)?.sub(1)?, by_frequency)
    })
}

fn bag_winners(table: &Tensor, picks: &Tensor, starts: &Tensor) -> Result<Tensor> {
    let _constant = without_derivative();
    let bags = Bags::new(table, picks, starts)?;
    let (largest, winners) = (table.new_empty(&bags.shape)?, table.empty_as(&bags.shape, DType::I64)?);
    let values = bags.values(None)?;
    launch!(Primitive::SparseExtreme { largest: true }, [&bags.rows, &bags.edges, &bags.columns, &values] => [&largest, &winners])?;
    bags.picks.pad(&[0, 1], (-1).into())?.index_select(0, &winners.flatten(0, 1)?)?.reshape_to(&bags.shape)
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
    call.finish("SumRowsBackward0", sums.to_dtype(table.dtype())?, move |b| gradients(b, &b.saved(1)?, by_frequency))
}

/// Of the table and the factors. The picks, the factors and the table are in the slots 0, 2 and 3.
fn gradients(b: &mut Backward, places: &Tensor, by_frequency: bool) -> Result<Grads> {
    let (grad, picks, factors) = (b.grad()?, b.saved(0)?, b.saved_optional(2)?);
    let for_table = |rows: usize| {
        let total = sum_rows(&grad, places, &picks, rows, factors.as_ref(), false)?;
        if !by_frequency {
            return Ok(total);
        }
        let uses = Tensor::zeros(&[rows], DType::I64, picks.device())?;
        uses.scatter_(0, &picks, &picks.new_empty(picks.shape())?.filled(1)?, Some(Combine::Sum))?;
        total.shared_among(&uses.maximum(1)?.unsqueeze(1)?)
    };
    grads![b; for_table(b.input_shape(0)[0])?, dot_rows(&grad, places, &b.saved(3)?, &picks)?]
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
