//! Byte products with AVX2, AVX-VNNI and AVX-512 VNNI.

use super::dot::{Bytes, Dot};
use crate::simd::avx2::{Avx2, F32x8};
use crate::simd::avx512::{Avx512, F32x16};
use crate::simd::intrinsics;
use std::arch::x86_64::*;
use std::mem::transmute;

pub(super) fn has_avx_vnni() -> bool {
    is_x86_feature_detected!("avxvnni")
}

#[target_feature(enable = "avx2,fma")]
#[inline(never)]
fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "avxvnni,avx2,fma")]
#[inline(never)]
fn with_avx_vnni<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "avx512vnni,avx512f,avx512bw,avx512dq,avx512vl,avx2,fma")]
#[inline(never)]
fn with_avx512_vnni<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// AVX2, with or without AVX-VNNI.
#[derive(Clone, Copy)]
pub(super) struct Ymm<const VNNI: bool>(__m256i);

/// Hides a sum from the compiler, which would otherwise regroup a tile's additions and run out of registers.
#[target_feature(enable = "avx2")]
#[inline]
fn settled(mut sums: __m256i) -> __m256i {
    // SAFETY: it is only a comment.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

impl<const VNNI: bool> Ymm<VNNI> {
    intrinsics! {
        fn floats(self) -> __m256 = _mm256_castsi256_ps(self.0);
        fn of(floats: __m256) -> Self = Self(_mm256_castps_si256(floats));
        fn add_halves(self, halves: __m256i) -> Self =
            Self(settled(_mm256_add_epi32(self.0, _mm256_madd_epi16(halves, _mm256_set1_epi16(1)))));
    }
}

impl<const VNNI: bool> Dot for Ymm<VNNI> {
    const LANES: usize = 8;
    const WIDTH: usize = 2;
    const HALVES: bool = !VNNI;
    const MULTIPLIER_UNIT: f32 = if VNNI { 1.0 } else { 256.0 };

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        // SAFETY: this type is named only once the level has been detected.
        unsafe { if VNNI { with_avx_vnni(kernel) } else { with_avx2(kernel) } }
    }

    intrinsics! {
        fn splat(bits: u32) -> Self = Self(_mm256_set1_epi32(bits as i32));
        unsafe fn load(source: *const u8) -> Self = Self(_mm256_loadu_si256(source.cast()));
        unsafe fn store(self, target: *mut f32) = _mm256_storeu_ps(target, self.floats());
        unsafe fn load_multipliers(source: *const i8) -> Self = if VNNI {
            Self(_mm256_cvtepi8_epi32(_mm_loadl_epi64(source.cast()))).to_float()
        } else {
            // One shuffle puts a copy into the upper byte of each half of a lane.
            let places = transmute::<[[i8; 4]; 8], __m256i>(std::array::from_fn(|lane| [-1, lane as i8, -1, lane as i8]));
            Self(_mm256_shuffle_epi8(_mm256_set1_epi64x(source.cast::<i64>().read_unaligned()), places))
        };
        fn low_nibbles(self) -> Self = Self(_mm256_and_si256(self.0, _mm256_set1_epi8(15)));
        fn high_nibbles(self) -> Self = Self(_mm256_srli_epi32::<4>(self.0)).low_nibbles();
        fn dot(self, unsigned: Self, signed: Self) -> Self = Self(if VNNI {
            _mm256_dpbusd_avx_epi32(self.0, unsigned.0, signed.0)
        } else {
            settled(_mm256_add_epi16(self.0, _mm256_maddubs_epi16(unsigned.0, signed.0)))
        });
        fn to_float(self) -> Self = Self::of(_mm256_cvtepi32_ps(self.0));
        fn mul(self, factor: Self) -> Self = Self::of(_mm256_mul_ps(self.floats(), factor.floats()));
        fn mul_add(self, factor: Self, addend: Self) -> Self =
            Self::of(_mm256_fmadd_ps(self.floats(), factor.floats(), addend.floats()));
        fn add_scaled(self, sums: Self, multipliers: Self, scale: Self) -> Self = {
            let products =
                if VNNI { sums.to_float().mul(multipliers) } else { Self(_mm256_madd_epi16(sums.0, multipliers.0)).to_float() };
            products.mul_add(scale, self)
        };
    }

    #[inline(always)]
    fn dot_twice<const RUN: usize>(mut self, [a, b]: [Self; 2], [v, w]: [Self; 2]) -> Self {
        if VNNI {
            return self.dot(a, v).dot(b, w);
        }
        // SAFETY: the type proves that the processor has the level.
        unsafe {
            if RUN == 4 {
                return self
                    .add_halves(_mm256_add_epi16(_mm256_maddubs_epi16(a.0, v.0), _mm256_maddubs_epi16(b.0, w.0)));
            }
            for (unsigned, signed) in [(a.0, v.0), (b.0, w.0)] {
                if RUN == 2 {
                    self = self.add_halves(_mm256_maddubs_epi16(unsigned, signed));
                } else {
                    let even = _mm256_and_si256(signed, _mm256_set1_epi16(0xff));
                    self = self.add_halves(_mm256_maddubs_epi16(unsigned, even));
                    self = self.add_halves(_mm256_maddubs_epi16(unsigned, _mm256_xor_si256(signed, even)));
                }
            }
        }
        self
    }
}

