//! Where a sparse tensor has values.
//!
//! The index tensors are the user's, who can write to them at any time. So a kernel that trusts its tables is given only
//! [`Entries`], which come from checked copies. Those are kept with the indices for as long as the two agree.

use super::entries::Entries;
use super::{compressed, coo};
use crate::autograd::{Backward, Call, without_derivative};
use crate::ops::copy::MemoryFormat;
use crate::tensor::{Body, Data};
use crate::{DType, Device, Result, Tensor};
use parking_lot::Mutex;
use rushlight_base::primitive::Combine;
use rushlight_base::{Dims, Layout};
use std::sync::{Arc, OnceLock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// One matrix of indices, with a column for each value.
    Coo { coalesced: bool },
    /// Where each row starts among the values, and the column of each value. Dimensions before those are a batch.
    Csr,
    /// The transpose of that.
    Csc,
}

impl Format {
    pub(super) fn compressed(by_columns: bool) -> Format {
        if by_columns { Format::Csc } else { Format::Csr }
    }

    pub(super) fn is_compressed(self) -> bool {
        !matches!(self, Format::Coo { .. })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Format::Coo { .. } => "sparse_coo",
            Format::Csr => "sparse_csr",
            Format::Csc => "sparse_csc",
        }
    }
}

/// Index tensors, with what was worked out from them. Tensors with other values share it, and so do a CSR matrix and
/// its transpose.
pub(crate) struct Pattern {
    indices: Vec<Arc<Data>>,
    checked: Mutex<Option<Arc<Checked>>>,
}

struct Checked {
    /// The index tensors as they were, and their versions.
    copies: Vec<Tensor>,
    versions: Vec<u64>,
    /// Those of a CSC tensor are its transpose's.
    entries: Entries,
    repeats: OnceLock<Option<Tensor>>,
}

impl Pattern {
    /// All that it keeps alive.
    pub fn parts(&self) -> Vec<Arc<Data>> {
        let mut parts = self.indices.clone();
        let checked = self.checked.lock().clone();
        if let Some(Checked { copies, entries, repeats, .. }) = checked.as_deref() {
            let kept = copies.iter().chain(entries.tables()).chain(repeats.get().into_iter().flatten());
            parts.extend(kept.map(|tensor| tensor.data.clone()));
        }
        parts
    }
}

