//! ReLU, its leaky form and `clamp` between numbers, which keep one bit per element for the backward pass.

use super::copy::MemoryFormat;
use crate::autograd::Call;
use crate::{DType, Result, Tensor, is_grad_enabled};
use rushlight_base::Primitive;

operations! {
    /// `max(x, 0)`.
    [BOTH | KEEPS_ZERO] relu(input: &Tensor) => input.relu();
    /// In-place `relu`.
    [BOTH | IN_PLACE | KEEPS_ZERO] relu_(input: &Tensor) => rectify_in_place(input, 0.0);
    /// `x` where it is positive, else `negative_slope * x`.
    [INTERNAL] leaky_relu(input: &Tensor, negative_slope: f64 = 0.01) => input.require_float().and_then(|_| rectify(input, negative_slope));
    /// In-place `leaky_relu`.
    [INTERNAL | IN_PLACE] leaky_relu_(input: &Tensor, negative_slope: f64 = 0.01) => input.require_float().and_then(|_| rectify_in_place(input, negative_slope));
    /// In-place `clamp` of floats between two numbers.
    [INTERNAL | IN_PLACE] hardtanh_(input: &Tensor, min_val: f64, max_val: f64) => in_place(input, bounds_for(input, min_val, max_val)?);
}

impl Tensor {
    /// `max(x, 0)`.
    pub fn relu(&self) -> Result<Tensor> {
        rectify(self, 0.0)
    }

    /// An uninitialised mask with a bit for each element.
    pub(super) fn new_bit_mask(&self) -> Result<Tensor> {
        self.empty_as(&[self.numel().div_ceil(64) * 8], DType::U8)
    }

    /// Multiplies each element, in the order of `format`, by `set` or `clear` according to its bit. Without `clear`,
    /// the others are exactly 0.
    pub(super) fn apply_mask(
        self,
        format: MemoryFormat,
        node: &'static str,
        mask: &Tensor,
        set: f64,
        clear: Option<f64>,
    ) -> Result<Tensor> {
        let spare = !is_grad_enabled() && format.describes(&self) && self.is_sole_owner();
        let mut call = Call::begin(&[&self]);
        call.save(mask)?;
        let y = if spare { self.detach() } else { self.new_empty_in(self.shape(), format)? };
        launch!(Primitive::ApplyMask { set, clear }, [&self.into_stored(format)?, &mask.contiguous()?] => [&*y.as_stored(format)?])?;
        call.finish(node, y, move |b| grads![b; b.grad()?.apply_mask(format, node, &b.saved(0)?, set, clear)?])
    }
}

/// What becomes of the elements outside the range that passes.
#[derive(Clone, Copy)]
enum Outside {
    /// Below 0, they are multiplied by this.
    Slope(f64),
    /// They are moved to the nearer of these.
    Bounds(f64, f64),
}

/// Both tensors are in `format`, without gaps.
fn run(mut call: Call, x: &Tensor, y: Tensor, outside: Outside, format: MemoryFormat) -> Result<Tensor> {
    let (primitive, node, slope) = match outside {
        Outside::Slope(0.0) => (Primitive::Rectify { slope: 0.0 }, "ReluBackward0", None),
        Outside::Slope(slope) => (Primitive::Rectify { slope }, "LeakyReluBackward0", Some(slope)),
        Outside::Bounds(low, high) => (Primitive::Bound { low, high }, "HardtanhBackward0", None),
    };
    let mask = x.new_bit_mask()?;
    launch!(primitive, [&*x.as_stored(format)?] => [&*y.as_stored(format)?, &mask])?;
    call.save(&mask)?;
    call.finish(node, y, move |b| grads![b; b.grad()?.apply_mask(format, node, &b.saved(0)?, 1.0, slope)?])
}

fn rectify(x: &Tensor, slope: f64) -> Result<Tensor> {
    if x.require("numbers", |dtype| dtype != DType::Bool)?.is_float() {
        out_of_place(x, Outside::Slope(slope))
    } else {
        x.maximum(0)
    }
}

/// The bounds as the tensor's dtype holds them.
fn bounds_for(x: &Tensor, low: f64, high: f64) -> Result<Outside> {
    ensure!(!low.is_nan() && !high.is_nan(), Runtime, "a bound cannot be NaN");
    let dtype = x.require_float()?;
    Ok(Outside::Bounds(rounded_to(dtype, low), rounded_to(dtype, high)))
}

/// The nearest value of a 16-bit float. For other dtypes, the kernels round.
pub(super) fn rounded_to(dtype: DType, value: f64) -> f64 {
    match dtype {
        DType::F16 => half::f16::from_f32(value as f32).to_f64(),
        DType::BF16 => half::bf16::from_f32(value as f32).to_f64(),
        _ => value,
    }
}

/// `clamp` of floats between two numbers.
pub(super) fn bound(x: &Tensor, low: f64, high: f64) -> Result<Tensor> {
    out_of_place(x, bounds_for(x, low, high)?)
}

fn out_of_place(x: &Tensor, outside: Outside) -> Result<Tensor> {
    let format = x.suggested_format();
    if format.describes(x) {
        return run(Call::begin(&[x]), x, x.new_empty_in(x.shape(), format)?, outside, format);
    }
    // The result keeps the input's order in memory, as other element-wise results do.
    let order = MemoryFormat::Preserve.layout_for(x)?.memory_order();
    let mut back = super::reshape::signed(&order);
    order.iter().enumerate().for_each(|(place, &dim)| back[dim] = place as i64);
    out_of_place(&x.permute(&super::reshape::signed(&order))?.contiguous()?, outside)?.permute(&back)
}

fn in_place(x: &Tensor, outside: Outside) -> Result<()> {
    let format = x.suggested_format();
    if format.describes(x) {
        return run(Call::begin_in_place(&[x])?, x, x.clone(), outside, format).map(drop);
    }
    x.update_by_copy(false, |x| out_of_place(x, outside))
}

fn rectify_in_place(x: &Tensor, slope: f64) -> Result<()> {
    if x.dtype().is_float() {
        in_place(x, Outside::Slope(slope))
    } else {
        x.update_by_copy(false, |x| rectify(x, slope))
    }
}
