//! Convolution in which each result is summed straight from the arrays.

use super::{Layer, Pass};
use crate::kernel::{FLOATS, c_type};
use crate::spatial::volume;
use crate::teams::{FULL_DEVICE, NUMBERS, Size, Teams, add_parts, bands, wide};
use crate::walk::thread_each;
use crate::{Gpu, Kernel};
use rushlight_base::Result;

const SIDES: &[&[&[&str]]] = &[&[FLOATS, &["0", "3"]], &[&["i64"], &["0"]]];
pub static FORWARD: Kernel = Kernel::new(source!("conv_direct"), "conv", SIDES);
pub static INPUT_GRAD: Kernel = Kernel::new(source!("conv_direct"), "conv_input_grad", SIDES);
pub static WEIGHT_GRAD: Kernel = Kernel::new(source!("conv_direct"), "conv_weight_grad", NUMBERS);

/// `TAPS` in `conv_direct.cu`.
const TAPS: usize = 9;

pub unsafe fn run(gpu: &Gpu, layer: &Layer, pass: Pass) -> Result<()> {
    let (Layer { x, weight, y, bias, sliding, geometry, .. }, (inputs, outputs)) = (*layer, layer.group());
    let channels = [Size::new(x.shape[1])?, Size::new(y.shape[1])?, Size::new(inputs)?, Size::new(outputs)?];
    let unrolls = x.dtype.is_float() && sliding.kernel == [1, 3, 3];
    let (name, side) = (c_type(x.dtype), if unrolls { "3" } else { "0" });
    // SAFETY: the geometry and the channels are those of the arrays, and each band has room for its sums.
    unsafe {
        match pass {
            Pass::Forward => {
                let arrays = [y.address, x.address, weight.address, bias];
                launch!(gpu, FORWARD[name, side], thread_each(y.numel()), [arrays, geometry, channels, y.numel()])
            }
            Pass::InputGrad => {
                let arrays = [x.address, y.address, weight.address];
                let side = if sliding.stride == [1; 3] { side } else { "0" };
                launch!(gpu, INPUT_GRAD[name, side], thread_each(x.numel()), [arrays, geometry, channels, x.numel()])
            }
            Pass::WeightGrad => {
                let (pixels, runs) =
                    (layer.images() * volume(y.shape), y.shape[1] * inputs * layer.taps().div_ceil(TAPS));
                let (band, count) = bands(pixels, (2 * FULL_DEVICE).div_ceil(128 * runs), 2048);
                let Teams { grid, threads } = Teams::new(runs, band.div_ceil(16).min(128)).in_bands(count);
                let parts = gpu.workspace(count * weight.numel() * wide(x.dtype).size())?;
                let arrays = [parts.address(), y.address, x.address];
                launch!(gpu, WEIGHT_GRAD[name], grid, [arrays, geometry, channels, pixels, band, threads])?;
                add_parts(gpu, parts.address(), count, &weight)
            }
        }
    }
}
