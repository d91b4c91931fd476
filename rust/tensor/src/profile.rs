//! Times operations and backward nodes for the profiler. While it is off, each costs one atomic load.

use crate::dispatch::backend;
use crate::{Device, Tensor};
use parking_lot::Mutex;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// Keeps a profiler that was left on from taking all the memory.
pub const MOST_SPANS: usize = 2_000_000;

static ON: AtomicBool = AtomicBool::new(false);
static WITH_SHAPES: AtomicBool = AtomicBool::new(false);
static SPANS: Mutex<Vec<Span>> = Mutex::new(Vec::new());

/// A moment on one thread.
#[derive(Clone, Copy)]
pub struct Mark {
    /// Since the first mark of the process.
    pub nanoseconds: u64,
    /// Numbered in the order of their first marks.
    pub thread: u64,
    /// On all devices together.
    pub live_bytes: usize,
    /// The number that the next backward node will get.
    pub next_node: u64,
}

/// One operation, or one backward node.
pub struct Span {
    /// The operation's or the node's.
    pub name: &'static str,
    /// The node's number, which tells when in the forward pass it was made.
    pub node: Option<u64>,
    /// Its start and end.
    pub marks: [Mark; 2],
    /// Of an operation's tensors, if they were asked for.
    pub shapes: Vec<Vec<usize>>,
}

/// Waits for the GPUs in use, so that their work counts for the operation that launched it.
pub fn mark() -> Mark {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static THREAD: u64 = THREADS.fetch_add(1, Relaxed));
    let on_host = backend(Device::Cpu).map_or(0, |cpu| cpu.memory_stats().live_bytes);
    Mark {
        live_bytes: on_host + crate::gpu::live_bytes_when_idle(),
        nanoseconds: EPOCH.elapsed().as_nanos() as u64,
        thread: THREAD.with(|thread| *thread),
        next_node: crate::autograd::next_node_number(),
    }
}

/// Starts recording on all threads. False if that is under way already.
pub fn start(with_shapes: bool) -> bool {
    let mut spans = SPANS.lock();
    let started = !ON.swap(true, Relaxed);
    if started {
        spans.clear();
        WITH_SHAPES.store(with_shapes, Relaxed);
    }
    started
}

/// Ends the recording, and hands it over.
pub fn stop() -> Vec<Span> {
    ON.store(false, Relaxed);
    std::mem::take(&mut *SPANS.lock())
}

/// Whether it is recording.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Records a span from now until it is dropped.
pub struct Timer(Span);

impl Timer {
    /// For an operation and its tensors, or for the node with a number.
    #[cold]
    pub fn start<'a>(name: &'static str, node: Option<u64>, tensors: impl Iterator<Item = &'a Tensor>) -> Box<Timer> {
        let shapes = tensors.filter(|_| WITH_SHAPES.load(Relaxed)).map(|tensor| tensor.shape().to_vec()).collect();
        Box::new(Timer(Span { name, node, shapes, marks: [mark(); 2] }))
    }
}

impl Drop for Timer {
    #[cold]
    fn drop(&mut self) {
        let Span { name, node, marks: [start, _], .. } = self.0;
        let span = Span { name, node, marks: [start, mark()], shapes: std::mem::take(&mut self.0.shapes) };
        let mut spans = SPANS.lock();
        if is_on() && spans.len() < MOST_SPANS {
            spans.push(span);
        }
    }
}
