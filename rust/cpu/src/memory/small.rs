//! Small blocks: from the system's allocator, and kept for reuse in one linked list per size class.

use super::idle::Usage;
use super::{ALIGNMENT, KEPT, os};
use std::alloc::{Layout, alloc, dealloc};
use std::time::Instant;

/// The largest small block.
pub(super) const LIMIT: usize = 32 << 10;
const CLASSES: usize = class_of(LIMIT) + 1;
/// What the cache may hold beyond its share of the peak.
const SLACK: usize = 1 << 20;

/// Classes rise by 64 bytes up to 1 KiB, and from there in eight steps to each doubling.
#[inline]
const fn class_of(bytes: usize) -> usize {
    let units = (bytes - 1) / ALIGNMENT;
    let shift = (units | 8).ilog2() as usize - 3;
    8 * shift + (units >> shift)
}

#[inline]
const fn class_bytes(class: usize) -> usize {
    let shift = (class / 8).saturating_sub(1);
    ((class - 8 * shift + 1) << shift) * ALIGNMENT
}

fn layout(class: usize) -> Layout {
    Layout::from_size_align(class_bytes(class), ALIGNMENT).expect("a class is small")
}

pub(super) struct SmallBlocks {
    /// The address of each list's first block, or 0. A cached block begins with the address of the next.
    heads: [usize; CLASSES],
    /// In use or cached.
    held: usize,
    peak: usize,
    pub cached: usize,
    /// The least that was cached since `usage` last noted a use.
    least_cached: usize,
    usage: Usage,
}

impl SmallBlocks {
    pub const fn new() -> Self {
        SmallBlocks { heads: [0; CLASSES], held: 0, peak: 0, cached: 0, least_cached: 0, usage: Usage::NONE }
    }

    #[inline]
    pub fn allocate(&mut self, bytes: usize) -> Option<usize> {
        let class = class_of(bytes);
        self.pop(class).or_else(|| self.allocate_new(class))
    }

    /// # Safety
    /// `start` came from `allocate(bytes)`, and is not used again.
    #[inline]
    pub unsafe fn release(&mut self, start: usize, bytes: usize) {
        let class = class_of(bytes);
        // SAFETY: the block is ours again, aligned, and larger than an address.
        unsafe { (start as *mut usize).write(self.heads[class]) };
        self.heads[class] = start;
        self.cached += class_bytes(class);
    }

    pub fn empty(&mut self) {
        self.trim(0);
        self.peak = self.held;
        os::trim_system_allocator();
    }

    /// Empties the cache if most of it has been idle for long enough.
    pub fn review(&mut self, now: Instant) {
        if self.cached <= KEPT {
            return;
        }
        if self.least_cached < self.cached / 2 {
            self.least_cached = self.cached;
            self.usage.note_use();
        }
        if self.usage.review(now) {
            self.empty();
        }
    }

    #[inline]
    fn pop(&mut self, class: usize) -> Option<usize> {
        let start = Some(self.heads[class]).filter(|&start| start != 0)?;
        // SAFETY: `release` wrote the link, and nobody else has the block.
        self.heads[class] = unsafe { (start as *const usize).read() };
        self.cached -= class_bytes(class);
        self.least_cached = self.least_cached.min(self.cached);
        Some(start)
    }

    #[cold]
    fn allocate_new(&mut self, class: usize) -> Option<usize> {
        self.peak = self.peak.max(self.held - self.cached + class_bytes(class));
        self.trim(self.peak + self.peak / 16 + SLACK);
        // SAFETY: no class has the size 0.
        let start = Some(unsafe { alloc(layout(class)) } as usize).filter(|&start| start != 0)?;
        self.held += class_bytes(class);
        Some(start)
    }

    /// Frees cached blocks, the largest first, until at most `keep` bytes are held.
    fn trim(&mut self, keep: usize) {
        for class in (0..CLASSES).rev() {
            while self.held > keep
                && let Some(start) = self.pop(class)
            {
                // SAFETY: `allocate_new` made the block with this layout, and it has left the list.
                unsafe { dealloc(start as *mut u8, layout(class)) };
                self.held -= class_bytes(class);
            }
        }
    }
}

#[test]
fn every_size_has_the_tightest_class_that_holds_it() {
    for bytes in 1..=LIMIT {
        let class = class_of(bytes);
        assert!(class_bytes(class) >= bytes && (class == 0 || class_bytes(class - 1) < bytes), "{bytes}");
    }
}
