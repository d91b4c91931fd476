//! One number from each of several matrices, with arithmetic that the compiler vectorises.

use std::array::from_fn;
use std::ops::{Add, BitAnd, Div, Mul, Neg, Sub};

pub(super) const LANES: usize = 4;

#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Lanes(pub [f64; LANES]);

/// All ones or all zeros in each lane.
#[derive(Clone, Copy)]
pub(super) struct Mask([u64; LANES]);

pub(super) const ZERO: Lanes = Lanes::all(0.0);
pub(super) const ONE: Lanes = Lanes::all(1.0);

impl Lanes {
    pub const fn all(value: f64) -> Lanes {
        Lanes([value; LANES])
    }

    #[inline(always)]
    pub fn map(self, function: impl Fn(f64) -> f64) -> Lanes {
        Lanes(from_fn(|lane| function(self.0[lane])))
    }

    #[inline(always)]
    fn zip(self, other: Lanes, function: impl Fn(f64, f64) -> f64) -> Lanes {
        Lanes(from_fn(|lane| function(self.0[lane], other.0[lane])))
    }

    #[inline(always)]
    fn test(self, other: Lanes, holds: impl Fn(f64, f64) -> bool) -> Mask {
        Mask(from_fn(|lane| u64::from(holds(self.0[lane], other.0[lane])).wrapping_neg()))
    }

    #[inline(always)]
    pub fn abs(self) -> Lanes {
        self.map(f64::abs)
    }

    #[inline(always)]
    pub fn sqrt(self) -> Lanes {
        self.map(f64::sqrt)
    }

    #[inline(always)]
    pub fn with_sign_of(self, other: Lanes) -> Lanes {
        self.zip(other, f64::copysign)
    }

    /// A NaN in `other` is ignored.
    #[inline(always)]
    pub fn max(self, other: Lanes) -> Lanes {
        self.zip(other, |a, b| if b > a { b } else { a })
    }

    #[inline(always)]
    pub fn above(self, other: Lanes) -> Mask {
        self.test(other, |a, b| a > b)
    }

    #[inline(always)]
    pub fn is_zero(self) -> Mask {
        self.test(ZERO, |a, b| a == b)
    }
}

impl Mask {
    #[inline(always)]
    pub fn select(self, yes: Lanes, no: Lanes) -> Lanes {
        Lanes(from_fn(|i| f64::from_bits(yes.0[i].to_bits() & self.0[i] | no.0[i].to_bits() & !self.0[i])))
    }

    /// The two, exchanged where the mask is set.
    #[inline(always)]
    pub fn exchange(self, a: Lanes, b: Lanes) -> (Lanes, Lanes) {
        (self.select(b, a), self.select(a, b))
    }

    #[inline(always)]
    pub fn any(self) -> bool {
        self.0 != [0; LANES]
    }
}

impl BitAnd for Mask {
    type Output = Mask;

    #[inline(always)]
    fn bitand(self, other: Mask) -> Mask {
        Mask(from_fn(|lane| self.0[lane] & other.0[lane]))
    }
}

impl Neg for Lanes {
    type Output = Lanes;

    #[inline(always)]
    fn neg(self) -> Lanes {
        self.map(f64::neg)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Lanes {
            type Output = Lanes;

            #[inline(always)]
            fn $method(self, other: Lanes) -> Lanes {
                self.zip(other, f64::$method)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
