//! Sorting and searching, on unsigned keys that order as the numbers do.
//!
//! All functions here require what their primitive's description says.
//!
//! Long rows take a radix sort, and short ones a comparison sort.

use crate::memory::Workspace;
use crate::number::{with_copies, working};
use crate::strided::{Block, GRAIN, STAGE_BYTES, Stage};
use crate::threads::{Shared, num_threads, parallel_for, parallel_tasks};
use rushlight_base::{Buffer, Element, Result};
use std::ops::{BitOr, Not};

/// A working dtype's element.
pub(crate) trait Ordered: Element {
    type Key: Copy + Default + Ord + Not<Output = Self::Key> + BitOr<Output = Self::Key> + Into<u64>;
    /// Both zeros have one key, and every NaN has the largest.
    fn key(self) -> Self::Key;
    /// All ones for NaN, and otherwise zero. A branch in its place would keep loops from being vectorised.
    fn nan_mask(self) -> Self::Key;
}

macro_rules! ordered {
    ($($float:ident, $signed:ident, $key:ident;)*) => {$(
        impl Ordered for $signed {
            type Key = $key;

            #[inline(always)]
            fn key(self) -> $key {
                (self ^ $signed::MIN) as $key
            }

            #[inline(always)]
            fn nan_mask(self) -> $key {
                0
            }
        }

        impl Ordered for $float {
            type Key = $key;

            #[inline(always)]
            fn key(self) -> $key {
                let (size, sign) = (self.abs().to_bits() as $signed, self.to_bits() as $signed >> ($signed::BITS - 1));
                ((size ^ sign) - sign).key() | self.nan_mask()
            }

            #[inline(always)]
            fn nan_mask(self) -> $key {
                let room = $float::INFINITY.to_bits().wrapping_sub(self.abs().to_bits());
                (room as $signed >> ($signed::BITS - 1)) as $key
            }
        }
    )*};
}

ordered! {
    f32, i32, u32;
    f64, i64, u64;
}

/// Evaluates `$body` with `$type` naming the element of a working dtype.
macro_rules! with_ordered {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::number::with_types!($dtype, $type => $body; I32 i32, I64 i64, F32 f32, F64 f64)
    };
}

pub(crate) use with_ordered;

/// A key above a position, so that entries all differ, and any sort of them is stable.
trait Entry: Copy + Ord {
    fn new(key: u64, position: usize) -> Self;
    fn key(self) -> u64;
    fn position(self) -> i64;
}

macro_rules! entries {
    ($($entry:ident, $half:ident;)*) => {$(
        impl Entry for $entry {
            #[inline(always)]
            fn new(key: u64, position: usize) -> Self {
                ((key as $entry) << $half::BITS) | position as $entry
            }

            #[inline(always)]
            fn key(self) -> u64 {
                (self >> $half::BITS) as u64
            }

            #[inline(always)]
            fn position(self) -> i64 {
                self as $half as i64
            }
        }
    )*};
}

entries! {
    u64, u32;
    u128, u64;
}

pub(crate) unsafe fn sort(descending: bool, x: &Buffer<'_>, index: &Buffer<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if x.dtype.size() <= 4 && u32::try_from(x.shape[1]).is_ok() {
            sort_rows::<u64>(descending, x, index)
        } else {
            sort_rows::<u128>(descending, x, index)
        }
    }
}

