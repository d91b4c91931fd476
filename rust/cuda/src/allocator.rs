//! The stream-ordered caching allocator. A steady training step makes no driver call for memory.
//!
//! Blocks split and merge within the driver's segments, by best fit, and each stream has a pool of its own. When a pool
//! has to grow, it trades its idle segments for one as large as all of them, which keeps the cache near the peak as
//! shapes vary.

use crate::heap::{Heap, Pool};
use crate::settings::CACHING;
use crate::{Event, Gpu, Stream};
use rushlight_base::{Backend, Error, ErrorKind, MemoryStats, Result};
use std::collections::HashMap;
use std::ptr::NonNull;

/// cuBLAS and cuDNN choose their fastest kernels at this alignment.
const ALIGNMENT: usize = 256;
const LARGEST_SMALL: usize = 1 << 20;
/// The driver's page size.
const SEGMENT_UNIT: usize = 2 << 20;
/// Stands for every block of no bytes. Nothing reads it.
const EMPTY: NonNull<u8> = NonNull::new(ALIGNMENT as *mut u8).unwrap();

#[derive(Default)]
pub(crate) struct Allocator {
    heap: Heap,
    /// The streams besides its own that a block has been used on.
    other_users: HashMap<usize, Vec<Stream>>,
    /// Freed blocks that such streams may still be using.
    draining: Vec<(usize, Vec<Event>)>,
    live: usize,
    peak: usize,
    peak_reserved: usize,
    pub limit: Option<usize>,
}

impl Allocator {
    pub fn allocate(&mut self, gpu: &Gpu, bytes: usize) -> Result<NonNull<u8>> {
        if bytes == 0 {
            return Ok(EMPTY);
        }
        if bytes > gpu.properties.total_memory || self.limit.is_some_and(|limit| self.live + bytes > limit) {
            return Err(self.out_of_memory(gpu, bytes));
        }
        let size = if *CACHING { bytes.next_multiple_of(ALIGNMENT) } else { bytes };
        let pool = Pool { stream: gpu.stream() as usize, small: size <= LARGEST_SMALL };
        if !self.draining.is_empty() {
            self.collect(|event| event.is_done().unwrap_or(false));
        }
        let address = match self.heap.take(pool, size) {
            Some(address) => address,
            None => self.grow(gpu, pool, size).map_err(|error| match error.kind() {
                ErrorKind::OutOfMemory => self.out_of_memory(gpu, bytes),
                _ => error,
            })?,
        };
        self.live += bytes;
        self.peak = self.peak.max(self.live);
        Ok(NonNull::new(address as *mut u8).expect("the driver gives no null block"))
    }

    #[cold]
    fn grow(&mut self, gpu: &Gpu, pool: Pool, size: usize) -> Result<usize> {
        let _entered = gpu.enter()?;
        let least = if *CACHING { size.next_multiple_of(SEGMENT_UNIT) } else { size };
        // Idle segments that are each too small are traded for one as large as all of them. That keeps the cache near
        // the peak when shapes vary, and since it never shrinks the pool, a repeated step soon stops coming here.
        let mut idle = self.heap.idle_segments();
        idle.retain(|segment| segment.0 == pool);
        let mut wanted: usize = idle.iter().map(|segment| segment.1).sum();
        if wanted > self.heap.reserved / 16 {
            idle.into_iter().for_each(|(_, _, address)| self.free_segment(address));
        } else {
            wanted = 0;
        }
        if self.add_segment(pool, wanted.max(least)).is_err() {
            self.empty_cache(gpu);
            if let Some(address) = self.heap.take(pool, size) {
                return Ok(address);
            }
            self.add_segment(pool, least)?;
        }
        Ok(self.heap.take(pool, size).expect("the new segment has room"))
    }

    fn add_segment(&mut self, pool: Pool, bytes: usize) -> Result<()> {
        let mut address = 0;
        // SAFETY: the caller has made the context current.
        unsafe { call!(driver::cuMemAlloc_v2(&mut address, bytes)) }?;
        self.heap.add_segment(pool, address as usize, bytes);
        self.peak_reserved = self.peak_reserved.max(self.heap.reserved);
        Ok(())
    }

