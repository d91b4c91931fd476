//! The memory under a tensor and its views.
//!
//! A tensor and its views share a version counter. It lives in their `Storage` to save an allocation, and tensors that
//! see the same memory without being views of each other, such as `x.data`, get an alias with a counter of its own.

use crate::dispatch::backend;
use crate::memory::storage_counter;
use crate::shared::SharedBlock;
use crate::{Device, Element, Result};
use parking_lot::Mutex;
use std::any::Any;
use std::cell::RefCell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

type Owner = Box<dyn Any + Send + Sync>;

pub(crate) struct Storage {
    /// Where the elements were at first, and how many bytes they were.
    block: Block,
    bytes: usize,
    /// Set once they have been resized or shared.
    moved: OnceLock<Box<Moved>>,
    device: Device,
    /// How many [`Loan`]s there are.
    loans: AtomicU32,
    /// Counts in-place writes, so that backward can tell when a saved value has changed.
    version: AtomicU64,
}

enum Block {
    /// From the device's allocator.
    Owned(NonNull<u8>),
    /// Somebody else's, valid until `owner` is dropped.
    Foreign { address: *mut u8, writable: bool, owner: Option<Owner> },
    /// Another storage's, under a version counter of its own.
    Alias(Arc<Storage>),
    /// A number in an expression, which is not worth an allocation. There is room for a pair of float64.
    Number([u64; 2]),
}

/// Earlier blocks are kept, since a running kernel or a loan may still point into them.
#[derive(Default)]
struct Moved {
    shared: OnceLock<SharedBlock>,
    resized: Mutex<Resized>,
}

#[derive(Default)]
struct Resized {
    /// The last one holds the elements.
    blocks: Vec<Arc<Storage>>,
    first_is_released: bool,
}

/// Keeps a storage's present addresses valid for code outside the library, such as a NumPy array.
pub struct Loan(Arc<Storage>);

