use super::with_heap;
use rushlight_base::Result;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// A kernel's scratch array, aligned to 64 bytes. It comes from the cache, and counts as live memory.
pub struct Workspace<T: Copy> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: it owns its elements, as a `Vec` does.
unsafe impl<T: Copy + Send> Send for Workspace<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Copy + Sync> Sync for Workspace<T> {}

impl<T: Copy> Workspace<T> {
    /// Holds whatever the memory held before, so `T` should be a type for which any bits are valid.
    pub fn new(len: usize) -> Result<Self> {
        let start = with_heap(|heap| heap.allocate(len.saturating_mul(size_of::<T>())))?.cast();
        Ok(Workspace { start, len })
    }

    pub fn filled(len: usize, value: T) -> Result<Self> {
        let mut workspace = Self::new(len)?;
        workspace.fill(value);
        Ok(workspace)
    }

    /// For threads that each write a part of their own.
    #[inline]
    pub fn ptr(&self) -> *mut T {
        self.start.as_ptr()
    }
}

impl<T: Copy> Deref for Workspace<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the block holds `len` elements, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.ptr(), self.len) }
    }
}

impl<T: Copy> DerefMut for Workspace<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.ptr(), self.len) }
    }
}

impl<T: Copy> Drop for Workspace<T> {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the block with this size.
        with_heap(|heap| unsafe { heap.release(self.start.cast(), self.len * size_of::<T>()) });
    }
}
