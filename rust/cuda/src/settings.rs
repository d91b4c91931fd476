//! Switches that hold for the whole process, and the way that warnings reach the user.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

pub struct Switch(AtomicBool);

impl Switch {
    const fn new(on: bool) -> Switch {
        Switch(AtomicBool::new(on))
    }

    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn set(&self, on: bool) {
        self.0.store(on, Relaxed);
    }
}

fn variable_is(name: &str, value: &str) -> bool {
    std::env::var_os(name).is_some_and(|found| found == value)
}

/// Whether float32 GEMMs may round their operands to TF32. The defaults are PyTorch's.
pub static MATMUL_TF32: Switch = Switch::new(false);
/// The same for convolutions and recurrent layers.
pub static CONV_TF32: Switch = Switch::new(true);
/// Whether the user has opted in to cuDNN's convolutions.
pub static CUDNN: LazyLock<Switch> = LazyLock::new(|| Switch::new(variable_is("RUSHLIGHT_CUDNN", "1")));
/// Whether freed memory is kept for reuse. Without that, a memory checker sees each tensor's bounds.
pub(crate) static CACHING: LazyLock<bool> = LazyLock::new(|| !variable_is("RUSHLIGHT_CUDA_CACHING", "0"));
/// Whether each kernel is waited for, so that its fault is raised by the operation that caused it.
pub(crate) static LAUNCH_BLOCKING: LazyLock<bool> = LazyLock::new(|| variable_is("CUDA_LAUNCH_BLOCKING", "1"));

thread_local! {
    static SCRATCH_LIMIT: Cell<usize> = const { Cell::new(128 << 20) };
    static IN_LAYER: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn is_in_layer() -> bool {
    IN_LAYER.get()
}

/// Runs `work`, whose matrix products are part of a recurrent layer, and so follow [`CONV_TF32`].
pub fn as_layer<R>(work: impl FnOnce() -> R) -> R {
    let before = IN_LAYER.replace(true);
    let result = work();
    IN_LAYER.set(before);
    result
}

/// The bytes that a convolution's unfolded input, or attention's scores, should stay within.
pub(crate) fn scratch_limit() -> usize {
    SCRATCH_LIMIT.get()
}

/// Runs `work` with another limit on this thread, so that tests can cut small layers into many chunks.
pub fn with_scratch_limit<R>(bytes: usize, work: impl FnOnce() -> R) -> R {
    let before = SCRATCH_LIMIT.replace(bytes.min(SCRATCH_LIMIT.get()));
    let result = work();
    SCRATCH_LIMIT.set(before);
    result
}

static WARNING_HANDLER: OnceLock<fn(&str)> = OnceLock::new();

/// Sends warnings to `handler`, not to standard error.
pub fn set_warning_handler(handler: fn(&str)) {
    let _ = WARNING_HANDLER.set(handler);
}

/// The handler may wait for Python's lock, so the caller must hold no lock of its own.
pub fn warn(message: &str) {
    match WARNING_HANDLER.get() {
        Some(handler) => handler(message),
        None => eprintln!("rushlight: {message}"),
    }
}
