//! The elementary functions of a complex number, in real arithmetic.
//!
//! The inverse functions and `tanh` follow Kahan's "Branch Cuts for Complex Elementary Functions", so the sign of a zero
//! part chooses the side of a cut.

use crate::ops::compare::select;
use crate::{Result, Tensor};
use rushlight_base::Primitive;
use rushlight_base::primitive::{BinaryOp, UnaryOp};
use std::f64::consts::{LN_2, LN_10};

/// The real part and the imaginary one.
#[derive(Clone)]
pub(super) struct Parts(pub Tensor, pub Tensor);

impl Parts {
    /// Views of a complex tensor.
    pub fn of(z: &Tensor) -> Result<Parts> {
        let pairs = z.pairs()?;
        Ok(Parts(pairs.select(-1, 0)?, pairs.select(-1, 1)?))
    }

    pub fn store(&self, z: &Tensor) -> Result<()> {
        let Parts(real, imaginary) = Parts::of(z)?;
        launch!(Primitive::Copy, [&self.0] => [&real]).and(launch!(Primitive::Copy, [&self.1] => [&imaginary]))
    }

    pub fn joined(&self) -> Result<Tensor> {
        let z = self.0.empty_as(self.0.shape(), self.0.dtype().to_complex())?;
        self.store(&z).map(|()| z)
    }

    /// `i * conj(z)`, which turns each circular function into its hyperbolic one.
    fn swapped(self) -> Parts {
        Parts(self.1, self.0)
    }

    fn negated(&self) -> Result<Parts> {
        Ok(Parts(self.0.neg()?, self.1.neg()?))
    }

    fn plus(&self, real: f64) -> Result<Parts> {
        Ok(Parts(self.0.add(real)?, self.1.clone()))
    }

    fn scaled(&self, factor: f64) -> Result<Parts> {
        Ok(Parts(self.0.mul(factor)?, self.1.mul(factor)?))
    }

    fn conjugate(&self) -> Result<Parts> {
        Ok(Parts(self.0.clone(), self.1.neg()?))
    }

    fn times(&self, Parts(c, d): &Parts) -> Result<Parts> {
        let Parts(a, b) = self;
        Ok(Parts(a.mul(c)?.sub(b.mul(d)?)?, a.mul(d)?.add(b.mul(c)?)?))
    }

    /// Smith's method, which divides by the larger part first so that nothing overflows on the way.
    fn over(&self, Parts(c, d): &Parts) -> Result<Parts> {
        let (Parts(a, b), as_is) = (self, c.abs()?.ge(d.abs()?)?);
        let (a, b) = (select(&as_is, a, b)?, select(&as_is, b, a.neg()?)?);
        let (c, d) = (select(&as_is, c, d)?, select(&as_is, d, c.neg()?)?);
        let is_zero = c.eq(0)?;
        let ratio = select(&is_zero, 0, d.div(&c)?)?;
        let scale = select(&is_zero, 0, c.add(d.mul(&ratio)?)?)?;
        Ok(Parts(a.add(b.mul(&ratio)?)?.div(&scale)?, b.sub(a.mul(&ratio)?)?.div(&scale)?))
    }

    fn reciprocal(&self) -> Result<Parts> {
        Parts::of(&Tensor::number(1.into()).div(self.joined()?)?)
    }

    fn exp(&self) -> Result<Parts> {
        let (y, size) = (&self.1, self.0.exp()?);
        Ok(Parts(size.mul(y.cos()?)?, times_or_zero(&size, &y.sin()?)?))
    }

    fn expm1(&self) -> Result<Parts> {
        let Parts(x, y) = self;
        let real = x.expm1()?.mul(y.cos()?)?.sub(y.mul(0.5)?.sin()?.pow(2)?.mul(2)?)?;
        Ok(Parts(real, times_or_zero(&x.exp()?, &y.sin()?)?))
    }

    fn log(&self) -> Result<Parts> {
        Ok(Parts(self.0.hypot(&self.1)?.log()?, self.1.atan2(&self.0)?))
    }

