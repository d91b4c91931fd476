//! NEON, which every 64-bit Arm processor has. A mask is a vector whose lanes are all ones or zero.

use super::{BFloat16, Half, Simd, Vector, round_to_bfloat16};
use std::arch::aarch64::*;
use std::arch::asm;
use std::array::from_fn;
use std::mem::transmute;

#[derive(Clone, Copy)]
pub struct Neon;

impl Simd for Neon {
    type F32 = F32x4;
    type F64 = F64x2;
    const REGISTERS: usize = 32;

    #[inline(never)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

intrinsics! {
    unsafe fn load_words(source: *const u16, count: usize) -> uint16x4_t = match count {
        4.. => vld1_u16(source),
        _ => transmute::<[u16; 4], uint16x4_t>(from_fn(|lane| if lane < count { source.add(lane).read() } else { 0 })),
    };
    unsafe fn store_words(words: uint16x4_t, target: *mut u16, count: usize) = match count {
        4.. => vst1_u16(target, words),
        _ => (0..count).for_each(|lane| target.add(lane).write(transmute::<uint16x4_t, [u16; 4]>(words)[lane])),
    };
}

macro_rules! neon_vector {
    (
        $vector:ident($register:ty): [$float:ident; $lanes:literal], $bits:ident in $integers:ty,
        $add:ident $sub:ident $mul:ident $div:ident $fma:ident $sqrt:ident $round:ident $floor:ident,
        $lt:ident $le:ident $eq:ident $select:ident $zip1:ident $zip2:ident $unzip1:ident $unzip2:ident,
        $and:ident $or:ident $xor:ident $add_bits:ident $sub_bits:ident $shift:ident $counts:ident
        $(; $($own:tt)*)?
    ) => {
        #[derive(Clone, Copy)]
        pub struct $vector($register);

        impl $vector {
            intrinsics! {
                fn bits(self) -> $integers = transmute::<$register, $integers>(self.0);
                fn with_bits(bits: $integers) -> Self = Self(transmute::<$integers, $register>(bits));
                fn lanes(self) -> [$bits; $lanes] = transmute::<$register, [$bits; $lanes]>(self.0);
                fn with_lanes(lanes: [$bits; $lanes]) -> Self = Self(transmute::<[$bits; $lanes], $register>(lanes));
            }
        }

        operators!($vector, Add add $add, Sub sub $sub, Mul mul $mul, Div div $div,
            BitAnd bitand |a, b| Self::with_bits($and(Self(a).bits(), Self(b).bits())).0,
            BitOr bitor |a, b| Self::with_bits($or(Self(a).bits(), Self(b).bits())).0,
            BitXor bitxor |a, b| Self::with_bits($xor(Self(a).bits(), Self(b).bits())).0);

        impl Vector for $vector {
            type Elem = $float;
            type Mask = Self;
            const LANES: usize = $lanes;

            intrinsics! {
                fn splat(value: $float) -> Self = Self::with_lanes([value.to_bits(); $lanes]);
                fn from_bits(bits: u64) -> Self = Self::with_lanes([bits as $bits; $lanes]);
                unsafe fn load(source: *const $float) -> Self = Self(source.cast::<$register>().read_unaligned());
                unsafe fn store(self, target: *mut $float) = target.cast::<$register>().write_unaligned(self.0);
                unsafe fn load_masked(source: *const $float, mask: Self) -> Self = Self::with_lanes(from_fn(|lane| {
                    if mask.lanes()[lane] != 0 { source.wrapping_add(lane).read().to_bits() } else { 0 }
                }));
                unsafe fn store_masked(self, target: *mut $float, mask: Self) = for lane in 0..$lanes {
                    if mask.lanes()[lane] != 0 {
                        target.wrapping_add(lane).write($float::from_bits(self.lanes()[lane]));
                    }
                };
                fn mul_add(self, factor: Self, addend: Self) -> Self = Self($fma(addend.0, self.0, factor.0));
                fn min(self, other: Self) -> Self = Self::select(self.lt(other), self, other);
                fn max(self, other: Self) -> Self = Self::select(self.gt(other), self, other);
                fn sqrt(self) -> Self = Self($sqrt(self.0));
                fn round(self) -> Self = Self($round(self.0));
                fn floor(self) -> Self = Self($floor(self.0));
                fn add_bits(self, other: Self) -> Self = Self::with_bits($add_bits(self.bits(), other.bits()));
                fn sub_bits(self, other: Self) -> Self = Self::with_bits($sub_bits(self.bits(), other.bits()));
                fn shift_left(self, count: u32) -> Self = Self::with_bits($shift(self.bits(), $counts(count as _)));
                fn shift_right(self, count: u32) -> Self =
                    Self::with_bits($shift(self.bits(), $counts(-i64::from(count) as _)));
                fn lt(self, other: Self) -> Self = Self::with_bits($lt(self.0, other.0));
                fn le(self, other: Self) -> Self = Self::with_bits($le(self.0, other.0));
                fn eq(self, other: Self) -> Self = Self::with_bits($eq(self.0, other.0));
                fn select(mask: Self, set: Self, clear: Self) -> Self = Self($select(mask.bits(), set.0, clear.0));
                fn mask_to_bits(mask: Self) -> u32 =
                    (0..$lanes).map(|lane| mask.lanes()[lane] as u32 & (1 << lane)).sum();
                fn mask_from_bits(bits: u32) -> Self =
                    Self::with_lanes(from_fn(|lane| $bits::from((bits >> lane) & 1).wrapping_neg()));
                fn interleave(self, other: Self) -> (Self, Self) =
                    (Self($zip1(self.0, other.0)), Self($zip2(self.0, other.0)));
                fn deinterleave(self, other: Self) -> (Self, Self) =
                    (Self($unzip1(self.0, other.0)), Self($unzip2(self.0, other.0)));
            }

            $(intrinsics! { $($own)* })?
        }
    };
}

neon_vector! {
    F32x4(float32x4_t): [f32; 4], u32 in uint32x4_t,
    vaddq_f32 vsubq_f32 vmulq_f32 vdivq_f32 vfmaq_f32 vsqrtq_f32 vrndnq_f32 vrndmq_f32,
    vcltq_f32 vcleq_f32 vceqq_f32 vbslq_f32 vzip1q_f32 vzip2q_f32 vuzp1q_f32 vuzp2q_f32,
    vandq_u32 vorrq_u32 veorq_u32 vaddq_u32 vsubq_u32 vshlq_u32 vdupq_n_s32;
    unsafe fn load_bfloat16(source: *const BFloat16, count: usize) -> Self =
        Self::with_bits(vshll_n_u16::<16>(load_words(source.cast(), count)));
    unsafe fn store_bfloat16(self, target: *mut BFloat16, count: usize) =
        store_words(vshrn_n_u32::<16>(round_to_bfloat16(self).bits()), target.cast(), count);
    // The intrinsics for these two conversions are newer than the oldest compiler that we support.
    unsafe fn load_float16(source: *const Half, count: usize) -> Self = {
        let wide: float32x4_t;
        let words = load_words(source.cast(), count);
        asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) words, options(pure, nomem, nostack));
        Self(wide)
    };
    unsafe fn store_float16(self, target: *mut Half, count: usize) = {
        let words: uint16x4_t;
        asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) words, in(vreg) self.0, options(pure, nomem, nostack));
        store_words(words, target.cast(), count)
    };
}

neon_vector! {
    F64x2(float64x2_t): [f64; 2], u64 in uint64x2_t,
    vaddq_f64 vsubq_f64 vmulq_f64 vdivq_f64 vfmaq_f64 vsqrtq_f64 vrndnq_f64 vrndmq_f64,
    vcltq_f64 vcleq_f64 vceqq_f64 vbslq_f64 vzip1q_f64 vzip2q_f64 vuzp1q_f64 vuzp2q_f64,
    vandq_u64 vorrq_u64 veorq_u64 vaddq_u64 vsubq_u64 vshlq_u64 vdupq_n_s64
}
