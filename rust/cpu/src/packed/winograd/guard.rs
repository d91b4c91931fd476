//! When Winograd's method is used. The reasons are those of `conv/winograd/guard.rs`.

use super::transforms::{OUTPUTS, SIDE};
use crate::number::with_stored;
use crate::packed::images::Axis;
use crate::packed::panels::Panels;
use crate::simd::Stored;
use rushlight_base::Buffer;
use rushlight_base::primitive::ConvSpec;

/// With fewer channels, the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 16;
/// If at most one kernel in this many has some taps that are zero, that is chance, and no mask.
const RARE: usize = 256;

/// Whether the method applies, and differs from the direct one by ordinary rounding alone. An input would leak through
/// the zeros of a mask, and a filter of one sign could give a result of the other.
///
/// # Safety
/// `weight` is a valid `[outputs, inputs / groups, rows, columns]`.
pub(in crate::packed) unsafe fn suits(spec: &ConvSpec, weight: &Buffer<'_>) -> bool {
    let is_dense = weight.shape[2..] == [3, 3] && spec.stride[1..] == [1, 1] && spec.dilation[1..] == [1, 1];
    let is_wide = weight.shape[1].min(weight.shape[0] / spec.groups) >= FEWEST_CHANNELS;
    // SAFETY: the caller's promise.
    is_dense && is_wide && with_stored!(weight.dtype, T => unsafe { is_ordinary::<T>(weight) })
}

unsafe fn is_ordinary<T: Stored<Wide = f32>>(weight: &Buffer<'_>) -> bool {
    let (shape, strides, mut masked) = (weight.shape, weight.strides, 0);
    for output in 0..shape[0] {
        let (mut has_positive, mut has_negative) = (false, false);
        for kernel in (0..shape[1]).map(|input| output * strides[0] + input * strides[1]) {
            let mut zeros = 0;
            for offset in (0..9).map(|tap| kernel + tap / 3 * strides[2] + tap % 3 * strides[3]) {
                // SAFETY: the caller's promise.
                let value = unsafe { *weight.ptr::<T>().add(offset) }.to_wide();
                (has_positive, has_negative) = (has_positive | (value > 0.0), has_negative | (value < 0.0));
                zeros += usize::from(value == 0.0);
            }
            masked += usize::from(zeros % 9 != 0);
        }
        if has_positive != has_negative {
            return false;
        }
    }
    masked <= shape[0] * shape[1] / RARE
}

/// Whether the method is the faster one for a single image. Costs are in multiply-adds for each pair of channels.
pub(in crate::packed) fn pays(panels: &Panels, [rows, columns]: &[Axis; 2]) -> bool {
    let squares = rows.outputs.div_ceil(OUTPUTS) * columns.outputs.div_ceil(OUTPUTS);
    let transforms = 200 / panels.columns + 200 / panels.length;
    squares * (SIDE * SIDE + transforms) + 2 * SIDE * SIDE < 9 * rows.outputs * columns.outputs
}