/// The owner of a slice of a storage that need not stay one: nothing relies on writes reaching the whole.
pub(crate) struct Relocatable(#[expect(dead_code, reason = "it only keeps the memory")] pub Loan);

// SAFETY: the block stays valid wherever the storage goes, and is reached only through raw pointers.
unsafe impl Send for Storage {}
// SAFETY: as for `Send`. Unordered writes from two threads give unspecified values, which kernels never trust.
unsafe impl Sync for Storage {}

impl Storage {
    #[inline]
    fn new(block: Block, bytes: usize, device: Device) -> Arc<Storage> {
        Arc::new(Storage { block, bytes, moved: OnceLock::new(), device, loans: 0.into(), version: 0.into() })
    }

    pub fn allocate(bytes: usize, device: Device) -> Result<Arc<Storage>> {
        let block = Block::Owned(backend(device)?.allocate(bytes)?);
        storage_counter(device).fetch_add(1, Relaxed);
        Ok(Storage::new(block, bytes, device))
    }

    #[inline]
    pub fn number<T: Element>(value: T) -> Arc<Storage> {
        let mut words = [0u64; 2];
        const { assert!(size_of::<T>() <= size_of::<[u64; 2]>() && align_of::<T>() <= align_of::<u64>()) };
        // SAFETY: the words have the room and the alignment, and an element has no padding.
        unsafe { words.as_mut_ptr().cast::<T>().write(value) };
        Storage::new(Block::Number(words), size_of::<T>(), Device::Cpu)
    }

    pub fn complex_number(real: f64, imaginary: f64) -> Arc<Storage> {
        Storage::new(Block::Number([real, imaginary].map(f64::to_bits)), size_of::<[f64; 2]>(), Device::Cpu)
    }

    /// # Safety
    /// `bytes` of host memory at `address` stay valid while `owner` lives, and may be written if `writable`.
    pub unsafe fn foreign(address: *mut u8, bytes: usize, writable: bool, owner: Owner) -> Arc<Self> {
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
        owner: Owner,
    ) -> Arc<Self> {
        Storage::new(Block::Foreign { address, writable, owner: Some(owner) }, bytes, device)
    }

    pub fn with_own_version(self: &Arc<Self>) -> Arc<Storage> {
        Storage::new(Block::Alias(self.root().clone()), self.bytes, self.device)
    }

    /// The storage that this one is an alias of, or itself.
    #[inline]
    pub fn root(self: &Arc<Self>) -> &Arc<Storage> {
        if let Block::Alias(root) = &self.block { root } else { self }
    }

    /// The address, unless the elements have moved.
    #[inline]
    pub fn first_address(self: &Arc<Self>) -> Option<*mut u8> {
        let root = self.root();
        match &root.block {
            _ if root.moved.get().is_some() => None,
            Block::Owned(address) => Some(address.as_ptr()),
            Block::Foreign { address, .. } => Some(*address),
            Block::Number(bits) => Some(std::ptr::from_ref(bits).cast_mut().cast()),
            Block::Alias(_) => None,
        }
    }

    /// The address and the size in bytes.
    pub fn extent(&self) -> (*mut u8, usize) {
        if let Some(moved) = self.moved.get() {
            if let Some(shared) = moved.shared.get() {
                return (shared.address, shared.bytes);
            }
            if let Some(latest) = moved.resized.lock().blocks.last() {
                return latest.extent();
            }
        }
        match &self.block {
            Block::Owned(address) => (address.as_ptr(), self.bytes),
            Block::Foreign { address, .. } => (*address, self.bytes),
            Block::Alias(root) => root.extent(),
            Block::Number(bits) => (std::ptr::from_ref(bits).cast_mut().cast(), self.bytes),
        }
    }

    pub fn bytes(&self) -> usize {
        self.extent().1
    }

    /// Whether it is exactly one block of this size from our allocator.
    #[inline]
    pub fn is_allocation_of(&self, bytes: usize) -> bool {
        matches!(self.block, Block::Owned(_)) && self.moved.get().is_none() && self.bytes == bytes
    }

    /// Whether the memory is from our allocator, and no other process sees it.
    pub fn is_resizable(self: &Arc<Self>) -> bool {
        self.allocation().is_some_and(|root| root.shared_block().is_none())
    }

    /// Whether it is a [`Relocatable`] slice that has not moved, and whose address nobody outside holds.
    pub fn may_relocate(self: &Arc<Self>) -> bool {
        let root = self.root();
        matches!(&root.block, Block::Foreign { owner: Some(owner), .. } if owner.is::<Relocatable>())
            && root.moved.get().is_none()
            && root.loans.load(Relaxed) == 0
    }

    pub fn shared_block(&self) -> Option<&SharedBlock> {
        self.moved.get()?.shared.get()
    }

    /// `block` has this storage's size. If two threads race, the first one's stands.
    pub fn move_to(&self, block: SharedBlock) {
        drop(self.moved.get_or_init(Box::default).shared.set(block));
    }

    /// Puts `block`, a new allocation of any size, under all the tensors on this resizable or relocatable storage.
    pub fn replace_block(self: &Arc<Self>, block: Arc<Storage>) {
        self.root().moved.get_or_init(Box::default).resized.lock().blocks.push(block);
    }

    /// Frees the blocks that `replace_block` left behind, unless there is a loan.
    ///
    /// # Safety
    /// No operation that began before the last `replace_block` is still running.
    pub unsafe fn release_replaced(&self) {
        let Some(moved) = self.moved.get().filter(|_| self.loans.load(Relaxed) == 0) else { return };
        let mut resized = moved.resized.lock();
        let Some(latest) = resized.blocks.pop() else { return };
        resized.blocks = vec![latest];
        if !std::mem::replace(&mut resized.first_is_released, true) {
            // SAFETY: nothing points into the first block any more, and the flag keeps `drop` from releasing it again.
            unsafe { self.release_first() }
        }
    }

    /// # Safety
    /// The first block is not used again.
    #[inline]
    unsafe fn release_first(&self) {
        if let Block::Owned(address) = self.block
            && let Ok(backend) = backend(self.device)
        {
            storage_counter(self.device).fetch_sub(1, Relaxed);
            // SAFETY: the block came from this back end with this size.
            unsafe { backend.release(address, self.bytes) }
        }
    }

    /// Memory that is on loan already is lent by its first owner, so that round trips form no chain.
    pub fn lend(self: &Arc<Self>) -> Loan {
        let root = self.root();
        if let (Block::Foreign { owner: Some(owner), .. }, None) = (&root.block, root.moved.get())
            && let Some(loan) = owner.downcast_ref::<Loan>()
        {
            return loan.clone();
        }
        Loan::of(root)
    }

    /// Whether this reference is the only way to the block.
    pub fn has_one_user(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && !matches!(&self.block, Block::Alias(root) if !root.has_one_user())
    }

    /// The storage that owns this memory, if it is from our allocator.
    pub fn allocation(self: &Arc<Self>) -> Option<&Storage> {
        Some(&**self.root()).filter(|root| matches!(root.block, Block::Owned(_)))
    }

    pub fn is_number(&self) -> bool {
        matches!(self.block, Block::Number(_))
    }

    pub fn is_writable(&self) -> bool {
        match &self.block {
            Block::Owned(_) => true,
            Block::Foreign { writable, .. } => *writable || self.shared_block().is_some(),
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
        if let Block::Foreign { owner, .. } = &mut self.block {
            drop_in_turn(owner.take());
        } else if self.moved.get_mut().is_none_or(|moved| !moved.resized.get_mut().first_is_released) {
            // SAFETY: the block's last user is going.
            unsafe { self.release_first() }
        }
    }
}

/// An owner may hold another library's array that holds another storage, and so on. A loop keeps the stack flat.
#[cold]
fn drop_in_turn(mut next: Option<Owner>) {
    thread_local! {
        static WAITING: RefCell<Option<Vec<Owner>>> = const { RefCell::new(None) };
    }
    // It fails only while the thread is ending.
    let _ = WAITING.try_with(|waiting| {
        if let Some(queue) = &mut *waiting.borrow_mut() {
            return queue.extend(next.take());
        }
        waiting.replace(Some(Vec::new()));
        while next.take().is_some() {
            next = waiting.borrow_mut().as_mut().and_then(Vec::pop);
        }
        waiting.replace(None);
    });
}

impl Loan {
    fn of(root: &Arc<Storage>) -> Loan {
        root.loans.fetch_add(1, Relaxed);
        Loan(root.clone())
    }
}

impl Clone for Loan {
    fn clone(&self) -> Loan {
        Loan::of(&self.0)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.loans.fetch_sub(1, Relaxed);
    }
}
