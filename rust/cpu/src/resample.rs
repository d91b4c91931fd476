//! Weighted sums of a few entries along one dimension, which is what resizing an image comes to.

use crate::number::{for_vectors, with_real};
use crate::simd::{Real, Vector, with_simd};
use crate::strided::GRAIN;
use crate::threads::{Shared, parallel_for};
use rushlight_base::{Buffer, Buffers};

/// How many lines go through the table together when they are the innermost dimension.
const LINES: usize = 8;

/// Runs `Primitive::Resample`.
pub(crate) unsafe fn resample(inputs: Buffers<'_>, y: &Buffer<'_>) {
    // SAFETY: the caller promises the primitive's description.
    with_real!(y.dtype, T => unsafe { run::<T>(inputs, y) })
}

unsafe fn run<T: Real>(inputs: Buffers<'_>, y: &Buffer<'_>) {
    let (&[outer, m, inner], n) = (y.shape, inputs[0].shape[1]) else { unreachable!("it has three dimensions") };
    let (x, y, count) = (Shared(inputs[0].ptr::<T>()), Shared(y.ptr::<T>()), inputs[2].numel());
    // SAFETY: the tables are contiguous, and nobody else has them.
    let (starts, taps, weights) = unsafe {
        use std::slice::from_raw_parts;
        let [starts, taps] = [1, 2].map(|input| from_raw_parts(inputs[input].ptr::<usize>(), inputs[input].numel()));
        (starts, taps, from_raw_parts(inputs[3].ptr::<T>(), count))
    };
    let terms = |output: usize| {
        let range = starts[output]..starts[output + 1];
        taps[range.clone()].iter().zip(&weights[range])
    };
    if inner == 1 {
        return parallel_for(outer.div_ceil(LINES), GRAIN / (2 * LINES * (count + m)), |groups| {
            for first in groups.map(|group| group * LINES) {
                // The last group repeats its last line.
                let lines: [usize; LINES] = std::array::from_fn(|line| (first + line).min(outer - 1));
                let (from, to) = (lines.map(|line| x.at(line * n)), lines.map(|line| y.at(line * m)));
                for output in 0..m {
                    let mut sums = [T::ZERO; LINES];
                    // SAFETY: the taps are below `n`, and these lines are this task's alone.
                    unsafe {
                        for (&tap, &weight) in terms(output) {
                            sums.iter_mut().zip(from).for_each(|(sum, line)| *sum += weight * *line.add(tap));
                        }
                        sums.into_iter().zip(to).for_each(|(sum, line)| *line.add(output) = sum);
                    }
                }
            }
        });
    }
    parallel_for(outer * m, GRAIN / (inner * (count / m + 1)), |rows| {
        with_simd!(S => {
            let (mut plane, mut output) = (rows.start / m, rows.start % m);
            for row in rows.clone() {
                let (from, to, terms) = (x.at(plane * n * inner), y.at(row * inner), terms(output));
                for_vectors!(T::Vec<S>, inner, |at, lanes| {
                    let mut sum = T::Vec::<S>::zero();
                    for (&tap, &weight) in terms.clone() {
                        // SAFETY: the taps are below `n`.
                        let entry = unsafe { T::Vec::<S>::load_first(from.add(tap * inner + at), lanes) };
                        sum = entry.mul_add(Vector::splat(weight), sum);
                    }
                    // SAFETY: this row is this task's alone.
                    unsafe { sum.store_first(to.add(at), lanes) };
                });
                (plane, output) = if output + 1 == m { (plane + 1, 0) } else { (plane, output + 1) };
            }
        })
    });
}
