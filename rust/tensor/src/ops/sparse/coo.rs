//! The coordinate form: columns of indices, each with a value or a dense block of them.

use super::along_first;
use super::entries::Entries;
use super::places::{Format, Places};
use crate::autograd::{Call, named};
use crate::ops::compare::select;
use crate::ops::copy::MemoryFormat;
use crate::ops::join::{cat, stack};
use crate::ops::slice::resized;
use crate::{DType, Result, Tensor};
use rushlight_base::layout::checked_numel;
use rushlight_base::primitive::Combine;

/// A COO tensor's parts, outside the graph.
pub(super) struct Coo {
    pub indices: Tensor,
    pub values: Tensor,
    pub coalesced: bool,
}

impl Coo {
    pub fn sparse_dim(&self) -> usize {
        self.indices.shape()[0]
    }

    pub fn into_tensor(self, shape: &[usize]) -> Tensor {
        Places::new(&[self.indices], Format::Coo { coalesced: self.coalesced }, shape).holding(&self.values)
    }
}

/// The row-major position of each column of indices.
pub(super) fn positions(indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut rows = (0..indices.shape()[0]).map(|dim| Ok((indices.select(0, dim as i64)?, shape[dim] as i64)));
    let Some(first) = rows.next() else { return indices.new_zeros(&indices.shape()[1..]) };
    rows.try_fold(first?.0, |outer, row: Result<_>| row.and_then(|(row, size)| outer.mul(size)?.add(row)))
}

/// A dense tensor with its first `sparse_dim` dimensions merged.
pub(super) fn by_position(dense: &Tensor, sparse_dim: usize) -> Result<Tensor> {
    if sparse_dim == 0 { dense.unsqueeze(0) } else { dense.flatten(0, sparse_dim as i64 - 1) }
}

/// A dense or sparse tensor's elements at the columns of `indices`.
pub(super) fn elements_at(tensor: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let (wanted, rank) = (positions(indices, tensor.shape())?, indices.shape()[0]);
    if tensor.places().is_ok_and(|places| places.rank() == rank) && tensor.detached_values()?.numel() > 0 {
        let tensor = tensor.to_coo(None)?.coalesce()?;
        let stored = positions(&tensor.coo()?.indices, tensor.shape())?;
        let nearest = stored.searchsorted(&wanted, false)?.minimum(stored.numel() as i64 - 1)?;
        let values = tensor.sparse_values()?.index_select(0, &nearest)?;
        return select(&along_first(&stored.index_select(0, &nearest)?.eq(wanted)?, values.dim())?, values, false);
    }
    by_position(&tensor.to_dense()?, rank)?.index_select(0, &wanted)
}

fn check_bounds(indices: &Tensor, shape: &[usize]) -> Result<()> {
    for (dim, &size) in shape.iter().enumerate().take(indices.shape()[0]) {
        let row = indices.select(0, dim as i64)?;
        let outside = row.lt(0)?.bitwise_or(row.ge(size as i64)?)?.any_true()?;
        ensure!(!outside, Runtime, "an index is out of bounds for dimension {dim} with size {size}");
    }
    Ok(())
}

pub(super) fn checked(indices: &Tensor, values: &Tensor, shape: &[usize], coalesced: bool) -> Result<Tensor> {
    checked_numel(shape)?;
    let fits = match (indices.shape(), values.shape()) {
        (&[sparse_dim, count], [stored, block @ ..]) => count == *stored && shape.get(sparse_dim..) == Some(block),
        _ => false,
    };
    ensure!(
        fits,
        Runtime,
        "indices of shape {:?} and values of shape {:?} do not make a tensor of size {shape:?}",
        indices.shape(),
        values.shape()
    );
    ensure!(indices.dtype() == DType::I64, Runtime, "the indices must be int64, not {}", indices.dtype());
    check_bounds(indices, shape)?;
    Tensor::sparse_coo(indices, values, shape, coalesced || values.shape()[0] < 2)
}

/// Checks a contiguous copy of two or more rows of indices, and gives their entries.
pub(super) fn entries(copy: &Tensor, shape: &[usize]) -> Result<Entries> {
    check_bounds(copy, shape)?;
    let rank = copy.shape()[0];
    let (matrices, height, width) = (shape[..rank - 2].iter().product::<usize>(), shape[rank - 2], shape[rank - 1]);
    let leading = |count: usize| positions(&copy.narrow(0, 0, count as i64)?, shape);
    let columns = copy.select(0, -1)?;
    let columns = if rank == 2 { columns } else { leading(rank - 2)?.mul(width as i64)?.add(columns)? };
    Ok(Entries::new((matrices * height, leading(rank - 1)?), (matrices * width, columns)))
}

/// The order that sorts the columns of indices, and in that order, whether each differs from the one before.
fn runs(indices: &Tensor, shape: &[usize]) -> Result<(Tensor, Tensor)> {
    let (sorted, order) = positions(indices, shape)?.sorted("", None, 0, false)?;
    Ok((order, sorted.ne(sorted.pad(&[1, 0], (-1).into())?.slice(0, 0, sorted.numel(), 1)?)?))
}

