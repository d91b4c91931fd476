//! The sums over alignments of connectionist temporal classification.

use crate::math::{exp, log, maximum};
use crate::memory::Workspace;
use crate::number::{for_vectors, with_real};
use crate::simd::{MAX_LANES, Real, Vector, with_simd};
use crate::strided::GRAIN;
use crate::threads::parallel_with;
use rushlight_base::primitive::IMPOSSIBLE;
use rushlight_base::{Buffer, Buffers, Result};
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// Runs `Primitive::CtcPaths`.
///
/// # Safety
/// The buffers are as that describes.
pub(crate) unsafe fn paths(backwards: bool, inputs: Buffers<'_>, y: &Buffer<'_>) -> Result<()> {
    let (time, batch, classes, width) = (inputs[0].shape[0], y.shape[1], inputs[0].shape[2], y.shape[2]);
    // Two more states on either side, and room for a whole last vector.
    let room = width + 4 + MAX_LANES;
    with_real!(y.dtype, T => {
        let never = T::of(IMPOSSIBLE);
        parallel_with(batch, GRAIN / (8 * (time + 1) * width), &|| Workspace::<T>::new(3 * room), &|scratch, sample| {
            // SAFETY: the buffers are contiguous.
            let (states, frames, labels) = unsafe {
                let length = |input: usize, most: usize| (*inputs[input].ptr::<i64>().add(sample)).clamp(0, most as i64);
                (from_raw_parts(inputs[1].ptr::<i64>().add(sample * width), width), length(2, time), length(3, width / 2))
            };
            let (frames, used) = (frames as usize, width.min(2 * labels as usize + 1));
            // SAFETY: this sample's rows are this task's alone, and one is in use at a time.
            let row = |frame: usize| unsafe { from_raw_parts_mut(y.ptr::<T>().add((frame * batch + sample) * width), width) };
            scratch.fill(never);
            let (before, rest) = scratch.split_at_mut(room);
            let (emissions, may_skip) = rest.split_at_mut(room);
            for (state, flag) in may_skip[..used].iter_mut().enumerate() {
                let other = if backwards { state + 2 } else { state.wrapping_sub(2) };
                *flag = if other < used && states[other] != states[state] { T::ONE } else { T::ZERO };
            }
            (0..=time).for_each(|frame| row(frame).fill(never));
            let first = row(if backwards { frames } else { 0 });
            first[if backwards { used.saturating_sub(2)..used } else { 0..1 }].fill(T::ZERO);
            before[2..2 + used].copy_from_slice(&first[..used]);
            with_simd!(S => for step in 0..frames {
                type V = <T as Real>::Vec<S>;
                let frame = if backwards { frames - 1 - step } else { step };
                // SAFETY: `x` is contiguous.
                let scores = unsafe { from_raw_parts(inputs[0].ptr::<T>().add((frame * batch + sample) * classes), classes) };
                for (emission, &state) in emissions.iter_mut().zip(&states[..used]) {
                    let score = scores.get(state as usize).copied().unwrap_or(never);
                    *emission = if score < never { never } else { score };
                }
                if backwards {
                    before[2..2 + used].iter_mut().zip(&*emissions).for_each(|(sum, &emission)| *sum += emission);
                }
                let (next, way) = (row(if backwards { frame } else { frame + 1 }), if backwards { 1 } else { -1 });
                for_vectors!(V, used, |at, count| {
                    // SAFETY: the scratch rows have room for whole vectors, two states to either side.
                    unsafe {
                        let (own, can_skip) = (before.as_ptr().add(2 + at), V::load(may_skip.as_ptr().add(at)).gt(V::zero()));
                        let skipping = V::select(can_skip, V::load(own.offset(2 * way)), V::splat(never));
                        let sum = log_sum(V::load(own), V::load(own.offset(way)), skipping);
                        let total = if backwards { sum } else { sum + V::load(emissions.as_ptr().add(at)) };
                        total.store_first(next.as_mut_ptr().add(at), count);
                    }
                });
                before[2..2 + used].copy_from_slice(&next[..used]);
            })
        })
    })
}

#[inline(always)]
fn log_sum<V: Vector>(a: V, b: V, c: V) -> V {
    let peak = maximum(maximum(a, b), c);
    log(exp(a - peak) + exp(b - peak) + exp(c - peak)) + peak
}
