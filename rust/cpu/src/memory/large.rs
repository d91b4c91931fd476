//! Large blocks: whole pages, cut by best fit from a few long reservations, and merged when freed.
//!
//! Because a reservation is far longer than any block, freed neighbours always merge, whatever their sizes were.
//! Free pages are *warm* while memory backs them, and *cold* when they are only addresses. Where a block goes does not
//! depend on that, so a step that repeats its requests gets the same pages again.

use super::idle::Usage;
use super::os;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

const HUGE_PAGE: usize = 2 << 20;
const RESERVATION: usize = if usize::BITS > 32 { 8 << 30 } else { SCARCE_RESERVATION };
const SCARCE_RESERVATION: usize = 64 << 20;
/// The start of a reservation keeps small pages, so that a small program stays small.
const SMALL_PAGED: usize = 4 << 20;

/// A set of addresses, as ranges that do not touch.
struct Ranges {
    /// From each range's start to its end.
    ends: BTreeMap<usize, usize>,
    /// Each range's length and start.
    by_length: BTreeSet<(usize, usize)>,
    total: usize,
}

impl Ranges {
    const fn new() -> Self {
        Ranges { ends: BTreeMap::new(), by_length: BTreeSet::new(), total: 0 }
    }

    /// The last range that has addresses in `range`.
    fn last_within(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let (&start, &end) = self.ends.range(..range.end).next_back()?;
        (end > range.start).then_some(start..end)
    }

    /// Adds addresses that the set does not hold.
    fn add(&mut self, mut range: Range<usize>) {
        while let Some(neighbour) = self.last_within(&(range.start - 1..range.end + 1)) {
            range = range.start.min(neighbour.start)..range.end.max(neighbour.end);
            self.forget(&neighbour);
        }
        self.record(range);
    }

    fn remove(&mut self, range: &Range<usize>) {
        while let Some(held) = self.last_within(range) {
            self.forget(&held);
            self.record(held.start..range.start);
            self.record(range.end..held.end);
        }
    }

    fn record(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.ends.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
            self.total += range.len();
        }
    }

    fn forget(&mut self, range: &Range<usize>) {
        self.ends.remove(&range.start);
        self.by_length.remove(&(range.len(), range.start));
        self.total -= range.len();
    }
}

struct Reservation {
    start: usize,
    bytes: usize,
    /// Nothing from this address on has ever been handed out.
    untouched: usize,
    /// For each huge page that has addresses below `untouched`.
    usage: Vec<Usage>,
}

impl Reservation {
    fn holding(all: &mut [Reservation], address: usize) -> &mut Reservation {
        let home = all.iter_mut().find(|home| (home.start..home.start + home.bytes).contains(&address));
        home.expect("every block lies in a reservation")
    }

    /// The numbers of the huge pages that a block lies in.
    fn huge_pages(&self, block: &Range<usize>) -> Range<usize> {
        let first = self.start / HUGE_PAGE;
        block.start / HUGE_PAGE - first..block.end.div_ceil(HUGE_PAGE) - first
    }
}

pub(super) struct LargeBlocks {
    page: usize,
    reservations: Vec<Reservation>,
    free: Ranges,
    /// A part of `free`.
    cold: Ranges,
    used: usize,
    peak: usize,
}

impl LargeBlocks {
    pub const fn new() -> Self {
        LargeBlocks { page: 0, reservations: Vec::new(), free: Ranges::new(), cold: Ranges::new(), used: 0, peak: 0 }
    }

    pub fn cached(&self) -> usize {
        self.free.total - self.cold.total
    }

    pub fn allocate(&mut self, bytes: usize) -> Option<usize> {
        if self.page == 0 {
            self.page = os::page_size();
        }
        let bytes = bytes.checked_next_multiple_of(self.page)?;
        let best_fit = self.free.by_length.range((bytes, 0)..).next().map(|&(_, start)| start);
        let start = best_fit.or_else(|| self.reserve(bytes))?;
        let block = start..start + bytes;
        let grew = self.cold.last_within(&block).is_some() && self.back_with_memory(&block)?;
        self.free.remove(&block);
        self.used += bytes;
        self.peak = self.peak.max(self.used);
        // Only growth trims the cache. A loop that repeats its requests stops growing, and so stops calling the system.
        if grew {
            self.trim(self.peak / 16 + HUGE_PAGE + (self.peak - self.used));
        }
        Some(start)
    }

    pub fn release(&mut self, start: usize, bytes: usize) {
        let bytes = bytes.next_multiple_of(self.page);
        self.used -= bytes;
        self.free.add(start..start + bytes);
        let home = Reservation::holding(&mut self.reservations, start);
        let pages = home.huge_pages(&(start..start + bytes));
        home.usage[pages].iter_mut().for_each(Usage::note_use);
    }

