//! Page-locked host memory, which a GPU can copy while the host goes on. Locking is slow, so blocks are cached.

use crate::driver::is_forked;
use crate::{Event, Gpu};
use cudarc::driver::sys::CU_MEMHOSTALLOC_PORTABLE;
use parking_lot::Mutex;
use rushlight_base::Result;
use std::collections::{BTreeMap, VecDeque};

const SMALLEST: usize = 512;
/// With this many blocks of one size in flight, the host waits for the oldest instead of locking more memory.
const MOST_IN_FLIGHT: usize = 64;

struct Block {
    address: usize,
    bytes: usize,
    /// The queued copies that use it.
    copies: Vec<Event>,
}

struct Cache {
    in_use: BTreeMap<usize, Block>,
    /// By size, oldest first.
    free: BTreeMap<usize, VecDeque<Block>>,
}

static CACHE: Mutex<Cache> = Mutex::new(Cache { in_use: BTreeMap::new(), free: BTreeMap::new() });

/// Uninitialised pinned memory. It may be dropped while a copy is queued: it is not reused until that is done.
pub struct Pinned(usize);

impl Pinned {
    pub fn allocate(gpu: &Gpu, bytes: usize) -> Result<Pinned> {
        let too_large = || error!(OutOfMemory, "cannot pin {bytes} bytes of host memory");
        // Four sizes to each power of two waste at most a quarter.
        let step = bytes.max(SMALLEST).checked_next_power_of_two().ok_or_else(too_large)? / 8;
        let size = bytes.max(SMALLEST).next_multiple_of(step);
        let address = match reuse(size)? {
            Some(address) => address,
            None => {
                let (_entered, mut address) = (gpu.enter()?, std::ptr::null_mut());
                // SAFETY: the context is current.
                let mut lock =
                    || unsafe { call!(driver::cuMemHostAlloc(&mut address, size, CU_MEMHOSTALLOC_PORTABLE)) };
                lock().or_else(|_| {
                    empty_cache(gpu);
                    lock().map_err(|error| error!(OutOfMemory, "{}: {error}", too_large()))
                })?;
                address as usize
            }
        };
        CACHE.lock().in_use.insert(address, Block { address, bytes: size, copies: Vec::new() });
        Ok(Pinned(address))
    }

    pub fn address(&self) -> *mut u8 {
        self.0 as *mut u8
    }
}

fn reuse(size: usize) -> Result<Option<usize>> {
    let mut cache = CACHE.lock();
    let Some(queue) = cache.free.get_mut(&size) else { return Ok(None) };
    let is_idle = queue.front().is_some_and(|block| block.copies.iter().all(|copy| copy.is_done().unwrap_or(false)));
    let Some(block) = (is_idle || queue.len() >= MOST_IN_FLIGHT).then(|| queue.pop_front()).flatten() else {
        return Ok(None);
    };
    drop(cache);
    if !is_idle {
        block.copies.iter().try_for_each(Event::wait)?;
    }
    Ok(Some(block.address))
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // In a forked child the lock may be held by a thread that is gone.
        if !is_forked() {
            let mut cache = CACHE.lock();
            let block = cache.in_use.remove(&self.0).expect("a pinned block is in use until it is dropped");
            cache.free.entry(block.bytes).or_default().push_back(block);
        }
    }
}

fn with_holder<T>(address: *const u8, visit: impl FnOnce(&mut Block) -> T) -> Option<T> {
    let mut cache = (!is_forked()).then(|| CACHE.lock())?;
    let (_, block) = cache.in_use.range_mut(..=address as usize).next_back()?;
    ((address as usize) < block.address + block.bytes).then(|| visit(block))
}

pub fn is_pinned(address: *const u8) -> bool {
    with_holder(address, |_| ()).is_some()
}

/// Notes that a copy just queued on the current stream uses the pinned memory at `address`.
pub(crate) fn note_copy(gpu: &Gpu, address: *const u8) -> Result<()> {
    let event = gpu.current_stream().mark()?;
    with_holder(address, |block| {
        block.copies.retain(|copy| !copy.is_done().unwrap_or(false));
        block.copies.push(event);
    });
    Ok(())
}

pub(crate) fn empty_cache(gpu: &Gpu) {
    let Ok(_entered) = gpu.enter() else { return };
    let free = std::mem::take(&mut CACHE.lock().free);
    for block in free.into_values().flatten() {
        if block.copies.iter().try_for_each(Event::wait).is_ok() {
            // SAFETY: the block came from `cuMemHostAlloc`, and neither the host nor a copy uses it.
            let _ = unsafe { call!(driver::cuMemFreeHost(block.address as *mut _)) };
        }
    }
}