/// AVX-512 with VNNI.
#[derive(Clone, Copy)]
pub(super) struct Zmm(__m512i);

impl Zmm {
    intrinsics! {
        fn floats(self) -> __m512 = _mm512_castsi512_ps(self.0);
        fn of(floats: __m512) -> Self = Self(_mm512_castps_si512(floats));
    }
}

impl Dot for Zmm {
    const LANES: usize = 16;
    const WIDTH: usize = 4;

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        // SAFETY: this type is named only once the level has been detected.
        unsafe { with_avx512_vnni(kernel) }
    }

    intrinsics! {
        fn splat(bits: u32) -> Self = Self(_mm512_set1_epi32(bits as i32));
        unsafe fn load(source: *const u8) -> Self = Self(_mm512_loadu_si512(source.cast()));
        unsafe fn store(self, target: *mut f32) = _mm512_storeu_ps(target, self.floats());
        unsafe fn load_multipliers(source: *const i8) -> Self =
            Self(_mm512_cvtepi8_epi32(_mm_loadu_si128(source.cast()))).to_float();
        fn low_nibbles(self) -> Self = Self(_mm512_and_si512(self.0, _mm512_set1_epi8(15)));
        fn high_nibbles(self) -> Self = Self(_mm512_srli_epi32::<4>(self.0)).low_nibbles();
        fn dot(self, unsigned: Self, signed: Self) -> Self = Self(_mm512_dpbusd_epi32(self.0, unsigned.0, signed.0));
        fn to_float(self) -> Self = Self::of(_mm512_cvtepi32_ps(self.0));
        fn mul(self, factor: Self) -> Self = Self::of(_mm512_mul_ps(self.floats(), factor.floats()));
        fn mul_add(self, factor: Self, addend: Self) -> Self =
            Self::of(_mm512_fmadd_ps(self.floats(), factor.floats(), addend.floats()));
    }
}

impl Bytes for Avx2 {
    intrinsics! {
        unsafe fn load_bytes(source: *const u8) -> F32x8 =
            transmute::<__m256, F32x8>(_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(source.cast()))));
        unsafe fn store_panel(target: *mut u8, vector: impl Fn(usize) -> F32x8) = {
            let (first, second) = (transmute::<F32x8, __m256>(vector(0)), transmute::<F32x8, __m256>(vector(8)));
            // Packing works within each half of a register, so the middle words end up swapped.
            let halves = _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
            let bytes = _mm_packus_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storeu_si128(target.cast(), _mm_shuffle_epi32::<0xd8>(bytes))
        };
    }
}

impl Bytes for Avx512 {
    intrinsics! {
        unsafe fn load_bytes(source: *const u8) -> F32x16 =
            transmute::<__m512, F32x16>(_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(source.cast()))));
        unsafe fn store_panel(target: *mut u8, vector: impl Fn(usize) -> F32x16) = {
            let whole = _mm512_cvtps_epi32(transmute::<F32x16, __m512>(vector(0)));
            _mm_storeu_si128(target.cast(), _mm512_cvtepi32_epi8(whole))
        };
    }
}
