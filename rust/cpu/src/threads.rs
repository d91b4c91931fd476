//! The thread pool.
//!
//! The threads are rayon's, but a loop does not go through its queues: it is posted on a board that helpers watch for a
//! while before they go back to sleep. The caller works too, and waits only for helpers that have joined the loop.
//!
//! The pool is private, starts with the first large operation, and is made anew after a fork. Helpers watch for a
//! millisecond, because waking one that sleeps costs tens of microseconds.
//!
//! Each thread starts on its own run of tasks, and kernels cut their outermost dimension where they can, so that the
//! next kernel finds its data in the same cache. Between cores that share no cache, moving the data costs more than a
//! small kernel.

use crate::read_ahead::Cursor;
use crate::simd::{self, Level};
use parking_lot::Mutex;
use rushlight_base::Result;
use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// More threads than any machine can use, and few enough to start.
const MAX_THREADS: usize = 1024;
/// How long an idle helper stays awake: enough to span the serial work between two kernels of a training step.
const WATCH: Duration = Duration::from_micros(1000);

/// Zero until first asked for or set.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// How many threads a kernel may use, the caller's included.
#[inline]
pub fn num_threads() -> usize {
    if THREADS.load(Relaxed) == 0 {
        // A count that was set meanwhile wins.
        let _ = THREADS.compare_exchange(0, default_threads(), Relaxed, Relaxed);
    }
    THREADS.load(Relaxed)
}

/// How many threads a loop that starts now would get: within another loop, only the caller.
#[inline]
pub fn free_threads() -> usize {
    if GLOBAL.leased.load(Relaxed) { 1 } else { num_threads() }
}

/// Sets how many threads a kernel may use. Results do not depend on it.
pub fn set_num_threads(count: usize) {
    THREADS.store(count.clamp(1, MAX_THREADS), Relaxed);
    // The end of a lease, this one or one in progress, retires a pool of another size.
    drop(Lease::take());
}

#[cold]
fn default_threads() -> usize {
    // OpenMP's variable may list a count for each level of nesting.
    let from = |name| std::env::var(name).ok()?.split(',').next()?.trim().parse().ok().filter(|&count| count > 0);
    let available = || std::thread::available_parallelism().map_or(1, usize::from);
    from("RUSHLIGHT_NUM_THREADS").or_else(|| from("OMP_NUM_THREADS")).unwrap_or_else(available).min(MAX_THREADS)
}

/// A pointer that tasks may share. Each keeps to its own part of what it points to.
pub struct Shared<T>(pub *mut T);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<T> {}
// SAFETY: only the address is shared. Every access through it is unsafe, and answers for races itself.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    #[inline(always)]
    pub fn at(self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

/// Calls `body` on ranges that cover `0..len`. Their bounds depend on the thread count, but are multiples of `grain`,
/// which should be a few microseconds of work. Less than two grains run on the caller.
#[inline]
pub fn parallel_for(len: usize, grain: usize, body: impl Fn(Range<usize>) + Sync) {
    let grain = grain.max(1);
    if len / 2 < grain {
        return body(0..len);
    }
    let workers = num_threads();
    let chunk = if workers == 1 { len } else { (len / grain).div_ceil(8 * workers) * grain };
    parallel_tasks(workers, len.div_ceil(chunk), &|_, task| body(task * chunk..len.min((task + 1) * chunk)));
}

/// Calls `body(state, item)` for each of `0..items`, in tasks of at least `grain` items. Each worker has a state of its
/// own, such as scratch memory. All states are made first, so nothing has run if that fails.
pub fn parallel_with<S: Send>(
    items: usize,
    grain: usize,
    make: &dyn Fn() -> Result<S>,
    body: &(dyn Fn(&mut S, usize) + Sync),
) -> Result<()> {
    let most = items / grain.max(1);
    let workers = num_threads().min(most);
    if workers <= 1 {
        let mut state = make()?;
        (0..items).for_each(|item| body(&mut state, item));
        return Ok(());
    }
    let tasks = if most == items { items } else { most - most % workers }.min(16 * workers);
    let states = (0..workers).map(|_| make().map(|state| Padded(Mutex::new(state)))).collect::<Result<Vec<_>>>()?;
    parallel_tasks(workers, tasks, &|worker, task| {
        let mut state = states[worker].0.lock();
        share(items, tasks, task).for_each(|item| body(&mut state, item));
    });
    Ok(())
}

/// Part number `index` of `0..len`, cut into `parts` whose lengths differ by at most one.
pub fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    let (each, extra) = (len / parts, len % parts);
    let start = index * each + index.min(extra);
    start..start + each + usize::from(index < extra)
}

/// Keeps a value on cache lines of its own.
#[repr(align(128))]
struct Padded<T>(T);

