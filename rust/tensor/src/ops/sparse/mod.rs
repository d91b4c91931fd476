//! Sparse tensors: a value, or a dense block of them, at each of some places.
//!
//! Two steps have derivatives of their own: taking a tensor's values, and putting values at [`Places`]. Most else is
//! composed of those, so a gradient is sparse, and has the places of its tensor.

pub(super) mod arithmetic;
mod compressed;
mod coo;
mod entries;
mod places;
pub(super) mod product;

pub(crate) use places::{Format, Pattern};

use super::copy::MemoryFormat;
use crate::autograd::{Call, named};
use crate::registry::Sizes;
use crate::tensor::Body;
use crate::{DType, Device, Result, Tensor, is_grad_enabled};
use places::Places;
use rushlight_base::Layout;

operations! {
    /// A sparse tensor of `size` with `values[i]` at the column `indices[:, i]`. Values at one place add up.
    [INTERNAL; aliases(["indices", "values"])] sparse_from_parts(indices: &Tensor, values: &Tensor, size: &[i64], is_coalesced: bool = False)
        => coo::checked(indices, values, &Sizes(size).to_shape()?, is_coalesced);
    /// A CSR tensor, or with `by_columns` a CSC one. With `in_order`, the `indices` of each line must rise.
    [INTERNAL; aliases(["starts", "indices", "values"])] sparse_from_compressed(starts: &Tensor, indices: &Tensor, values: &Tensor, size: &[i64], by_columns: bool = False, in_order: bool = False)
        => compressed::checked([starts, indices], values, &Sizes(size).to_shape()?, Format::compressed(by_columns), in_order);
    /// A sparse tensor with the places of `input`, and other values.
    [INTERNAL | SPARSE; aliases(["input", "values"])] sparse_with_values(input: &Tensor, values: &Tensor) => input.with_values(values);
    /// The tensor in COO form. Of a dense one, that holds the non-zero entries over the first `sparse_dim` dimensions.
    [INTERNAL | SPARSE | PASSES_THROUGH; shape_from(["input"])] to_sparse(input: &Tensor, sparse_dim: Option<i64> = None) => input.to_coo(sparse_dim);
    /// The tensor in CSR form, or with `by_columns` in CSC form.
    [INTERNAL | SPARSE | PASSES_THROUGH; shape_from(["input"])] to_sparse_compressed(input: &Tensor, by_columns: bool = False, dense_dim: Option<i64> = None)
        => compressed::convert(input, Format::compressed(by_columns), dense_dim);
    /// The tensor with every element stored.
    [METHOD | SPARSE | PASSES_THROUGH] to_dense(input: &Tensor) => input.to_dense();
    /// The same COO tensor with sorted indices, none of them twice.
    [METHOD | SPARSE | PASSES_THROUGH; shape_from(["input"])] coalesce(input: &Tensor) => {
        if !input.coo()?.coalesced {
            input.require_values_for_shape()?;
        }
        input.coalesce()
    };
    /// Whether a COO tensor is known to have sorted indices, none of them twice.
    [METHOD | SPARSE | QUERY] is_coalesced(input: &Tensor) => Ok(input.coo()?.coalesced);
    /// The indices of a coalesced COO tensor, one column for each value.
    [METHOD | SPARSE | VIEW] indices(input: &Tensor) => input.require_coalesced().and_then(|()| Ok(input.coo()?.indices));
    /// The values of a sparse tensor. One in COO form must be coalesced.
    [METHOD | SPARSE | VIEW] values(input: &Tensor) => input.require_coalesced().and_then(|()| input.sparse_values());
    /// The indices of a COO tensor as they are stored, perhaps with repeats.
    [METHOD | SPARSE | VIEW] _indices(input: &Tensor) => Ok(input.coo()?.indices);
    /// The values of a sparse tensor as they are stored, outside the graph.
    [METHOD | SPARSE | VIEW | NO_DERIVATIVE] _values(input: &Tensor) => input.detached_values();
    /// Where each row of a CSR tensor starts among its values, and where the last ends.
    [METHOD | SPARSE | VIEW] crow_indices(input: &Tensor) => compressed::index(input, Format::Csr, 0);
    /// The column of each value of a CSR tensor.
    [METHOD | SPARSE | VIEW] col_indices(input: &Tensor) => compressed::index(input, Format::Csr, 1);
    /// Where each column of a CSC tensor starts among its values, and where the last ends.
    [METHOD | SPARSE | VIEW] ccol_indices(input: &Tensor) => compressed::index(input, Format::Csc, 0);
    /// The row of each value of a CSC tensor.
    [METHOD | SPARSE | VIEW] row_indices(input: &Tensor) => compressed::index(input, Format::Csc, 1);
    /// How many values a sparse tensor stores, or each matrix of a CSR or CSC batch.
    [METHOD | SPARSE | QUERY] _nnz(input: &Tensor) => Ok(input.places()?.count());
    /// How many dimensions the indices cover.
    [METHOD | SPARSE | QUERY] sparse_dim(input: &Tensor)
        => Ok(input.places().map_or(0, |places| if places.format.is_compressed() { 2 } else { places.rank() }));
    /// How many dimensions are stored in full.
    [METHOD | SPARSE | QUERY] dense_dim(input: &Tensor) => Ok(input.dim() - input.places().map_or(0, |places| places.rank()));
    /// This tensor's values at the places where the sparse `mask` has any, in the layout of `mask`.
    [METHOD | SPARSE] sparse_mask(input: &Tensor, mask: &Tensor) => input.sparse_mask(mask);
    /// The product of a sparse and a dense matrix, with the `largest` or the smallest term in place of each sum.
    [INTERNAL | SPARSE] sparse_mm_extreme(input: &Tensor, mat2: &Tensor, largest: bool) => product::extreme(input, mat2, largest);
    /// The elements of `mat1 @ mat2` at the places of the sparse `input`, in the shape of its values.
    [INTERNAL | SPARSE] sampled_mm(input: &Tensor, mat1: &Tensor, mat2: &Tensor) => product::sampled(input, mat1, mat2);
}

