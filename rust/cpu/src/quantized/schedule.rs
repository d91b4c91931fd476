//! Sharing a product among threads. Its rows are cut into chunks, which a thread prepares in its own memory and then
//! multiplies by strips of the weight. Each result comes from one tile, so the cuts may follow the thread count.

use crate::memory::Workspace;
use crate::threads::{num_threads, parallel_tasks, share};
use rushlight_base::Result;
use std::ops::Range;

/// The most rows in a chunk.
pub(super) const MAX_ROWS: usize = 96;
/// What the prepared rows of a chunk may take of the second-level cache.
const CHUNK_BYTES: usize = 288 << 10;
/// With fewer rows for each, threads rather share the weight.
const OWN_ROWS: usize = 48;
/// The multiply-adds that are worth a task. A weight that has to come from memory counts for `FETCH` of them.
const GRAIN: usize = 1 << 17;
const FETCH: usize = 4;
/// Keeps each worker's memory on cache lines of its own.
const HEADER: usize = 128;

pub(super) struct Schedule {
    rows: usize,
    chunk_rows: usize,
    tasks: usize,
    workers: usize,
}

impl Schedule {
    /// For `rows` that each take `row_bytes` once prepared, and meet `weights`. A chunk is a multiple of `unit` rows.
    pub fn new(rows: usize, row_bytes: usize, weights: usize, unit: usize) -> Schedule {
        let most_tasks = ((rows + FETCH).saturating_mul(weights) / GRAIN).max(1);
        let workers = num_threads().min(most_tasks);
        let mut chunks = rows.div_ceil((CHUNK_BYTES / row_bytes.max(1)).clamp(12, MAX_ROWS));
        if rows >= OWN_ROWS * workers {
            chunks = chunks.next_multiple_of(workers);
        }
        let tasks = if workers == 1 { 1 } else { most_tasks.min(8 * workers) };
        Schedule { rows, chunk_rows: rows.div_ceil(chunks).next_multiple_of(unit), tasks, workers }
    }

    pub fn chunk_rows(&self) -> usize {
        self.chunk_rows
    }

    /// Calls `work(memory, is_prepared, group, rows, strips)` so as to cover all. `memory` has `bytes`, and `is_prepared`
    /// says that the last call with it had the same group and rows.
    pub fn run(
        &self,
        [groups, strips]: [usize; 2],
        bytes: usize,
        work: &(dyn Fn(*mut u8, bool, usize, Range<usize>, Range<usize>) + Sync),
    ) -> Result<()> {
        let chunks = self.rows.div_ceil(self.chunk_rows) * groups;
        let mut parts = self.tasks.div_ceil(chunks);
        if chunks == 1 {
            parts = parts.next_multiple_of(self.workers);
        }
        let (parts, each) = (parts.min(strips), HEADER + bytes.next_multiple_of(HEADER));
        let memory = Workspace::<u8>::new(self.workers.saturating_mul(each))?;
        let last_chunk = |worker: usize| memory.ptr().wrapping_add(worker * each).cast::<usize>();
        // SAFETY: each worker's memory starts with its header.
        (0..self.workers).for_each(|worker| unsafe { *last_chunk(worker) = usize::MAX });
        parallel_tasks(self.workers, chunks * parts, &|worker, task| {
            let (chunk, header) = (task / parts, last_chunk(worker));
            let first = chunk / groups * self.chunk_rows;
            // SAFETY: only this worker uses its header.
            let is_prepared = unsafe { header.replace(chunk) } == chunk;
            let (rows, strips) = (first..self.rows.min(first + self.chunk_rows), share(strips, parts, task % parts));
            work(header.cast::<u8>().wrapping_add(HEADER), is_prepared, chunk % groups, rows, strips)
        });
        Ok(())
    }
}
