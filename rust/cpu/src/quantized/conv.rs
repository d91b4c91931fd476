//! A 2-d convolution of bytes, with the channels last. Sums are exact, in 32 bits.
//!
//! Its two methods are in `panels.rs` and `depthwise.rs`.

use super::depthwise::Depthwise;
use super::dot::{Dot, at_dot_level};
use super::finish::{Finish, Fusion};
use super::images::{Quantizer, quantize_images};
use super::panels::Panels;
use crate::memory::Workspace;
use crate::number::with_stored;
use crate::simd::Stored;
use rushlight_base::primitive::ConvSpec;
use rushlight_base::{Buffer, Buffers, DType, Layout, Result};

/// Runs `Primitive::QuantizedConv`.
pub(crate) unsafe fn conv(spec: &ConvSpec, inputs: Buffers<'_>, y: &Buffer<'_>) -> Result<()> {
    let (x, weight) = (&inputs[0], &inputs[1]);
    let [n, outputs] = [x.shape[0], weight.shape[0]];
    // SAFETY: the caller promises the buffers, and the workspaces have the sizes that are described here.
    unsafe {
        let floats = |buffer: &Buffer<'_>| std::slice::from_raw_parts(buffer.ptr::<f32>(), outputs);
        let input = Quantizer { scale: *inputs[3].ptr(), zero_point: *inputs[4].ptr() };
        let (scales, bias) = (floats(&inputs[2]), inputs.optional(5).map(floats));
        let layer = Convolution::new(weight, scales, bias, spec, input)?;
        let (shape, result) = ([n, x.shape[2], x.shape[3], layer.input_pitch()], [n, y.shape[2], y.shape[3], outputs]);
        let [layout, result] = [&shape, &result].map(|shape| Layout::contiguous(shape));
        let (bytes, spoilt) = (Workspace::<u8>::new(shape.iter().product())?, Workspace::<u8>::new(n)?);
        let images = Buffer { address: bytes.ptr(), dtype: DType::U8, shape: &shape, strides: &layout.strides };
        quantize_images(x, input, &images, spoilt.ptr());
        let y = Buffer { shape: &result.shape, strides: &result.strides, ..*y };
        layer.run(&images, None, &layer.finish(Fusion::default()), &|image| spoilt[image] != 0, &y)
    }
}

/// A layer whose weight has been arranged for the kernels.
pub struct Convolution {
    geometry: Geometry,
    method: Method,
    scales: Vec<f32>,
    bias: Vec<f32>,
}

enum Method {
    Panels(Panels),
    Depthwise(Depthwise),
}

/// Each pair is by height and width.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
    /// These two are of one group.
    pub channels: usize,
    pub outputs: usize,
    pub zero_point: u8,
}

impl Convolution {
    /// The result is `sum * input.scale * scales + bias`.
    ///
    /// # Safety
    /// `weight` is as `Primitive::QuantizedConv` describes it, and the vectors have an element for each output.
    pub unsafe fn new(
        weight: &Buffer<'_>,
        scales: &[f32],
        bias: Option<&[f32]>,
        spec: &ConvSpec,
        input: Quantizer,
    ) -> Result<Convolution> {
        let planar = |[_, height, width]: [usize; 3]| [height, width];
        let geometry = Geometry {
            kernel: [weight.shape[2], weight.shape[3]],
            stride: planar(spec.stride),
            padding: planar(spec.padding),
            dilation: planar(spec.dilation),
            groups: spec.groups,
            channels: weight.shape[1],
            outputs: weight.shape[0] / spec.groups,
            zero_point: input.zero_point,
        };
        // SAFETY: the caller's promise.
        let weight = unsafe { std::slice::from_raw_parts(weight.ptr::<i8>(), weight.numel()) };
        let method = if Depthwise::takes(&geometry) {
            Method::Depthwise(Depthwise::new(weight, &geometry)?)
        } else {
            Method::Panels(Panels::new(weight, &geometry)?)
        };
        let bias = bias.map_or_else(|| vec![0.0; scales.len()], <[f32]>::to_vec);
        Ok(Convolution { geometry, method, scales: scales.iter().map(|scale| scale * input.scale).collect(), bias })
    }

    /// The weight as it was given.
    pub fn unpack(&self) -> Vec<i8> {
        let Geometry { kernel: [height, width], groups, channels, outputs, .. } = self.geometry;
        let taps = height * width;
        let mut weight = Vec::with_capacity(groups * outputs * channels * taps);
        for (output, channel) in
            (0..groups * outputs).flat_map(|output| (0..channels).map(move |channel| (output, channel)))
        {
            weight.extend((0..taps).map(|tap| match &self.method {
                Method::Depthwise(depthwise) => depthwise.weight(output, tap, taps),
                Method::Panels(panels) => panels.weight(&self.geometry, output, channel, tap),
            }));
        }
        weight
    }

    /// What [`Convolution::run`] needs in order to do as `fusion` says.
    pub fn finish(&self, fusion: Fusion) -> Finish {
        Finish::new(&self.scales, &self.bias, fusion)
    }

    /// The bytes for each pixel of the input with which this layer is fastest.
    pub fn input_pitch(&self) -> usize {
        let Geometry { groups, channels, .. } = self.geometry;
        if groups == 1 { channels.next_multiple_of(2) } else { groups * channels }
    }

    /// Convolves the bytes `x[n, h, w, pitch]` into `y[n, rows, columns, outputs]`. If that holds floats, each image
    /// that is spoilt becomes NaN.
    ///
    /// # Safety
    /// All buffers are contiguous and have elements, and `y` overlaps no other. `pitch` is at least the number of
    /// channels, and the residual has the shape of `y`. `finish` is this layer's, and its [`Fusion`] fits their dtypes.
    pub unsafe fn run(
        &self,
        x: &Buffer<'_>,
        residual: Option<&Buffer<'_>>,
        finish: &Finish,
        is_spoilt: &dyn Fn(usize) -> bool,
        y: &Buffer<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            at_dot_level!(D => self.run_with::<D>(x, residual, finish, y))?;
            let each = y.numel() / y.shape[0];
            for image in (0..y.shape[0]).filter(|&image| y.dtype != DType::U8 && is_spoilt(image)) {
                with_stored!(y.dtype, T => {
                    std::slice::from_raw_parts_mut(y.ptr::<T>().add(image * each), each).fill(T::from_wide(f32::NAN))
                });
            }
        }
        Ok(())
    }

    pub(super) unsafe fn run_with<D: Dot>(
        &self,
        x: &Buffer<'_>,
        residual: Option<&Buffer<'_>>,
        finish: &Finish,
        y: &Buffer<'_>,
    ) -> Result<()> {
        let job = Job { geometry: &self.geometry, finish, x, residual, y };
        // SAFETY: the caller's promise.
        unsafe {
            match &self.method {
                Method::Panels(panels) => panels.run::<D>(&job),
                Method::Depthwise(depthwise) => depthwise.run(&job),
            }
        }
    }
}

/// One run of a layer.
pub(super) struct Job<'a> {
    pub geometry: &'a Geometry,
    pub finish: &'a Finish,
    pub x: &'a Buffer<'a>,
    pub residual: Option<&'a Buffer<'a>>,
    pub y: &'a Buffer<'a>,
}
