//! Conversions between float32 and the 8-bit floats.

use crate::number::with_copies;
use crate::strided::GRAIN;
use crate::threads::parallel_for;
use rushlight_base::Buffer;

/// Runs `Primitive::ConvertFloat8`, and requires what its description says.
pub(crate) unsafe fn convert(x: &Buffer<'_>, y: &Buffer<'_>) {
    if let Some(format) = x.dtype.float8_format() {
        let values: [f32; 256] = std::array::from_fn(|byte| format.decode(byte as u8));
        parallel_for(y.numel(), GRAIN, |range| {
            let (from, to) = (x.ptr::<u8>(), y.ptr::<f32>());
            for at in range {
                // SAFETY: both buffers are contiguous, and have this element.
                unsafe { *to.add(at) = values[usize::from(*from.add(at))] };
            }
        });
    } else if let Some(format) = y.dtype.float8_format() {
        parallel_for(y.numel(), GRAIN, |range| {
            let (from, to) = (x.ptr::<f32>(), y.ptr::<u8>());
            with_copies!(|format, from, to, range| for at in range {
                // SAFETY: as above.
                unsafe { *to.add(at) = format.encode(*from.add(at)) };
            })
        });
    }
}