unsafe fn sort_rows<E: Entry>(descending: bool, x: &Buffer<'_>, index: &Buffer<'_>) -> Result<()> {
    let (rows, n, k) = (x.shape[0], x.shape[1], index.shape[1]);
    let (capacity, batch) = (n.min(2 * k + 16), (GRAIN / 8).div_ceil(n));
    let tasks = rows.div_ceil(batch);
    let workers = num_threads().min(tasks);
    // Workers stay a cache line apart.
    let (counts, room) = (capacity == n && n >= FEWEST_COUNTED, capacity + 8);
    let workspace = Workspace::<E>::new(workers * room * if counts { 2 } else { 1 })?;
    let scratch = Shared(workspace.ptr());
    parallel_tasks(workers, tasks, &|worker, task| {
        for row in task * batch..rows.min((task + 1) * batch) {
            let values = Block::row_of(x).advanced(row * n);
            // SAFETY: the worker has this scratch to itself, and the task this row.
            unsafe {
                let part = |place: usize| std::slice::from_raw_parts_mut(scratch.at(place * room), capacity);
                let mut entries = part(worker);
                keep_first(values, n, descending, entries, if counts { n } else { k });
                if counts {
                    entries = sort_by_digits(entries, part(workers + worker), tasks == 1);
                } else {
                    sort_entries(&mut entries[..k], tasks == 1);
                }
                for (rank, entry) in entries[..k].iter().enumerate() {
                    *index.ptr::<i64>().add(row * k + rank) = entry.position();
                }
            }
        }
    });
    Ok(())
}

/// Leaves the `k` first of `n` values at the start of `entries`: in order of position if that is all, else in any order.
unsafe fn keep_first<E: Entry>(values: Block, n: usize, descending: bool, entries: &mut [E], k: usize) {
    const RUN: usize = STAGE_BYTES / 8;
    let (dtype, mut stages) = (working(values.dtype), [Stage::new(), Stage::new()]);
    // Once `k` are known, only a key below `bar` can displace one, which soon becomes rare.
    let (mut held, mut bar) = (0, None);
    for first in (0..n).step_by(RUN) {
        let count = RUN.min(n - first);
        // SAFETY: the run lies in the row, and it and its keys fit on stages.
        let keys = unsafe {
            let run = stages[0].load(values.advanced(first), dtype, 1, count);
            let keys = std::slice::from_raw_parts_mut(stages[1].block(dtype, count).at::<u64>(0, 0), count);
            with_ordered!(dtype, T => with_copies!(|run, descending| for (i, key) in keys.iter_mut().enumerate() {
                let ascending = (*run.address.cast::<T>().add(i)).key();
                *key = Into::into(if descending { !ascending } else { ascending });
            }));
            keys
        };
        if first == 0 && 2 * k <= LANES && count >= 4 * LANES {
            bar = first_bar(keys, k);
        }
        for (position, &key) in (first..).zip(&*keys) {
            if bar.is_none_or(|bar| key < bar) {
                if held == entries.len() {
                    (held, bar) = (k, Some(entries.select_nth_unstable(k - 1).1.key()));
                }
                entries[held] = E::new(key, position);
                held += 1;
            }
        }
    }
    if held > k {
        entries[..held].select_nth_unstable(k - 1);
    }
}

const LANES: usize = 32;

/// A key that at least `k` of `keys` are below: just past the `k`-th of the minima of interleaved lanes.
fn first_bar(keys: &[u64], k: usize) -> Option<u64> {
    let mut minima = with_copies!(|keys| {
        let mut minima = [u64::MAX; LANES];
        for run in keys.as_chunks::<LANES>().0 {
            for (least, &key) in minima.iter_mut().zip(run) {
                *least = key.min(*least);
            }
        }
        minima
    });
    minima.select_nth_unstable(k - 1).1.checked_add(1)
}

/// Below this, clearing the counts takes longer than comparing.
const FEWEST_COUNTED: usize = 192;