/// Calls `body(worker, task)` for each of `0..tasks`. No two calls at once have the same `worker`, which is below
/// `workers`, so it may select scratch memory. Each worker starts on its own run of consecutive tasks, and then takes
/// half of what another has left. While the pool serves another loop, the caller does everything.
pub fn parallel_tasks(workers: usize, tasks: usize, body: &(dyn Fn(usize, usize) + Sync)) {
    let workers = workers.min(tasks);
    if workers > 1
        && u32::try_from(tasks).is_ok()
        && let Some(mut lease) = Lease::take()
        && let Some(pool) = lease.pool()
    {
        let workers = workers.min(pool.board.slots.len());
        return pool.run(&Job { body, workers, tasks, level: simd::level(), panic: Mutex::new(None) });
    }
    (0..tasks).for_each(|task| body(0, task));
}

struct Job<'a> {
    body: &'a (dyn Fn(usize, usize) + Sync),
    workers: usize,
    tasks: usize,
    level: Level,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn work(&self, worker: usize, slots: &[Slot]) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let (own, others) = (&slots[worker], (worker + 1..self.workers).chain(0..worker));
            loop {
                while let Some(task) = own.take_first() {
                    (self.body)(worker, task);
                }
                let Some(stolen) = others.clone().find_map(|other| slots[other].take_last_half()) else { break };
                own.assign(stolen);
            }
        }));
        if let Err(payload) = outcome {
            *self.panic.lock() = Some(payload);
        }
    }
}

/// One worker's state, on a cache line of its own. Slot 0 is the caller's.
#[derive(Default)]
#[repr(align(128))]
struct Slot {
    /// The tasks that it has left: the first in the lower half, and their end in the upper.
    tasks: AtomicU64,
    awake: AtomicBool,
}

impl Slot {
    fn packed(tasks: Range<usize>) -> u64 {
        tasks.start as u64 | (tasks.end as u64) << 32
    }

    fn unpacked(tasks: u64) -> Range<usize> {
        tasks as u32 as usize..(tasks >> 32) as usize
    }

    fn assign(&self, tasks: Range<usize>) {
        self.tasks.store(Slot::packed(tasks), Relaxed);
    }

    /// Leaves `rest(tasks)`, and answers the tasks that there were, if any.
    fn shrink(&self, rest: impl Fn(Range<usize>) -> Range<usize>) -> Option<Range<usize>> {
        let shrunk = |tasks| Some(Slot::unpacked(tasks)).filter(|tasks| !tasks.is_empty()).map(&rest).map(Slot::packed);
        self.tasks.fetch_update(Relaxed, Relaxed, shrunk).ok().map(Slot::unpacked)
    }

    fn take_first(&self) -> Option<usize> {
        self.shrink(|tasks| tasks.start + 1..tasks.end).map(|tasks| tasks.start)
    }

    /// Taking turns at the front would break both workers' runs, and pass this line to and fro.
    fn take_last_half(&self) -> Option<Range<usize>> {
        let middle = |tasks: &Range<usize>| tasks.start + tasks.len() / 2;
        self.shrink(|tasks| tasks.start..middle(&tasks)).map(|tasks| middle(&tasks)..tasks.end)
    }
}

/// In `Board::state`, the bits below this count the helpers inside the job, and those above it count jobs.
const OPEN: u64 = 1 << 16;
const INSIDE: u64 = OPEN - 1;

#[repr(align(128))]
struct Board {
    state: AtomicU64,
    job: AtomicPtr<()>,
    slots: Box<[Slot]>,
}