    fn free_segment(&mut self, address: usize) {
        self.heap.remove_idle_segment(address);
        // SAFETY: no block of it is in use, once the queued work is done. These fail only on a context that is already
        // lost, which the next operation reports.
        let _ = unsafe { call!(driver::cuCtxSynchronize()).and(call!(driver::cuMemFree_v2(address as u64))) };
    }

    pub fn release(&mut self, gpu: &Gpu, address: NonNull<u8>, bytes: usize) {
        if bytes == 0 {
            return;
        }
        self.live -= bytes;
        let address = address.as_ptr() as usize;
        match (!self.other_users.is_empty()).then(|| self.other_users.remove(&address)).flatten() {
            Some(streams) => self.draining.push((address, streams.iter().flat_map(|stream| stream.mark()).collect())),
            None => self.heap.give_back(address),
        }
        if !*CACHING {
            self.empty_cache(gpu);
        }
    }

    fn collect(&mut self, is_done: impl Fn(&Event) -> bool) {
        for (address, _) in self.draining.extract_if(.., |(_, events)| events.iter().all(&is_done)) {
            self.heap.give_back(address);
        }
    }

    pub fn empty_cache(&mut self, gpu: &Gpu) {
        let Ok(_entered) = gpu.enter() else { return };
        self.collect(|event| event.wait().is_ok());
        self.heap.idle_segments().into_iter().for_each(|(_, _, address)| self.free_segment(address));
    }

    pub fn stats(&self) -> MemoryStats {
        MemoryStats { live_bytes: self.live, peak_bytes: self.peak, cached_bytes: self.heap.reserved - self.live }
    }

    pub fn reset_peak(&mut self) {
        (self.peak, self.peak_reserved) = (self.live, self.heap.reserved);
    }

    #[cold]
    fn out_of_memory(&self, gpu: &Gpu, bytes: usize) -> Error {
        let size = |bytes: usize| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
        let room = match (self.limit, gpu.memory_info()) {
            (Some(limit), _) if self.live.saturating_add(bytes) > limit => format!("the limit is {}", size(limit)),
            (_, Ok((free, total))) => format!("the device has {} free of {}", size(free), size(total)),
            (_, Err(error)) => error.to_string(),
        };
        let (index, live, cached) = (gpu.index, size(self.live), size(self.stats().cached_bytes));
        error!(
            OutOfMemory,
            "CUDA out of memory: cannot allocate {bytes} bytes ({}) on cuda:{index}. Tensors hold {live}, {cached} is \
             cached, and {room}",
            size(bytes)
        )
    }
}

/// A kernel's working memory. Dropping it while the kernel is still queued is sound, as its stream keeps the order.
pub struct Workspace<'a> {
    gpu: &'a Gpu,
    address: NonNull<u8>,
    bytes: usize,
}

impl Workspace<'_> {
    pub fn address(&self) -> *mut u8 {
        self.address.as_ptr()
    }
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        // SAFETY: it came from this device with this size.
        unsafe { self.gpu.release(self.address, self.bytes) }
    }
}

impl Gpu {
    /// Uninitialised, and aligned to 256 bytes.
    pub fn workspace(&self, bytes: usize) -> Result<Workspace<'_>> {
        Ok(Workspace { gpu: self, address: self.allocate(bytes)?, bytes })
    }

    /// Keeps the block that holds `address` from being reused, once it is freed, until `stream` is done with it.
    pub fn record_stream(&self, address: *const u8, stream: Stream) {
        let mut allocator = self.allocator.lock();
        if let Some((start, pool)) = allocator.heap.holder(address as usize)
            && (stream.device(), stream.handle()) != (self.index, pool.stream)
        {
            let users = allocator.other_users.entry(start).or_default();
            if !users.contains(&stream) {
                users.push(stream);
            }
        }
    }

    /// The most bytes held from the driver since the peak was reset.
    pub fn peak_reserved(&self) -> usize {
        self.allocator.lock().peak_reserved
    }
}
