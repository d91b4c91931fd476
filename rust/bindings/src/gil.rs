//! Letting go of the GIL and taking it back, so that a fork or the interpreter's exit can come at any moment.
//!
//! The core holds its locks only while it runs. A fork therefore waits until no other thread is in the core without
//! the GIL, and keeps them out until it is done, so that the child never inherits a held lock.

use pyo3::prelude::*;
use rushlight::Error;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

const PAUSE: Duration = Duration::from_micros(100);

/// Threads that are in the core without the GIL.
static WORKING: AtomicUsize = AtomicUsize::new(0);
/// Forks that are under way, and calls of `alone`.
static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
}

/// Counts this thread as working, or not, until dropped.
struct Shift {
    before: bool,
}

impl Shift {
    fn begin(working: bool) -> Shift {
        Shift { before: Shift::set(working) }
    }

    fn set(working: bool) -> bool {
        let before = IS_WORKING.replace(working);
        if before && !working {
            WORKING.fetch_sub(1, SeqCst);
        } else if working && !before {
            WORKING.fetch_add(1, SeqCst);
            while FORKS.load(SeqCst) > 0 {
                WORKING.fetch_sub(1, SeqCst);
                std::thread::sleep(PAUSE);
                WORKING.fetch_add(1, SeqCst);
            }
        }
        before
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        Shift::set(self.before);
    }
}

/// Runs work in the core without the GIL.
pub fn release<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    park_at_exit(|| py.detach(|| in_core(work)))
}

/// Runs work in the core on a thread that does not hold the GIL.
pub fn in_core<T>(work: impl FnOnce() -> T) -> T {
    let _working = Shift::begin(true);
    work()
}

/// Runs Python code from the core. `None` once the interpreter is shutting down.
pub fn acquire<T>(body: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    let _waiting = Shift::begin(false);
    Python::try_attach(|py| park_at_exit(|| body(py)))
}

/// Runs the user's Python code from the core, which carries any exception back out unchanged.
pub fn call_back<T>(body: impl FnOnce(Python<'_>) -> PyResult<T>) -> rushlight::Result<T> {
    acquire(body)
        .map_or_else(|| Err(Error::external("Python is shutting down")), |outcome| outcome.map_err(Error::external))
}

/// At exit, Python before 3.14 ends daemon threads by unwinding their stacks, which aborts the process when it meets
/// Rust's panic handling. Such a thread is parked here instead, as later versions do themselves.
#[inline]
pub fn park_at_exit<T>(body: impl FnOnce() -> T) -> T {
    struct Unwinding;

    impl Drop for Unwinding {
        fn drop(&mut self) {
            while !std::thread::panicking() {
                std::thread::park();
            }
        }
    }

    let guard = Unwinding;
    let result = body();
    std::mem::forget(guard);
    result
}

/// Runs `work`, which calls no Python code, unless another thread is in the core. None enters it meanwhile.
pub fn alone<T>(_attached: Python<'_>, work: impl FnOnce() -> T) -> Option<T> {
    FORKS.fetch_add(1, SeqCst);
    let result = (WORKING.load(SeqCst) == 0).then(work);
    FORKS.fetch_sub(1, SeqCst);
    result
}

#[pyfunction]
fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    while WORKING.load(SeqCst) > 0 {
        std::thread::sleep(PAUSE);
    }
}

#[pyfunction]
fn after_fork_in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

#[pyfunction]
fn after_fork_in_child() {
    FORKS.store(0, SeqCst);
    WORKING.store(0, SeqCst);
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let Some(register_at_fork) = module.py().import("os")?.getattr_opt("register_at_fork")? else { return Ok(()) };
    let hooks = [
        ("before", wrap_pyfunction!(before_fork, module)?),
        ("after_in_parent", wrap_pyfunction!(after_fork_in_parent, module)?),
        ("after_in_child", wrap_pyfunction!(after_fork_in_child, module)?),
    ];
    register_at_fork.call((), Some(&pyo3::types::IntoPyDict::into_py_dict(hooks, module.py())?)).map(drop)
}