    /// Gives the warm pages that have been idle for long enough back to the system.
    pub fn review(&mut self, now: Instant) {
        let mut idle = Ranges::new();
        for home in &mut self.reservations {
            for (start, usage) in (home.start / HUGE_PAGE * HUGE_PAGE..).step_by(HUGE_PAGE).zip(&mut home.usage) {
                if usage.review(now) {
                    idle.add(start.max(home.start)..(start + HUGE_PAGE).min(home.start + home.bytes));
                }
            }
        }
        if idle.total == 0 {
            return;
        }
        for mut warm in self.warm_ranges() {
            while let Some(part) = idle.last_within(&warm).filter(|_| !warm.is_empty()) {
                let part = part.start.max(warm.start)..part.end.min(warm.end);
                warm.end = part.start;
                self.discard(part);
            }
        }
    }

    /// The pages are free and warm.
    fn discard(&mut self, pages: Range<usize>) {
        // SAFETY: nobody needs the content of free pages.
        unsafe { os::discard(pages.start, pages.len()) };
        self.cold.add(pages);
    }

    pub fn empty(&mut self) {
        self.trim(0);
        self.peak = self.used;
        for reservation in std::mem::take(&mut self.reservations) {
            let usable = reservation.start..reservation.start + reservation.bytes - self.page;
            if self.free.ends.get(&usable.start) == Some(&usable.end) {
                self.free.remove(&usable);
                self.cold.remove(&usable);
                // SAFETY: all of it is free, and no range refers to it any more.
                unsafe { os::unreserve(reservation.start, reservation.bytes) };
            } else {
                self.reservations.push(reservation);
            }
        }
    }

    /// Warms a free block. Answers whether that is growth, rather than a return to old ground.
    #[cold]
    fn back_with_memory(&mut self, block: &Range<usize>) -> Option<bool> {
        let home = Reservation::holding(&mut self.reservations, block.start);
        // A huge page is only used where all of it is committed at the first touch.
        let rounding = if cfg!(target_os = "linux") { HUGE_PAGE } else { self.page };
        let end = block.end.next_multiple_of(rounding).min(home.start + home.bytes);
        // SAFETY: the pages lie within the reservation.
        if !unsafe { os::commit(block.start, end - block.start) } {
            return None;
        }
        self.cold.remove(block);
        let grew = block.end > home.untouched || self.used + block.len() > self.peak;
        home.untouched = home.untouched.max(block.end);
        home.usage.resize(home.huge_pages(&(home.start..home.untouched)).end, Usage::NONE);
        Some(grew)
    }

    fn reserve(&mut self, bytes: usize) -> Option<usize> {
        // The last page is never handed out, so that ranges of adjacent reservations cannot merge.
        let needed = bytes.checked_add(self.page)?;
        let wanted = needed.max(if os::addresses_are_scarce() { SCARCE_RESERVATION } else { RESERVATION });
        let (start, bytes) = [wanted, needed].into_iter().find_map(|bytes| Some((os::reserve(bytes)?, bytes)))?;
        if bytes > SMALL_PAGED {
            // SAFETY: the pages were just reserved.
            unsafe { os::prefer_huge_pages(start + SMALL_PAGED, bytes - SMALL_PAGED) };
        }
        self.reservations.push(Reservation { start, bytes, untouched: start, usage: Vec::new() });
        self.free.add(start..start + bytes - self.page);
        self.cold.add(start..start + bytes - self.page);
        Some(start)
    }

    /// Gives warm pages back to the system, from the longest ranges first, until at most `keep` bytes are cached.
    fn trim(&mut self, keep: usize) {
        // Whole huge pages go first: one that is broken up comes back as small pages.
        for granule in [HUGE_PAGE, self.page] {
            if self.cached() <= keep {
                return;
            }
            for warm in self.warm_ranges().into_iter().rev() {
                let excess = self.cached().saturating_sub(keep).next_multiple_of(granule);
                let end = warm.end / granule * granule;
                let start = end.saturating_sub(excess).max(warm.start.next_multiple_of(granule));
                if start < end {
                    self.discard(start..end);
                }
            }
        }
    }

    /// The shortest first.
    fn warm_ranges(&self) -> Vec<Range<usize>> {
        let mut warm = Vec::new();
        for (&(mut start), &end) in &self.free.ends {
            for (&cold_start, &cold_end) in self.cold.ends.range(start..end).chain([(&end, &end)]) {
                warm.extend((start < cold_start).then_some(start..cold_start));
                start = cold_end;
            }
        }
        warm.sort_by_key(Range::len);
        warm
    }
}
