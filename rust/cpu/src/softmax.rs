//! Softmax and log-softmax. All functions here require what their primitive's description says.

use crate::math::{exp, log};
use crate::number::{for_vectors, inlined, with_vectors};
use crate::simd::{Real, Vector};
use crate::strided::GRAIN;
use crate::sums::{COLUMNS, ROWS, fold_row, rows_at_once, sum_columns, sum_rows};
use crate::threads::parallel_for;
use rushlight_base::Buffer;

/// Neighbouring lines of `n` elements that are `stride` apart. If that is 1 they follow each other, and otherwise they
/// lie side by side.
#[derive(Clone, Copy)]
struct Lines {
    start: usize,
    count: usize,
    n: usize,
    stride: usize,
}

/// Shares out the lines of `[outer, n, inner]`.
fn for_lines(shape: &[usize], visit: &(dyn Fn(Lines) + Sync)) {
    let (outer, n, inner) = (shape[0], shape[1], shape[2]);
    if inner == 1 {
        let batch = rows_at_once(n);
        return parallel_for(outer, (GRAIN / 4).div_ceil(n.max(32)), |rows| {
            for first in rows.clone().step_by(batch) {
                visit(Lines { start: first * n, count: batch.min(rows.end - first), n, stride: 1 });
            }
        });
    }
    // Narrower bundles for longer lines, which are read three times.
    let width = (4 * GRAIN / n).next_power_of_two().clamp(64, COLUMNS).min(inner);
    let bundles = inner.div_ceil(width);
    parallel_for(outer * bundles, (GRAIN / 4).div_ceil(n * width), |tasks| {
        for (plane, first) in tasks.map(|task| (task / bundles, task % bundles * width)) {
            visit(Lines { start: plane * n * inner + first, count: width.min(inner - first), n, stride: inner });
        }
    });
}

pub(crate) unsafe fn softmax(logarithm: bool, x: &Buffer<'_>, y: &Buffer<'_>) {
    for_lines(x.shape, &|lines| {
        // SAFETY: the lines lie in both buffers, and belong to this task.
        with_vectors!(x.dtype, V => unsafe {
            let [x, y] = [x, y].map(|buffer| buffer.ptr::<<V as Vector>::Elem>().add(lines.start));
            match lines.stride {
                1 => forward_rows::<V>(logarithm, x, y, lines),
                _ => forward_columns::<V>(logarithm, x, y, lines),
            }
        })
    });
}

/// `exp(x - top)`, which plain softmax keeps in `y`.
#[inline(always)]
unsafe fn weigh<V: Vector>(logarithm: bool, x: *const V::Elem, y: *mut V::Elem, count: usize, top: V) -> [V; 1] {
    // SAFETY: the caller's count holds.
    unsafe {
        let weight = exp(V::load_first(x, count) - top);
        if !logarithm {
            weight.store_first(y, count);
        }
        [weight]
    }
}

/// Replaces `count` sums of weights by what [`normalise`] needs of them. Their array ends on a whole vector.
#[inline(always)]
unsafe fn to_scales<V: Vector>(logarithm: bool, sums: *mut V::Elem, count: usize) {
    for at in (0..count).step_by(V::LANES) {
        // SAFETY: the caller's promise.
        unsafe {
            let sum = V::load(sums.add(at));
            (if logarithm { log(sum) } else { V::of(1.0) / sum }).store(sums.add(at));
        }
    }
}

#[inline(always)]
unsafe fn normalise<V: Vector>(logarithm: bool, x: *const V::Elem, y: *mut V::Elem, count: usize, top: V, scale: V) {
    // SAFETY: the caller's count holds.
    unsafe {
        let result = if logarithm { V::load_first(x, count) - top - scale } else { V::load_first(y, count) * scale };
        result.store_first(y, count);
    }
}

