//! Finding the forward line behind a bad gradient.

use super::Node;
use crate::{Error, ErrorKind, Result, Tensor};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static ENABLED: AtomicBool = AtomicBool::new(false);
static CHECKS_NAN: AtomicBool = AtomicBool::new(true);
static LOCATE: OnceLock<fn() -> String> = OnceLock::new();

/// Turns detection on or off for all threads. `locate` describes the user's code that is running.
pub fn set(enabled: bool, check_nan: bool, locate: fn() -> String) {
    LOCATE.get_or_init(|| locate);
    CHECKS_NAN.store(check_nan, Relaxed);
    ENABLED.store(enabled, Relaxed);
}

/// Whether detection is on, and whether it looks for NaN.
pub fn get() -> (bool, bool) {
    (ENABLED.load(Relaxed), CHECKS_NAN.load(Relaxed))
}

#[inline]
pub(super) fn origin() -> Option<Box<str>> {
    ENABLED.load(Relaxed).then(|| Some(LOCATE.get()?().into()))?
}

#[inline]
pub(super) fn check(node: &Node, input: usize, grad: &Tensor) -> Result<()> {
    if get() == (true, true) {
        let values = if grad.is_sparse() { grad.detached_values()? } else { grad.detach() };
        let has_nan = values.ne(&values)?.any_true()?;
        ensure!(!has_nan, Runtime, "{} returned nan values in the gradient of its input {input}", node.name());
    }
    Ok(())
}

pub(super) fn explain(error: Error, node: &Node) -> Error {
    match &node.origin {
        Some(origin) if error.kind() != ErrorKind::External => {
            Error::new(error.kind(), format!("{error}\nThe forward call was made here:\n{origin}"))
        }
        _ => error,
    }
}
