//! Large blocks: whole pages, cut by best fit from a few long reservations, and merged when freed.
//!
//! A free span is *warm* while memory backs it, and *cold* when it is only addresses. Because a reservation is far
//! longer than any block, freed neighbours always merge, whatever their sizes were.

use super::os;
use std::collections::{BTreeMap, BTreeSet};

const HUGE_PAGE: usize = 2 << 20;
const RESERVATION: usize = if usize::BITS > 32 { 8 << 30 } else { SCARCE_RESERVATION };
const SCARCE_RESERVATION: usize = 64 << 20;
/// The start of a reservation keeps small pages, so that a small program stays small.
const SMALL_PAGED: usize = 4 << 20;

#[derive(Clone, Copy)]
struct Span {
    bytes: usize,
    warm: bool,
}

struct Reservation {
    start: usize,
    bytes: usize,
    /// Nothing from this address on has ever been handed out.
    untouched: usize,
}

pub(super) struct LargeBlocks {
    page: usize,
    reservations: Vec<Reservation>,
    free: BTreeMap<usize, Span>,
    /// The warm spans as `(bytes, start)`.
    warm: BTreeSet<(usize, usize)>,
    used: usize,
    peak: usize,
    pub cached: usize,
}

impl LargeBlocks {
    pub const fn new() -> Self {
        LargeBlocks {
            page: 0,
            reservations: Vec::new(),
            free: BTreeMap::new(),
            warm: BTreeSet::new(),
            used: 0,
            peak: 0,
            cached: 0,
        }
    }

    pub fn allocate(&mut self, bytes: usize) -> Option<usize> {
        if self.page == 0 {
            self.page = os::page_size();
        }
        let bytes = bytes.checked_next_multiple_of(self.page)?;
        let (start, grew) = match self.warm.range((bytes, 0)..).next() {
            Some(&(_, start)) => (start, false),
            None => self.back_with_memory(bytes)?,
        };
        let mut taken = 0;
        while taken < bytes {
            let span = self.remove(start + taken);
            taken += span.bytes;
            if taken > bytes {
                self.insert(start + bytes, Span { bytes: taken - bytes, ..span });
            }
        }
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
        self.merge(start, Span { bytes, warm: true });
    }

    pub fn empty(&mut self) {
        self.trim(0);
        self.peak = self.used;
        for reservation in std::mem::take(&mut self.reservations) {
            let usable = reservation.bytes - self.page;
            if self.free.get(&reservation.start).is_some_and(|span| span.bytes == usable) {
                self.remove(reservation.start);
                // SAFETY: all of it is free, and no span refers to it any more.
                unsafe { os::unreserve(reservation.start, reservation.bytes) };
            } else {
                self.reservations.push(reservation);
            }
        }
    }

    /// Finds room that no warm span has. Answers its start, and whether it is growth rather than a return to old ground.
    #[cold]
    fn back_with_memory(&mut self, bytes: usize) -> Option<(usize, bool)> {
        let start = self.shortest_run(bytes).or_else(|| self.reserve(bytes))?;
        let home = self.reservations.iter_mut().find(|home| (home.start..home.start + home.bytes).contains(&start))?;
        // A huge page is only used where all of it is committed at the first touch.
        let rounding = if cfg!(target_os = "linux") { HUGE_PAGE } else { self.page };
        let end = (start + bytes).next_multiple_of(rounding).min(home.start + home.bytes);
        // SAFETY: the pages lie within the reservation.
        if !unsafe { os::commit(start, end - start) } {
            return None;
        }
        let grew = start + bytes > home.untouched || self.used + bytes > self.peak;
        home.untouched = home.untouched.max(start + bytes);
        Some((start, grew))
    }

    /// The start of the shortest run of adjacent free spans that holds `bytes`.
    fn shortest_run(&self, bytes: usize) -> Option<usize> {
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for (&start, span) in &self.free {
            match runs.last_mut() {
                Some((length, first)) if *first + *length == start => *length += span.bytes,
                _ => runs.push((span.bytes, start)),
            }
        }
        runs.into_iter().filter(|(length, _)| *length >= bytes).min().map(|(_, start)| start)
    }

    fn reserve(&mut self, bytes: usize) -> Option<usize> {
        // The last page is never handed out, so that spans of adjacent reservations cannot merge.
        let needed = bytes.checked_add(self.page)?;
        let wanted = needed.max(if os::addresses_are_scarce() { SCARCE_RESERVATION } else { RESERVATION });
        let (start, bytes) = [wanted, needed].into_iter().find_map(|bytes| Some((os::reserve(bytes)?, bytes)))?;
        if bytes > SMALL_PAGED {
            // SAFETY: the pages were just reserved.
            unsafe { os::prefer_huge_pages(start + SMALL_PAGED, bytes - SMALL_PAGED) };
        }
        self.reservations.push(Reservation { start, bytes, untouched: start });
        self.insert(start, Span { bytes: bytes - self.page, warm: false });
        Some(start)
    }

    /// Gives warm spans back to the system, the largest first, until at most `keep` bytes are cached.
    fn trim(&mut self, keep: usize) {
        while let Some(&(bytes, start)) = self.warm.last().filter(|_| self.cached > keep) {
            let excess = (self.cached - keep).next_multiple_of(self.page).min(bytes);
            // Whole huge pages go first: one that is broken up comes back as small pages.
            let top = (start + bytes) / HUGE_PAGE * HUGE_PAGE;
            let bottom = top.saturating_sub(excess.next_multiple_of(HUGE_PAGE)).max(start.next_multiple_of(HUGE_PAGE));
            let (from, to) = if bottom < top { (bottom, top) } else { (start + bytes - excess, start + bytes) };
            self.remove(start);
            for (first, end) in [(start, from), (to, start + bytes)].into_iter().filter(|(first, end)| first < end) {
                self.insert(first, Span { bytes: end - first, warm: true });
            }
            // SAFETY: the span is free.
            unsafe { os::discard(from, to - from) };
            self.merge(from, Span { bytes: to - from, warm: false });
        }
    }

    fn merge(&mut self, mut start: usize, mut span: Span) {
        if self.free.get(&(start + span.bytes)).is_some_and(|next| next.warm == span.warm) {
            span.bytes += self.remove(start + span.bytes).bytes;
        }
        if let Some((&before, previous)) = self.free.range(..start).next_back()
            && before + previous.bytes == start
            && previous.warm == span.warm
        {
            span.bytes += self.remove(before).bytes;
            start = before;
        }
        self.insert(start, span);
    }

    fn insert(&mut self, start: usize, span: Span) {
        self.free.insert(start, span);
        if span.warm {
            self.warm.insert((span.bytes, start));
            self.cached += span.bytes;
        }
    }

    fn remove(&mut self, start: usize) -> Span {
        let span = self.free.remove(&start).expect("a free span starts here");
        if span.warm {
            self.warm.remove(&(span.bytes, start));
            self.cached -= span.bytes;
        }
        span
    }
}
