//! Who holds memory, and where it was made. All of it is idle until a tool asks.

mod holders;
pub mod ledger;

pub use holders::{Holding, holdings};

use crate::Device;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A count for each of the first devices of each kind; any beyond share the last.
static LIVE_STORAGES: [[AtomicUsize; 64]; Device::KINDS.len()] =
    [const { [const { AtomicUsize::new(0) }; 64] }; Device::KINDS.len()];

#[inline]
pub(crate) fn storage_counter(device: Device) -> &'static AtomicUsize {
    &LIVE_STORAGES[device.kind()][device.index().map_or(0, usize::from).min(63)]
}

/// How many storages hold memory from the device's allocator.
pub fn live_storages(device: Device) -> usize {
    if device.holds_values() { storage_counter(device).load(Relaxed) } else { 0 }
}

/// Checks that `count` small objects of `bytes` each can be made. Running out while making them would abort the process.
#[inline]
pub fn ensure_room(count: usize, bytes: usize) -> crate::Result<()> {
    const WORTH_CHECKING: usize = 1 << 20;
    let (total, mut probe) = (count.saturating_mul(bytes), Vec::<u8>::new());
    if total >= WORTH_CHECKING {
        ensure!(probe.try_reserve_exact(total).is_ok(), OutOfMemory, "there is no memory for {count} separate results");
        std::hint::black_box(&probe);
    }
    Ok(())
}
