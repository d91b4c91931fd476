use crate::{DType, Primitive, Result, layout};
use std::ops::Index;
use std::ptr::NonNull;

/// A strided array in a device's memory. Buffers may alias, so kernels use them through raw pointers.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    /// The first element, aligned to the element's size.
    pub address: *mut u8,
    pub dtype: DType,
    pub shape: &'a [usize],
    /// In elements. Zero repeats an element; that of a dimension of size 1 means nothing.
    pub strides: &'a [usize],
}

// SAFETY: a buffer only describes memory. Every access through it is unsafe, under `Backend::run`'s contract.
unsafe impl Send for Buffer<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer<'_> {}

impl Buffer<'_> {
    #[inline]
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        layout::is_contiguous(self.shape, self.strides)
    }

    #[inline]
    pub fn ptr<T>(&self) -> *mut T {
        self.address.cast()
    }
}

/// A primitive's inputs or outputs, in the order that its description gives.
#[derive(Clone, Copy, Debug)]
pub struct Buffers<'a>(pub &'a [Option<Buffer<'a>>]);

impl<'a> Buffers<'a> {
    /// A buffer that the description marks with `?`.
    #[inline]
    pub fn optional(&self, position: usize) -> Option<&'a Buffer<'a>> {
        self.0.get(position)?.as_ref()
    }
}

impl<'a> Index<usize> for Buffers<'a> {
    type Output = Buffer<'a>;

    #[inline]
    fn index(&self, position: usize) -> &Buffer<'a> {
        self.optional(position).expect("the primitive's description requires this buffer")
    }
}

/// A device allocator's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    /// Bytes asked for and not yet released, kernels' workspaces included.
    pub live_bytes: usize,
    /// The highest `live_bytes` since the last reset.
    pub peak_bytes: usize,
    /// Bytes held for reuse.
    pub cached_bytes: usize,
}

/// One device's memory and kernels. It knows nothing of tensors or gradients.
pub trait Backend: Send + Sync {
    /// Uninitialised memory, aligned to 64 bytes. `bytes` may be 0.
    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>>;

    /// # Safety
    /// `address` came from `allocate(bytes)`, and is not used again.
    unsafe fn release(&self, address: NonNull<u8>, bytes: usize);

    fn memory_stats(&self) -> MemoryStats;

    fn reset_peak(&self);

    /// Hands cached memory back to the system.
    fn empty_cache(&self);

    /// Makes allocations fail that would take `live_bytes` past `bytes`.
    fn set_limit(&self, bytes: Option<usize>);

    /// Whether `run` takes this 16-bit float type for this primitive. If not, the caller passes float32 copies.
    fn takes_half(&self, primitive: &Primitive<'_>, dtype: DType) -> bool;

    /// Whether `run` takes complex64 and complex128 for this primitive, with all buffers in the one dtype. If not, the
    /// caller computes with the real and imaginary parts.
    fn takes_complex(&self, _primitive: &Primitive<'_>) -> bool {
        false
    }

    /// Runs one primitive. It may finish later, in order with other calls on this back end.
    ///
    /// # Safety
    /// The buffers lie in this device's memory, and have the shapes, dtypes and strides that the primitive's
    /// description asks for. No output overlaps itself or another buffer, except where the description allows it.
    unsafe fn run(&self, primitive: &Primitive<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()>;
}
