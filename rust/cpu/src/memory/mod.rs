//! The caching allocator. A step that repeats makes no system call and no page fault.

mod large;
mod os;
mod small;
#[cfg(test)]
mod tests;
mod workspace;

pub(crate) use workspace::Workspace;

use large::LargeBlocks;
use rushlight_base::{Error, MemoryStats, Result, error};
use small::SmallBlocks;
use std::alloc::{Layout, alloc, dealloc};
use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

const ALIGNMENT: usize = 64;

/// `CACHES` is false for a memory checker, which must see each block's bounds and the end of its life.
pub(crate) struct Heap<const CACHES: bool = { !cfg!(feature = "uncached") }> {
    small: SmallBlocks,
    large: LargeBlocks,
    live: usize,
    peak: usize,
    limit: usize,
}

impl<const CACHES: bool> Heap<CACHES> {
    const fn new() -> Self {
        Heap { small: SmallBlocks::new(), large: LargeBlocks::new(), live: 0, peak: 0, limit: usize::MAX }
    }

    #[inline]
    pub fn allocate(&mut self, bytes: usize) -> Result<NonNull<u8>> {
        if bytes > self.limit.saturating_sub(self.live) {
            return Err(self.refusal(bytes));
        }
        let start = match self.find(bytes) {
            Some(start) => start,
            None => self.find_after_emptying(bytes)?,
        };
        self.live += bytes;
        self.peak = self.peak.max(self.live);
        Ok(NonNull::new(start as *mut u8).expect("no block starts at 0"))
    }

    /// # Safety
    /// `address` came from `allocate(bytes)`, and is not used again.
    #[inline]
    pub unsafe fn release(&mut self, address: NonNull<u8>, bytes: usize) {
        self.live -= bytes;
        match bytes {
            0 => {}
            // SAFETY: `find` allocated the block with this layout.
            _ if !CACHES => unsafe { dealloc(address.as_ptr(), Layout::from_size_align_unchecked(bytes, ALIGNMENT)) },
            // SAFETY: a block of this size came from `small`.
            1..=small::LIMIT => unsafe { self.small.release(address.as_ptr() as usize, bytes) },
            _ => self.large.release(address.as_ptr() as usize, bytes),
        }
    }

    pub fn stats(&self) -> MemoryStats {
        let cached_bytes = self.small.cached + self.large.cached();
        MemoryStats { live_bytes: self.live, peak_bytes: self.peak, cached_bytes }
    }

    pub fn reset_peak(&mut self) {
        self.peak = self.live;
    }

    pub fn empty_cache(&mut self) {
        self.small.empty();
        self.large.empty();
    }

    pub fn set_limit(&mut self, bytes: Option<usize>) {
        self.limit = bytes.unwrap_or(usize::MAX);
    }

    #[inline]
    fn find(&mut self, bytes: usize) -> Option<usize> {
        match bytes {
            0 => Some(ALIGNMENT),
            _ if !CACHES => {
                // SAFETY: the size is not 0.
                let start = unsafe { alloc(Layout::from_size_align(bytes, ALIGNMENT).ok()?) };
                (!start.is_null()).then_some(start as usize)
            }
            1..=small::LIMIT => self.small.allocate(bytes),
            _ => self.large.allocate(bytes),
        }
    }

    #[cold]
    fn find_after_emptying(&mut self, bytes: usize) -> Result<usize> {
        self.empty_cache();
        self.find(bytes).ok_or_else(|| {
            // The failed attempt may have reserved addresses.
            self.empty_cache();
            self.refusal(bytes)
        })
    }

    #[cold]
    fn refusal(&self, bytes: usize) -> Error {
        let limit = if self.limit == usize::MAX { String::new() } else { format!(" and a limit of {}", self.limit) };
        error!(OutOfMemory, "out of memory: cannot allocate {bytes} bytes on the CPU, with {} in use{limit}", self.live)
    }
}

/// A spin lock: it is held for nanoseconds, costs one atomic exchange, and has no queue that a fork could tear.
struct SharedHeap {
    locked: AtomicBool,
    guards_forks: AtomicBool,
    heap: UnsafeCell<Heap>,
}

// SAFETY: the heap is only reached with `locked` held.
unsafe impl Sync for SharedHeap {}

static SHARED: SharedHeap = SharedHeap {
    locked: AtomicBool::new(false),
    guards_forks: AtomicBool::new(false),
    heap: UnsafeCell::new(Heap::new()),
};

#[inline]
extern "C" fn lock() {
    while SHARED.locked.swap(true, Ordering::Acquire) {
        wait_for_unlock();
    }
}

#[cold]
fn wait_for_unlock() {
    for _ in 0..64 {
        if !SHARED.locked.load(Ordering::Relaxed) {
            return;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
}

#[inline]
extern "C" fn unlock() {
    SHARED.locked.store(false, Ordering::Release);
}

/// Runs `action` on the process's heap.
#[inline]
pub(crate) fn with_heap<R>(action: impl FnOnce(&mut Heap) -> R) -> R {
    struct Unlock;
    impl Drop for Unlock {
        #[inline]
        fn drop(&mut self) {
            unlock();
        }
    }

    if !SHARED.guards_forks.load(Ordering::Relaxed) && !SHARED.guards_forks.swap(true, Ordering::Relaxed) {
        // A child has only the thread that forked, so no other may hold the lock at that moment.
        os::around_fork(lock, unlock);
    }
    lock();
    let _unlock = Unlock;
    // SAFETY: the lock is held until `action` has returned.
    action(unsafe { &mut *SHARED.heap.get() })
}
