//! The memory under a tensor and its views.

use crate::dispatch::backend;
use crate::memory::storage_counter;
use crate::shared::SharedBlock;
use crate::{Device, Result};
use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(crate) struct Storage {
    block: Block,
    /// Where the elements are once shared. `block` is kept, since a kernel or an export may still point into it.
    shared: OnceLock<Box<SharedBlock>>,
    bytes: usize,
    device: Device,
    /// Counts in-place writes, so that backward can tell when a saved value has changed.
    version: AtomicU64,
}

enum Block {
    /// From the device's allocator.
    Owned(NonNull<u8>),
    /// Somebody else's, valid until `owner` is dropped.
    Foreign { address: *mut u8, writable: bool, _owner: Box<dyn Any + Send + Sync> },
    /// Another storage's, under a version counter of its own.
    Alias(Arc<Storage>),
    /// A number in an expression, which is not worth an allocation.
    Number(u64),
}

// SAFETY: the block stays valid wherever the storage goes, and is reached only through raw pointers.
unsafe impl Send for Storage {}
// SAFETY: as for `Send`. Unordered writes from two threads give unspecified values, which kernels never trust.
unsafe impl Sync for Storage {}

impl Storage {
    fn new(block: Block, bytes: usize, device: Device) -> Arc<Storage> {
        Arc::new(Storage { block, shared: OnceLock::new(), bytes, device, version: AtomicU64::new(0) })
    }

    pub fn allocate(bytes: usize, device: Device) -> Result<Arc<Storage>> {
        let block = Block::Owned(backend(device)?.allocate(bytes)?);
        storage_counter(device).fetch_add(1, Relaxed);
        Ok(Storage::new(block, bytes, device))
    }

    pub fn number(bytes: [u8; 8]) -> Arc<Storage> {
        Storage::new(Block::Number(u64::from_ne_bytes(bytes)), 8, Device::Cpu)
    }

    /// # Safety
    /// `bytes` of host memory at `address` stay valid while `owner` lives, and may be written if `writable`.
    pub unsafe fn foreign(
        address: *mut u8,
        bytes: usize,
        writable: bool,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        // SAFETY: the caller's promise.
        unsafe { Storage::foreign_on(Device::Cpu, address, bytes, writable, owner) }
    }

    /// # Safety
    /// As for `foreign`, with the memory on `device`.
    pub unsafe fn foreign_on(
        device: Device,
        address: *mut u8,
        bytes: usize,
        writable: bool,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        Storage::new(Block::Foreign { address, writable, _owner: owner }, bytes, device)
    }

    pub fn with_own_version(self: &Arc<Self>) -> Arc<Storage> {
        let root = if let Block::Alias(root) = &self.block { root } else { self };
        Storage::new(Block::Alias(root.clone()), self.bytes, self.device)
    }

    #[inline]
    pub fn address(&self) -> *mut u8 {
        if let Some(shared) = self.shared.get() {
            return shared.address;
        }
        match &self.block {
            Block::Owned(address) => address.as_ptr(),
            Block::Foreign { address, .. } => *address,
            Block::Alias(root) => root.address(),
            Block::Number(bits) => std::ptr::from_ref(bits).cast_mut().cast(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_owned(&self) -> bool {
        matches!(self.block, Block::Owned(_)) && self.shared.get().is_none()
    }

    pub fn shared_block(&self) -> Option<&SharedBlock> {
        self.shared.get().map(Box::as_ref)
    }

    /// `block` has this storage's size. If two threads race, the first one's stands.
    pub fn move_to(&self, block: SharedBlock) {
        drop(self.shared.set(Box::new(block)));
    }

    /// Whether this reference is the only way to the block.
    pub fn has_one_user(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && !matches!(&self.block, Block::Alias(root) if !root.has_one_user())
    }

    /// The storage that owns this memory, if it is from our allocator.
    pub fn allocation(&self) -> Option<&Storage> {
        Some(self.root()).filter(|root| matches!(root.block, Block::Owned(_)))
    }

    /// The storage that this one is an alias of, or itself.
    pub fn root(&self) -> &Storage {
        if let Block::Alias(root) = &self.block { root } else { self }
    }

    pub fn is_number(&self) -> bool {
        matches!(self.block, Block::Number(_))
    }

    pub fn is_writable(&self) -> bool {
        match &self.block {
            Block::Owned(_) => true,
            Block::Foreign { writable, .. } => *writable || self.shared.get().is_some(),
            Block::Alias(root) => root.is_writable(),
            Block::Number(_) => false,
        }
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub fn bump_version(&self) {
        self.version.fetch_add(1, Relaxed);
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Block::Owned(address) = self.block
            && let Ok(backend) = backend(self.device)
        {
            storage_counter(self.device).fetch_sub(1, Relaxed);
            // SAFETY: the block came from this back end with this size, and its last user is going.
            unsafe { backend.release(address, self.bytes) }
        }
    }
}
