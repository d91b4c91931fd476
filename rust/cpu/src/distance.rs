//! Distances between all pairs of rows, from their differences.
//!
//! All functions here require what their primitive's description says.
//!
//! As in a matrix product, a panel of the right operand is transposed, so that each lane has a pair of its own.

use crate::math::{copy_sign, maximum};
use crate::number::with_real;
use crate::simd::{MAX_LANES, Real, Vector, with_simd};
use crate::strided::GRAIN;
use crate::threads::parallel_for;
use rushlight_base::primitive::Metric;
use rushlight_base::{Buffer, Buffers};
use std::ops::Range;

/// The rows of the right operand in a panel, and of the left one in a register tile and in a task.
const PANEL: usize = MAX_LANES;
const TILE: usize = 4;
const BAND: usize = 128;
/// How many terms are added before their sum joins the total.
const DEPTH: usize = 256;

/// Evaluates `$body` with `$metric` made a constant.
macro_rules! with_metric {
    ($metric:ident => $body:expr) => {
        with_metric!($metric => $body; Manhattan Euclidean Chebyshev)
    };
    ($metric:ident => $body:expr; $($variant:ident)*) => {
        match $metric {
            $(Metric::$variant => {
                let $metric = Metric::$variant;
                $body
            })*
        }
    };
}

/// Where the pair of rows `i < j` lies among all such pairs of `m` rows.
#[inline(always)]
fn pair(i: usize, j: usize, m: usize) -> usize {
    i * (2 * m - i - 1) / 2 + j - i - 1
}

/// Merges the differences between `rows` and a panel into each row's `totals`.
///
/// # Safety
/// Each of the rows has an element for each entry of the panel.
#[inline(always)]
unsafe fn tile<V: Vector>(
    metric: Metric,
    rows: [*const V::Elem; TILE],
    panel: &[[V::Elem; PANEL]],
    totals: &mut [[V::Elem; PANEL]; TILE],
) {
    let vectors = (PANEL / V::LANES).min(2);
    for first in (0..PANEL).step_by(vectors * V::LANES) {
        let mut sums = [[V::zero(); 2]; TILE];
        // SAFETY: the caller's promise, and the vectors lie within a panel's width.
        unsafe {
            for (at, others) in panel.iter().enumerate() {
                for (row, sums) in rows.iter().zip(&mut sums) {
                    for (vector, sum) in sums[..vectors].iter_mut().enumerate() {
                        let gap = V::splat(*row.add(at)) - V::load(others.as_ptr().add(first + vector * V::LANES));
                        *sum = match metric {
                            Metric::Manhattan => *sum + gap.abs(),
                            Metric::Euclidean => gap.mul_add(gap, *sum),
                            Metric::Chebyshev => maximum(gap.abs(), *sum),
                        };
                    }
                }
            }
            for (totals, sums) in totals.iter_mut().zip(sums) {
                for (vector, &sum) in sums[..vectors].iter().enumerate() {
                    let total = totals.as_mut_ptr().add(first + vector * V::LANES);
                    (if metric == Metric::Chebyshev { maximum(sum, V::load(total)) } else { sum + V::load(total) })
                        .store(total);
                }
            }
        }
    }
}

/// Runs `Primitive::Distances`.
pub(crate) unsafe fn distances(metric: Metric, inputs: Buffers<'_>, y: &Buffer<'_>) {
    let (a, b, is_own) = (&inputs[0], inputs.optional(1).unwrap_or(&inputs[0]), inputs.optional(1).is_none());
    let (m, n, k) = (a.shape[1], b.shape[1], a.shape[2]);
    let (bands, panels, each) = (m.div_ceil(BAND), n.div_ceil(PANEL), y.numel() / a.shape[0]);
    parallel_for(a.shape[0] * bands * panels, 4 * GRAIN / (m.min(BAND) * PANEL * (k + 8)), |tasks| {
        with_real!(y.dtype, T => with_simd!(S => {
            type V = <T as Real>::Vec<S>;
            let (mut panel, mut totals) = ([[T::ZERO; PANEL]; DEPTH], [[T::ZERO; PANEL]; BAND]);
            for task in tasks.clone() {
                let (batch, top, left) = (task / panels / bands, task / panels % bands * BAND, task % panels * PANEL);
                let right = n.min(left + PANEL);
                let height = BAND.min((if is_own { right - 1 } else { m }).saturating_sub(top));
                if height == 0 {
                    continue;
                }
                let totals = &mut totals[..height.next_multiple_of(TILE)];
                totals.fill([T::ZERO; PANEL]);
                // SAFETY: the rows lie in the operands, and these pairs are this task's alone.
                unsafe {
                    for done in (0..k).step_by(DEPTH) {
                        let panel = &mut panel[..DEPTH.min(k - done)];
                        for (lane, j) in (left..right).enumerate() {
                            let row = b.ptr::<T>().add((batch * n + j) * k + done);
                            panel.iter_mut().enumerate().for_each(|(at, entry)| entry[lane] = *row.add(at));
                        }
                        for (group, totals) in totals.as_chunks_mut::<TILE>().0.iter_mut().enumerate() {
                            // The last tile repeats its last row.
                            let row = |own: usize| batch * m + top + (group * TILE + own).min(height - 1);
                            let rows = std::array::from_fn(|own| a.ptr::<T>().add(row(own) * k + done).cast_const());
                            with_metric!(metric => tile::<V>(metric, rows, panel, totals));
                        }
                    }
                    for (i, totals) in (top..top + height).zip(totals) {
                        for at in (0..PANEL).step_by(V::LANES).filter(|_| metric == Metric::Euclidean) {
                            V::load(totals.as_ptr().add(at)).sqrt().store(totals.as_mut_ptr().add(at));
                        }
                        let first = if is_own { left.max(i + 1) } else { left };
                        let target = y.ptr::<T>().add(batch * each + if is_own { pair(i, first, m) } else { i * n + first });
                        match right - first {
                            PANEL => target.cast::<[T; PANEL]>().write(*totals),
                            count => target.copy_from_nonoverlapping(totals[first - left..].as_ptr(), count),
                        }
                    }
                }
            }
        }))
    })
}