/// Flags the columns of indices that an earlier one equals, if there are any.
pub(super) fn repeats(indices: &Tensor, shape: &[usize]) -> Result<Option<Tensor>> {
    let (order, starts_run) = runs(indices, shape)?;
    let flags = starts_run.new_empty(starts_run.shape())?;
    flags.scatter_entries_(0, &order, &starts_run.bitwise_not()?, None)?;
    Ok(flags.any_true()?.then_some(flags))
}

pub(super) fn transpose(tensor: &Tensor, first: usize, second: usize) -> Result<Tensor> {
    let coo = tensor.coo()?;
    let rank = coo.sparse_dim();
    ensure!(first.max(second) < rank, Runtime, "only the {rank} sparse dimensions can be swapped");
    let call = Call::begin(&[tensor]);
    let (mut rows, mut shape) = (coo.indices.chunk(rank as i64, 0)?, tensor.shape().to_vec());
    rows.swap(first, second);
    shape.swap(first, second);
    let values = coo.values.duplicate(MemoryFormat::Preserve)?;
    let swapped = Coo { indices: cat(&rows, 0)?, values, coalesced: false }.into_tensor(&shape);
    if shape.len() == 2 {
        // So a product with the transpose, made anew at each step, is not sorted anew.
        swapped.places()?.adopt(tensor.places()?.entries()?.transposed_if(true))?;
    }
    call.finish(
        "TransposeBackward0",
        swapped,
        move |b| grads![b; b.grad_or_zeros(0)?.transpose(first as i64, second as i64)?],
    )
}

impl Tensor {
    pub(super) fn coo(&self) -> Result<Coo> {
        let places = self.places()?;
        let Format::Coo { coalesced } = places.format else {
            bail!(Runtime, "expected a sparse_coo tensor, not a {} one: call to_sparse_coo()", self.layout_name());
        };
        Ok(Coo { indices: places.indices().remove(0), values: self.detached_values()?, coalesced })
    }

    /// The parts must fit each other and `shape`.
    pub(crate) fn sparse_coo(indices: &Tensor, values: &Tensor, shape: &[usize], coalesced: bool) -> Result<Tensor> {
        Places::new(std::slice::from_ref(indices), Format::Coo { coalesced }, shape).with_values(values)
    }

    /// A tensor in another form is left alone.
    pub(super) fn coalesce(&self) -> Result<Tensor> {
        if !self.is_uncoalesced() {
            return Ok(self.clone());
        }
        let (Coo { indices, values, .. }, call) = (self.coo()?, Call::begin(&[self]));
        let (order, starts_run) = runs(&indices, self.shape())?;
        // Without values every entry counts as distinct, which the dense shape of no result depends on.
        let firsts = match order.device().holds_values() {
            true => order.index_select(0, &starts_run.nonzero_positions()?)?,
            false => order.clone(),
        };
        let sums = values.new_zeros(&resized(values.shape(), 0, firsts.numel()))?;
        sums.scatter_entries_(0, &starts_run.cumsum(0)?.sub(1)?, &values.index_select(0, &order)?, Some(Combine::Sum))?;
        let merged =
            Coo { indices: indices.index_select(1, &firsts)?, values: sums, coalesced: true }.into_tensor(self.shape());
        call.finish("CoalesceBackward0", merged, |b| grads![b; b.grad_at(0)])
    }

    pub(super) fn to_coo(&self, sparse_dim: Option<i64>) -> Result<Tensor> {
        if self.is_sparse() {
            let places = self.places()?;
            let is_same = sparse_dim.is_none_or(|wanted| wanted == places.rank() as i64);
            ensure!(is_same, Runtime, "a sparse tensor keeps its number of sparse dimensions");
            if !places.format.is_compressed() {
                return Ok(self.clone());
            }
            let (indices, coalesced) = (places.coordinates()?, places.entries()?.are_in_order()?);
            return named("ToSparseBackward1", || {
                Tensor::sparse_coo(&indices, &self.listed_values()?, self.shape(), coalesced)
            });
        }
        let rank = self.dim() as i64;
        let sparse_dim = sparse_dim.unwrap_or(rank);
        ensure!(
            (rank.min(1)..=rank).contains(&sparse_dim),
            Runtime,
            "sparse_dim must be from 1 to {rank}, not {sparse_dim}"
        );
        let call = Call::begin(&[self]);
        let blocks: Vec<_> = (sparse_dim..rank).collect();
        let occupied = if blocks.is_empty() { self.ne(0)? } else { self.ne(0)?.sum(&blocks, false)? };
        let indices = stack(&occupied.nonzero_by_dimension()?, 0)?.narrow(0, 0, sparse_dim)?;
        let sparse = Coo { values: elements_at(self, &indices)?, indices, coalesced: true }.into_tensor(self.shape());
        call.finish("ToSparseBackward0", sparse, |b| grads![b; b.grad()?])
    }
}
