//! Batch norm's running statistics.

use super::channel_stats;
use crate::number::with_real;
use rushlight_base::{Buffer, Buffers, Result};

pub(crate) unsafe fn running_stats(momentum: f64, x: &Buffer<'_>, outputs: Buffers<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { channel_stats(x, Buffers(&outputs.0[..2])) }?;
    let count = (x.shape[0] * x.shape[2]) as f64;
    for (which, factor) in [1.0, count / (count - 1.0)].into_iter().enumerate() {
        with_real!(outputs[which].dtype, T => {
            let (latest, running) = (outputs[which].ptr::<T>(), outputs[which + 2].ptr::<T>());
            let (take, keep) = ((factor * momentum) as T, (1.0 - momentum) as T);
            for channel in 0..x.shape[1] {
                // SAFETY: both have a number for each channel.
                unsafe { *running.add(channel) = *latest.add(channel) * take + *running.add(channel) * keep };
            }
        });
    }
    Ok(())
}
