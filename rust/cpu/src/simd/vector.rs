//! What every level's vectors can do.

use super::Simd;
use super::stored::{BFloat16, Half, Stored, load_lanes, store_lanes};
use rushlight_base::Element;
use std::ops::{Add, AddAssign, BitAnd, BitOr, BitXor, Div, Mul, MulAssign, Neg, Not, Sub};

/// The most lanes that any vector has.
pub const MAX_LANES: usize = 16;

/// Float32 or float64.
pub trait Real:
    Element
    + Stored<Wide = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + MulAssign
{
    /// The vector of this type at level `S`.
    type Vec<S: Simd>: Vector<Elem = Self>;
    const ZERO: Self;
    const ONE: Self;
    const INFINITY: Self;

    fn of(value: f64) -> Self;
    fn to_f64(self) -> f64;
}

macro_rules! real {
    ($type:ident, $vector:ident) => {
        impl Real for $type {
            type Vec<S: Simd> = S::$vector;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const INFINITY: Self = $type::INFINITY;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as $type
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    };
}

real!(f32, F32);
real!(f64, F64);

/// A register of floats. The bitwise operators act on the floats' bits, and no pointer needs a vector's alignment.
pub trait Vector:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Not<Output = Self>
{
    type Elem: Real;
    /// A truth value for each lane.
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;
    const LANES: usize;

    fn splat(value: Self::Elem) -> Self;
    /// Every lane holds as many of the low `bits` as it has room for.
    fn from_bits(bits: u64) -> Self;

    /// # Safety
    /// `LANES` elements are readable.
    unsafe fn load(source: *const Self::Elem) -> Self;
    /// # Safety
    /// `LANES` elements are writable.
    unsafe fn store(self, target: *mut Self::Elem);
    /// Lanes outside the mask are zero, and their memory is not touched.
    ///
    /// # Safety
    /// The elements in the mask are readable.
    unsafe fn load_masked(source: *const Self::Elem, mask: Self::Mask) -> Self;
    /// # Safety
    /// The elements in the mask are writable.
    unsafe fn store_masked(self, target: *mut Self::Elem, mask: Self::Mask);

    /// `self * factor + addend`, rounded once at every level but the scalar one.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `self < other ? self : other`, so `other` if either is NaN.
    fn min(self, other: Self) -> Self;
    /// `self > other ? self : other`, so `other` if either is NaN.
    fn max(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    /// To the nearest whole number, and ties to the even one.
    fn round(self) -> Self;
    fn floor(self) -> Self;

    /// The wrapping sum of the lanes' bits, taken as integers.
    fn add_bits(self, other: Self) -> Self;
    fn sub_bits(self, other: Self) -> Self;
    fn shift_left(self, count: u32) -> Self;
    /// Shifts zeros in.
    fn shift_right(self, count: u32) -> Self;

    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, set: Self, clear: Self) -> Self;
    /// Lane `i` in bit `i`.
    fn mask_to_bits(mask: Self::Mask) -> u32;
    /// Bits past the last lane are ignored.
    fn mask_from_bits(bits: u32) -> Self::Mask;

    /// The sequence `self[0], other[0], self[1], other[1], ..`, in two halves.
    fn interleave(self, other: Self) -> (Self, Self);
    /// The even and the odd elements of `self` followed by `other`.
    fn deinterleave(self, other: Self) -> (Self, Self);

    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::splat(Real::of(value))
    }

    #[inline(always)]
    fn zero() -> Self {
        Self::of(0.0)
    }

    /// The first `count` lanes, or all of them.
    #[inline(always)]
    fn first(count: usize) -> Self::Mask {
        Self::mask_from_bits((1 << count.min(Self::LANES)) - 1)
    }

    /// The first `count` elements, or `LANES` if that is less. Other lanes are zero.
    ///
    /// # Safety
    /// Those elements are readable.
    #[inline(always)]
    unsafe fn load_first(source: *const Self::Elem, count: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { if count >= Self::LANES { Self::load(source) } else { Self::load_masked(source, Self::first(count)) } }
    }

    /// # Safety
    /// The first `count` elements, or `LANES` if that is less, are writable.
    #[inline(always)]
    unsafe fn store_first(self, target: *mut Self::Elem, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { if count >= Self::LANES { self.store(target) } else { self.store_masked(target, Self::first(count)) } }
    }

    /// # Safety
    /// As for `load_first`.
    #[inline(always)]
    unsafe fn load_bfloat16(source: *const BFloat16, count: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { load_lanes(source, count) }
    }

    /// # Safety
    /// As for `store_first`.
    #[inline(always)]
    unsafe fn store_bfloat16(self, target: *mut BFloat16, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { store_lanes(self, target, count) }
    }

    /// # Safety
    /// As for `load_first`.
    #[inline(always)]
    unsafe fn load_float16(source: *const Half, count: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { load_lanes(source, count) }
    }

    /// # Safety
    /// As for `store_first`.
    #[inline(always)]
    unsafe fn store_float16(self, target: *mut Half, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { store_lanes(self, target, count) }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [Self::Elem; MAX_LANES] {
        let mut lanes = [Self::Elem::ZERO; MAX_LANES];
        // SAFETY: no vector is longer than the array.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self & !Self::of(-0.0)
    }

    #[inline(always)]
    fn gt(self, other: Self) -> Self::Mask {
        other.lt(self)
    }

    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.eq(self)
    }

    /// `self * 2ⁿ` for a whole `n`, where the level has an instruction for it.
    #[inline(always)]
    fn scaled(self, _n: Self) -> Option<Self> {
        None
    }

    /// Merges the lanes pairwise, neighbours first.
    #[inline(always)]
    fn reduce(mut self, merge: impl Fn(Self, Self) -> Self) -> Self::Elem {
        for _ in 0..Self::LANES.ilog2() {
            let (even, odd) = self.deinterleave(self);
            self = merge(even, odd);
        }
        self.to_array()[0]
    }

    #[inline(always)]
    fn sum(self) -> Self::Elem {
        self.reduce(
            #[inline(always)]
            |a, b| a + b,
        )
    }

    /// Transposes the square that the first `LANES` rows make.
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        for _ in 0..Self::LANES.ilog2() {
            let before = *rows;
            for pair in 0..Self::LANES / 2 {
                (rows[2 * pair], rows[2 * pair + 1]) = before[pair].interleave(before[pair + Self::LANES / 2]);
            }
        }
    }
}
