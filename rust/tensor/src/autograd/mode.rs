//! Whether this thread records operations.

use std::cell::Cell;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Recording,
    /// Turned off by the user. Views still learn their base, so that a later recorded write can be refused.
    Off,
    /// Inside an operation or the engine, where views are mere scratch.
    Internal,
}

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::Recording) };
}

#[inline]
pub(super) fn mode() -> Mode {
    MODE.get()
}

/// Restores the mode when dropped.
pub(crate) struct ModeGuard(pub(super) Mode);

impl ModeGuard {
    #[inline]
    pub(super) fn enter(mode: Mode) -> ModeGuard {
        ModeGuard(MODE.replace(mode))
    }
}

impl Drop for ModeGuard {
    #[inline]
    fn drop(&mut self) {
        MODE.set(self.0);
    }
}

/// Whether operations on this thread are recorded for [`Tensor::backward`](crate::Tensor::backward).
#[inline]
pub fn is_grad_enabled() -> bool {
    mode() == Mode::Recording
}

/// Turns recording on or off for this thread.
pub fn set_grad_enabled(enabled: bool) {
    MODE.set(if enabled { Mode::Recording } else { Mode::Off });
}

/// Runs `body` without recording operations on this thread.
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    let _guard = ModeGuard::enter(Mode::Off);
    body()
}

/// Declares that what is computed while the guard lives has no derivative.
#[must_use]
pub(crate) fn without_derivative() -> ModeGuard {
    ModeGuard::enter(Mode::Internal)
}
