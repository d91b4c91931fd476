//! Moving runs of bytes to, from and between devices, on the current stream.

use crate::Gpu;
use crate::allocator::Workspace;
use crate::pinned::{Pinned, is_pinned, note_copy};
use parking_lot::Mutex;
use rushlight_base::Result;

/// Up to this size, ordinary memory is staged in pinned memory of ours. The driver would wait for the stream first.
const LARGEST_STAGED: usize = 1 << 20;

impl Gpu {
    /// A copy of `values` on the device. The host does not wait.
    pub fn upload<T: Copy>(&self, values: &[T]) -> Result<Workspace<'_>> {
        let workspace = self.workspace(size_of_val(values))?;
        // SAFETY: both have this many bytes.
        unsafe { self.copy_from_host(workspace.address(), values.as_ptr().cast(), size_of_val(values), false) }?;
        Ok(workspace)
    }

    /// # Safety
    /// `bytes` at `address` are this device's memory.
    pub unsafe fn zero(&self, address: *mut u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _entered = self.enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(driver::cuMemsetD8Async(address as u64, 0, bytes, self.stream())) }
    }

    /// The source may be changed or freed on return. Only a pinned one with `non_blocking` is read later.
    ///
    /// # Safety
    /// `bytes` at `target` are this device's memory, and at `source` the host's.
    pub unsafe fn copy_from_host(
        &self,
        target: *mut u8,
        source: *const u8,
        bytes: usize,
        non_blocking: bool,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _entered = self.enter()?;
        // SAFETY: the caller's promise, or a staging block of that size.
        let queue = |source: *const u8| unsafe {
            call!(driver::cuMemcpyHtoDAsync_v2(target as u64, source.cast(), bytes, self.stream()))
        };
        if non_blocking && is_pinned(source) {
            queue(source).and_then(|()| note_copy(self, source))
        } else if bytes <= LARGEST_STAGED {
            let staging = Pinned::allocate(self, bytes)?;
            // SAFETY: the new block has room, and is apart from the source.
            unsafe { staging.address().copy_from_nonoverlapping(source, bytes) };
            queue(staging.address()).and_then(|()| note_copy(self, staging.address()))
        } else {
            // Another library may have pinned it, in which case the driver returns before it has read it.
            queue(source).and_then(|()| self.current_stream().synchronize())
        }
    }

    /// Waits for the copy, unless the target is pinned and `non_blocking` is set.
    ///
    /// # Safety
    /// `bytes` at `source` are this device's memory, and at `target` the host's.
    pub unsafe fn copy_to_host(
        &self,
        target: *mut u8,
        source: *const u8,
        bytes: usize,
        non_blocking: bool,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _entered = self.enter()?;
        // SAFETY: the caller's promise. The target outlives the copy, by the wait or by the note.
        unsafe { call!(driver::cuMemcpyDtoHAsync_v2(target.cast(), source as u64, bytes, self.stream())) }?;
        if non_blocking && is_pinned(target) { note_copy(self, target) } else { self.current_stream().synchronize() }
    }

    /// Copies in order with the current streams of both devices. The host does not wait.
    ///
    /// # Safety
    /// `bytes` at `target` are this device's memory, and at `source` that of `from`. They do not overlap.
    pub unsafe fn copy_from_device(&self, target: *mut u8, from: &Gpu, source: *const u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let (target, source) = (target as u64, source as u64);
        let _entered = self.enter()?;
        if from.index == self.index {
            // SAFETY: the caller's promise.
            return unsafe { call!(driver::cuMemcpyDtoDAsync_v2(target, source, bytes, self.stream())) };
        }
        self.reach(from);
        self.current_stream().wait_for(&from.current_stream().mark()?)?;
        // SAFETY: the caller's promise. The source's stream waits below, so its block is not reused meanwhile.
        unsafe {
            call!(driver::cuMemcpyPeerAsync(target, self.context.0, source, from.context.0, bytes, self.stream()))
        }?;
        from.current_stream().wait_for(&self.current_stream().mark()?)
    }

    pub fn can_access(&self, peer: &Gpu) -> Result<bool> {
        let mut can = 0;
        // SAFETY: both handles are devices'.
        unsafe { call!(driver::cuDeviceCanAccessPeer(&mut can, self.properties.handle, peer.properties.handle)) }?;
        Ok(can != 0)
    }

    /// Opens the direct link to `peer`, once. Without one the driver goes through the host, which is only slower.
    fn reach(&self, peer: &Gpu) {
        static TRIED: Mutex<Vec<(u16, u16)>> = Mutex::new(Vec::new());
        let mut tried = TRIED.lock();
        if !tried.contains(&(self.index, peer.index)) {
            tried.push((self.index, peer.index));
            if self.can_access(peer).unwrap_or(false) {
                // SAFETY: this device's context is current, and the peer's is live.
                let _ = unsafe { call!(driver::cuCtxEnablePeerAccess(peer.context.0, 0)) };
            }
        }
    }
}
