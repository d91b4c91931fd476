//! Real and complex numbers under one trait.

use rushlight_faer::{Blas, Complex, Float, NumAssign};
use std::ops::Neg;

/// Named, as faer names them, by the bits of one part.
pub(crate) type C32 = Complex<f32>;
pub(crate) type C64 = Complex<f64>;

pub(crate) trait Number: Blas + NumAssign + Neg<Output = Self> + Copy + Send + Sync + 'static {
    type Real: Number<Real = Self::Real> + Float;
    const IS_COMPLEX: bool;

    /// A real number ignores `imaginary`.
    fn from_parts(real: Self::Real, imaginary: Self::Real) -> Self;
    fn re(self) -> Self::Real;
    fn im(self) -> Self::Real;
    fn widen(self) -> C64;
    fn narrow(value: C64) -> Self;

    #[inline]
    fn from_real(real: Self::Real) -> Self {
        Self::from_parts(real, zero())
    }

    #[inline]
    fn conjugate(self) -> Self {
        Self::from_parts(self.re(), -self.im())
    }

    #[inline]
    fn scaled(self, factor: Self::Real) -> Self {
        Self::from_parts(self.re() * factor, self.im() * factor)
    }

    /// The sum of the parts' sizes, by which LAPACK chooses pivots.
    #[inline]
    fn size(self) -> Self::Real {
        if Self::IS_COMPLEX { self.re().abs() + self.im().abs() } else { self.re().abs() }
    }

    #[inline]
    fn squared_length(self) -> Self::Real {
        if Self::IS_COMPLEX { self.re() * self.re() + self.im() * self.im() } else { self.re() * self.re() }
    }

    /// A quotient that does not overflow on the way, as the operator of complex numbers may.
    #[inline]
    fn over(self, divisor: Self) -> Self {
        if !Self::IS_COMPLEX {
            return self / divisor;
        }
        let largest = divisor.re().abs().max(divisor.im().abs());
        let shrunk = |value: Self| Self::from_parts(value.re() / largest, value.im() / largest);
        shrunk(self) / shrunk(divisor)
    }
}

#[inline]
pub(crate) fn zero<T: Number>() -> T {
    T::zero()
}

#[inline]
pub(crate) fn one<T: Number>() -> T {
    T::one()
}

#[inline]
pub(crate) fn real<T: Number>(value: f64) -> T {
    T::narrow(value.into())
}

macro_rules! numbers {
    ($($R:ty),*) => {$(
        impl Number for $R {
            type Real = $R;
            const IS_COMPLEX: bool = false;

            #[inline]
            fn from_parts(real: $R, _: $R) -> Self { real }
            #[inline]
            fn re(self) -> $R { self }
            #[inline]
            fn im(self) -> $R { 0.0 }
            #[inline]
            fn widen(self) -> C64 { f64::from(self).into() }
            #[inline]
            fn narrow(value: C64) -> Self { value.re as $R }
        }

        impl Number for Complex<$R> {
            type Real = $R;
            const IS_COMPLEX: bool = true;

            #[inline]
            fn from_parts(real: $R, imaginary: $R) -> Self { Complex::new(real, imaginary) }
            #[inline]
            fn re(self) -> $R { self.re }
            #[inline]
            fn im(self) -> $R { self.im }
            #[inline]
            fn widen(self) -> C64 { Complex::new(self.re.into(), self.im.into()) }
            #[inline]
            fn narrow(value: C64) -> Self { Complex::new(value.re as $R, value.im as $R) }
        }
    )*};
}

numbers!(f32, f64);