/// Sorts entries that are in order of position by counting, a byte of the key at a time, and answers the buffer that
/// then holds them. If more than four bytes vary, comparing is quicker.
fn sort_by_digits<'a, E: Entry>(mut entries: &'a mut [E], mut spare: &'a mut [E], alone: bool) -> &'a mut [E] {
    let first = entries[0].key();
    let varying = entries.iter().fold(0, |bits, entry| bits | (entry.key() ^ first));
    let shifts = (0..64).step_by(8).filter(|shift| varying >> shift & 0xff != 0);
    if shifts.clone().count() > 4 {
        sort_entries(entries, alone);
        return entries;
    }
    for shift in shifts {
        let (mut places, digit) = ([0usize; 256], |entry: &E| usize::from((entry.key() >> shift) as u8));
        entries.iter().for_each(|entry| places[digit(entry)] += 1);
        places.iter_mut().fold(0, |before, place| before + std::mem::replace(place, before));
        for entry in &*entries {
            let place = &mut places[digit(entry)];
            spare[*place] = *entry;
            *place += 1;
        }
        std::mem::swap(&mut entries, &mut spare);
    }
    entries
}

/// With `alone`, a long row is first split at its quantiles, so that all threads can sort a piece.
fn sort_entries<E: Entry>(entries: &mut [E], alone: bool) {
    let len = entries.len();
    if !alone || len < GRAIN || num_threads() == 1 {
        return entries.sort_unstable();
    }
    let (start, pieces) = (Shared(entries.as_mut_ptr()), num_threads().next_power_of_two());
    for round in 0..=pieces.ilog2() {
        parallel_tasks(num_threads(), 1 << round, &|_, task| {
            let [from, middle, to] = [0, 1, 2].map(|half| (len * (2 * task + half)) >> (round + 1));
            // SAFETY: a round's pieces do not overlap.
            let piece = unsafe { std::slice::from_raw_parts_mut(start.at(from), to - from) };
            if 1 << round == pieces {
                piece.sort_unstable();
            } else {
                piece.select_nth_unstable(middle - from);
            }
        });
    }
}

pub(crate) unsafe fn search_sorted(right: bool, sorted: &Buffer<'_>, x: &Buffer<'_>, index: &Buffer<'_>) {
    let (n, m) = (sorted.shape[1], x.shape[1]);
    parallel_for(x.numel(), GRAIN / 16, |range| {
        let mut first = range.start;
        while first < range.end {
            let (row, count) = (first / m, SEARCHES.min(range.end - first).min(m - first % m));
            // SAFETY: the buffers are contiguous, and these searches lie in one row.
            with_ordered!(x.dtype, T => unsafe {
                let row = std::slice::from_raw_parts(sorted.ptr::<T>().add(row * n), n);
                let found = search(right, row, std::slice::from_raw_parts(x.ptr::<T>().add(first), count));
                index.ptr::<usize>().add(first).copy_from(found.as_ptr(), count);
            });
            first += count;
        }
    });
}

/// How many searches advance in step, so that their waits for memory overlap.
const SEARCHES: usize = 16;

fn search<T: Ordered + PartialOrd>(right: bool, sorted: &[T], values: &[T]) -> [usize; SEARCHES] {
    // A NaN in the row is below no number, so keys are needed only to search for one.
    match (values.iter().any(|value| value.nan_mask().into() != 0), right) {
        (true, _) => count_below(sorted, values, |a, b| (a.key() < b.key()) | (right & (a.key() == b.key()))),
        (false, true) => count_below(sorted, values, |a, b| a <= b),
        (false, false) => count_below(sorted, values, |a, b| a < b),
    }
}

#[inline(always)]
fn count_below<T: Copy>(sorted: &[T], values: &[T], is_below: impl Fn(T, T) -> bool) -> [usize; SEARCHES] {
    let (mut counts, mut unknown) = ([0; SEARCHES], sorted.len());
    while unknown > 0 {
        let step = unknown.div_ceil(2);
        for (count, &value) in counts.iter_mut().zip(values) {
            // SAFETY: a count is the sum of some of the earlier steps, and all the steps add up to the length.
            let probe = unsafe { *sorted.get_unchecked(*count + step - 1) };
            // The compiler would turn a choice that it can see into a branch, which fails half of the time.
            *count += step & std::hint::black_box(usize::from(is_below(probe, value)).wrapping_neg());
        }
        unknown -= step;
    }
    counts
}