    fn log1p(&self) -> Result<Parts> {
        let (Parts(x, y), Parts(far, angle)) = (self, self.plus(1.0)?.log()?);
        let near = x.mul(x.add(2)?)?.add(y.mul(y)?)?.log1p()?.mul(0.5)?;
        Ok(Parts(select(&x.hypot(y)?.lt(0.5)?, near, far)?, angle))
    }

    fn sqrt(&self) -> Result<Parts> {
        let Parts(x, y) = self;
        let larger = x.abs()?.mul(0.5)?.add(x.hypot(y)?.mul(0.5)?)?.sqrt()?;
        let smaller = select(&larger.eq(0)?, 0, y.abs()?.div(&larger)?.mul(0.5)?)?;
        let smaller = select(&y.abs()?.eq(f64::INFINITY)?, f64::INFINITY, smaller)?;
        let is_left = x.lt(0)?;
        Ok(Parts(select(&is_left, &smaller, &larger)?, select(&is_left, &larger, &smaller)?.copysign(y)?))
    }

    fn sinh(&self) -> Result<Parts> {
        let Parts(x, y) = self;
        Ok(Parts(x.sinh()?.mul(y.cos()?)?, times_or_zero(&x.cosh()?, &y.sin()?)?))
    }

    fn cosh(&self) -> Result<Parts> {
        let Parts(x, y) = self;
        Ok(Parts(x.cosh()?.mul(y.cos()?)?, times_or_zero(&x.sinh()?, &y.sin()?)?))
    }

    fn tanh(&self) -> Result<Parts> {
        // Beyond this the real part is 1 in any precision, and the imaginary one only decays.
        const FAR: f64 = 20.0;
        let (Parts(x, y), near) = (self, self.0.maximum(-FAR)?.minimum(FAR)?);
        let (tangent, sine) = (y.tan()?, near.sinh()?);
        let scaled = tangent.mul(&tangent)?.add(1)?.mul(&sine)?;
        let below = scaled.mul(&sine)?.add(1)?;
        let decay = near.sub(x)?.abs()?.mul(-2)?.exp()?;
        Ok(Parts(scaled.mul(near.cosh()?)?.div(&below)?, tangent.div(&below)?.mul(decay)?))
    }

    /// `sqrt(1 - z)` and `sqrt(1 + z)`.
    fn roots(&self) -> Result<(Parts, Parts)> {
        Ok((self.negated()?.plus(1.0)?.sqrt()?, self.plus(1.0)?.sqrt()?))
    }

    fn asin(&self) -> Result<Parts> {
        let (less, more) = self.roots()?;
        Ok(Parts(self.0.atan2(less.times(&more)?.0)?, less.conjugate()?.times(&more)?.1.asinh()?))
    }

    fn acos(&self) -> Result<Parts> {
        let (less, more) = self.roots()?;
        Ok(Parts(less.0.atan2(&more.0)?.mul(2)?, more.conjugate()?.times(&less)?.1.asinh()?))
    }

    fn acosh(&self) -> Result<Parts> {
        let (less, more) = (self.plus(-1.0)?.sqrt()?, self.plus(1.0)?.sqrt()?);
        Ok(Parts(less.conjugate()?.times(&more)?.0.asinh()?, less.1.atan2(&more.0)?.mul(2)?))
    }

    fn atanh(&self) -> Result<Parts> {
        let (Parts(x, y), size) = (self, self.0.abs()?);
        let (more, less) = (size.add(1)?, size.rsub(1)?);
        // The real part is half the logarithm of the ratio of the distances from -1 and 1, which far away is near 1.
        let to_pole = less.hypot(y)?;
        let near = more.hypot(y)?.log()?.sub(to_pole.log()?)?;
        let far = size.div(&to_pole)?.div(&to_pole)?.mul(4)?.log1p()?.mul(0.5)?;
        let real = select(&to_pole.lt(0.5)?, near, select(&to_pole.eq(f64::INFINITY)?, 0, far)?)?;
        Parts(real.copysign(x)?, y.atan2(more)?.add(y.atan2(less)?)?).scaled(0.5)
    }

