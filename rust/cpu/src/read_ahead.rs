//! Fetching the next layer's weights while the caller is busy with other things.
//!
//! Generating a token reads every weight once, in the same order as for the last token, and is bound by the memory's
//! speed. Between two products the memory would rest, and so would the helper threads. So kernels log what they stream,
//! and once the log repeats itself, idle helpers prefetch their own part of what came next the last time. They
//! get through that part early, and take over some of the caller's. Fetching what the caller will read gains nothing
//! where the cores share no cache.
//!
//! It is all a guess. A prefetch never faults and changes no result, so stale entries and races do no harm.

use crate::gemm::prefetch;
use crate::threads::share;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A core reads fastest from several distant places at once. So an array is cut into this many slabs, which are read
/// side by side. Workers share out the places within a slab.
pub(crate) const SLABS: usize = 8;

const LINE: usize = 64;
/// The longest cycle that is recognised, in arrays.
const LOGGED: usize = 4096;
/// A smaller array is not worth an entry.
const LEAST_BYTES: usize = 16 << 10;
/// A cycle of fewer bytes stays in the cache anyway.
const LEAST_CYCLE_BYTES: usize = 16 << 20;
/// How far helpers run ahead, in bytes of whole arrays: a part of the last-level cache.
const LEAD_BYTES: usize = 8 << 20;
/// The lines of each slab that a helper fetches before it looks for a job again.
const STEP: usize = 2;
/// The least time between two steps. Some processors drop the prefetches that come faster than the memory can answer.
const PACE: Duration = Duration::from_nanos(50);

struct Entry {
    start: AtomicUsize,
    bytes: AtomicUsize,
    /// The wrapping sum of all earlier entries' bytes.
    before: AtomicUsize,
}

#[repr(align(128))]
struct Progress {
    /// The number of the next entry.
    count: AtomicUsize,
    /// How many entries back the log repeats, or 0.
    period: AtomicUsize,
    bytes: AtomicUsize,
}

struct Log {
    progress: Progress,
    entries: [Entry; LOGGED],
    /// By a hash of an array's address, the number of its latest entry.
    latest: [AtomicUsize; 2 * LOGGED],
}

static LOG: Log = Log::new();

impl Log {
    const fn new() -> Log {
        const fn zero() -> AtomicUsize {
            AtomicUsize::new(0)
        }
        Log {
            progress: Progress { count: zero(), period: zero(), bytes: zero() },
            entries: [const { Entry { start: zero(), bytes: zero(), before: zero() } }; _],
            latest: [const { zero() }; _],
        }
    }

    fn entry(&self, number: usize) -> &Entry {
        &self.entries[number % LOGGED]
    }

    fn add(&self, start: usize, bytes: usize) {
        if bytes < LEAST_BYTES {
            return;
        }
        let Progress { count, period, bytes: total } = &self.progress;
        let (number, before) = (count.load(Relaxed), total.load(Relaxed));
        let hash = (start as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let latest = &self.latest[hash as usize % self.latest.len()];
        // A layer that is used twice in a cycle must not cut the cycle short, so a period that still holds is kept.
        let found = [period.load(Relaxed), number.wrapping_sub(latest.load(Relaxed))].into_iter().find(|&back| {
            (1..LOGGED).contains(&back) && self.entry(number.wrapping_sub(back)).start.load(Relaxed) == start
        });
        if let Some(back) = found {
            let cycle = before.wrapping_sub(self.entry(number.wrapping_sub(back)).before.load(Relaxed));
            period.store(if cycle >= LEAST_CYCLE_BYTES { back } else { 0 }, Relaxed);
        }
        latest.store(number, Relaxed);
        let entry = self.entry(number);
        entry.start.store(start, Relaxed);
        entry.bytes.store(bytes, Relaxed);
        entry.before.store(before, Relaxed);
        total.store(before.wrapping_add(bytes), Relaxed);
        count.store(number.wrapping_add(1), Relaxed);
    }
}

/// Logs that a kernel is about to read these weights once.
pub(crate) fn note_weights<T>(start: *const T, bytes: usize) {
    LOG.add(start.addr(), bytes);
}

/// How far one helper has fetched.
#[derive(Default)]
pub(crate) struct Cursor {
    /// When the next step may be taken.
    due: Option<Instant>,
    /// An entry that is yet to be logged.
    number: usize,
    lines: usize,
}

impl Cursor {
    /// Fetches a few lines for helper `worker`, which is in `1..workers`. False if there is nothing to fetch.
    pub fn advance(&mut self, worker: usize, workers: usize) -> bool {
        if let Some(due) = self.due {
            let now = Instant::now();
            if now < due {
                return true;
            }
            self.due = Some(now.max(due + PACE));
        }
        let fetched = self.advance_in(&LOG, worker, workers, |line| prefetch(std::ptr::without_provenance::<u8>(line)));
        self.due = fetched.then(|| self.due.unwrap_or_else(Instant::now));
        fetched
    }

    #[inline(always)]
    fn advance_in(&mut self, log: &Log, worker: usize, workers: usize, mut fetch: impl FnMut(usize)) -> bool {
        let (count, period) = (log.progress.count.load(Relaxed), log.progress.period.load(Relaxed));
        if self.number.wrapping_sub(count) > LOGGED {
            (self.number, self.lines) = (count, 0);
        }
        let [next, entry] = [count, self.number].map(|number| log.entry(number.wrapping_sub(period)));
        let passed = entry.before.load(Relaxed).wrapping_sub(next.before.load(Relaxed));
        let lead = passed.saturating_add(self.lines * SLABS * LINE * (workers - 1));
        if self.number.wrapping_sub(count) >= period || lead >= LEAD_BYTES {
            return false;
        }
        let (start, slab) = (entry.start.load(Relaxed), entry.bytes.load(Relaxed) / SLABS);
        // A helper's own part, and then its share of the caller's second half, which is the first to be taken over.
        let lines = slab.div_ceil(LINE);
        let callers = share(lines, workers, 0).len();
        let taken = share(callers / 2, workers - 1, worker - 1);
        let mut left = share(lines, workers, worker).chain(callers - taken.end..callers - taken.start).skip(self.lines);
        for _ in 0..STEP {
            let Some(line) = left.next() else {
                (self.number, self.lines) = (self.number.wrapping_add(1), 0);
                break;
            };
            (0..SLABS).for_each(|index| fetch(start.wrapping_add(index * slab + line * LINE)));
            self.lines += 1;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// The lines that three helpers fetch after `calls` arrays of 1 MiB, out of a cycle of `arrays`.
    fn fetched(arrays: usize, calls: usize) -> Vec<usize> {
        let (log, mut lines) = (Box::new(Log::new()), Vec::new());
        (0..calls).for_each(|call| log.add((1 + call % arrays) * MIB, MIB));
        for worker in 1..4 {
            let mut cursor = Cursor::default();
            while cursor.advance_in(&log, worker, 4, |line| lines.push(line)) {}
        }
        lines.sort_unstable();
        lines
    }

    #[test]
    fn helpers_share_what_came_next_in_a_large_cycle() {
        let is_for_helpers = |line: &usize| line % (MIB / SLABS) >= MIB / SLABS / 8;
        let expected: Vec<_> = (4 * MIB..4 * MIB + LEAD_BYTES).step_by(LINE).filter(is_for_helpers).collect();
        assert_eq!(fetched(20, 23), expected);
        assert!(fetched(20, 19).is_empty());
        assert!(fetched(5, 23).is_empty());
    }
}
