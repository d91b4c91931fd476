//! Tiles on AVX-512's dot product of bfloat16 pairs, which does twice a multiply-add's work.
//!
//! Two terms of a sum have the size of one float32. So once the packed operands hold such pairs, the float32 kernels run
//! as they are, with that one instruction exchanged. It accumulates in float32, and reads denormals as zero. A widened
//! bfloat16 is a pair too, whose other term is zero.
//!
//! So results can differ in rounding from those of an AVX-512 processor that lacks the instruction.

use super::Tiles;
use crate::simd::{Real, Stored};
use rushlight_base::DType;
use std::any::Any;

impl Tiles<f32> {
    /// The tiles for pairs of bfloat16, if the processor has their dot product and the level allows it.
    #[inline]
    pub fn of_pairs() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if crate::simd::level() == crate::simd::Level::Avx512 && is_x86_feature_detected!("avx512bf16") {
            use super::tile::table;
            use avx512::{pair_kernel, pair_sweeper};
            return Some(Tiles::current().with_pairs(const { &table!(pair_kernel) }, pair_sweeper));
        }
        None
    }
}

impl<W: Real> Tiles<W> {
    /// The fastest tiles for operands of `T`, which may be those for pairs.
    #[inline]
    pub fn best_for<T: Stored<Wide = W>>() -> Self {
        let pairs = if T::KIND == DType::BF16 { Tiles::of_pairs() } else { None };
        #[cfg(test)]
        let pairs = pairs.or((T::KIND == DType::BF16).then(model::tiles));
        // bfloat16 is computed in float32, which the compiler cannot know here.
        pairs.and_then(|pairs| <dyn Any>::downcast_ref(&pairs).copied()).unwrap_or_else(Self::current)
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use crate::gemm::Panel;
    use crate::gemm::kernel::{max_rows, tile};
    use crate::gemm::prefetch::Line;
    use crate::gemm::sweep::{Ahead, Sweep, at_width};
    use crate::simd::avx512::{Avx512, F32x16};

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,bmi1,bmi2")]
    pub unsafe fn pair_kernel<const ROWS: usize, const VECTORS: usize>(
        panel: &Panel<'_, f32>,
        first_row: usize,
        tiles: usize,
        lines: &[Line],
    ) {
        if const { ROWS <= max_rows(32, VECTORS) } {
            for top in (0..tiles).map(|index| first_row + index * ROWS) {
                // SAFETY: the caller's promise, and the instruction has been detected.
                unsafe { tile::<F32x16, ROWS, VECTORS>(panel, top, lines, |a, b, sum| a.dot_pairs(b, sum)) }
            }
        }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,bmi1,bmi2")]
    pub unsafe fn pair_sweeper(sweep: &Sweep<f32>, ahead: &mut Ahead) {
        // SAFETY: as above.
        unsafe { at_width::<Avx512, F32x16>(sweep, ahead, |a, b, sum| a.dot_pairs(b, sum)) }
    }
}

/// The instruction as two multiply-adds, so that unit tests reach the pairing on any processor.
#[cfg(test)]
mod model {
    use crate::gemm::kernel::{max_rows, tile};
    use crate::gemm::prefetch::Line;
    use crate::gemm::sweep::{Ahead, Sweep, at_width};
    use crate::gemm::tile::table;
    use crate::gemm::{Panel, Tiles};
    use crate::number::inlined;
    use crate::simd::{Simd, Vector, at_level};

    pub fn tiles() -> Tiles<f32> {
        at_level!(S => Tiles::current().with_pairs(const { &table!(kernel S) }, sweeper::<S>))
    }

    #[inline(always)]
    fn dot_pairs<V: Vector>(a: V, b: V, sum: V) -> V {
        let upper = V::from_bits(0xffff_0000);
        a.shift_left(16).mul_add(b.shift_left(16), (a & upper).mul_add(b & upper, sum))
    }

    unsafe fn kernel<S: Simd, const ROWS: usize, const VECTORS: usize>(
        panel: &Panel<'_, f32>,
        first_row: usize,
        tiles: usize,
        lines: &[Line],
    ) {
        if const { ROWS <= max_rows(S::REGISTERS, VECTORS) } {
            S::enter(inlined!(|| for top in (0..tiles).map(|index| first_row + index * ROWS) {
                // SAFETY: the caller's promise.
                unsafe { tile::<S::F32, ROWS, VECTORS>(panel, top, lines, dot_pairs) }
            }))
        }
    }

    unsafe fn sweeper<S: Simd>(sweep: &Sweep<f32>, ahead: &mut Ahead) {
        // SAFETY: the caller's promise.
        S::enter(inlined!(|| unsafe { at_width::<S, S::F32>(sweep, ahead, dot_pairs) }))
    }
}
