//! The host's half of `spatial.cuh`.

use crate::teams::Size;
use rushlight_base::Result;
use rushlight_base::primitive::Sliding;

/// The largest plane. An offset within one, plus a chunk of pixels, must fit in an int.
const LARGEST_PLANE: usize = (1 << 31) - (1 << 28);

#[derive(Clone, Copy)]
#[repr(C)]
struct Extent {
    volume: Size,
    height: Size,
    width: Size,
    depth: i32,
}

impl Extent {
    fn new(shape: &[usize]) -> Result<Extent> {
        let (volume, plane) = (volume(shape), &shape[2..]);
        let fits = volume <= LARGEST_PLANE;
        ensure!(fits, NotImplemented, "on CUDA, a channel has at most {LARGEST_PLANE} elements, not {plane:?}");
        let (height, width) = (Size::new(plane[1])?, Size::new(plane[2])?);
        Ok(Extent { volume: Size::new(volume)?, height, width, depth: plane[0] as i32 })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Axis {
    stride: Size,
    dilation: Size,
    kernel: i32,
    padding: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Geometry {
    input: Extent,
    output: Extent,
    axes: [Axis; 3],
}

/// Each output reads the input at its own place.
pub const POINTWISE: Sliding = Sliding { kernel: [1; 3], stride: [1; 3], padding: [0; 3], dilation: [1; 3] };

impl Geometry {
    /// `input` and `output` are shapes, with a batch, channels and three spatial dimensions.
    pub fn new(sliding: &Sliding, input: &[usize], output: &[usize]) -> Result<Geometry> {
        let axis = |dim: usize| {
            let (inputs, outputs, kernel) = (input[dim + 2], output[dim + 2], sliding.kernel[dim]);
            // A step that is never taken may be of any length.
            let stride = if outputs == 1 { 1 } else { sliding.stride[dim] };
            let (dilation, padding) = (if kernel == 1 { 1 } else { sliding.dilation[dim] }, sliding.padding[dim]);
            let terms = [(outputs - 1, stride), (kernel, dilation), (2, padding), (1, inputs)];
            let reach = terms.iter().fold(0usize, |sum, (count, step)| sum.saturating_add(count.saturating_mul(*step)));
            let fits = reach <= i32::MAX as usize;
            ensure!(fits, NotImplemented, "on CUDA, {sliding:?} reaches too far over an input of shape {input:?}");
            let (stride, dilation) = (Size::new(stride)?, Size::new(dilation)?);
            Ok(Axis { stride, dilation, kernel: kernel as i32, padding: padding as i32 })
        };
        Size::new(sliding.kernel.into_iter().fold(1, usize::saturating_mul))?;
        Ok(Geometry { input: Extent::new(input)?, output: Extent::new(output)?, axes: [axis(0)?, axis(1)?, axis(2)?] })
    }
}

/// The elements in one channel of one sample.
pub fn volume(shape: &[usize]) -> usize {
    shape[2..].iter().product()
}
