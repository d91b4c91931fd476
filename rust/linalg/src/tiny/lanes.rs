//! One number from each of several matrices.
//!
//! The compiler does not vectorise the kernels' selections well, so x86-64 gets SSE2 spelled out. The bits are the same.

use std::ops::{Add, BitAnd, Div, Mul, Neg, Sub};

pub(super) const LANES: usize = 4;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(super) struct Lanes(pub [f64; LANES]);

/// All ones or all zeros in each lane.
#[derive(Clone, Copy)]
pub(super) struct Mask(Lanes);

pub(super) const ZERO: Lanes = Lanes::all(0.0);
pub(super) const ONE: Lanes = Lanes::all(1.0);
const SIGN: Lanes = Lanes::all(-0.0);

/// Defines functions of two vectors, each by its intrinsic and by what it does in one lane.
macro_rules! lanewise {
    ($($name:ident: $intrinsic:ident, |$a:pat_param, $b:pat_param| $plain:expr;)*) => {$(
        #[cfg(target_arch = "x86_64")]
        #[inline(always)]
        fn $name(a: Lanes, b: Lanes) -> Lanes {
            use std::arch::x86_64::{__m128d, $intrinsic};
            use std::mem::transmute;
            // SAFETY: every x86-64 processor has SSE2, and any bits are valid for both types.
            unsafe {
                let (a, b) = (transmute::<Lanes, [__m128d; 2]>(a), transmute::<Lanes, [__m128d; 2]>(b));
                transmute::<[__m128d; 2], Lanes>([$intrinsic(a[0], b[0]), $intrinsic(a[1], b[1])])
            }
        }

        #[cfg(not(target_arch = "x86_64"))]
        #[inline(always)]
        fn $name(a: Lanes, b: Lanes) -> Lanes {
            Lanes(std::array::from_fn(|lane| {
                let ($a, $b) = (a.0[lane], b.0[lane]);
                $plain
            }))
        }
    )*};
}

lanewise! {
    add: _mm_add_pd, |a, b| a + b;
    sub: _mm_sub_pd, |a, b| a - b;
    mul: _mm_mul_pd, |a, b| a * b;
    div: _mm_div_pd, |a, b| a / b;
    greater: _mm_max_pd, |a, b| if a > b { a } else { b };
    is_above: _mm_cmpgt_pd, |a, b| f64::from_bits(u64::from(a > b).wrapping_neg());
    is_equal: _mm_cmpeq_pd, |a, b| f64::from_bits(u64::from(a == b).wrapping_neg());
    and: _mm_and_pd, |a, b| f64::from_bits(a.to_bits() & b.to_bits());
    not_and: _mm_andnot_pd, |a, b| f64::from_bits(!a.to_bits() & b.to_bits());
    xor: _mm_xor_pd, |a, b| f64::from_bits(a.to_bits() ^ b.to_bits());
}

impl Lanes {
    pub const fn all(value: f64) -> Lanes {
        Lanes([value; LANES])
    }

    #[inline(always)]
    pub fn map(self, function: impl Fn(f64) -> f64) -> Lanes {
        Lanes(std::array::from_fn(|lane| function(self.0[lane])))
    }

    #[inline(always)]
    pub fn abs(self) -> Lanes {
        not_and(SIGN, self)
    }

    #[inline(always)]
    pub fn sqrt(self) -> Lanes {
        self.map(f64::sqrt)
    }

    #[inline(always)]
    pub fn with_sign_of(self, other: Lanes) -> Lanes {
        xor(self.abs(), and(SIGN, other))
    }

    /// A NaN in `other` is ignored.
    #[inline(always)]
    pub fn max(self, other: Lanes) -> Lanes {
        greater(other, self)
    }

    #[inline(always)]
    pub fn above(self, other: Lanes) -> Mask {
        Mask(is_above(self, other))
    }

    #[inline(always)]
    pub fn is_zero(self) -> Mask {
        Mask(is_equal(self, ZERO))
    }
}

impl Mask {
    #[inline(always)]
    pub fn select(self, yes: Lanes, no: Lanes) -> Lanes {
        self.exchange(no, yes).0
    }

    /// The two, exchanged where the mask is set.
    #[inline(always)]
    pub fn exchange(self, a: Lanes, b: Lanes) -> (Lanes, Lanes) {
        let change = and(self.0, xor(a, b));
        (xor(a, change), xor(b, change))
    }

    #[inline(always)]
    pub fn any(self) -> bool {
        self.0.0.iter().fold(0, |bits, lane| bits | lane.to_bits()) != 0
    }
}

impl BitAnd for Mask {
    type Output = Mask;

    #[inline(always)]
    fn bitand(self, other: Mask) -> Mask {
        Mask(and(self.0, other.0))
    }
}

impl Neg for Lanes {
    type Output = Lanes;

    #[inline(always)]
    fn neg(self) -> Lanes {
        xor(SIGN, self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Lanes {
            type Output = Lanes;

            #[inline(always)]
            fn $method(self, other: Lanes) -> Lanes {
                $method(self, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
