//! A log of the primitives that a thread launches and the backward nodes that it makes, with their callers' places.
//! `rushlight source` and the FLOP counter read it.

use parking_lot::Mutex;
use rushlight_base::{Buffers, Primitive};
use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// Bit 0 asks for contracts to be checked, and the rest counts the watches. So a launch tests for both with one load.
pub(crate) static INTEREST: AtomicUsize = AtomicUsize::new(CONTRACTS);
pub(crate) const CONTRACTS: usize = 1;
pub(crate) const WATCH: usize = 2;

thread_local! {
    static LOGS: RefCell<Vec<Weak<Mutex<Vec<Event>>>>> = const { RefCell::new(Vec::new()) };
    static RUNNING: Cell<Option<u64>> = const { Cell::new(None) };
}

/// A launch, or a new node.
#[derive(Clone)]
pub struct Event {
    /// The primitive's variant, or the node's name.
    pub name: String,
    /// The line that launched the primitive, or gave the node its derivative.
    pub place: &'static Location<'static>,
    /// The number of the backward node that was running.
    pub within: Option<u64>,
    /// `None` for a node.
    pub launch: Option<Launch>,
}

/// What is known of a launch, on whatever device it was.
#[derive(Clone)]
pub struct Launch {
    /// For a unary or binary primitive.
    pub function: Option<&'static str>,
    /// Of the inputs, and of the outputs.
    pub shapes: [Vec<Option<Vec<usize>>>; 2],
    /// The path of the function that runs it on the CPU.
    pub on_cpu: &'static str,
    /// The same for CUDA, with the file and name of each kernel that it can launch.
    pub on_cuda: Option<(&'static str, Vec<(&'static str, &'static str)>)>,
}

/// Logs the events of the thread that started it, until it is dropped.
pub struct Watch(Arc<Mutex<Vec<Event>>>);

impl Watch {
    /// Starts an empty log.
    pub fn start() -> Watch {
        let log = Arc::default();
        LOGS.with_borrow_mut(|logs| {
            logs.retain(|log| log.strong_count() > 0);
            logs.push(Arc::downgrade(&log));
        });
        INTEREST.fetch_add(WATCH, Relaxed);
        Watch(log)
    }

    /// The events since the last call.
    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        INTEREST.fetch_sub(WATCH, Relaxed);
    }
}

/// Whether any thread has a watch.
#[inline(always)]
pub(crate) fn any() -> bool {
    INTEREST.load(Relaxed) >= WATCH
}

fn log(event: impl Fn() -> Event) {
    LOGS.with_borrow(|logs| logs.iter().filter_map(Weak::upgrade).for_each(|log| log.lock().push(event())));
}

#[cold]
pub(crate) fn launched(primitive: &Primitive, buffers: [Buffers; 2], place: &'static Location<'static>) {
    log(|| {
        let function = match primitive {
            Primitive::Unary(op) => Some(op.name()),
            Primitive::Binary(op, _) => Some(op.name()),
            _ => None,
        };
        let shapes = buffers.map(|all| all.0.iter().map(|own| own.map(|own| own.shape.to_vec())).collect());
        let (on_cpu, on_cuda) = (rushlight_cpu::kernel_path(primitive), crate::gpu::launcher(primitive));
        let name = format!("{primitive:?}").chars().take_while(char::is_ascii_alphanumeric).collect();
        Event { name, place, within: RUNNING.get(), launch: Some(Launch { function, shapes, on_cpu, on_cuda }) }
    });
}

#[cold]
pub(crate) fn made_node(name: &str, place: &'static Location<'static>) {
    log(|| Event { name: name.into(), place, within: RUNNING.get(), launch: None });
}

/// Marks events as a backward node's, until it is dropped.
pub(crate) struct Running(Option<u64>);

impl Running {
    #[cold]
    pub fn node(number: u64) -> Running {
        Running(RUNNING.replace(Some(number)))
    }
}

impl Drop for Running {
    #[cold]
    fn drop(&mut self) {
        RUNNING.set(self.0);
    }
}