#[inline(always)]
unsafe fn forward_rows<V: Vector>(logarithm: bool, x: *const V::Elem, y: *mut V::Elem, lines: Lines) {
    let (Lines { count: rows, n, .. }, [mut tops, mut scales]) = (lines, [[V::Elem::ONE; ROWS]; 2]);
    // SAFETY: the counts keep every access within the rows, and `ROWS` is a multiple of every vector's length.
    unsafe {
        for (row, top) in tops[..rows].iter_mut().enumerate() {
            // A NaN may get lost here, but it reaches the sum.
            *top = fold_row(x.add(row * n), n, V::of(f64::NEG_INFINITY), inlined!(|a: V, b| a.max(b)));
        }
        for row in 0..rows {
            let (x, y, top) = (x.add(row * n), y.add(row * n), V::splat(tops[row]));
            let [sum] = sum_rows(1, n, inlined!(|_, at, count| weigh(logarithm, x.add(at), y.add(at), count, top)));
            scales[row] = Real::of(sum);
        }
        to_scales::<V>(logarithm, scales.as_mut_ptr(), rows);
        for row in 0..rows {
            let (x, y, top, scale) = (x.add(row * n), y.add(row * n), V::splat(tops[row]), V::splat(scales[row]));
            for_vectors!(V, n, |at, count| { normalise(logarithm, x.add(at), y.add(at), count, top, scale) });
        }
    }
}

#[inline(always)]
unsafe fn forward_columns<V: Vector>(logarithm: bool, x: *const V::Elem, y: *mut V::Elem, lines: Lines) {
    let Lines { count: width, n, stride, .. } = lines;
    let mut tops = [-V::Elem::INFINITY; COLUMNS];
    let tops = tops.as_mut_ptr();
    // SAFETY: the counts keep every access within the lines, and `COLUMNS` is a multiple of every vector's length.
    unsafe {
        for row in 0..n {
            for_vectors!(V, width, |at, count| {
                V::load(tops.add(at)).max(V::load_first(x.add(row * stride + at), count)).store(tops.add(at));
            });
        }
        let [sums] = sum_columns(
            n,
            width,
            #[inline(always)]
            |row, at, count| {
                weigh(logarithm, x.add(row * stride + at), y.add(row * stride + at), count, V::load(tops.add(at)))
            },
        );
        let mut scales = narrowed::<V::Elem>(&sums[..width]);
        let scales = scales.as_mut_ptr();
        to_scales::<V>(logarithm, scales, width);
        for row in 0..n {
            for_vectors!(V, width, |at, count| {
                let (top, scale) = (V::load(tops.add(at)), V::load(scales.add(at)));
                normalise(logarithm, x.add(row * stride + at), y.add(row * stride + at), count, top, scale);
            });
        }
    }
}

#[inline(always)]
fn narrowed<T: Real>(sums: &[f64]) -> [T; COLUMNS] {
    let mut narrow = [T::ZERO; COLUMNS];
    narrow.iter_mut().zip(sums).for_each(|(narrow, sum)| *narrow = T::of(*sum));
    narrow
}

pub(crate) unsafe fn softmax_backward(logarithm: bool, dy: &Buffer<'_>, y: &Buffer<'_>, dx: &Buffer<'_>) {
    for_lines(y.shape, &|lines| {
        // SAFETY: the lines lie in the buffers, and belong to this task.
        with_vectors!(y.dtype, V => unsafe { backward::<V>(logarithm, dy.ptr(), y.ptr(), dx.ptr(), lines) })
    });
}

#[inline(always)]
unsafe fn backward<V: Vector>(logarithm: bool, dy: *const V::Elem, y: *const V::Elem, dx: *mut V::Elem, lines: Lines) {
    let Lines { start, count: width, n, stride } = lines;
    // SAFETY: the counts keep every access within the lines, and `COLUMNS` is a multiple of every vector's length.
    unsafe {
        let term = inlined!(|at: usize, count| {
            let at = start + at;
            let gradient = V::load_first(dy.add(at), count);
            [if logarithm { gradient } else { gradient * V::load_first(y.add(at), count) }]
        });
        let finish = inlined!(|at: usize, count, sum: V| {
            let (gradient, result) =
                (V::load_first(dy.add(start + at), count), V::load_first(y.add(start + at), count));
            let change = if logarithm { exp(result).mul_add(-sum, gradient) } else { result * (gradient - sum) };
            change.store_first(dx.add(start + at), count);
        });
        if stride == 1 {
            for line in (0..width).map(|row| row * n) {
                let sum = V::of(sum_rows(1, n, inlined!(|_, at, count| term(line + at, count)))[0]);
                for_vectors!(V, n, |at, count| { finish(line + at, count, sum) });
            }
        } else {
            let [sums] = sum_columns(n, width, inlined!(|row, at, count| term(row * stride + at, count)));
            let sums = narrowed::<V::Elem>(&sums[..width]);
            for row in 0..n {
                for_vectors!(V, width, |at, count| {
                    finish(row * stride + at, count, V::load(sums.as_ptr().add(at)))
                });
            }
        }
    }
}
