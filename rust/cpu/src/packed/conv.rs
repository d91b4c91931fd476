//! A convolution over two dimensions, and the choice of its method.

use super::depthwise::Depthwise;
use super::images::{Axis, Form, Images};
use super::panels::Panels;
use super::{Epilogue, Output, product, winograd};
use crate::memory::Workspace;
use crate::simd::{Level, check_level, level, with_level};
use rushlight_base::primitive::ConvSpec;
use rushlight_base::{Buffer, DType, Result};

/// With fewer channels than this, a tap is too short a run for a tile.
const FEW_CHANNELS: usize = 16;

/// The weights and the bias of a convolution, laid out for the SIMD level that was current when they were packed.
pub struct Conv {
    spec: ConvSpec,
    taps: [usize; 2],
    level: Level,
    weights: Weights,
    /// Zeros if there is none. Each group of panels has whole vectors.
    bias: Workspace<f32>,
}

enum Weights {
    Depthwise(Depthwise),
    Panels { panels: Panels, suits_winograd: bool },
}

impl Conv {
    /// # Safety
    /// `weight` is a valid `[outputs, inputs / groups, rows, columns]` of float32, bfloat16 or float16, with any strides
    /// and no size of 0. `bias` is a contiguous `[outputs]` of float32. The first of the three dimensions of `spec` is
    /// not used.
    pub unsafe fn pack(spec: &ConvSpec, weight: &Buffer<'_>, bias: Option<&Buffer<'_>>) -> Result<Conv> {
        check_level()?;
        let (outputs, inputs, taps) = (weight.shape[0], weight.shape[1], [weight.shape[2], weight.shape[3]]);
        // SAFETY: the caller's promise.
        let weights = unsafe {
            if inputs == 1 && outputs == spec.groups && outputs > 1 {
                Weights::Depthwise(Depthwise::pack(weight)?)
            } else {
                let joins_taps = inputs < FEW_CHANNELS && taps[1] > 1 && spec.dilation[2] == 1;
                let suits_winograd = !joins_taps && winograd::suits(spec, weight);

                Weights::Panels {
                    panels: Panels::pack(weight, spec.groups, suits_winograd, joins_taps)?,
                    suits_winograd,
                }
            }
        };
        let (columns, padded) = match &weights {
            Weights::Depthwise(_) => (outputs, outputs),
            Weights::Panels { panels, .. } => (panels.columns, panels.padded),
        };
        let mut own_bias = Workspace::filled(outputs / columns * padded, 0.0)?;
        if let Some(bias) = bias {
            // SAFETY: the caller's promise.
            let given = unsafe { std::slice::from_raw_parts(bias.ptr::<f32>(), outputs) };
            for (own, given) in own_bias.chunks_mut(padded).zip(given.chunks(columns)) {
                own[..columns].copy_from_slice(given);
            }
        }
        Ok(Conv { spec: *spec, taps, level: level(), weights, bias: own_bias })
    }

    /// `x` may have any strides, and is read in place if it is channels-last.
    ///
    /// # Safety
    /// `x` is a valid `[images, inputs, rows, columns]` with no size of 0. `y` has the shape of the result, is dense and
    /// channels-last, and overlaps nothing. Both have the weight's dtype.
    pub unsafe fn run(&self, x: &Buffer<'_>, epilogue: &Epilogue<'_>, y: &Buffer<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_along(self.axes([x.shape[2], x.shape[3]]), x, epilogue, y) }
    }

    /// As [`Conv::run`], for axes that lead from `x` to `y`.
    pub(super) unsafe fn run_along(
        &self,
        axes: [Axis; 2],
        x: &Buffer<'_>,
        epilogue: &Epilogue<'_>,
        y: &Buffer<'_>,
    ) -> Result<()> {
        let whole = Output::new(y, y.shape[1], epilogue);
        let output = |image: usize| whole.from(image * y.shape[2] * y.shape[3], 0);
        // SAFETY: the caller's promise. The level was in use when the weights were packed.
        unsafe {
            with_level(self.level, || match &self.weights {
                Weights::Depthwise(weights) => {
                    let form = Form { dtype: x.dtype, groups: 1, has_pairs: false, joins_pixels: false };
                    Images::in_form(x, axes, form, &|images, first| weights.run(&self.bias, images, &output(first)))
                }
                Weights::Panels { panels, suits_winograd } => {
                    let method =
                        if *suits_winograd && winograd::pays(panels, &axes) { winograd::run } else { product::run };
                    let &Panels { groups, has_pairs, joins_taps, .. } = panels;
                    let dtype = if has_pairs { DType::BF16 } else { DType::F32 };
                    let form = Form { dtype, groups, has_pairs, joins_pixels: joins_taps };
                    Images::in_form(x, axes, form, &|images, first| method(panels, &self.bias, images, &output(first)))
                }
            })
        }
    }

    /// Gives back exactly the weight that was packed.
    ///
    /// # Safety
    /// `weight` is writable, and has that shape and dtype.
    pub unsafe fn unpack(&self, weight: &Buffer<'_>) {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.weights {
                Weights::Depthwise(weights) => weights.unpack(weight),
                Weights::Panels { panels, .. } => panels.unpack(weight),
            }
        }
    }

    /// The memory that the layer holds. Running it adds nothing.
    pub fn bytes(&self) -> usize {
        let weights = match &self.weights {
            Weights::Depthwise(weights) => weights.bytes(),
            Weights::Panels { panels, .. } => panels.bytes(),
        };
        weights + size_of_val(&*self.bias)
    }

    /// Whether a band of rows has the same bits alone as in its image, and always reads some input.
    pub fn suits_bands(&self) -> bool {
        let is_direct = !matches!(self.weights, Weights::Panels { suits_winograd: true, .. });
        is_direct && self.spec.padding[1] <= (self.taps[0] - 1) * self.spec.dilation[1]
    }

    pub(super) fn outputs(&self) -> usize {
        match &self.weights {
            Weights::Depthwise(_) => self.bias.len(),
            Weights::Panels { panels, .. } => panels.groups * panels.columns,
        }
    }

    /// For images of this height and width.
    pub(super) fn axes(&self, size: [usize; 2]) -> [Axis; 2] {
        [0, 1].map(|dim| {
            let [stride, padding, dilation] =
                [self.spec.stride, self.spec.padding, self.spec.dilation].map(|all| all[dim + 1]);
            let (taps, inputs) = (self.taps[dim], size[dim]);
            let outputs = (inputs + 2 * padding - (taps - 1) * dilation).div_ceil(stride);
            Axis { taps, stride, padding, dilation, inputs, outputs }
        })
    }
}
