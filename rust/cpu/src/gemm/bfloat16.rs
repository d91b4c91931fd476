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
    use crate::gemm::kernel::{each_tile, max_rows};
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
            // SAFETY: the caller's promise, and the instruction has been detected.
            unsafe {
                each_tile::<F32x16, ROWS, VECTORS>(panel, first_row, tiles, lines, |a, b, sum| a.dot_pairs(b, sum))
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
    use crate::gemm::kernel::{each_tile, max_rows};
    use crate::gemm::prefetch::Line;
    use crate::gemm::sweep::{Ahead, Sweep, at_width};
    use crate::gemm::tile::table;
    use crate::gemm::{Panel, Tiles};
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
            // SAFETY: the caller's promise.
            S::enter(
                #[inline(always)]
                || unsafe { each_tile::<S::F32, ROWS, VECTORS>(panel, first_row, tiles, lines, dot_pairs) },
            )
        }
    }

    unsafe fn sweeper<S: Simd>(sweep: &Sweep<f32>, ahead: &mut Ahead) {
        // SAFETY: the caller's promise.
        S::enter(
            #[inline(always)]
            || unsafe { at_width::<S, S::F32>(sweep, ahead, dot_pairs) },
        )
    }
}

#[cfg(test)]
mod tests {
    use crate::Cpu;
    use crate::simd::{BFloat16, Stored};
    use rushlight_base::primitive::{CHANNELS_LAST, ConvSpec};
    use rushlight_base::{Backend, Buffer, Buffers, Layout, Primitive};

    /// The output's bits in bfloat16, for two inputs of small integers. Their sums are exact in any order.
    fn result<T: Stored<Wide = f32>>(primitive: Primitive<'_>, layouts: [&Layout; 3]) -> Vec<u16> {
        let number = |at: usize| T::from_wide((at * at / 3 % 7) as f32 - 3.0);
        let mut arrays = layouts.map(|layout| (0..layout.shape.iter().product()).map(number).collect::<Vec<_>>());
        let buffers = [0, 1, 2].map(|at| {
            let Layout { shape, strides, .. } = layouts[at];
            Some(Buffer { address: arrays[at].as_mut_ptr().cast(), dtype: T::KIND, shape, strides })
        });
        // SAFETY: the arrays have those layouts, which the callers make for the primitive.
        unsafe { Cpu.run(&primitive, Buffers(&buffers[..2]), Buffers(&buffers[2..])) }.unwrap();
        arrays[2].iter().map(|sum| BFloat16::from_wide(sum.to_wide() + 0.0).0).collect()
    }

    fn check(primitive: Primitive<'_>, layouts: [&Layout; 3]) {
        assert!(
            result::<BFloat16>(primitive, layouts) == result::<f32>(primitive, layouts),
            "{primitive:?} of {layouts:?}"
        );
    }

    #[test]
    fn products_of_pairs_take_every_term_once() {
        for [m, k, n] in [[20, 2, 30], [17, 33, 70], [110, 517, 150], [200, 40, 20], [20, 4099, 33]] {
            for [left, right] in [[[0, 1], [0, 1]], [[0, 1], [1, 0]], [[1, 0], [0, 1]], [[1, 0], [1, 0]]] {
                let (a, b) = (Layout::in_order(&[m, k], &left), Layout::in_order(&[k, n], &right));
                check(Primitive::MatMul, [&a, &b, &Layout::contiguous(&[m, n])]);
            }
        }
    }

    #[test]
    fn convolutions_of_pairs_take_every_term_once() {
        for (images, inputs, kernel, stride) in [(4, 34, 2, 1), (2, 70, 3, 2), (3, 33, 3, 2), (6, 40, 1, 2)] {
            let spec = ConvSpec { stride: [1, stride, stride], padding: [0; 3], dilation: [1; 3], groups: 1 };
            let (size, weight) = ((11 - kernel) / stride + 1, Layout::contiguous(&[36, inputs, 1, kernel, kernel]));
            for order in [[0, 1, 2, 3, 4], CHANNELS_LAST] {
                let x = Layout::in_order(&[images, inputs, 1, 11, 11], &order);
                let y = Layout::in_order(&[images, 36, 1, size, size], &order);
                check(Primitive::Conv(spec), [&x, &weight, &y]);
                check(Primitive::ConvInputGrad(spec), [&y, &weight, &x]);
                check(Primitive::ConvWeightGrad(spec), [&y, &x, &weight]);
            }
        }
    }
}
