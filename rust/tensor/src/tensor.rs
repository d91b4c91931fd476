//! The tensor itself: an identity, and the elements that it currently stands for.

use crate::autograd::History;
use crate::ops::sparse::{Format, Pattern};
use crate::storage::Storage;
use crate::{DType, Device, Result};
use parking_lot::Mutex;
use rushlight_base::Layout;
use rushlight_base::layout::{checked_numel, wrap_dim};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// An n-dimensional array of numbers. Cloning it gives another reference to the same tensor.
#[derive(Clone)]
pub struct Tensor {
    /// A snapshot, so that an operation sees one shape even if another thread swaps the tensor's data.
    pub(crate) data: Arc<Data>,
    pub(crate) identity: Arc<TensorImpl>,
}

/// Elements, without any history. This is what a graph node may hold.
pub(crate) struct Data {
    pub layout: Layout,
    pub dtype: DType,
    pub device: Device,
    pub body: Body,
}

pub(crate) enum Body {
    Strided(Arc<Storage>),
    /// Of the layout, only the shape applies.
    Sparse {
        pattern: Arc<Pattern>,
        values: Arc<Data>,
        format: Format,
    },
}

pub(crate) struct TensorImpl {
    /// Copies of what `state` says, to be read without the lock.
    pub requires_grad: AtomicBool,
    pub is_view: AtomicBool,
    /// See `wrapper.rs`.
    pub wrapper: AtomicPtr<()>,
    /// Nothing is dropped under this lock, since dropping may call into Python.
    pub state: Mutex<State>,
}

pub(crate) struct State {
    pub data: Arc<Data>,
    pub history: History,
}

/// A lasting reference to a tensor, which follows it when its data is swapped.
#[derive(Clone)]
#[repr(transparent)]
pub struct Handle(pub(crate) Arc<TensorImpl>);

impl Handle {
    /// The tensor as it is now.
    #[inline]
    pub fn load(&self) -> Tensor {
        Tensor { data: self.0.state.lock().data.clone(), identity: self.0.clone() }
    }

    /// Whether both refer to one tensor.
    pub fn is(&self, other: &Handle) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl From<Tensor> for Handle {
    fn from(tensor: Tensor) -> Handle {
        Handle(tensor.identity)
    }
}

impl Data {
    /// The storage whose version counter covers these elements.
    #[inline]
    pub fn storage(&self) -> &Arc<Storage> {
        match &self.body {
            Body::Strided(storage) => storage,
            Body::Sparse { values, .. } => values.storage(),
        }
    }
}

impl Tensor {
    #[inline]
    pub(crate) fn from_data(data: Arc<Data>) -> Tensor {
        let state = Mutex::new(State { data: data.clone(), history: History::default() });
        let (requires_grad, is_view, wrapper) = Default::default();
        Tensor { data, identity: Arc::new(TensorImpl { requires_grad, is_view, wrapper, state }) }
    }

    #[inline]
    pub(crate) fn from_storage(storage: Arc<Storage>, layout: Layout, dtype: DType, device: Device) -> Tensor {
        Tensor::from_data(Arc::new(Data { layout, dtype, device, body: Body::Strided(storage) }))
    }

    /// An uninitialised tensor. `layout` has no offset.
    #[doc(hidden)]
    pub fn allocate(layout: Layout, dtype: DType, device: Device) -> Result<Tensor> {
        checked_numel(&layout.shape)?;
        let Some(bytes) = layout.span().checked_mul(dtype.size()).filter(|&bytes| bytes <= isize::MAX as usize) else {
            bail!(Runtime, "the size in bytes of a {dtype} tensor of shape {:?} overflows", layout.shape);
        };
        let tensor = Tensor::from_storage(Storage::allocate(bytes, device)?, layout, dtype, device);
        crate::memory::ledger::note(&tensor);
        Ok(tensor)
    }

    /// An uninitialised contiguous tensor on this one's device.
    pub(crate) fn empty_as(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        Tensor::allocate(Layout::contiguous(shape), dtype, self.device())
    }

    /// An uninitialised contiguous tensor with this one's dtype and device.
    pub(crate) fn new_empty(&self, shape: &[usize]) -> Result<Tensor> {
        self.empty_as(shape, self.dtype())
    }

    /// The same storage seen through `layout`, which must lie within it, with no history.
    #[doc(hidden)]
    pub fn with_layout(&self, layout: Layout) -> Result<Tensor> {
        Ok(Tensor::from_storage(self.strided_storage()?.clone(), layout, self.dtype(), self.device()))
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.data.layout.shape
    }

    /// The distance between neighbours in each dimension, in elements.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.data.layout.strides
    }

