//! What becomes of a convolution's sums: scaled, with the bias and the residual added, through the activation, and
//! stored as floats or as the next layer's bytes.

use super::dot::{Bytes, STRIP};
use super::images::Quantizer;
use crate::packed::{Activation, Epilogue, Output};
use crate::simd::{Vector, with_simd};
use rushlight_base::primitive::PANEL;
use rushlight_base::{Buffer, DType};

/// What a quantised convolution does after its sums.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fusion {
    /// Of a residual that comes as bytes. Any other is float32.
    pub residual: Option<Quantizer>,
    pub activation: Option<Activation>,
    /// Of a result that leaves as bytes.
    pub output: Option<Quantizer>,
}

/// The map from sums to results: `clamp(sum * scales + bias + residual * residual_scale)`.
pub struct Finish {
    /// These two have a panel to spare.
    scales: Vec<f32>,
    bias: Vec<f32>,
    residual_scale: f32,
    /// Present if the map gives the result's bytes at once.
    bounds: Option<[f32; 2]>,
    fusion: Fusion,
}

/// A first element, and the bytes between rows.
type Rows = (*mut u8, usize);

#[derive(Clone, Copy)]
struct Map {
    scales: *const f32,
    bias: *const f32,
    residual: Option<(Rows, DType)>,
    residual_scale: f32,
    /// Without this, the results replace the sums.
    bytes: Option<(Rows, [f32; 2])>,
}

impl Finish {
    pub(super) fn new(scales: &[f32], bias: &[f32], fusion: Fusion) -> Finish {
        let bounds = fusion.activation.map_or(Some([f32::NEG_INFINITY, f32::INFINITY]), Activation::bounds);
        let direct = fusion.output.zip(bounds);
        let (unit, zero) = direct.map_or((1.0, 0.0), |(output, _)| (output.scale, f32::from(output.zero_point)));
        let (residual_scale, residual_zero) =
            fusion.residual.map_or((1.0, 0.0), |residual| (residual.scale, f32::from(residual.zero_point)));
        let bias = bias.iter().map(|bias| (bias - residual_zero * residual_scale) / unit + zero);
        Finish {
            scales: scales.iter().map(|scale| scale / unit).chain([0.0; PANEL]).collect(),
            bias: bias.chain([0.0; PANEL]).collect(),
            residual_scale: residual_scale / unit,
            bounds: direct.map(|(_, bounds)| bounds.map(|bound| (bound / unit + zero).clamp(0.0, 255.0))),
            fusion,
        }
    }

    /// Finishes `rows` pixels of `y[n, h, w, c]` from `pixel` on, and `columns` of their channels from `channel` on.
    ///
    /// # Safety
    /// Those lie in `y` and the residual, and are this thread's. There are at most `STRIP` columns. The sums have whole
    /// panels in each row, `pitch` apart, and are spoilt.
    pub(super) unsafe fn run(
        &self,
        (sums, pitch): (*mut f32, usize),
        [pixel, channel]: [usize; 2],
        [rows, columns]: [usize; 2],
        residual: Option<&Buffer<'_>>,
        y: &Buffer<'_>,
    ) {
        let part = |buffer: &Buffer<'_>| {
            let (size, channels) = (buffer.dtype.size(), buffer.shape[3]);
            (buffer.address.wrapping_add((pixel * channels + channel) * size), channels * size)
        };
        let map = Map {
            scales: self.scales[channel..].as_ptr(),
            bias: self.bias[channel..].as_ptr(),
            residual: residual.map(|residual| (part(residual), residual.dtype)),
            residual_scale: self.residual_scale,
            bytes: self.bounds.map(|bounds| (part(y), bounds)),
        };
        // SAFETY: the caller's promise.
        unsafe {
            map.apply(sums, pitch, [rows, columns]);
            match self.fusion {
                _ if self.bounds.is_some() => {}
                Fusion { activation: Some(activation), output: Some(output), .. } => {
                    activation.apply_to_rows((sums, pitch), (sums, pitch), [rows, columns]);
                    let (scales, bias) = ([1.0 / output.scale; STRIP], [f32::from(output.zero_point); STRIP]);
                    let bytes = Some((part(y), [0.0, 255.0]));
                    let map = Map { scales: scales.as_ptr(), bias: bias.as_ptr(), residual: None, bytes, ..map };
                    map.apply(sums, pitch, [rows, columns]);
                }
                Fusion { activation, .. } => Output::new(y, y.shape[3], &Epilogue { residual: None, activation })
                    .from(pixel, channel)
                    .finish(sums, pitch, [rows, columns]),
            }
        }
    }
}

