//! Accurate sums of vectors, for kernels that make their terms on the fly.

use crate::number::{for_vectors, inlined};
use crate::simd::{Real, Vector};

/// About how many vectors are added in their own precision before the sum moves to float64.
const BLOCK: usize = 64;

/// `N` sums over `rows` rows of `len` terms. `terms(row, position, count)` may put anything in the lanes past `count`.
#[inline(always)]
pub(crate) fn sum_rows<V: Vector, const N: usize>(
    rows: usize,
    len: usize,
    mut terms: impl FnMut(usize, usize, usize) -> [V; N],
) -> [f64; N] {
    let (mut totals, mut sums, mut added) = ([0.0; N], [[V::zero(); 2]; N], 0);
    for row in 0..rows {
        let mut first = 0;
        while first < len {
            if added >= BLOCK * V::LANES {
                flush(&mut totals, &sums);
                (sums, added) = ([[V::zero(); 2]; N], 0);
            }
            let block = (len - first).min(BLOCK * V::LANES);
            for_vectors!(V, block, |at, count| {
                let mut values = terms(row, first + at, count);
                for i in 0..N {
                    if count < V::LANES {
                        values[i] = V::select(V::first(count), values[i], V::zero());
                    }
                    // Taking turns hides an addition's latency without unrolling the loop.
                    sums[i] = [sums[i][1], sums[i][0] + values[i]];
                }
            });
            (first, added) = (first + block, added + block);
        }
    }
    flush(&mut totals, &sums);
    totals
}

#[inline(always)]
fn flush<V: Vector, const N: usize>(totals: &mut [f64; N], sums: &[[V; 2]; N]) {
    for i in 0..N {
        totals[i] += (sums[i][0] + sums[i][1]).sum().to_f64();
    }
}

/// The most that [`rows_at_once`] answers.
pub(crate) const ROWS: usize = 32;

/// How many rows of `len` a kernel takes through each of its passes together. One short row's passes would wait for
/// each other's sums, while different rows overlap.
pub(crate) fn rows_at_once(len: usize) -> usize {
    (2048 / len).clamp(1, ROWS)
}

/// The most columns that [`sum_columns`] takes.
pub(crate) const COLUMNS: usize = 256;

/// `N` sums down each of `len` columns, with `terms` as for [`sum_rows`].
#[inline(always)]
pub(crate) fn sum_columns<V: Vector, const N: usize>(
    rows: usize,
    len: usize,
    mut terms: impl FnMut(usize, usize, usize) -> [V; N],
) -> [[f64; COLUMNS]; N] {
    // Few enough rows at a time that the processor can prefetch them all.
    const BAND: usize = 16;
    assert!(len <= COLUMNS);
    let (mut totals, mut band) = ([[0.0; COLUMNS]; N], [[V::Elem::ZERO; COLUMNS]; N]);
    for first in (0..rows).step_by(BAND) {
        for_vectors!(V, len, |at, count| {
            let mut sums = [V::zero(); N];
            for row in first..rows.min(first + BAND) {
                let values = terms(row, at, count);
                for i in 0..N {
                    sums[i] = sums[i] + values[i];
                }
            }
            for i in 0..N {
                // SAFETY: `COLUMNS` is a multiple of every vector's length.
                unsafe { sums[i].store(band[i].as_mut_ptr().add(at)) };
            }
        });
        for i in 0..N {
            for col in 0..len {
                totals[i][col] += band[i][col].to_f64();
            }
        }
    }
    totals
}

/// Merges `len` elements, in an order that only their number decides.
///
/// # Safety
/// They are readable.
#[inline(always)]
pub(crate) unsafe fn fold_row<V: Vector>(
    x: *const V::Elem,
    len: usize,
    identity: V,
    merge: impl Fn(V, V) -> V + Copy,
) -> V::Elem {
    // SAFETY: the caller's promise.
    unsafe { fold_terms(x, len, identity, inlined!(|x| x), merge) }
}

/// [`fold_row`] of a function of each element.
///
/// # Safety
/// The elements are readable.
#[inline(always)]
pub(crate) unsafe fn fold_terms<V: Vector>(
    x: *const V::Elem,
    len: usize,
    identity: V,
    term: impl Fn(V) -> V,
    merge: impl Fn(V, V) -> V + Copy,
) -> V::Elem {
    let (mut parts, whole) = ([identity; 4], len - len % (4 * V::LANES));
    // SAFETY: the counts keep every access within the row.
    unsafe {
        for at in (0..whole).step_by(4 * V::LANES) {
            for (i, part) in parts.iter_mut().enumerate() {
                *part = merge(*part, term(V::load(x.add(at + i * V::LANES))));
            }
        }
        let mut all = merge(merge(parts[0], parts[1]), merge(parts[2], parts[3]));
        for_vectors!(V, len - whole, |at, count| {
            all = merge(all, V::select(V::first(count), term(V::load_first(x.add(whole + at), count)), identity));
        });
        all.reduce(merge)
    }
}