    /// The number of dimensions.
    #[inline]
    pub fn dim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        // The general loop is vectorised, and its set-up would show in a small operation.
        match *self.shape() {
            [] => 1,
            [a] => a,
            [a, b] => a * b,
            _ => self.data.layout.numel(),
        }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.data.dtype
    }

    /// Where the elements are.
    #[inline]
    pub fn device(&self) -> Device {
        self.data.device
    }

    /// Whether the elements lie in row-major order without gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.data.layout.is_contiguous()
    }

    /// Whether it has any of the sparse layouts. In Python, only COO counts.
    #[doc(hidden)]
    #[inline]
    pub fn is_sparse(&self) -> bool {
        matches!(self.data.body, Body::Sparse { .. })
    }

    #[doc(hidden)]
    pub fn storage_offset(&self) -> usize {
        self.data.layout.offset
    }

    #[doc(hidden)]
    pub fn version(&self) -> u64 {
        self.data.storage().version()
    }

    /// A number that two live tensors share only if they share a block of memory.
    #[doc(hidden)]
    pub fn storage_identity(&self) -> usize {
        Arc::as_ptr(self.data.storage().root()).addr()
    }

    #[doc(hidden)]
    pub fn is_writable(&self) -> bool {
        self.data.storage().is_writable()
    }

    /// The first element's address, for code that reads or writes the elements itself.
    #[doc(hidden)]
    #[inline]
    pub fn address(&self) -> Result<*mut u8> {
        if crate::watch::any()
            && let Some(listener) = crate::capture::listener()
        {
            (listener.touched)(self);
        }
        self.location()
    }

    /// The same address, for a launch or a comparison.
    #[doc(hidden)]
    #[inline]
    pub fn location(&self) -> Result<*mut u8> {
        let start = self.strided_storage()?.first_address().map_or_else(|| self.moved_storage_address(), Ok)?;
        Ok(start.wrapping_add(self.storage_offset().wrapping_mul(self.dtype().size())))
    }

    #[inline]
    #[doc(hidden)]
    pub fn layout(&self) -> &Layout {
        &self.data.layout
    }

    #[inline]
    pub(crate) fn strided_storage(&self) -> Result<&Arc<Storage>> {
        match &self.data.body {
            Body::Strided(storage) => Ok(storage),
            Body::Sparse { .. } => {
                bail!(NotImplemented, "this needs a dense tensor, not a sparse one: call to_dense()")
            }
        }
    }

    #[inline]
    #[doc(hidden)]
    pub fn wrap_dim(&self, dim: i64) -> Result<usize> {
        wrap_dim(dim, self.dim())
    }

    /// The size of a resolved dimension, which is 1 in a 0-dim tensor.
    pub(crate) fn size_at(&self, dim: usize) -> usize {
        self.shape().get(dim).copied().unwrap_or(1)
    }

    /// The shape as `[outer, size, inner]` around a resolved dimension.
    pub(crate) fn shape_around(&self, dim: usize) -> [usize; 3] {
        [self.shape().iter().take(dim).product(), self.size_at(dim), self.shape().iter().skip(dim + 1).product()]
    }

    #[doc(hidden)]
    pub fn shares_storage(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(self.data.storage(), other.data.storage())
    }

    /// Compares addresses, since two storages can wrap the same foreign memory.
    #[doc(hidden)]
    pub fn may_overlap(&self, other: &Tensor) -> bool {
        let extent = |tensor: &Tensor| -> Range<usize> {
            let start = tensor.location().map_or(0, <*mut u8>::addr);
            start..start.saturating_add(tensor.layout().span() * tensor.dtype().size())
        };
        let (ours, theirs) = (extent(self), extent(other));
        self.device() == other.device() && ours.start < theirs.end && theirs.start < ours.end
    }

    /// Whether nothing else can see this tensor's memory, so that it may be overwritten or taken over.
    pub(crate) fn is_sole_owner(&self) -> bool {
        let Body::Strided(storage) = &self.data.body else { return false };
        // The data has two owners: this snapshot and the identity.
        Arc::strong_count(&self.identity) == 1
            && Arc::strong_count(&self.data) == 2
            && Arc::strong_count(storage) == 1
            && storage.is_allocation_of(self.numel() * self.dtype().size())
            && self.layout().is_dense()
    }

    /// Whether no view, saved value or loan sees this tensor's storage.
    pub(crate) fn is_only_user_of_storage(&self) -> bool {
        // The data has two owners: this snapshot and the identity.
        Arc::strong_count(&self.data) == 2 && self.data.storage().has_one_user()
    }

    /// The same elements under a version counter of their own, so that writes through it go unnoticed.
    #[doc(hidden)]
    pub fn untracked(&self) -> Tensor {
        let Body::Strided(storage) = &self.data.body else { return self.detach() };
        Tensor::from_storage(storage.with_own_version(), self.layout().clone(), self.dtype(), self.device())
    }

    /// `set_data`, without taking over `source`'s version counter, which others' writes would move.
    #[doc(hidden)]
    pub fn assign_data(&self, source: &Tensor) -> Result<()> {
        ensure!(
            self.device().holds_values() == source.device().holds_values(),
            Runtime,
            "a tensor on {} cannot take data on {}: put a new tensor in its place",
            self.device(),
            source.device()
        );
        let (ours, theirs) = (self.data.storage(), source.data.storage());
        if source.is_sparse() || !Arc::ptr_eq(ours.root(), theirs.root()) {
            return self.set_data(&source.untracked());
        }
        self.set_data(&Tensor::from_storage(ours.clone(), source.layout().clone(), source.dtype(), source.device()))
    }

    /// Makes every handle to this tensor stand for `source`'s elements.
    pub(crate) fn set_data(&self, source: &Tensor) -> Result<()> {
        let dtype = source.dtype();
        ensure!(
            dtype.is_differentiable() || !self.requires_grad(),
            Runtime,
            "a tensor that requires grad cannot hold {dtype} data"
        );
        let mut state = self.identity.state.lock();
        let old = std::mem::replace(&mut state.data, source.data.clone());
        let link = if Arc::ptr_eq(old.storage(), source.data.storage()) { None } else { state.history.take_view() };
        drop(state);
        drop(link);
        Ok(())
    }

    /// The shape and dtype, for messages.
    #[doc(hidden)]
    pub fn describe(&self) -> String {
        format!("{}{:?}", self.dtype(), self.shape())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} on {})", self.describe(), self.device())
    }
}
