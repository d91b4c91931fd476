//! Work that runs at the machine's limits, for benchmarks to compare kernels with.

use crate::simd::{Real, Vector, with_simd};
use crate::threads::{Shared, num_threads, parallel_for, parallel_tasks};
use std::hint::black_box;

/// Keeps every thread busy with float32 multiply-adds for about a millisecond, and returns their number.
pub fn multiply_adds() -> usize {
    const ROUNDS: usize = 1 << 16;
    const CHAINS: usize = 12;

    #[inline(always)]
    fn chains<V: Vector>() {
        let (mut sums, [factor, addend]) = (black_box([V::zero(); CHAINS]), black_box([V::of(0.5); 2]));
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = sum.mul_add(factor, addend);
            }
        }
        let mut total = V::zero();
        for sum in sums {
            total = total + sum;
        }
        black_box(total);
    }

    let tasks = 8 * num_threads();
    parallel_tasks(num_threads(), tasks, &|_, _| with_simd!(S => chains::<<f32 as Real>::Vec<S>>()));
    tasks * ROUNDS * CHAINS * with_simd!(S => <f32 as Real>::Vec::<S>::LANES)
}

/// Copies the first half of `memory` to the second, on all threads.
pub fn copy_half(memory: &mut [u8]) {
    let (start, half) = (Shared(memory.as_mut_ptr()), memory.len() / 2);
    parallel_for(half, 1 << 16, |range| {
        // SAFETY: the ranges are disjoint, in both halves.
        unsafe { start.at(range.start).copy_to_nonoverlapping(start.at(half + range.start), range.len()) }
    });
}