impl Checked {
    /// A write through `.data` or NumPy leaves the version alone, so the elements are compared too.
    fn agrees_with(&self, indices: &[Tensor]) -> Result<bool> {
        if !indices.iter().map(Tensor::version).eq(self.versions.iter().copied()) {
            return Ok(false);
        }
        for (index, copy) in indices.iter().zip(&self.copies).filter(|(index, _)| index.numel() > 0) {
            let differs = index.ne(copy)?;
            if let Device::Cuda(gpu) = index.device() {
                // Waiting for the answer would stall every product.
                let message = "a sparse tensor's indices were changed through `.data` or another library: make it anew";
                crate::gpu::forbid(gpu, &differs.extreme(Combine::Max, &[], false)?, message)?;
            } else if differs.any_true()? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// All of a sparse tensor but its values.
#[derive(Clone)]
pub(super) struct Places {
    pattern: Arc<Pattern>,
    pub format: Format,
    pub shape: Dims,
}

impl Tensor {
    pub(super) fn places(&self) -> Result<Places> {
        let Body::Sparse { pattern, format, .. } = &self.data.body else {
            bail!(Runtime, "expected a sparse tensor, not a dense {}", self.describe());
        };
        Ok(Places { pattern: pattern.clone(), format: *format, shape: self.shape().into() })
    }
}

impl Places {
    /// The sizes and dtypes of `indices` must fit the format and the shape.
    pub fn new(indices: &[Tensor], format: Format, shape: &[usize]) -> Places {
        let pattern =
            Pattern { indices: indices.iter().map(|index| index.data.clone()).collect(), checked: Mutex::default() };
        Places { pattern: Arc::new(pattern), format, shape: shape.into() }
    }

    pub fn indices(&self) -> Vec<Tensor> {
        self.pattern.indices.iter().cloned().map(Tensor::from_data).collect()
    }

    fn index_shape(&self) -> &[usize] {
        &self.pattern.indices[usize::from(self.format.is_compressed())].layout.shape
    }

    /// How many dimensions are not stored in full. Those of a batch count.
    pub fn rank(&self) -> usize {
        if self.format.is_compressed() { self.index_shape().len() + 1 } else { self.index_shape()[0] }
    }

    pub fn count(&self) -> usize {
        self.index_shape()[self.index_shape().len() - 1]
    }

    pub fn shape_of_values(&self) -> Vec<usize> {
        [&self.index_shape()[usize::from(!self.format.is_compressed())..], &self.shape[self.rank()..]].concat()
    }

    /// A tensor with no history, of `values` that fit.
    pub fn holding(&self, values: &Tensor) -> Tensor {
        let body = Body::Sparse { pattern: self.pattern.clone(), values: values.data.clone(), format: self.format };
        let (layout, dtype, device) = (Layout::contiguous(&self.shape), values.dtype(), values.device());
        Tensor::from_data(Arc::new(Data { layout, dtype, device, body }))
    }

    /// A tensor whose values take no memory, and mean nothing.
    pub fn without_values(&self) -> Result<Tensor> {
        let one = Tensor::empty(&[], DType::Bool, self.pattern.indices[0].device)?;
        Ok(self.holding(&one.expand_to(&self.shape_of_values())?))
    }

    pub fn with_values(&self, values: &Tensor) -> Result<Tensor> {
        let shape = self.shape_of_values();
        ensure!(values.shape() == shape, Runtime, "expected values of shape {shape:?}, not {:?}", values.shape());
        values.strided_storage()?;
        let mut call = Call::begin(&[values]);
        self.save(&mut call)?;
        let node =
            if self.format.is_compressed() { "SparseCompressedTensorBackward0" } else { "SparseCooTensorBackward0" };
        call.finish(node, self.holding(values), |b| grads![b; Places::saved(b, 0)?.pick_from(&b.grad_or_zeros(0)?)?])
    }

    /// Fills the last slots. Held by the derivative itself, the tables would outlive the backward pass.
    pub fn save(&self, call: &mut Call) -> Result<()> {
        if call.is_recording() {
            call.save(&self.without_values()?)?;
            self.indices().iter().try_for_each(|index| call.save(index))?;
        }
        Ok(())
    }

    /// What `save` put in the slots from `first` on, unless the indices have been written to since.
    pub fn saved(b: &Backward, first: usize) -> Result<Places> {
        let places = b.saved(first)?.places()?;
        (1..=places.pattern.indices.len()).try_for_each(|slot| b.saved(first + slot).map(drop))?;
        Ok(places)
    }

    /// It must have a rank of 2 or more.
    fn checked(&self) -> Result<Arc<Checked>> {
        let known = self.pattern.checked.lock().clone();
        match known {
            Some(checked) if checked.agrees_with(&self.indices())? => Ok(checked),
            _ if self.format.is_compressed() => self.remember(|copies| compressed::entries(copies, self)),
            _ => self.remember(|copies| coo::entries(&copies[0], &self.shape)),
        }
    }

    fn remember(&self, entries: impl FnOnce(&[Tensor]) -> Result<Entries>) -> Result<Arc<Checked>> {
        let (_constant, indices) = (without_derivative(), self.indices());
        let versions = indices.iter().map(Tensor::version).collect();
        let copies =
            indices.iter().map(|index| index.duplicate(MemoryFormat::Contiguous)).collect::<Result<Vec<_>>>()?;
        let checked = Arc::new(Checked { entries: entries(&copies)?, copies, versions, repeats: OnceLock::new() });
        let older = self.pattern.checked.lock().replace(checked.clone());
        drop(older);
        Ok(checked)
    }

    /// Hands a new COO matrix the entries that its indices were made from.
    pub fn adopt(&self, entries: Entries) -> Result<()> {
        self.remember(|_| Ok(entries)).map(drop)
    }

    pub fn entries(&self) -> Result<Entries> {
        ensure!(self.rank() >= 2, NotImplemented, "expected a matrix with two sparse dimensions, not {}", self.rank());
        Ok(self.checked()?.entries.transposed_if(self.format == Format::Csc))
    }

    /// Of an uncoalesced COO matrix, flags the values whose place an earlier one has, if there are any.
    pub fn repeats(&self) -> Result<Option<Tensor>> {
        if self.format != (Format::Coo { coalesced: false }) || self.rank() < 2 {
            return Ok(None);
        }
        let checked = self.checked()?;
        if let Some(known) = checked.repeats.get() {
            return Ok(known.clone());
        }
        let repeats = coo::repeats(&checked.copies[0], &self.shape)?;
        Ok(checked.repeats.get_or_init(|| repeats).clone())
    }

    /// Whether the values of the two correspond one to one. It may say no where finding out would be dear.
    pub fn matches(&self, other: &Places) -> Result<bool> {
        if self.format.name() != other.format.name() || self.shape != other.shape {
            return Ok(false);
        }
        if Arc::ptr_eq(&self.pattern, &other.pattern) {
            let may_repeat = other.format == Format::Coo { coalesced: false };
            return Ok(!may_repeat || (other.rank() >= 2 && other.repeats()?.is_none()));
        }
        if !self.format.is_compressed() || self.index_shape() != other.index_shape() {
            return Ok(false);
        }
        for (ours, theirs) in self.indices().iter().zip(other.indices()) {
            if ours.ne(theirs)?.any_true()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A column of int64 indices for each value.
    pub fn coordinates(&self) -> Result<Tensor> {
        if self.format.is_compressed() { compressed::coordinates(self) } else { Ok(self.indices().remove(0)) }
    }

    /// The elements at these places of a dense or sparse tensor of this shape, in the shape of the values.
    pub fn pick_from(&self, tensor: &Tensor) -> Result<Tensor> {
        if tensor.is_sparse() && self.matches(&tensor.places()?)? {
            return tensor.sparse_values();
        }
        let listed = coo::elements_at(tensor, &self.coordinates()?)?;
        if self.format.is_compressed() { listed.reshape_to(&self.shape_of_values()) } else { Ok(listed) }
    }
}
