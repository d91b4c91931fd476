//! Checks of a tensor's values that do not wait for the device.

use crate::{Gpu, Grid, Kernel};
use parking_lot::Mutex;
use rushlight_base::Result;

static FORBID: Kernel = Kernel::new(source!("forbid"), "forbid", &[&[]]);
pub static KERNELS: &[&Kernel] = &[&FORBID];

/// The kind of fault, whose value is a place in `MESSAGES`.
pub const FORBIDDEN: u32 = 100;
static MESSAGES: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn message(place: i64) -> String {
    MESSAGES.lock().get(place as usize).cloned().unwrap_or_default()
}

impl Gpu {
    /// Makes `message` the error of a later synchronisation, if the bool at `flag` is true. Each distinct message is
    /// kept for ever, so it must not hold a size or a value.
    ///
    /// # Safety
    /// `flag` is the address of a byte on this device.
    pub unsafe fn forbid(&self, flag: u64, message: &str) -> Result<()> {
        let mut messages = MESSAGES.lock();
        let place = messages.iter().position(|known| known == message).unwrap_or_else(|| {
            messages.push(message.into());
            messages.len() - 1
        });
        drop(messages);
        let _entered = self.enter()?;
        // SAFETY: the caller's promise.
        unsafe { launch!(self, FORBID[], Grid::new(1, 1), [flag, self.faults(), FORBIDDEN, place as i64]) }
    }
}
