//! When cached memory has been idle long enough to go back to the system.
//!
//! The heap reviews its cache after every few thousand allocations, and once a second while it is large. Memory that was
//! needed only in passing goes back after a few reviews. Memory that has been needed again and again belongs to a loop,
//! and waits for twice the longest pause that the loop has made so far. So a pause, such as an evaluation between two
//! epochs, costs page faults at most the first time.

use std::time::{Duration, Instant};

/// How many uses show that memory belongs to a loop.
const REGULAR: u8 = 4;
/// For how many reviews other memory is kept.
const REVIEWS: u8 = 3;
const SHORTEST_WAIT: Duration = Duration::from_secs(10);
/// After a longer pause, faulting the pages in again takes a negligible share of the time.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// The history of one part of the cache.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    uses: u8,
    /// The reviews since the last use, or `None` if nothing has been cached since the memory last went back.
    idle_reviews: Option<u8>,
    /// The first review after the last use.
    last_used: Option<Instant>,
    longest_pause: Duration,
}

impl Usage {
    pub const NONE: Usage = Usage { uses: 0, idle_reviews: None, last_used: None, longest_pause: Duration::ZERO };

    #[inline]
    pub fn note_use(&mut self) {
        (self.uses, self.idle_reviews) = (self.uses.saturating_add(1), Some(0));
    }

    /// Answers whether the memory should go back now.
    pub fn review(&mut self, now: Instant) -> bool {
        let Some(reviews) = self.idle_reviews else { return false };
        let pause = self.last_used.map_or(Duration::ZERO, |then| now - then);
        self.idle_reviews = Some(reviews.saturating_add(1));
        if reviews == 0 {
            self.last_used = Some(now);
            self.longest_pause = if pause > LONGEST_WAIT { Duration::ZERO } else { self.longest_pause.max(pause) };
            return false;
        }
        let is_due = match self.uses {
            ..REGULAR => reviews >= REVIEWS,
            _ => pause >= (2 * self.longest_pause).clamp(SHORTEST_WAIT, LONGEST_WAIT),
        };
        if is_due {
            // If it is needed again after all, it belongs to a loop.
            (self.uses, self.idle_reviews) = (REGULAR, None);
        }
        is_due
    }
}
