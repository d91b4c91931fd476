//! A record of allocations with the line that made each, kept while some tool has it open.

use super::Holding;
use crate::Tensor;
use crate::storage::Storage;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

/// Where an allocation was asked for.
#[derive(Clone, Default)]
pub struct Origin {
    /// The user's file and line.
    pub line: String,
    /// Tells threads and tasks apart.
    pub caller: u64,
}

struct Entry {
    serial: u64,
    storage: Weak<Storage>,
    holding: Holding,
    origin: Origin,
}

struct Ledger {
    entries: Vec<Entry>,
    next_serial: u64,
}

static READERS: AtomicUsize = AtomicUsize::new(0);
static LOCATE: OnceLock<fn() -> Origin> = OnceLock::new();
static LEDGER: Mutex<Ledger> = Mutex::new(Ledger { entries: Vec::new(), next_serial: 0 });

/// Starts recording, until as many calls of [`close`].
pub fn open(locate: fn() -> Origin) {
    LOCATE.get_or_init(|| locate);
    let _ledger = LEDGER.lock();
    READERS.fetch_add(1, Relaxed);
}

/// Undoes one [`open`].
pub fn close() {
    let mut ledger = LEDGER.lock();
    READERS.store(READERS.load(Relaxed).saturating_sub(1), Relaxed);
    if READERS.load(Relaxed) == 0 {
        ledger.entries = Vec::new();
    }
}

/// The serial number that the next recorded allocation will get.
pub fn next_serial() -> u64 {
    LEDGER.lock().next_serial
}

/// The recorded allocations that are still alive, from serial number `first` on.
pub fn survivors(first: u64) -> Vec<(u64, Holding, Origin)> {
    let ledger = LEDGER.lock();
    let alive = ledger.entries.iter().filter(|entry| entry.serial >= first && entry.storage.strong_count() > 0);
    alive.map(|entry| (entry.serial, entry.holding.clone(), entry.origin.clone())).collect()
}

#[inline]
pub(crate) fn note(tensor: &Tensor) {
    if READERS.load(Relaxed) > 0 {
        record(tensor);
    }
}

#[cold]
fn record(tensor: &Tensor) {
    let (Some(locate), Some(holding)) = (LOCATE.get(), Holding::of(&tensor.data)) else { return };
    let origin = locate();
    let Ledger { entries, next_serial } = &mut *LEDGER.lock();
    // Dropping the dead whenever the list is full keeps it in proportion to the living.
    if entries.len() == entries.capacity() {
        entries.retain(|entry| entry.storage.strong_count() > 0);
        entries.reserve(entries.len());
    }
    entries.push(Entry { serial: *next_serial, storage: Arc::downgrade(tensor.data.storage()), holding, origin });
    *next_serial += 1;
}
