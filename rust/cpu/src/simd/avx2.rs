//! AVX2 with FMA, and the scalar extensions of the same generation. A mask's lanes are all ones or zero.

use super::{BFloat16, Half, MAX_LANES, Simd, Vector, round_to_bfloat16};
use std::arch::x86_64::*;

#[derive(Clone, Copy)]
pub struct Avx2;

pub(super) fn detected() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("lzcnt")
        && is_x86_feature_detected!("popcnt")
}

#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
fn enter<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

impl Simd for Avx2 {
    type F32 = F32x8;
    type F64 = F64x4;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        // SAFETY: this type is named only once the level has been detected.
        unsafe { enter(kernel) }
    }
}

#[derive(Clone, Copy)]
pub struct F32x8(__m256);

#[derive(Clone, Copy)]
pub struct F64x4(__m256d);

operators!(F32x8, Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps,
    BitAnd bitand _mm256_and_ps, BitOr bitor _mm256_or_ps, BitXor bitxor _mm256_xor_ps);
operators!(F64x4, Add add _mm256_add_pd, Sub sub _mm256_sub_pd, Mul mul _mm256_mul_pd, Div div _mm256_div_pd,
    BitAnd bitand _mm256_and_pd, BitOr bitor _mm256_or_pd, BitXor bitxor _mm256_xor_pd);

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

intrinsics! {
    // Masks go by 32 bits, so the last of an odd count comes on its own.
    unsafe fn load_words(source: *const u16, count: usize) -> __m128i = match count {
        0 => _mm_setzero_si128(),
        8.. => _mm_loadu_si128(source.cast()),
        _ => {
            let pairs = _mm_cmpgt_epi32(_mm_set1_epi32(count as i32 / 2), _mm_setr_epi32(0, 1, 2, 3));
            let last = _mm_cmpeq_epi16(_mm_set1_epi16(count as i16), _mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8));
            let word = _mm_set1_epi16(source.add(count - 1).read() as i16);
            _mm_blendv_epi8(_mm_maskload_epi32(source.cast(), pairs), word, last)
        }
    };
    unsafe fn store_words(words: __m128i, target: *mut u16, count: usize) = if count >= 8 {
        _mm_storeu_si128(target.cast(), words)
    } else {
        let mut bits = _mm_cvtsi128_si64(words) as u64;
        if count & 4 != 0 {
            target.cast::<u64>().write_unaligned(bits);
            bits = _mm_extract_epi64::<1>(words) as u64;
        }
        if count & 2 != 0 {
            target.add(count & 4).cast::<u32>().write_unaligned(bits as u32);
            bits >>= 32;
        }
        if count & 1 != 0 {
            target.add(count & 6).write(bits as u16);
        }
    };
}

impl F32x8 {
    intrinsics! {
        fn bits(self) -> __m256i = _mm256_castps_si256(self.0);
        fn with_bits(bits: __m256i) -> Self = Self(_mm256_castsi256_ps(bits));
        fn swap_middle_pairs(self) -> Self =
            Self(_mm256_castpd_ps(F64x4(_mm256_castps_pd(self.0)).swap_middle().0));
        fn join_halves(self, other: Self) -> (Self, Self) = (
            Self(_mm256_permute2f128_ps::<0x20>(self.0, other.0)),
            Self(_mm256_permute2f128_ps::<0x31>(self.0, other.0)),
        );
        fn unpack(self, other: Self) -> (Self, Self) =
            (Self(_mm256_unpacklo_ps(self.0, other.0)), Self(_mm256_unpackhi_ps(self.0, other.0)));
    }
}

impl Vector for F32x8 {
    type Elem = f32;
    type Mask = Self;
    const LANES: usize = 8;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        fn from_bits(bits: u64) -> Self = Self::with_bits(_mm256_set1_epi32(bits as i32));
        unsafe fn load(source: *const f32) -> Self = Self(_mm256_loadu_ps(source));
        unsafe fn store(self, target: *mut f32) = _mm256_storeu_ps(target, self.0);
        unsafe fn load_masked(source: *const f32, mask: Self) -> Self = Self(_mm256_maskload_ps(source, mask.bits()));
        unsafe fn store_masked(self, target: *mut f32, mask: Self) = _mm256_maskstore_ps(target, mask.bits(), self.0);
        unsafe fn load_bfloat16(source: *const BFloat16, count: usize) -> Self =
            Self::with_bits(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(load_words(source.cast(), count))));
        unsafe fn store_bfloat16(self, target: *mut BFloat16, count: usize) = {
            let bits = round_to_bfloat16(self).shift_right(16).bits();
            let words = _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256::<1>(bits));
            store_words(words, target.cast(), count)
        };
        unsafe fn load_float16(source: *const Half, count: usize) -> Self =
            Self(_mm256_cvtph_ps(load_words(source.cast(), count)));
        unsafe fn store_float16(self, target: *mut Half, count: usize) =
            store_words(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0), target.cast(), count);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn min(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        fn round(self) -> Self = Self(_mm256_round_ps::<NEAREST>(self.0));
        fn floor(self) -> Self = Self(_mm256_floor_ps(self.0));
        fn add_bits(self, other: Self) -> Self = Self::with_bits(_mm256_add_epi32(self.bits(), other.bits()));
        fn sub_bits(self, other: Self) -> Self = Self::with_bits(_mm256_sub_epi32(self.bits(), other.bits()));
        fn shift_left(self, count: u32) -> Self =
            Self::with_bits(_mm256_sll_epi32(self.bits(), _mm_cvtsi32_si128(count as i32)));
        fn shift_right(self, count: u32) -> Self =
            Self::with_bits(_mm256_srl_epi32(self.bits(), _mm_cvtsi32_si128(count as i32)));
        fn lt(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0));
        fn le(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0));
        fn eq(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0));
        fn select(mask: Self, set: Self, clear: Self) -> Self = Self(_mm256_blendv_ps(clear.0, set.0, mask.0));
        fn mask_to_bits(mask: Self) -> u32 = _mm256_movemask_ps(mask.0) as u32;
        fn mask_from_bits(bits: u32) -> Self = {
            let weights = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
            Self::with_bits(_mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32(bits as i32), weights), weights))
        };
        fn interleave(self, other: Self) -> (Self, Self) = {
            let (low, high) = self.unpack(other);
            low.join_halves(high)
        };
        fn deinterleave(self, other: Self) -> (Self, Self) = (
            Self(_mm256_shuffle_ps::<0x88>(self.0, other.0)).swap_middle_pairs(),
            Self(_mm256_shuffle_ps::<0xdd>(self.0, other.0)).swap_middle_pairs(),
        );
        // Crossing between a register's halves is slow, so do it in the last round alone.
        fn transpose(rows: &mut [Self; MAX_LANES]) = {
            for top in [0, 4] {
                let ((a, b), (c, d)) = (rows[top].unpack(rows[top + 2]), rows[top + 1].unpack(rows[top + 3]));
                ((rows[top], rows[top + 1]), (rows[top + 2], rows[top + 3])) = (a.unpack(c), b.unpack(d));
            }
            for row in 0..4 {
                (rows[row], rows[row + 4]) = rows[row].join_halves(rows[row + 4]);
            }
        };
    }
}

