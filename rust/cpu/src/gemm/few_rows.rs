//! Products of a few rows with a large matrix, as in generating text. They are bound by the memory's speed, so each weight
//! is read once, where it lies and as it is stored.

use super::{Gemm, Matrix, Streaming, describe, offsets};
use crate::memory::Workspace;
use crate::number::{for_vectors, with_stored};
use crate::read_ahead::{SLABS, note_weights};
use crate::simd::{Simd, Stored, Vector, with_simd};
use crate::threads::{num_threads, parallel_for, parallel_tasks, share};
use rushlight_base::{Buffer, Buffers, DType, Result};

const MOST_ROWS: usize = 16;
/// A matrix with fewer weights for each row stays in the cache, where the register tiles are at least as good.
const LEAST_WEIGHTS: usize = 1 << 13;
/// The bytes of weights that are worth a task: about a microsecond.
const TASK_BYTES: usize = 32 << 10;
/// The sums that a task keeps in the first-level cache while weights of `[k, n]` stream past.
const STRIP: usize = 4096;

/// Runs `Primitive::MatMul` if it is such a product.
pub(super) unsafe fn matmul(inputs: Buffers<'_>, y: &Buffer<'_>) -> Option<Result<()>> {
    let rank = y.shape.len();
    let (m, k, n) = (y.shape[rank - 2], inputs[0].shape[rank - 1], y.shape[rank - 1]);
    let is_stored = matches!(y.dtype, DType::F32 | DType::BF16 | DType::F16);
    if !is_stored || m.min(n) > MOST_ROWS || k.min(m.max(n)) < 32 || k * m.max(n) < LEAST_WEIGHTS * m.min(n).max(2) {
        return None;
    }
    // SAFETY: the caller promises the primitive's description.
    with_stored!(y.dtype, T => unsafe { batch::<T>(inputs, y) })
}

unsafe fn batch<T: Stored<Wide = f32>>(inputs: Buffers<'_>, y: &Buffer<'_>) -> Option<Result<()>> {
    let (whole, count) = describe::<T>(inputs, y);
    let member = |index: usize| {
        let [a, b, addend] = if count == 1 { [0; 3] } else { offsets(inputs, index) };
        let Gemm { m, k, n, .. } = whole;
        let (a, b, c) = (whole.a.shifted(a), whole.b.shifted(b), whole.c.shifted(index * m * n));
        let addend = whole.addend.map(|matrix| matrix.shifted(addend));
        if m <= MOST_ROWS {
            return Gemm { m, k, n, a, b, addend, c };
        }
        let addend = addend.map(Matrix::transposed);
        Gemm { m: n, k, n: m, a: b.transposed(), b: a.transposed(), addend, c: c.transposed() }
    };
    let Gemm { k, n, b, .. } = member(0);
    if b.row != 1 && b.column != 1 {
        return None;
    }
    // SAFETY: the caller's promise, and each member has its own part of the output.
    unsafe {
        if count == 1 {
            if (b.row, b.column) == (1, k) || (b.row, b.column) == (n, 1) {
                note_weights(b.start, k * n * size_of::<T>());
            }
            return Some(product(&member(0)));
        }
        // While the pool serves this loop, each member's own tasks run on one thread.
        let failure = parking_lot::Mutex::new(Ok(()));
        parallel_for(count, if count < 2 * num_threads() { count } else { 1 }, |members| {
            if let Err(error) = members.into_iter().try_for_each(|index| product(&member(index))) {
                *failure.lock() = Err(error);
            }
        });
        Some(failure.into_inner())
    }
}

/// `b` has a stride of 1, and `c` any strides.
unsafe fn product<T: Stored<Wide = f32>>(gemm: &Gemm<T>) -> Result<()> {
    let &Gemm { m, k, n, a, b, .. } = gemm;
    let takes_dots = b.row == 1;
    // Cutting the sum keeps the runs that a task reads long. Only the shape decides the parts.
    let strips = (m * n).div_ceil(STRIP);
    let parts = if takes_dots { 1 } else { (k / (64 + 16 * m)).clamp(1, (32 / strips).max(k.div_ceil(2048))) };
    let x_size = (m * k).next_multiple_of(16);
    let scratch = Workspace::<f32>::new(x_size + parts * m * n)?;
    // SAFETY: the scratch memory holds `x` and every part's sums, and each task has its own sums.
    unsafe {
        let (x, sums) = (scratch.ptr(), scratch.ptr().add(x_size));
        a.copy_to(m, k, x, k);
        let weight_stride = if takes_dots { b.column } else { b.row };
        let all = Streaming {
            rows: m,
            depth: k,
            columns: n,
            x,
            x_stride: k,
            weight: b.start,
            weight_stride,
            c: sums,
            c_stride: n,
        };
        let (all, worth) = (&all, m.div_ceil(3) * k * n * size_of::<T>() / TASK_BYTES);
        if takes_dots {
            let (places, workers) = (n.div_ceil(SLABS), num_threads());
            let tasks = worth.clamp(1, places.min(64 * workers));
            parallel_tasks(workers.min(worth / 2), tasks, &|_, task| all.dots(share(places, tasks, task)));
        } else {
            let width = n.div_ceil(strips).next_multiple_of(64);
            let strips = n.div_ceil(width);
            parallel_tasks(num_threads().min(worth / 2), parts * strips, &|_, task| {
                let (part, left) = (task / strips, task % strips * width);
                let (weight, c) = (all.weight.add(left), all.c.add(part * m * n + left));
                let strip = Streaming { columns: width.min(n - left), weight, c, ..*all };
                strip.sums(share(k.div_ceil(SLABS), parts, part));
            });
        }
        finish(gemm, sums, parts);
    }
    Ok(())
}

/// Adds up the parts and the addend, and rounds once.
unsafe fn finish<T: Stored<Wide = f32>>(gemm: &Gemm<T>, sums: *const f32, parts: usize) {
    let &Gemm { m, n, addend, c, .. } = gemm;
    with_simd!(S => for row in 0..m {
        type V = <S as Simd>::F32;
        let (sums, c, addend) = (sums.wrapping_add(row * n), c.from(row, 0), addend.map(|addend| addend.from(row, 0)));
        // SAFETY: the caller promises the matrices. An addend that is `c` is read before its place is written.
        unsafe {
            if c.column == 1 && addend.is_none_or(|addend| addend.column == 1) {
                for_vectors!(V, n, |at, count| {
                    let mut sum = V::load_first(sums.add(at), count);
                    for part in 1..parts {
                        sum = sum + V::load_first(sums.add(part * m * n + at), count);
                    }
                    if let Some(addend) = addend {
                        sum = sum + T::load_first(addend.start.add(at), count);
                    }
                    T::store_first(sum, c.start.add(at).cast_mut(), count);
                });
                continue;
            }
            for at in 0..n {
                let sum = (1..parts).fold(*sums.add(at), |sum, part| sum + *sums.add(part * m * n + at));
                let sum = addend.map_or(sum, |addend| sum + (*addend.from(0, at).start).to_wide());
                *c.from(0, at).start.cast_mut() = T::from_wide(sum);
            }
        }
    })
}
