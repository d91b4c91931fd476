//! The CPU back end: an allocator, a thread pool, a SIMD layer, and kernels by family.

mod math;
mod memory;
mod simd;
mod threads;

pub use simd::simd_level;
pub use threads::{num_threads, set_num_threads};

use memory::with_heap;
use rushlight_base::{Backend, Buffers, MemoryStats, Primitive, Result, bail};
use std::ptr::NonNull;

/// The host's processor and memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu;

impl Backend for Cpu {
    #[inline]
    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        with_heap(|heap| heap.allocate(bytes))
    }

    #[inline]
    unsafe fn release(&self, address: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller's promise is the heap's requirement.
        with_heap(|heap| unsafe { heap.release(address, bytes) })
    }

    fn memory_stats(&self) -> MemoryStats {
        with_heap(|heap| heap.stats())
    }

    fn reset_peak(&self) {
        with_heap(|heap| heap.reset_peak())
    }

    fn empty_cache(&self) {
        with_heap(|heap| heap.empty_cache())
    }

    fn set_limit(&self, bytes: Option<usize>) {
        with_heap(|heap| heap.set_limit(bytes))
    }

    #[inline]
    fn takes_half(&self, primitive: &Primitive<'_>) -> bool {
        matches!(primitive, Primitive::Fill(_))
    }

    unsafe fn run(&self, primitive: &Primitive<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        // SAFETY: each kernel requires what its primitive describes, which the caller promises.
        unsafe {
            match *primitive {
                _ => bail!(NotImplemented, "the CPU has no kernel for {primitive:?}"),
            }
        }
    }
}
