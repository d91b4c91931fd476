//! The caching allocator. A step that repeats makes no system call and no page fault.
//!
//! Blocks of up to 32 KiB are kept in lists by size class, and larger ones split and merge within reserved address
//! ranges. Memory goes back to the system when the heap has to grow past it, and when it has been idle for a while.
//! Kernels take their working space from here too.

mod idle;
mod large;
mod os;
mod small;
#[cfg(test)]
mod tests;
mod workspace;

pub use workspace::Workspace;

use large::LargeBlocks;
use rushlight_base::{Error, MemoryStats, Result, error};
use small::SmallBlocks;
use std::alloc::{Layout, alloc, dealloc};
use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const ALIGNMENT: usize = 64;
/// A cache of this size or less is kept however long it is idle.
const KEPT: usize = 32 << 20;
/// After how many allocations the cache is reviewed.
const REVIEW_INTERVAL: usize = 4096;
/// A heap of this size gets a thread that reviews it while the program does nothing.
const WATCHED: usize = 256 << 20;

/// `CACHES` is false for a memory checker, which must see each block's bounds and the end of its life.
pub(crate) struct Heap<const CACHES: bool = { !cfg!(feature = "uncached") }> {
    small: SmallBlocks,
    large: LargeBlocks,
    live: usize,
    peak: usize,
    limit: usize,
    until_review: usize,
    /// Whether this is the process's heap, and no thread watches it.
    lacks_watcher: bool,
}

impl<const CACHES: bool> Heap<CACHES> {
    const fn new() -> Self {
        Heap {
            small: SmallBlocks::new(),
            large: LargeBlocks::new(),
            live: 0,
            peak: 0,
            limit: usize::MAX,
            until_review: REVIEW_INTERVAL,
            lacks_watcher: false,
        }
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
        self.until_review -= 1;
        if self.until_review == 0 {
            self.review(Instant::now());
        }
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
            _ => self.large.allocate(bytes).inspect(|_| self.watch_if_large(bytes)),
        }
    }

    /// Gives memory that has been idle for long enough back to the system.
    #[cold]
    fn review(&mut self, now: Instant) {
        self.until_review = REVIEW_INTERVAL;
        self.watch_if_large(0);
        self.small.review(now);
        if self.large.cached() > KEPT {
            self.large.review(now);
        }
    }

    fn watch_if_large(&mut self, more: usize) {
        if CACHES && self.lacks_watcher && self.live + more + self.stats().cached_bytes >= WATCHED {
            self.lacks_watcher = false;
            // If the system refuses a thread, allocations still bring reviews about.
            let _ = std::thread::Builder::new().name("rushlight-cache".into()).stack_size(256 << 10).spawn(watch);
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

/// Reviews the process's heap once a second, until it is small and has nothing to give back.
fn watch() {
    loop {
        std::thread::sleep(Duration::from_secs(1));
        let is_done = with_heap(|heap| {
            heap.review(Instant::now());
            heap.lacks_watcher = heap.live < WATCHED / 2 && heap.small.cached.max(heap.large.cached()) <= KEPT;
            heap.lacks_watcher
        });
        if is_done {
            return;
        }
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
    heap: UnsafeCell::new({
        let mut heap = Heap::new();
        heap.lacks_watcher = true;
        heap
    }),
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

extern "C" fn unlock_in_child() {
    // SAFETY: the lock was taken for the fork.
    unsafe { (*SHARED.heap.get()).lacks_watcher = true };
    unlock();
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
        os::around_fork(lock, unlock, unlock_in_child);
    }
    lock();
    let _unlock = Unlock;
    // SAFETY: the lock is held until `action` has returned.
    action(unsafe { &mut *SHARED.heap.get() })
}
