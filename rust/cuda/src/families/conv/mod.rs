//! Convolution and its two gradients. Wide groups become GEMMs, and narrow ones are summed directly.
//!
//! Depthwise layers and int64 are summed directly too. The input gradient gathers its terms and the weight gradient is
//! summed in fixed parts, so neither needs atomics, and results repeat.

mod cudnn;
mod direct;
mod im2col;
mod probe;

use crate::gemm::copy;
use crate::settings::CUDNN;
use crate::spatial::{Geometry, POINTWISE, volume};
use crate::teams::address;
use crate::{Gpu, Kernel, Workspace, warn};
use rushlight_base::primitive::{ConvSpec, Sliding};
use rushlight_base::{Buffer, Buffers, DType, Layout, Result};

pub use direct::{FORWARD, INPUT_GRAD, WEIGHT_GRAD};
pub use im2col::{FOLD, PLACE, UNFOLD};

pub static KERNELS: &[&Kernel] = &[&UNFOLD, &FOLD, &PLACE, &FORWARD, &INPUT_GRAD, &WEIGHT_GRAD];

/// Which of a convolution's three arrays is made from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    Forward,
    InputGrad,
    WeightGrad,
}

/// What came of asking cuDNN for a pass. An error of our own, such as a lack of memory, is not among these.
#[derive(Debug, PartialEq)]
enum Outcome {
    Done,
    /// It has no suitable method for this layer.
    Declined,
    /// The library is missing, broken or wrong.
    Failed(String),
}

/// The arrays of a convolution, each of which may stand for its gradient.
#[derive(Clone, Copy)]
struct Layer<'a> {
    x: Buffer<'a>,
    weight: Buffer<'a>,
    y: Buffer<'a>,
    /// Null if there is none.
    bias: *mut u8,
    sliding: Sliding,
    geometry: Geometry,
    groups: usize,
}

impl<'a> Layer<'a> {
    fn new(spec: &ConvSpec, [x, weight, y]: [Buffer<'a>; 3], bias: *mut u8) -> Result<Layer<'a>> {
        let ConvSpec { stride, padding, dilation, groups } = *spec;
        let sliding = Sliding { kernel: [2, 3, 4].map(|dim| weight.shape[dim]), stride, padding, dilation };
        Ok(Layer { x, weight, y, bias, sliding, geometry: Geometry::new(&sliding, x.shape, y.shape)?, groups })
    }

    fn dtype(&self) -> DType {
        self.x.dtype
    }

    fn images(&self) -> usize {
        self.x.shape[0]
    }

    fn taps(&self) -> usize {
        volume(self.weight.shape)
    }

    /// The input and output channels of one group.
    fn group(&self) -> (usize, usize) {
        (self.weight.shape[1], self.weight.shape[0] / self.groups)
    }

    /// Whether `x` is its own unfolded form.
    fn is_pointwise(&self) -> bool {
        Sliding { dilation: [1; 3], ..self.sliding } == POINTWISE && self.x.shape[2..] == self.y.shape[2..]
    }

    /// Unfolding writes and reads each term once, which only pays if several outputs use it.
    fn suits_gemm(&self) -> bool {
        let (inputs, outputs) = self.group();
        let is_narrow = (self.groups > 1 && (outputs < 4 || inputs * outputs < 16)) || inputs * outputs == 1;
        self.dtype().is_float() && !is_narrow
    }

    /// Sets `y` to the bias, if there is one, and answers whether there is.
    unsafe fn start_from_bias(&self, gpu: &Gpu) -> Result<bool> {
        if !self.bias.is_null() {
            let spread = Buffer { address: self.bias, strides: &[0, 1, 0, 0, 0], ..self.y };
            // SAFETY: the caller promises a bias for each channel of `y`.
            unsafe { copy(gpu, &spread, self.y.address, self.dtype()) }?;
        }
        Ok(!self.bias.is_null())
    }

    /// Runs a pass on our own kernels and cuBLAS.
    unsafe fn run(&self, gpu: &Gpu, pass: Pass) -> Result<()> {
        // SAFETY: the caller promises the primitive's description.
        unsafe {
            if !self.suits_gemm() {
                return direct::run(gpu, self, pass);
            }
            match pass {
                Pass::Forward => im2col::forward(gpu, self),
                Pass::InputGrad => im2col::input_grad(gpu, self),
                Pass::WeightGrad => im2col::weight_grad(gpu, self),
            }
        }
    }
}

/// Runs `Conv`, `ConvInputGrad` or `ConvWeightGrad`.
pub unsafe fn conv(gpu: &Gpu, pass: Pass, spec: &ConvSpec, inputs: Buffers, result: &Buffer) -> Result<()> {
    let arrays = [&inputs[0], &inputs[1], result];
    // SAFETY: the caller promises the primitive's description, and each copy has room for its array.
    unsafe {
        if arrays.iter().all(|array| array.is_contiguous()) {
            return conv_contiguous(gpu, pass, spec, inputs, result);
        }
        // The kernels take contiguous arrays, so those with the channels last go through copies.
        let room = |array: &Buffer| {
            (!array.is_contiguous()).then(|| gpu.workspace(array.numel() * array.dtype.size())).transpose()
        };
        let rooms = [room(arrays[0])?, room(arrays[1])?, room(arrays[2])?];
        let strides = arrays.map(|array| Layout::contiguous(array.shape).strides);
        let [a, b, y] = [0, 1, 2].map(|at| {
            let address = rooms[at].as_ref().map_or(arrays[at].address, Workspace::address);
            Buffer { address, strides: &strides[at], ..*arrays[at] }
        });
        let transfer = |from: Buffer, to: Buffer| match from.address == to.address {
            true => Ok(()),
            false => super::copy::copy(gpu, &from, &to),
        };
        transfer(inputs[0], a)?;
        transfer(inputs[1], b)?;
        conv_contiguous(gpu, pass, spec, Buffers(&[Some(a), Some(b), inputs.optional(2).copied()]), &y)?;
        transfer(y, *result)
    }
}

unsafe fn conv_contiguous(gpu: &Gpu, pass: Pass, spec: &ConvSpec, inputs: Buffers, result: &Buffer) -> Result<()> {
    let arrays = match pass {
        Pass::Forward => [inputs[0], inputs[1], *result],
        Pass::InputGrad => [*result, inputs[1], inputs[0]],
        Pass::WeightGrad => [inputs[1], *result, inputs[0]],
    };
    let layer = Layer::new(spec, arrays, address(inputs, 2))?;
    // SAFETY: the caller promises the primitive's description.
    unsafe {
        if CUDNN.get() && layer.suits_gemm() {
            match cudnn::run_checked(gpu, &layer, pass)? {
                Outcome::Done => return Ok(()),
                Outcome::Declined => {}
                Outcome::Failed(reason) => {
                    CUDNN.set(false);
                    warn(&format!(
                        "cuDNN has been switched off, and convolutions use rushlight's own kernels: {reason}"
                    ));
                }
            }
        }
        layer.run(gpu, pass)
    }
}
