//! Normalisation layers. All functions here require what their primitive's description says.

mod channel;
mod row;
mod running;

pub(crate) use channel::{channel_norm, channel_norm_backward, channel_stats};
pub(crate) use row::{row_norm, row_norm_backward};
pub(crate) use running::running_stats;

/// The mean and biased variance of `count` values, from the sums of `x - shift` and of its square.
#[inline(always)]
fn moments(shift: f64, [sum, squares]: [f64; 2], count: usize) -> (f64, f64) {
    let offset = sum / count as f64;
    let variance = squares / count as f64 - offset * offset;
    // An infinite mean would turn into NaN.
    (if shift.is_finite() { shift + offset } else { shift }, if variance < 0.0 { 0.0 } else { variance })
}