    fn sigmoid(&self) -> Result<Parts> {
        // The exponential is taken on the side where it cannot overflow.
        let is_left = self.0.lt(0)?;
        let small = Parts(self.0.abs()?.neg()?, select(&is_left, &self.1, self.1.neg()?)?).exp()?;
        Parts(select(&is_left, &small.0, 1)?, select(&is_left, &small.1, 0)?).over(&small.plus(1.0)?)
    }
}

/// A real argument keeps a real result where the other factor has overflowed.
fn times_or_zero(large: &Tensor, sine: &Tensor) -> Result<Tensor> {
    select(&sine.eq(0)?.bitwise_and(large.abs()?.eq(f64::INFINITY)?)?, sine, large.mul(sine)?)
}

/// `None` for a function that has no complex form.
pub(super) fn unary(op: UnaryOp, z: Parts) -> Result<Option<Parts>> {
    use UnaryOp::*;
    Ok(Some(match op {
        Reciprocal => z.reciprocal()?,
        Sqrt => z.sqrt()?,
        Rsqrt => z.sqrt()?.reciprocal()?,
        Exp => z.exp()?,
        Exp2 => z.scaled(LN_2)?.exp()?,
        Expm1 => z.expm1()?,
        Log => z.log()?,
        Log2 => z.log()?.scaled(1.0 / LN_2)?,
        Log10 => z.log()?.scaled(1.0 / LN_10)?,
        Log1p => z.log1p()?,
        Sin => z.swapped().sinh()?.swapped(),
        Cos => z.swapped().cosh()?.conjugate()?,
        Tan => z.swapped().tanh()?.swapped(),
        Sinh => z.sinh()?,
        Cosh => z.cosh()?,
        Tanh => z.tanh()?,
        Asin => z.asin()?,
        Acos => z.acos()?,
        Atan => z.swapped().atanh()?.swapped(),
        Asinh => z.swapped().asin()?.swapped(),
        Acosh => z.acosh()?,
        Atanh => z.atanh()?,
        Sigmoid => z.sigmoid()?,
        Silu => z.times(&z.sigmoid()?)?,
        _ => return Ok(None),
    }))
}

/// `None` for a function that has no complex form.
pub(super) fn binary(op: BinaryOp, a: &Tensor, b: &Tensor) -> Result<Option<Parts>> {
    Ok(Some(match op {
        BinaryOp::AddScaled(alpha) => Parts::of(&a.add(b.mul(alpha)?)?)?,
        BinaryOp::Mul => Parts::of(a)?.times(&Parts::of(b)?)?,
        BinaryOp::Div => Parts::of(a)?.over(&Parts::of(b)?)?,
        BinaryOp::Pow => Parts::of(&power(a, b)?)?,
        _ => return Ok(None),
    }))
}

fn power(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    let vanishes = base.eq(0)?.bitwise_and(Parts::of(exponent)?.0.gt(0)?)?;
    select(&exponent.eq(0)?, 1, select(&vanishes, 0, exponent.mul(base.log()?)?.exp()?)?)
}

/// The common exponents are exact where the logarithm would round.
pub(super) fn real_power(z: &Tensor, exponent: f64) -> Result<Tensor> {
    match exponent {
        1.0 => Ok(z.clone()),
        2.0 => z.mul(z),
        3.0 => z.mul(z)?.mul(z),
        0.5 => z.sqrt(),
        -0.5 | -1.0 | -2.0 => real_power(z, -exponent)?.reciprocal(),
        _ => power(z, &Tensor::full(&[], exponent, z.dtype(), z.device())?),
    }
}

pub(super) fn log_add_exp(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_larger = Parts::of(a)?.0.ge(Parts::of(b)?.0)?;
    let (larger, smaller) = (select(&is_larger, a, b)?, select(&is_larger, b, a)?);
    let sum = larger.add(smaller.sub(&larger)?.exp()?.log1p()?)?;
    select(&Parts::of(&smaller)?.0.eq(f64::NEG_INFINITY)?, larger, sum)
}
