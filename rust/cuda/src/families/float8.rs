//! Conversions between float32 and the 8-bit floats.

use crate::{Gpu, Grid, Kernel};
use rushlight_base::{Buffer, Result};

pub static FROM_FLOAT8: Kernel = Kernel::new(source!("float8"), "from_float8", &[&[]]);
pub static TO_FLOAT8: Kernel = Kernel::new(source!("float8"), "to_float8", &[&[]]);
pub static KERNELS: &[&Kernel] = &[&FROM_FLOAT8, &TO_FLOAT8];

/// Runs `Primitive::ConvertFloat8`, and requires what its description says.
pub unsafe fn convert(gpu: &Gpu, x: &Buffer, y: &Buffer) -> Result<()> {
    let format = x.dtype.float8_format().or(y.dtype.float8_format()).expect("one buffer holds 8-bit floats");
    let (count, largest, grid) = (y.numel(), format.largest_bits() as u32, Grid::over(y.numel()));
    // SAFETY: the caller promises contiguous buffers of one shape.
    unsafe {
        if x.dtype.size() == 1 {
            launch!(gpu, FROM_FLOAT8[], grid, [y.address, x.address, count, format, largest])
        } else {
            launch!(gpu, TO_FLOAT8[], grid, [y.address, x.address, count, format, largest])
        }
    }
}