/// Adds to `N` vectors of a row's gradient the terms of some pairs, each given as a factor and the pair's distance.
/// The last vector has only `lanes` lanes.
///
/// # Safety
/// Those elements exist at `own` and `target`, and in a row of `others` for each pair.
#[inline(always)]
unsafe fn add_terms<V: Vector, const N: usize>(
    metric: Metric,
    pairs: &[[V::Elem; 2]],
    (own, target): (*const V::Elem, *mut V::Elem),
    (others, stride): (*const V::Elem, usize),
    lanes: usize,
) {
    let (mut sums, mut ours, one) = ([V::zero(); N], [V::zero(); N], V::of(1.0));
    let count = |vector: usize| if vector + 1 == N { lanes } else { V::LANES };
    // SAFETY: the caller's promise.
    unsafe {
        for (vector, ours) in ours.iter_mut().enumerate() {
            *ours = V::load_first(own.add(vector * V::LANES), count(vector));
        }
        for (j, &[factor, length]) in pairs.iter().enumerate() {
            for (vector, sum) in sums.iter_mut().enumerate() {
                let gap = ours[vector] - V::load_first(others.add(j * stride + vector * V::LANES), count(vector));
                // The sign of NaN is NaN.
                let sign = V::select(gap.abs().gt(V::zero()), copy_sign(one, gap), gap);
                let shortfall = gap.abs() - V::splat(length);
                let slope = match metric {
                    Metric::Manhattan => sign,
                    Metric::Euclidean => gap,
                    Metric::Chebyshev => sign * V::select(shortfall.lt(V::zero()), V::zero(), shortfall + one),
                };
                *sum = slope.mul_add(V::splat(factor), *sum);
            }
        }
        for (vector, sum) in sums.into_iter().enumerate() {
            let target = target.add(vector * V::LANES);
            (sum + V::load_first(target, count(vector))).store_first(target, count(vector));
        }
    }
}

/// Runs `Primitive::DistancesBackward`.
pub(crate) unsafe fn distances_backward(metric: Metric, inputs: Buffers<'_>, da: &Buffer<'_>) {
    let (dy, y, a) = (&inputs[0], &inputs[1], &inputs[2]);
    let (b, is_own) = (inputs.optional(3).unwrap_or(a), inputs.optional(3).is_none());
    let (m, n, k) = (a.shape[1], b.shape[1], a.shape[2]);
    parallel_for(a.shape[0] * m, 4 * GRAIN / (n * (k + 8) + k), |rows| {
        with_real!(da.dtype, T => with_simd!(S => {
            type V = <T as Real>::Vec<S>;
            let mut pairs = [[T::ZERO; 2]; DEPTH];
            for row in rows.clone() {
                let (batch, i) = (row / m, row % m);
                let place = |buffer: &Buffer<'_>, j: usize| match is_own {
                    true => batch * buffer.strides[0] + pair(i.min(j), i.max(j), m) * buffer.strides[1],
                    false => batch * buffer.strides[0] + i * buffer.strides[1] + j * buffer.strides[2],
                };
                let partners: [Range<usize>; 2] = if is_own { [0..i, i + 1..n] } else { [0..n, 0..0] };
                // SAFETY: the places lie in the operands, and this row is this task's alone.
                unsafe {
                    let (own, target) = (a.ptr::<T>().add(row * k).cast_const(), da.ptr::<T>().add(row * k));
                    target.write_bytes(0, k);
                    for range in partners {
                        for first in range.clone().step_by(DEPTH) {
                            let pairs = &mut pairs[..DEPTH.min(range.end - first)];
                            for (j, pair) in (first..).zip(pairs.iter_mut()) {
                                let (grad, length) = (*dy.ptr::<T>().add(place(dy, j)), *y.ptr::<T>().add(place(y, j)));
                                let scaled = if length == T::ZERO { T::ZERO } else { grad / length };
                                *pair = [if metric == Metric::Euclidean { scaled } else { grad }, length];
                            }
                            let mut at = 0;
                            while at < k {
                                let ours = (own.add(at), target.add(at));
                                let others = (b.ptr::<T>().add((batch * n + first) * k + at).cast_const(), k);
                                if k - at >= 4 * V::LANES {
                                    with_metric!(metric => add_terms::<V, 4>(metric, pairs, ours, others, V::LANES));
                                    at += 4 * V::LANES;
                                } else {
                                    with_metric!(metric => add_terms::<V, 1>(metric, pairs, ours, others, k - at));
                                    at += V::LANES;
                                }
                            }
                        }
                    }
                }
            }
        }))
    })
}
