//! The activations that have settings, and their slopes.

use super::float::trunc;
use super::map::{Kernel, Rows, each_vector, map};
use crate::math::{self, ramp, sigmoid};
use crate::number::{with_real, working};
use crate::simd::{Real, Simd, Vector, at_level};
use crate::strided::Tile;
use rushlight_base::Buffer;
use rushlight_base::layout::MAX_DIMS;
use rushlight_base::primitive::Activation;

/// The settings are the block after the inputs.
#[inline(always)]
unsafe fn with_settings<V: Vector, const N: usize>(tile: &Tile, function: impl Fn([V; N], [V; 3]) -> V) {
    // SAFETY: `activate` passes three settings in that block, which `map` hands on as it is.
    unsafe {
        let given = tile.blocks[N + 1].at::<V::Elem>(0, 0);
        let settings = [V::splat(*given), V::splat(*given.add(1)), V::splat(*given.add(2))];
        each_vector::<V, N>(
            tile,
            #[inline(always)]
            |inputs| function(inputs, settings),
        )
    }
}

macro_rules! row {
    ($cost:expr, |[$($input:ident),*], $settings:pat_param| $body:expr) => {
        Kernel {
            // SAFETY: `map` passes tiles of this dtype with the rows named below.
            run: at_level!(S => |tile| unsafe {
                S::enter(#[inline(always)] || {
                    with_settings::<T::Vec<S>, _>(tile, #[inline(always)] |[$($input),*], $settings| $body)
                })
            }),
            rows: Rows::ContiguousOrConstant,
            cost: $cost,
        }
    };
}

fn value<T: Real>(activation: Activation) -> Kernel {
    match activation {
        Activation::Hardsigmoid => row!(1, |[x], _| ramp(x)),
        Activation::Hardswish => row!(1, |[x], _| x * ramp(x)),
        Activation::Elu { .. } => row!(2, |[x], [up, down, rate]| if_positive(x, x * up, math::expm1(x * rate) * down)),
        Activation::Softplus { .. } => row!(8, |[x], [beta, threshold, _]| {
            Vector::select((x * beta).gt(threshold), x, softplus(x * beta) / beta)
        }),
        Activation::Mish => row!(8, |[x], _| x * mish_gate(x)),
        Activation::Huber { .. } => row!(1, |[x], [delta, scale, _]| huber(x, delta) * scale),
        Activation::Threshold { .. } => row!(1, |[x], [threshold, value, _]| Vector::select(x.le(threshold), value, x)),
        Activation::Shrink { .. } => row!(1, |[x], [limit, by, _]| beyond(x, limit, x - math::copy_sign(by, x))),
        Activation::NanToNum { .. } => row!(1, |[x], settings| nan_to_num(x, settings)),
        Activation::Fraction => row!(1, |[x], _| x - trunc(x)),
    }
}

fn gradient<T: Real>(activation: Activation) -> Kernel {
    match activation {
        Activation::Hardsigmoid => row!(1, |[dy, x], _| on_ramp(x, dy * Vector::of(1.0 / 6.0))),
        Activation::Hardswish => row!(1, |[dy, x], _| hardswish_gradient(dy, x)),
        Activation::Elu { .. } => {
            row!(2, |[dy, x], [up, down, rate]| dy * if_positive(x, up, math::exp(x * rate) * down * rate))
        }
        Activation::Softplus { .. } => {
            row!(4, |[dy, x], [beta, threshold, _]| Vector::select(
                (x * beta).gt(threshold),
                dy,
                dy * sigmoid(x * beta)
            ))
        }
        Activation::Mish => row!(8, |[dy, x], _| dy * mish_slope(x)),
        Activation::Huber { .. } => row!(1, |[dy, x], [delta, scale, _]| dy * within(x, delta) * scale),
        Activation::Threshold { .. } => {
            row!(1, |[dy, x], [threshold, _, _]| Vector::select(x.le(threshold), Vector::zero(), dy))
        }
        Activation::Shrink { .. } => row!(1, |[dy, x], [limit, _, _]| beyond(x, limit, dy)),
        Activation::NanToNum { .. } => row!(1, |[dy, x], _| dy * one_if_finite(x)),
        Activation::Fraction => row!(1, |[dy, _x], _| dy),
    }
}

/// Runs `Primitive::Activate`, or with `dy` its backward form.
pub(crate) unsafe fn activate(activation: Activation, dy: Option<&Buffer<'_>>, x: &Buffer<'_>, y: &Buffer<'_>) {
    let dtype = working(y.dtype);
    with_real!(dtype, T => {
        let mut values = activation.settings().map(T::of);
        let strides = &[0; MAX_DIMS][..y.shape.len()];
        let settings = Buffer { address: values.as_mut_ptr().cast(), dtype, shape: y.shape, strides };
        // SAFETY: the caller's promise. A constant in the working dtype is never staged.
        unsafe {
            match dy {
                None => map(value::<T>(activation), [y, x, &settings], [dtype; 3]),
                Some(dy) => map(gradient::<T>(activation), [y, dy, x, &settings], [dtype; 4]),
            }
        }
    })
}

#[inline(always)]
fn if_positive<V: Vector>(x: V, above: V, otherwise: V) -> V {
    V::select(x.gt(V::zero()), above, otherwise)
}

/// `x` held to `±limit`. The operands' order lets NaN through.
#[inline(always)]
fn within<V: Vector>(x: V, limit: V) -> V {
    limit.min((-limit).max(x))
}

#[inline(always)]
fn on_ramp<V: Vector>(x: V, value: V) -> V {
    V::select(x.abs().lt(V::of(3.0)), value, V::zero())
}

#[inline(always)]
fn hardswish_gradient<V: Vector>(dy: V, x: V) -> V {
    let is_flat = x.lt(V::of(-3.0)) | x.eq(V::of(-3.0));
    V::select(is_flat, V::zero(), dy * (ramp(x) + on_ramp(x, x * V::of(1.0 / 6.0))))
}

#[inline(always)]
fn softplus<V: Vector>(x: V) -> V {
    V::zero().max(x) + math::log1p(math::exp(-x.abs()))
}

/// `tanh(softplus(x))`, which is `n / (n + 2)` for `n = e^x (e^x + 2)`, and 1 in every dtype from 40 on.
#[inline(always)]
fn mish_gate<V: Vector>(x: V) -> V {
    let power = math::exp(V::of(40.0).min(x));
    let n = power * (power + V::of(2.0));
    n / (n + V::of(2.0))
}

#[inline(always)]
fn mish_slope<V: Vector>(x: V) -> V {
    let gate = mish_gate(x);
    (x * sigmoid(x)).mul_add(gate.mul_add(-gate, V::of(1.0)), gate)
}

#[inline(always)]
fn huber<V: Vector>(x: V, delta: V) -> V {
    let slope = within(x, delta);
    slope * slope.mul_add(V::of(-0.5), x)
}

/// `value`, but 0 where `|x| <= limit`.
#[inline(always)]
fn beyond<V: Vector>(x: V, limit: V, value: V) -> V {
    V::select(x.abs().le(limit), V::zero(), value)
}

#[inline(always)]
fn one_if_finite<V: Vector>(x: V) -> V {
    V::select(x.abs().lt(V::of(f64::INFINITY)), V::of(1.0), V::zero())
}

#[inline(always)]
fn nan_to_num<V: Vector>(x: V, [nan, positive, negative]: [V; 3]) -> V {
    let replacement = V::select(x.is_nan(), nan, if_positive(x, positive, negative));
    V::select(x.abs().lt(V::of(f64::INFINITY)), x, replacement)
}
