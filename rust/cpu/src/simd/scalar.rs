//! Vectors of one lane, for any processor.

use super::{Simd, Vector};

#[derive(Clone, Copy)]
pub struct Portable;

impl Simd for Portable {
    type F32 = F32x1;
    type F64 = F64x1;
    const REGISTERS: usize = 16;

    #[inline(never)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

macro_rules! one_lane {
    ($vector:ident, $float:ident, $bits:ident) => {
        #[derive(Clone, Copy)]
        pub struct $vector($float);

        impl $vector {
            #[inline(always)]
            fn on_bits(merge: impl Fn($bits, $bits) -> $bits) -> impl Fn($float, $float) -> $float {
                move |a, b| $float::from_bits(merge(a.to_bits(), b.to_bits()))
            }
        }

        operators!($vector, Add add $float::add, Sub sub $float::sub, Mul mul $float::mul, Div div $float::div,
            BitAnd bitand Self::on_bits($bits::bitand), BitOr bitor Self::on_bits($bits::bitor),
            BitXor bitxor Self::on_bits($bits::bitxor));

        impl Vector for $vector {
            type Elem = $float;
            type Mask = bool;
            const LANES: usize = 1;

            intrinsics! {
                fn splat(value: $float) -> Self = Self(value);
                fn from_bits(bits: u64) -> Self = Self($float::from_bits(bits as $bits));
                unsafe fn load(source: *const $float) -> Self = Self(*source);
                unsafe fn store(self, target: *mut $float) = *target = self.0;
                unsafe fn load_masked(source: *const $float, mask: bool) -> Self =
                    Self(if mask { *source } else { 0.0 });
                unsafe fn store_masked(self, target: *mut $float, mask: bool) = if mask { *target = self.0 };
                // Without the instruction, a fused multiply-add would be a slow library call.
                fn mul_add(self, factor: Self, addend: Self) -> Self = self * factor + addend;
                fn min(self, other: Self) -> Self = Self::select(self.lt(other), self, other);
                fn max(self, other: Self) -> Self = Self::select(self.gt(other), self, other);
                fn sqrt(self) -> Self = Self(self.0.sqrt());
                fn round(self) -> Self = Self(self.0.round_ties_even());
                fn floor(self) -> Self = Self(self.0.floor());
                fn add_bits(self, other: Self) -> Self = Self(Self::on_bits($bits::wrapping_add)(self.0, other.0));
                fn sub_bits(self, other: Self) -> Self = Self(Self::on_bits($bits::wrapping_sub)(self.0, other.0));
                fn shift_left(self, count: u32) -> Self = Self($float::from_bits(self.0.to_bits() << count));
                fn shift_right(self, count: u32) -> Self = Self($float::from_bits(self.0.to_bits() >> count));
                fn lt(self, other: Self) -> bool = self.0 < other.0;
                fn le(self, other: Self) -> bool = self.0 <= other.0;
                fn eq(self, other: Self) -> bool = self.0 == other.0;
                fn select(mask: bool, set: Self, clear: Self) -> Self = if mask { set } else { clear };
                fn mask_to_bits(mask: bool) -> u32 = mask.into();
                fn mask_from_bits(bits: u32) -> bool = bits & 1 != 0;
                fn interleave(self, other: Self) -> (Self, Self) = (self, other);
                fn deinterleave(self, other: Self) -> (Self, Self) = (self, other);
            }
        }
    };
}

one_lane!(F32x1, f32, u32);
one_lane!(F64x1, f64, u64);
