//! AVX-512 F, BW, DQ and VL.

use super::{BFloat16, Half, Simd, Vector, round_to_bfloat16};
use std::arch::x86_64::*;

#[derive(Clone, Copy)]
pub struct Avx512;

pub(super) fn detected() -> bool {
    is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
fn enter<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

impl Simd for Avx512 {
    type F32 = F32x16;
    type F64 = F64x8;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        // SAFETY: this type is named only once the level has been detected.
        unsafe { enter(kernel) }
    }
}

#[derive(Clone, Copy)]
pub struct F32x16(__m512);

#[derive(Clone, Copy)]
pub struct F64x8(__m512d);

operators!(F32x16, Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps,
    BitAnd bitand _mm512_and_ps, BitOr bitor _mm512_or_ps, BitXor bitxor _mm512_xor_ps);
operators!(F64x8, Add add _mm512_add_pd, Sub sub _mm512_sub_pd, Mul mul _mm512_mul_pd, Div div _mm512_div_pd,
    BitAnd bitand _mm512_and_pd, BitOr bitor _mm512_or_pd, BitXor bitxor _mm512_xor_pd);

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
const DOWN: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;

intrinsics! {
    unsafe fn load_words(source: *const u16, count: usize) -> __m256i = match count {
        16.. => _mm256_loadu_si256(source.cast()),
        _ => _mm256_maskz_loadu_epi16(F32x16::first(count), source.cast()),
    };
    unsafe fn store_words(words: __m256i, target: *mut u16, count: usize) = match count {
        16.. => _mm256_storeu_si256(target.cast(), words),
        _ => _mm256_mask_storeu_epi16(target.cast(), F32x16::first(count), words),
    };
}

impl F32x16 {
    /// Adds to each lane of `sum` the dot product of the two bfloat16 values that the lane holds in each factor.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bf16")]
    pub fn dot_pairs(self, other: Self, sum: Self) -> Self {
        // SAFETY: any 64 bytes are a vector of pairs.
        let [a, b] = unsafe { std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([self.0, other.0]) };
        Self(_mm512_dpbf16_ps(sum.0, a, b))
    }

    intrinsics! {
        fn bits(self) -> __m512i = _mm512_castps_si512(self.0);
        fn with_bits(bits: __m512i) -> Self = Self(_mm512_castsi512_ps(bits));
        fn pick(self, other: Self, lanes: __m512i, offset: i32) -> Self =
            Self(_mm512_permutex2var_ps(self.0, _mm512_add_epi32(lanes, _mm512_set1_epi32(offset)), other.0));
    }
}

impl Vector for F32x16 {
    type Elem = f32;
    type Mask = __mmask16;
    const LANES: usize = 16;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        fn from_bits(bits: u64) -> Self = Self::with_bits(_mm512_set1_epi32(bits as i32));
        unsafe fn load(source: *const f32) -> Self = Self(_mm512_loadu_ps(source));
        unsafe fn store(self, target: *mut f32) = _mm512_storeu_ps(target, self.0);
        unsafe fn load_masked(source: *const f32, mask: u16) -> Self = Self(_mm512_maskz_loadu_ps(mask, source));
        unsafe fn store_masked(self, target: *mut f32, mask: u16) = _mm512_mask_storeu_ps(target, mask, self.0);
        unsafe fn load_bfloat16(source: *const BFloat16, count: usize) -> Self =
            Self::with_bits(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(load_words(source.cast(), count))));
        unsafe fn store_bfloat16(self, target: *mut BFloat16, count: usize) =
            store_words(_mm512_cvtepi32_epi16(round_to_bfloat16(self).shift_right(16).bits()), target.cast(), count);
        unsafe fn load_float16(source: *const Half, count: usize) -> Self =
            Self(_mm512_cvtph_ps(load_words(source.cast(), count)));
        unsafe fn store_float16(self, target: *mut Half, count: usize) =
            store_words(_mm512_cvtps_ph::<NEAREST>(self.0), target.cast(), count);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn min(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn scaled(self, n: Self) -> Option<Self> = Some(Self(_mm512_scalef_ps(self.0, n.0)));
        fn round(self) -> Self = Self(_mm512_roundscale_ps::<NEAREST>(self.0));
        fn floor(self) -> Self = Self(_mm512_roundscale_ps::<DOWN>(self.0));
        fn add_bits(self, other: Self) -> Self = Self::with_bits(_mm512_add_epi32(self.bits(), other.bits()));
        fn sub_bits(self, other: Self) -> Self = Self::with_bits(_mm512_sub_epi32(self.bits(), other.bits()));
        fn shift_left(self, count: u32) -> Self =
            Self::with_bits(_mm512_sll_epi32(self.bits(), _mm_cvtsi32_si128(count as i32)));
        fn shift_right(self, count: u32) -> Self =
            Self::with_bits(_mm512_srl_epi32(self.bits(), _mm_cvtsi32_si128(count as i32)));
        fn lt(self, other: Self) -> u16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> u16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn eq(self, other: Self) -> u16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: u16, set: Self, clear: Self) -> Self = Self(_mm512_mask_blend_ps(mask, clear.0, set.0));
        fn mask_to_bits(mask: u16) -> u32 = mask.into();
        fn mask_from_bits(bits: u32) -> u16 = bits as u16;
        fn interleave(self, other: Self) -> (Self, Self) = {
            let lanes = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            (self.pick(other, lanes, 0), self.pick(other, lanes, 8))
        };
        fn deinterleave(self, other: Self) -> (Self, Self) = {
            let lanes = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            (self.pick(other, lanes, 0), self.pick(other, lanes, 1))
        };
    }
}