impl Board {
    /// Joins each job that is posted, until none has needed this helper for a while.
    fn watch(&self, worker: usize) {
        let (mut finished, mut idle_since, mut waiting) = (0, Instant::now(), Backoff::default());
        let mut ahead = Cursor::default();
        loop {
            let state = self.state.load(SeqCst);
            if state & OPEN == 0 || state & !INSIDE == finished {
                if !ahead.advance(worker, self.slots.len()) && waiting.pause() && idle_since.elapsed() > WATCH {
                    self.slots[worker].awake.store(false, SeqCst);
                    // A caller that posted just now may have seen this helper still awake.
                    if self.state.load(SeqCst) == state || self.slots[worker].awake.swap(true, SeqCst) {
                        return;
                    }
                }
            } else if self.state.compare_exchange_weak(state, state + 1, Acquire, Relaxed).is_ok() {
                // SAFETY: the job was open, and its caller keeps it alive until nobody is inside.
                let job = unsafe { &*self.job.load(Relaxed).cast::<Job<'_>>() };
                let needed = worker < job.workers;
                if needed {
                    // SAFETY: the caller runs at this level.
                    unsafe { simd::with_level(job.level, || job.work(worker, &self.slots)) };
                }
                self.state.fetch_sub(1, Release);
                finished = state & !INSIDE;
                if needed {
                    (idle_since, waiting) = (Instant::now(), Backoff::default());
                }
            }
        }
    }
}

/// Spins, and yields every few microseconds, so that threads that share a core do not starve each other.
#[derive(Default)]
struct Backoff(u32);

impl Backoff {
    /// True if it yielded.
    fn pause(&mut self) -> bool {
        self.0 += 1;
        let yields = self.0 > 256;
        if yields {
            std::thread::yield_now();
            self.0 = 0;
        } else {
            std::hint::spin_loop();
        }
        yields
    }
}

struct Pool {
    helpers: rayon_core::ThreadPool,
    board: Arc<Board>,
}

impl Pool {
    fn start(threads: usize) -> Option<Pool> {
        let builder = rayon_core::ThreadPoolBuilder::new().thread_name(|index| format!("rushlight-{index}"));
        let helpers = builder.num_threads(threads - 1).build().ok()?;
        let slots = (0..threads).map(|_| Slot::default()).collect();
        Some(Pool { helpers, board: Arc::new(Board { state: AtomicU64::new(0), job: AtomicPtr::default(), slots }) })
    }

    fn run(&self, job: &Job<'_>) {
        let (board, slots) = (&self.board, &self.board.slots[..job.workers]);
        for (worker, slot) in slots.iter().enumerate() {
            slot.assign(share(job.tasks, job.workers, worker));
        }
        board.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        board.state.fetch_add(OPEN, SeqCst);
        for (worker, slot) in slots.iter().enumerate().skip(1) {
            if !slot.awake.load(SeqCst) && !slot.awake.swap(true, SeqCst) {
                let board = Arc::clone(board);
                self.helpers.spawn(move || board.watch(worker));
            }
        }
        job.work(0, slots);
        // The carry clears the bit and counts the job.
        board.state.fetch_add(OPEN, Relaxed);
        let mut waiting = Backoff::default();
        while board.state.load(Acquire) & INSIDE != 0 {
            waiting.pause();
        }
        if let Some(payload) = job.panic.lock().take() {
            resume_unwind(payload);
        }
    }
}

/// The pool, and the thread count that it was last started for. There is no lock to inherit from a fork.
struct Global {
    leased: AtomicBool,
    pool: UnsafeCell<(usize, Option<Pool>)>,
}

// SAFETY: only the holder of the lease touches the pool.
unsafe impl Sync for Global {}

static GLOBAL: Global = Global { leased: AtomicBool::new(false), pool: UnsafeCell::new((1, None)) };

/// The sole right to use the pool.
struct Lease;

impl Lease {
    fn take() -> Option<Lease> {
        forget_pool_on_fork();
        if GLOBAL.leased.swap(true, Acquire) { None } else { Some(Lease) }
    }

    /// None if one thread is wanted, or the system refuses more.
    fn pool(&mut self) -> Option<&Pool> {
        // SAFETY: this is the only lease.
        let (size, pool) = unsafe { &mut *GLOBAL.pool.get() };
        let threads = num_threads();
        if *size != threads {
            (*size, *pool) = (threads, if threads > 1 { Pool::start(threads) } else { None });
        }
        pool.as_ref()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: this is still the only lease.
        let state = unsafe { &mut *GLOBAL.pool.get() };
        if state.0 != num_threads() {
            *state = (1, None);
        }
        GLOBAL.leased.store(false, Release);
    }
}

/// A forked child has none of the pool's threads, so it leaks the pool and starts another.
fn forget_pool_on_fork() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            // SAFETY: the child has one thread, and that one is not inside a kernel.
            unsafe { GLOBAL.pool.get().write((1, None)) };
            GLOBAL.leased.store(false, Release);
        }
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.load(Acquire) {
            // SAFETY: the handler only stores to statics, so it does no harm if a race registers it twice.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            REGISTERED.store(true, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_loops_visit_everything_once_even_after_a_panic() {
        set_num_threads(4);
        for failing in [0, 63] {
            assert!(catch_unwind(|| parallel_tasks(4, 64, &|_, task| assert_ne!(task, failing))).is_err());
        }
        let visits: Vec<_> = (0..37 * 101).map(|_| AtomicUsize::new(0)).collect();
        parallel_tasks(3, 37, &|worker, outer| {
            assert!(worker < 3);
            parallel_for(101, 7, |range| range.for_each(|inner| _ = visits[outer * 101 + inner].fetch_add(1, Relaxed)));
        });
        assert!(visits.iter().all(|count| count.load(Relaxed) == 1));
    }
}
