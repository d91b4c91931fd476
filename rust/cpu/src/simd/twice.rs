//! Two vectors that act as one of twice the length.
//!
//! A long function, such as GELU, is a chain of steps that each wait for the last. A core with a short queue of
//! instructions overlaps few such chains by itself, but it keeps busy if two come step by step.

use super::{MAX_LANES, Vector};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

/// It is a [`Vector`] only while that leaves it within [`MAX_LANES`].
#[derive(Clone, Copy)]
pub struct Twice<V>(V, V);

/// Defines methods that treat the halves alike.
macro_rules! by_halves {
    ($($method:ident(self $(, $other:ident)*) -> $output:ty;)*) => {$(
        #[inline(always)]
        fn $method(self $(, $other: Self)*) -> $output {
            Twice(self.0.$method($($other.0),*), self.1.$method($($other.1),*))
        }
    )*};
}

macro_rules! operators_by_halves {
    ($($trait:ident $method:ident $($other:ident)?),*) => {$(
        impl<V: $trait<Output = V>> $trait for Twice<V> {
            type Output = Self;
            by_halves! { $method(self $(, $other)?) -> Self; }
        }
    )*};
}

operators_by_halves!(Add add b, Sub sub b, Mul mul b, Div div b, BitAnd bitand b, BitOr bitor b, BitXor bitxor b, Neg neg,
    Not not);

impl<V: Vector> Vector for Twice<V> {
    type Elem = V::Elem;
    type Mask = Twice<V::Mask>;
    const LANES: usize = 2 * V::LANES;

    by_halves! {
        mul_add(self, factor, addend) -> Self;
        min(self, other) -> Self;
        max(self, other) -> Self;
        sqrt(self) -> Self;
        round(self) -> Self;
        floor(self) -> Self;
        add_bits(self, other) -> Self;
        sub_bits(self, other) -> Self;
        lt(self, other) -> Self::Mask;
        le(self, other) -> Self::Mask;
        eq(self, other) -> Self::Mask;
    }

    intrinsics! {
        fn splat(value: V::Elem) -> Self = {
            assert!(Self::LANES <= MAX_LANES);
            Twice(V::splat(value), V::splat(value))
        };
        fn from_bits(bits: u64) -> Self = Twice(V::from_bits(bits), V::from_bits(bits));
        unsafe fn load(source: *const V::Elem) -> Self = Twice(V::load(source), V::load(source.add(V::LANES)));
        unsafe fn store(self, target: *mut V::Elem) = {
            self.0.store(target);
            self.1.store(target.add(V::LANES));
        };
        unsafe fn load_masked(source: *const V::Elem, mask: Self::Mask) -> Self =
            Twice(V::load_masked(source, mask.0), V::load_masked(source.wrapping_add(V::LANES), mask.1));
        unsafe fn store_masked(self, target: *mut V::Elem, mask: Self::Mask) = {
            self.0.store_masked(target, mask.0);
            self.1.store_masked(target.wrapping_add(V::LANES), mask.1);
        };
        fn shift_left(self, count: u32) -> Self = Twice(self.0.shift_left(count), self.1.shift_left(count));
        fn shift_right(self, count: u32) -> Self = Twice(self.0.shift_right(count), self.1.shift_right(count));
        fn select(mask: Self::Mask, set: Self, clear: Self) -> Self =
            Twice(V::select(mask.0, set.0, clear.0), V::select(mask.1, set.1, clear.1));
        fn mask_to_bits(mask: Self::Mask) -> u32 = V::mask_to_bits(mask.0) | V::mask_to_bits(mask.1) << V::LANES;
        fn mask_from_bits(bits: u32) -> Self::Mask = Twice(V::mask_from_bits(bits), V::mask_from_bits(bits >> V::LANES));
        fn interleave(self, other: Self) -> (Self, Self) = {
            let (first, second) = (self.0.interleave(other.0), self.1.interleave(other.1));
            (Twice(first.0, first.1), Twice(second.0, second.1))
        };
        fn deinterleave(self, other: Self) -> (Self, Self) = {
            let (first, second) = (self.0.deinterleave(self.1), other.0.deinterleave(other.1));
            (Twice(first.0, second.0), Twice(first.1, second.1))
        };
        fn scaled(self, n: Self) -> Option<Self> = Some(Twice(self.0.scaled(n.0)?, self.1.scaled(n.1)?));
    }
}