impl Map {
    /// A last panel that is not whole goes through memory that is.
    unsafe fn apply(&self, sums: *mut f32, pitch: usize, [rows, columns]: [usize; 2]) {
        const BATCH: usize = 32;
        let (whole, rest) = (columns - columns % PANEL, columns % PANEL);
        // SAFETY: the caller promises the rows and columns, and the arrays here hold a batch of panels.
        unsafe {
            self.apply_to_panels(sums, pitch, [rows, whole]);
            if rest == 0 {
                return;
            }
            let (mut addends, mut bytes) = ([[0f32; PANEL]; BATCH], [[0u8; PANEL]; BATCH]);
            let (addends, bytes) = (addends.as_mut_ptr().cast::<u8>(), bytes.as_mut_ptr().cast::<u8>());
            let last = Map {
                scales: self.scales.add(whole),
                bias: self.bias.add(whole),
                residual: self.residual.map(|(_, dtype)| ((addends, 4 * PANEL), dtype)),
                bytes: self.bytes.map(|(_, bounds)| ((bytes, PANEL), bounds)),
                ..*self
            };
            for first in (0..rows).step_by(BATCH) {
                let count = BATCH.min(rows - first);
                if let Some(((source, apart), dtype)) = self.residual {
                    for row in 0..count {
                        let from = source.add((first + row) * apart + whole * dtype.size());
                        from.copy_to_nonoverlapping(addends.add(row * 4 * PANEL), rest * dtype.size());
                    }
                }
                last.apply_to_panels(sums.add(first * pitch + whole), pitch, [count, PANEL]);
                if let Some(((target, apart), _)) = self.bytes {
                    for row in 0..count {
                        bytes.add(row * PANEL).copy_to_nonoverlapping(target.add((first + row) * apart + whole), rest);
                    }
                }
            }
        }
    }

    #[inline(never)]
    unsafe fn apply_to_panels(&self, sums: *mut f32, pitch: usize, size: [usize; 2]) {
        // SAFETY: the caller's promise.
        with_simd!(S => unsafe {
            match self.residual {
                None => self.each_panel::<S, 0>(sums, pitch, size),
                Some((_, DType::U8)) => self.each_panel::<S, 1>(sums, pitch, size),
                Some(_) => self.each_panel::<S, 4>(sums, pitch, size),
            }
        })
    }

    /// `RESIDUAL` is the size of the residual's elements, or 0.
    #[inline(always)]
    unsafe fn each_panel<S: Bytes, const RESIDUAL: usize>(
        self,
        sums: *mut f32,
        pitch: usize,
        [rows, columns]: [usize; 2],
    ) {
        let (addends, addend_pitch) = self.residual.map_or((std::ptr::null_mut(), 0), |(rows, _)| rows);
        let factor = S::F32::splat(self.residual_scale);
        // SAFETY: the caller promises whole panels in each row of each operand.
        unsafe {
            let value = crate::number::inlined!(|row: usize, at: usize| {
                let sum = S::F32::load(sums.add(row * pitch + at));
                let value = sum.mul_add(S::F32::load(self.scales.add(at)), S::F32::load(self.bias.add(at)));
                let addend = addends.wrapping_add(row * addend_pitch + at * RESIDUAL);
                match RESIDUAL {
                    0 => value,
                    1 => S::load_bytes(addend).mul_add(factor, value),
                    _ => S::F32::load(addend.cast()).mul_add(factor, value),
                }
            });
            let Some(((target, target_pitch), [low, high])) = self.bytes else {
                for row in 0..rows {
                    for at in (0..columns).step_by(S::F32::LANES) {
                        value(row, at).store(sums.add(row * pitch + at));
                    }
                }
                return;
            };
            let (low, high) = (S::F32::splat(low), S::F32::splat(high));
            for row in 0..rows {
                for panel in 0..columns / PANEL {
                    S::store_panel(
                        target.add(row * target_pitch + panel * PANEL),
                        #[inline(always)]
                        |lane| value(row, panel * PANEL + lane).max(low).min(high),
                    );
                }
            }
        }
    }
}
