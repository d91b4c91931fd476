//! Byte products with NEON. It multiplies signed bytes by signed ones, so unsigned ones lose 128 first.

use super::dot::{Bytes, Dot};
use crate::simd::intrinsics;
use crate::simd::neon::{F32x4, Neon};
use std::arch::aarch64::*;
use std::mem::transmute;

#[target_feature(enable = "dotprod")]
#[inline(never)]
fn with_dot_product<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// Stable Rust has no intrinsic for this instruction.
#[target_feature(enable = "dotprod")]
#[inline]
fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        std::arch::asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags))
    };
    sums
}

/// NEON, with or without the dot product.
#[derive(Clone, Copy)]
pub(super) struct Quad<const DOT: bool>(int32x4_t);

impl<const DOT: bool> Quad<DOT> {
    intrinsics! {
        fn floats(self) -> float32x4_t = vreinterpretq_f32_s32(self.0);
        fn of(floats: float32x4_t) -> Self = Self(vreinterpretq_s32_f32(floats));
    }
}

impl<const DOT: bool> Dot for Quad<DOT> {
    const LANES: usize = 4;
    const WIDTH: usize = 4;
    const BIAS: i32 = 128;

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        // SAFETY: the type with the dot product is named only once that has been detected.
        if DOT { unsafe { with_dot_product(kernel) } } else { <Neon as crate::simd::Simd>::enter(kernel) }
    }

    intrinsics! {
        fn splat(bits: u32) -> Self = Self(vdupq_n_s32(bits as i32));
        unsafe fn load(source: *const u8) -> Self = Self(vreinterpretq_s32_u8(vld1q_u8(source)));
        unsafe fn store(self, target: *mut f32) = vst1q_f32(target, self.floats());
        unsafe fn load_multipliers(source: *const i8) -> Self = {
            let bytes = vreinterpret_s8_s32(vdup_n_s32(source.cast::<i32>().read_unaligned()));
            Self(vmovl_s16(vget_low_s16(vmovl_s8(bytes)))).to_float()
        };
        fn low_nibbles(self) -> Self = Self(vandq_s32(self.0, vdupq_n_s32(0x0f0f_0f0f)));
        fn high_nibbles(self) -> Self = Self(vreinterpretq_s32_u8(vshrq_n_u8::<4>(vreinterpretq_u8_s32(self.0))));
        fn unsigned(self) -> Self = Self(veorq_s32(self.0, Self::splat(0x8080_8080).0));
        fn dot(self, unsigned: Self, signed: Self) -> Self = {
            let (a, b) = (vreinterpretq_s8_s32(unsigned.0), vreinterpretq_s8_s32(signed.0));
            Self(if DOT {
                sdot(self.0, a, b)
            } else {
                let (low, high) = (vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
                vaddq_s32(self.0, vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)))
            })
        };
        fn to_float(self) -> Self = Self::of(vcvtq_f32_s32(self.0));
        fn mul(self, factor: Self) -> Self = Self::of(vmulq_f32(self.floats(), factor.floats()));
        fn mul_add(self, factor: Self, addend: Self) -> Self =
            Self::of(vfmaq_f32(addend.floats(), self.floats(), factor.floats()));
    }
}

/// The nearest whole numbers, which fit 16 bits.
#[inline(always)]
fn narrowed(vector: F32x4) -> uint16x4_t {
    // SAFETY: the vector is one register, and every 64-bit Arm processor has NEON.
    unsafe { vmovn_u32(vcvtnq_u32_f32(transmute::<F32x4, float32x4_t>(vector))) }
}

impl Bytes for Neon {
    intrinsics! {
        unsafe fn load_bytes(source: *const u8) -> F32x4 = {
            let bytes = vreinterpret_u8_u32(vdup_n_u32(source.cast::<u32>().read_unaligned()));
            transmute::<float32x4_t, F32x4>(vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes)))))
        };
        unsafe fn store_panel(target: *mut u8, vector: impl Fn(usize) -> F32x4) = for first in [0, 8] {
            vst1_u8(target.add(first), vmovn_u16(vcombine_u16(narrowed(vector(first)), narrowed(vector(first + 4)))));
        };
    }
}