impl F64x8 {
    intrinsics! {
        fn bits(self) -> __m512i = _mm512_castpd_si512(self.0);
        fn with_bits(bits: __m512i) -> Self = Self(_mm512_castsi512_pd(bits));
        fn pick(self, other: Self, lanes: __m512i, offset: i64) -> Self =
            Self(_mm512_permutex2var_pd(self.0, _mm512_add_epi64(lanes, _mm512_set1_epi64(offset)), other.0));
    }
}

impl Vector for F64x8 {
    type Elem = f64;
    type Mask = __mmask8;
    const LANES: usize = 8;

    intrinsics! {
        fn splat(value: f64) -> Self = Self(_mm512_set1_pd(value));
        fn from_bits(bits: u64) -> Self = Self::with_bits(_mm512_set1_epi64(bits as i64));
        unsafe fn load(source: *const f64) -> Self = Self(_mm512_loadu_pd(source));
        unsafe fn store(self, target: *mut f64) = _mm512_storeu_pd(target, self.0);
        unsafe fn load_masked(source: *const f64, mask: u8) -> Self = Self(_mm512_maskz_loadu_pd(mask, source));
        unsafe fn store_masked(self, target: *mut f64, mask: u8) = _mm512_mask_storeu_pd(target, mask, self.0);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_pd(self.0, factor.0, addend.0));
        fn min(self, other: Self) -> Self = Self(_mm512_min_pd(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_pd(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_pd(self.0));
        fn scaled(self, n: Self) -> Option<Self> = Some(Self(_mm512_scalef_pd(self.0, n.0)));
        fn round(self) -> Self = Self(_mm512_roundscale_pd::<NEAREST>(self.0));
        fn floor(self) -> Self = Self(_mm512_roundscale_pd::<DOWN>(self.0));
        fn add_bits(self, other: Self) -> Self = Self::with_bits(_mm512_add_epi64(self.bits(), other.bits()));
        fn sub_bits(self, other: Self) -> Self = Self::with_bits(_mm512_sub_epi64(self.bits(), other.bits()));
        fn shift_left(self, count: u32) -> Self =
            Self::with_bits(_mm512_sll_epi64(self.bits(), _mm_cvtsi32_si128(count as i32)));
        fn shift_right(self, count: u32) -> Self =
            Self::with_bits(_mm512_srl_epi64(self.bits(), _mm_cvtsi32_si128(count as i32)));
        fn lt(self, other: Self) -> u8 = _mm512_cmp_pd_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> u8 = _mm512_cmp_pd_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn eq(self, other: Self) -> u8 = _mm512_cmp_pd_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: u8, set: Self, clear: Self) -> Self = Self(_mm512_mask_blend_pd(mask, clear.0, set.0));
        fn mask_to_bits(mask: u8) -> u32 = mask.into();
        fn mask_from_bits(bits: u32) -> u8 = bits as u8;
        fn interleave(self, other: Self) -> (Self, Self) = {
            let lanes = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
            (self.pick(other, lanes, 0), self.pick(other, lanes, 4))
        };
        fn deinterleave(self, other: Self) -> (Self, Self) = {
            let lanes = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14);
            (self.pick(other, lanes, 0), self.pick(other, lanes, 1))
        };
    }
}
