//! Dropout, with masks from a fast generator that the default one seeds.

use super::copy::MemoryFormat;
use super::random::Generator;
use crate::{DType, Result, Tensor};
use rushlight_base::Primitive;
use rushlight_base::primitive::{Distribution, MaskSpec};

operations! {
    /// In training, zeroes each element with chance `p` and scales the rest by `1 / (1 - p)`.
    [FUNCTION | PASSES_THROUGH; draws(["p", "train"])] dropout(input: &Tensor, p: f64, train: bool) => if check(p)? && train { input.dropout(p) } else { Ok(input.clone()) };
    /// In-place `dropout`.
    [FUNCTION | IN_PLACE; draws(["p", "train"])] dropout_(input: &Tensor, p: f64, train: bool)
        => if check(p)? && train { input.update_by_copy(false, |input| input.dropout(p)) } else { Ok(()) };
    /// As `dropout`, with one draw for each index of the first two dimensions.
    [FUNCTION | PASSES_THROUGH; draws(["p", "train"])] feature_dropout(input: &Tensor, p: f64, train: bool)
        => if check(p)? && train { input.mul(channel_factors(input, p)?) } else { Ok(input.clone()) };
    /// In-place `feature_dropout`.
    [FUNCTION | IN_PLACE; draws(["p", "train"])] feature_dropout_(input: &Tensor, p: f64, train: bool)
        => if check(p)? && train { input.mul_(channel_factors(input, p)?) } else { Ok(()) };
}

/// Whether anything can be dropped.
pub(super) fn check(chance: f64) -> Result<bool> {
    ensure!((0.0..=1.0).contains(&chance), Runtime, "the dropout probability must be from 0 to 1, not {chance}");
    Ok(chance > 0.0)
}

/// A fresh mask, and the factor for what it keeps.
pub(super) fn draw_mask(chance: f64, device: crate::Device) -> (MaskSpec, f64) {
    let mask = MaskSpec::new(Generator::default_on(device).next_u64(), 1.0 - chance);
    (mask, if chance < 1.0 { 1.0 / (1.0 - chance) } else { 0.0 })
}

fn channel_factors(x: &Tensor, chance: f64) -> Result<Tensor> {
    ensure!(x.dim() >= 2, Runtime, "expected a batch and a channel dimension, not shape {:?}", x.shape());
    let shape: Vec<_> = x.shape().iter().enumerate().map(|(dim, &size)| if dim < 2 { size } else { 1 }).collect();
    ensure!(x.dtype().is_float(), Runtime, "expected a floating-point tensor, not {}", x.describe());
    if chance == 1.0 {
        return x.new_zeros(&shape);
    }
    // These draws are few, so they can be the ones that PyTorch makes.
    let kept = Tensor::full(&shape, 1.0 - chance, DType::F64, x.device())?.draw_with(Distribution::Bernoulli, None)?;
    kept.div(1.0 - chance)?.to_dtype(x.dtype())
}

impl Tensor {
    fn dropout(&self, chance: f64) -> Result<Tensor> {
        ensure!(self.dtype().is_float(), Runtime, "expected a floating-point tensor, not {}", self.describe());
        self.drop_by(draw_mask(chance, self.device()), self.suggested_format())
    }

    /// The mask runs through the elements as `format` stores them.
    pub(super) fn drop_by(&self, (spec, factor): (MaskSpec, f64), format: MemoryFormat) -> Result<Tensor> {
        let mask = self.new_bit_mask()?;
        launch!(Primitive::RandomMask(spec), [] => [&mask])?;
        self.clone().apply_mask(format, "DropoutBackward0", &mask, factor, Some(0.0))
    }
}