impl Tensor {
    /// PyTorch's name for the way in which the elements are stored.
    #[doc(hidden)]
    #[inline]
    pub fn layout_name(&self) -> &'static str {
        if let Body::Sparse { format, .. } = self.data.body { format.name() } else { "strided" }
    }

    pub(crate) fn detached_values(&self) -> Result<Tensor> {
        let Body::Sparse { values, .. } = &self.data.body else {
            bail!(Runtime, "expected a sparse tensor, not a dense {}", self.describe());
        };
        Ok(Tensor::from_data(values.clone()))
    }

    fn is_uncoalesced(&self) -> bool {
        matches!(self.data.body, Body::Sparse { format: Format::Coo { coalesced: false }, .. })
    }

    fn require_coalesced(&self) -> Result<()> {
        ensure!(!self.is_uncoalesced(), Runtime, "the tensor is not coalesced: call coalesce() first");
        Ok(())
    }

    /// The stored values. Only those of matrices have a derivative before they are coalesced.
    pub(crate) fn sparse_values(&self) -> Result<Tensor> {
        let mut call = Call::begin(&[self]);
        self.places()?.save(&mut call)?;
        call.finish("ValuesBackward0", self.detached_values()?, |b| {
            let (mut grad, places) = (b.grad()?, Places::saved(b, 0)?);
            // Values at one place add up, so only one of them may stand for its gradient.
            if let Some(repeats) = places.repeats()? {
                grad = super::compare::select(&along_first(&repeats, grad.dim())?, 0, &grad)?;
            }
            grads![b; places.with_values(&grad)?]
        })
    }

    /// `sparse_values`, with those of a whole batch in one dimension.
    fn listed_values(&self) -> Result<Tensor> {
        let (places, values) = (self.places()?, self.sparse_values()?);
        if places.format.is_compressed() && places.rank() > 2 {
            values.flatten(0, places.rank() as i64 - 2)
        } else {
            Ok(values)
        }
    }

    pub(crate) fn with_values(&self, values: &Tensor) -> Result<Tensor> {
        self.places()?.with_values(values)
    }

    /// Applies a function that takes 0 to 0.
    pub(crate) fn map_values(&self, function: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let merged = self.coalesce()?;
        merged.with_values(&function(merged.sparse_values()?)?)
    }

    /// The values, for a function that takes 0 to 0 to change in place.
    pub(crate) fn values_to_update(&self) -> Result<Tensor> {
        ensure!(!(is_grad_enabled() && self.requires_grad()), Runtime, "{NO_RECORDED_WRITE}");
        let merged = self.coalesce()?;
        if self.is_uncoalesced() {
            self.set_data(&merged)?;
        }
        merged.detached_values()
    }

    pub(super) fn sparse_zeros(&self) -> Result<Tensor> {
        let places = self.places()?;
        let mut indices = places.indices();
        for (part, index) in indices.iter_mut().enumerate() {
            let (last, is_starts) = (index.dim() - 1, places.format.is_compressed() && part == 0);
            *index = index.new_zeros(&super::slice::resized(
                index.shape(),
                last,
                if is_starts { index.shape()[last] } else { 0 },
            ))?;
        }
        let format = if places.format.is_compressed() { places.format } else { Format::Coo { coalesced: true } };
        let none = Places::new(&indices, format, self.shape());
        Ok(none.holding(&self.new_empty(&none.shape_of_values())?))
    }

    pub(super) fn copy_sparse(&self, dtype: DType, device: Device) -> Result<Tensor> {
        let copy = |part: &Tensor, dtype| part.copy_to_layout(Layout::contiguous(part.shape()), dtype, device);
        let mut places = self.places()?;
        // A cast, which autocast makes at every step, keeps the indices and so their sorted tables.
        if dtype == self.dtype() || device != self.device() {
            let indices =
                places.indices().iter().map(|index| copy(index, index.dtype())).collect::<Result<Vec<_>>>()?;
            places = Places::new(&indices, places.format, self.shape());
        }
        Ok(places.holding(&copy(&self.detached_values()?, dtype)?))
    }

    /// `copy_` between sparse tensors, which replaces the indices too.
    pub(super) fn replace_sparse(&self, source: &Tensor) -> Result<()> {
        check_same_shape(self, source)?;
        let (ours, theirs) = (self.layout_name(), source.layout_name());
        ensure!(ours == theirs, Runtime, "a {theirs} tensor cannot be copied into a {ours} one");
        let recorded = is_grad_enabled() && (self.requires_grad() || source.requires_grad());
        ensure!(!recorded, Runtime, "a copy into a sparse tensor cannot record gradients");
        self.set_data(&source.copy_sparse(self.dtype(), self.device())?)
    }

    #[doc(hidden)]
    pub fn to_dense(&self) -> Result<Tensor> {
        if !self.is_sparse() {
            return Ok(self.clone());
        }
        let (mut call, places) = (Call::begin(&[self]), self.places()?);
        places.save(&mut call)?;
        let dense = self.new_zeros(self.shape())?;
        dense.add_sparse(self, 1.into())?;
        call.finish(
            "ToDenseBackward0",
            dense,
            |b| grads![b; b.grad()?.sparse_mask(&Places::saved(b, 0)?.without_values()?)?],
        )
    }

    fn sparse_mask(&self, mask: &Tensor) -> Result<Tensor> {
        ensure!(self.shape() == mask.shape(), Runtime, "the shapes {:?} and {:?} differ", self.shape(), mask.shape());
        let places = mask.detach().coalesce()?.places()?;
        let values = places.pick_from(self)?;
        places.with_values(&if values.shares_storage(self) {
            values.duplicate(MemoryFormat::Contiguous)?
        } else {
            values
        })
    }

    pub(super) fn transpose_sparse(&self, node: &'static str, first: usize, second: usize) -> Result<Tensor> {
        match self.places()?.format {
            _ if first == second => Ok(self.clone()),
            Format::Coo { .. } => coo::transpose(self, first, second),
            _ => named(node, || compressed::transpose(self, first, second)),
        }
    }
}

const NO_RECORDED_WRITE: &str = "in-place arithmetic on a sparse tensor cannot record gradients";

/// A vector, as the first of `rank` dimensions.
fn along_first(vector: &Tensor, rank: usize) -> Result<Tensor> {
    vector.reshape_to(&(0..rank).map(|dim| if dim == 0 { vector.numel() } else { 1 }).collect::<Vec<_>>())
}

fn check_same_shape(a: &Tensor, b: &Tensor) -> Result<()> {
    ensure!(
        a.shape() == b.shape(),
        Runtime,
        "sparse tensors do not broadcast, and shapes {:?} and {:?} differ",
        a.shape(),
        b.shape()
    );
    Ok(())
}
