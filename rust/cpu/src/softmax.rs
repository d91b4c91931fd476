//! Softmax and log-softmax. All functions here require what their primitive's description says.

use crate::math::{exp, log};
use crate::number::{for_vectors, inlined, with_vectors};
use crate::simd::{Real, Vector};
use crate::strided::GRAIN;
use crate::sums::{COLUMNS, fold_row, sum_columns, sum_rows};
use crate::threads::parallel_for;
use rushlight_base::Buffer;
use std::ops::Range;

/// Neighbouring lines of `n` elements that are `stride` apart. If that is 1, there is one line.
#[derive(Clone, Copy)]
struct Lines {
    start: usize,
    count: usize,
    n: usize,
    stride: usize,
}

/// Shares out the lines of `[outer, n, inner]`.
fn for_lines(shape: &[usize], visit: &(dyn Fn(Bundles) + Sync)) {
    let (outer, n, inner) = (shape[0], shape[1], shape[2]);
    // Narrower bundles for longer lines, which are read three times.
    let width = ((4 * GRAIN / n).next_power_of_two()).clamp(64, COLUMNS).min(inner);
    let grain = (GRAIN / 4).div_ceil(n.max(32) * width);
    parallel_for(outer * inner.div_ceil(width), grain, |tasks| visit(Bundles { tasks, n, inner, width }));
}

struct Bundles {
    tasks: Range<usize>,
    n: usize,
    inner: usize,
    width: usize,
}

impl Iterator for Bundles {
    type Item = Lines;

    #[inline(always)]
    fn next(&mut self) -> Option<Lines> {
        let (task, &mut Bundles { n, inner, width, .. }) = (self.tasks.next()?, self);
        let per_plane = if width == inner { 1 } else { inner.div_ceil(width) };
        let (plane, first) = if per_plane == 1 { (task, 0) } else { (task / per_plane, task % per_plane * width) };
        Some(Lines { start: plane * n * inner + first, count: width.min(inner - first), n, stride: inner })
    }
}

pub(crate) unsafe fn softmax(logarithm: bool, x: &Buffer<'_>, y: &Buffer<'_>) {
    for_lines(x.shape, &|bundles| {
        with_vectors!(x.dtype, V => for lines in bundles {
            // SAFETY: the lines lie in both buffers, and belong to this task.
            unsafe {
                let (x, y) = (x.ptr::<<V as Vector>::Elem>().add(lines.start), y.ptr::<<V as Vector>::Elem>().add(lines.start));
                match lines.stride {
                    1 => forward_row::<V>(logarithm, x, y, lines.n),
                    _ => forward_columns::<V>(logarithm, x, y, lines),
                }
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

/// What [`normalise`] needs of the weights' sum.
#[inline(always)]
fn scale_of<V: Vector>(logarithm: bool, sum: V) -> V {
    if logarithm { log(sum) } else { V::of(1.0) / sum }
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
unsafe fn forward_row<V: Vector>(logarithm: bool, x: *const V::Elem, y: *mut V::Elem, n: usize) {
    // SAFETY: the counts keep every access within the row.
    unsafe {
        // A NaN may get lost here, but it reaches the sum.
        let top = V::splat(fold_row(
            x,
            n,
            V::of(f64::NEG_INFINITY),
            #[inline(always)]
            |a, b| a.max(b),
        ));
        let [sum] = sum_rows(
            1,
            n,
            #[inline(always)]
            |_, at, count| weigh(logarithm, x.add(at), y.add(at), count, top),
        );
        let scale = scale_of(logarithm, V::of(sum));
        for_vectors!(V, n, |at, count| { normalise(logarithm, x.add(at), y.add(at), count, top, scale) });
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
        for_vectors!(V, width, |at, _count| { scale_of(logarithm, V::load(scales.add(at))).store(scales.add(at)) });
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
    for_lines(y.shape, &|bundles| {
        with_vectors!(y.dtype, V => for lines in bundles {
            // SAFETY: the lines lie in the buffers, and belong to this task.
            unsafe { backward::<V>(logarithm, dy.ptr(), y.ptr(), dx.ptr(), lines) }
        })
    });
}

#[inline(always)]
unsafe fn backward<V: Vector>(logarithm: bool, dy: *const V::Elem, y: *const V::Elem, dx: *mut V::Elem, lines: Lines) {
    let Lines { start, count: width, n, stride } = lines;
    // SAFETY: the counts keep every access within the lines, and `COLUMNS` is a multiple of every vector's length.
    unsafe {
        let term = inlined!(|row: usize, at: usize, count| {
            let at = start + row * stride + at;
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
            let sum = V::of(sum_rows(1, n, term)[0]);
            for_vectors!(V, n, |at, count| { finish(at, count, sum) });
        } else {
            let sums = narrowed::<V::Elem>(&sum_columns(n, width, term)[0][..width]);
            for row in 0..n {
                for_vectors!(V, width, |at, count| {
                    finish(row * stride + at, count, V::load(sums.as_ptr().add(at)))
                });
            }
        }
    }
}
