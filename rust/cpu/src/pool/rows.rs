//! Pooling that leaves the last dimension alone, as it does the channels of channels-last images. Vectors lie along
//! that dimension, so nothing is transposed.

use super::reduce::{Lanes, Pooling, RUN};
use super::windows::{Span, Windows};
use crate::gemm::TASK_COST;
use crate::number::with_vectors;
use crate::simd::Vector;
use crate::threads::parallel_for;
use rushlight_base::Buffer;

/// The vectors that are pooled at once, so that none waits for its own last step.
const VECTORS: usize = 4;

/// Whether each window is one element wide, and there are enough of them in a row.
pub(super) fn applies(windows: &Windows) -> bool {
    let is_own = |(at, span): (usize, &Span)| span.first == at && span.count == 1 && span.weight == 1;
    windows.spans[2].len() >= 8 && windows.spans[2].iter().enumerate().all(is_own)
}

/// # Safety
/// The windows were made for these buffers of floats, and the method applies. The pooling is no gradient.
pub(super) unsafe fn pool(windows: &Windows, pooling: Pooling<'_>, x: &Buffer<'_>, y: &Buffer<'_>) {
    let ([depths, rows, width], plane) = (windows.outputs(), windows.inputs.iter().product::<usize>());
    let items = y.numel() / width;
    parallel_for(items, 2 * TASK_COST / (x.numel() / items + width), |items| {
        // SAFETY: the caller's promise, and each item writes its own row.
        with_vectors!(x.dtype, V => unsafe {
            let (mut line, mut row) = (items.start / rows, items.start % rows);
            for item in items.clone() {
                let spans = [windows.spans[0][line % depths], windows.spans[1][row]];
                let (from, to) = (x.ptr::<T>().add(line / depths * plane), y.ptr::<T>().add(item * width));
                let mut at = 0;
                while at + VECTORS * V::LANES <= width {
                    window::<V, VECTORS>(windows, spans, pooling, from.add(at), to.add(at), V::LANES);
                    at += VECTORS * V::LANES;
                }
                while at < width {
                    window::<V, 1>(windows, spans, pooling, from.add(at), to.add(at), width - at);
                    at += V::LANES;
                }
                (line, row) = if row + 1 == rows { (line + 1, 0) } else { (line, row + 1) };
            }
        })
    })
}

/// Pools `N` vectors of `count` elements each. `from` is their place in the plane's first row.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn window<V: Vector, const N: usize>(
    windows: &Windows,
    [depth, row]: [Span; 2],
    pooling: Pooling<'_>,
    from: *const V::Elem,
    to: *mut V::Elem,
    count: usize,
) {
    let ([_, height, width], [dz, dy, _]) = (windows.inputs, windows.dilation);
    let start = |z: usize, y: usize| from.wrapping_add(((depth.first + z * dz) * height + row.first + y * dy) * width);
    let mut results = [V::lowest(); N];
    // SAFETY: the spans lie inside the input, and the caller promises those elements.
    unsafe {
        if let Pooling::Mean { divisor } = pooling {
            results = [V::zero(); N];
            for z in 0..depth.count {
                for first in (0..row.count).step_by(RUN) {
                    let mut sums = [V::zero(); N];
                    for y in first..row.count.min(first + RUN) {
                        for vector in 0..N {
                            sums[vector] = sums[vector] + V::load_first(start(z, y).add(vector * V::LANES), count);
                        }
                    }
                    for vector in 0..N {
                        results[vector] = results[vector] + sums[vector];
                    }
                }
            }
            for result in &mut results {
                *result = result.divided(divisor.unwrap_or((depth.weight * row.weight).max(1) as i64));
            }
        } else {
            for z in 0..depth.count {
                for y in 0..row.count {
                    for vector in 0..N {
                        let value = V::load_first(start(z, y).add(vector * V::LANES), count);
                        results[vector] = V::challenge((results[vector], value), (value, value)).0;
                    }
                }
            }
        }
        for vector in 0..N {
            results[vector].store_first(to.add(vector * V::LANES), count);
        }
    }
}