impl F64x4 {
    intrinsics! {
        fn bits(self) -> __m256i = _mm256_castpd_si256(self.0);
        fn with_bits(bits: __m256i) -> Self = Self(_mm256_castsi256_pd(bits));
        fn swap_middle(self) -> Self = Self(_mm256_permute4x64_pd::<0xd8>(self.0));
        fn unpack(self, other: Self) -> (Self, Self) =
            (Self(_mm256_unpacklo_pd(self.0, other.0)), Self(_mm256_unpackhi_pd(self.0, other.0)));
    }
}

impl Vector for F64x4 {
    type Elem = f64;
    type Mask = Self;
    const LANES: usize = 4;

    intrinsics! {
        fn splat(value: f64) -> Self = Self(_mm256_set1_pd(value));
        fn from_bits(bits: u64) -> Self = Self::with_bits(_mm256_set1_epi64x(bits as i64));
        unsafe fn load(source: *const f64) -> Self = Self(_mm256_loadu_pd(source));
        unsafe fn store(self, target: *mut f64) = _mm256_storeu_pd(target, self.0);
        unsafe fn load_masked(source: *const f64, mask: Self) -> Self = Self(_mm256_maskload_pd(source, mask.bits()));
        unsafe fn store_masked(self, target: *mut f64, mask: Self) = _mm256_maskstore_pd(target, mask.bits(), self.0);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_pd(self.0, factor.0, addend.0));
        fn min(self, other: Self) -> Self = Self(_mm256_min_pd(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_pd(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_pd(self.0));
        fn round(self) -> Self = Self(_mm256_round_pd::<NEAREST>(self.0));
        fn floor(self) -> Self = Self(_mm256_floor_pd(self.0));
        fn add_bits(self, other: Self) -> Self = Self::with_bits(_mm256_add_epi64(self.bits(), other.bits()));
        fn sub_bits(self, other: Self) -> Self = Self::with_bits(_mm256_sub_epi64(self.bits(), other.bits()));
        fn shift_left(self, count: u32) -> Self =
            Self::with_bits(_mm256_sll_epi64(self.bits(), _mm_cvtsi32_si128(count as i32)));
        fn shift_right(self, count: u32) -> Self =
            Self::with_bits(_mm256_srl_epi64(self.bits(), _mm_cvtsi32_si128(count as i32)));
        fn lt(self, other: Self) -> Self = Self(_mm256_cmp_pd::<_CMP_LT_OQ>(self.0, other.0));
        fn le(self, other: Self) -> Self = Self(_mm256_cmp_pd::<_CMP_LE_OQ>(self.0, other.0));
        fn eq(self, other: Self) -> Self = Self(_mm256_cmp_pd::<_CMP_EQ_OQ>(self.0, other.0));
        fn select(mask: Self, set: Self, clear: Self) -> Self = Self(_mm256_blendv_pd(clear.0, set.0, mask.0));
        fn mask_to_bits(mask: Self) -> u32 = _mm256_movemask_pd(mask.0) as u32;
        fn mask_from_bits(bits: u32) -> Self = {
            let weights = _mm256_setr_epi64x(1, 2, 4, 8);
            Self::with_bits(_mm256_cmpeq_epi64(_mm256_and_si256(_mm256_set1_epi64x(bits.into()), weights), weights))
        };
        fn interleave(self, other: Self) -> (Self, Self) = self.swap_middle().unpack(other.swap_middle());
        fn deinterleave(self, other: Self) -> (Self, Self) = {
            let (even, odd) = self.unpack(other);
            (even.swap_middle(), odd.swap_middle())
        };
    }
}
