//! Optimizer steps: one pass over all parameters, each element read and written once.

use crate::math::maximum;
use crate::number::{for_vectors, inlined, with_vectors};
use crate::simd::Vector;
use crate::strided::GRAIN;
use crate::threads::parallel_for;
use rushlight_base::primitive::{Rule, Update};
use rushlight_base::{Buffer, Buffers};
use std::ops::Range;

/// A parameter is cut at multiples of this many elements.
const UNIT: usize = 2048;

/// # Safety
/// The buffers are as [`Update`] describes.
pub(crate) unsafe fn update(updates: &[Update], inputs: Buffers<'_>, outputs: Buffers<'_>) {
    let slices = |members: Range<usize>| members.map(|i| inputs[i].numel()).sum::<usize>() / (GRAIN / 2);
    let run = |members: Range<usize>| {
        let slices = slices(members.clone());
        // A thread takes the same part of every parameter, as it does in the GEMMs that make and use them. They
        // then stay in its cache.
        parallel_for(slices, 1, |range| {
            for i in members.clone() {
                // Each parameter rounds its bounds differently, which deals out the small ones.
                let (len, rounding) =
                    (inputs[i].numel(), i.reverse_bits() as u128 * slices as u128 / (1 << usize::BITS));
                let bound = |slice: usize| {
                    let units = (slice as u128 * len.div_ceil(UNIT) as u128 + rounding) / slices.max(1) as u128;
                    len.min(units as usize * UNIT)
                };
                let own = if range.len() == slices { 0..len } else { bound(range.start)..bound(range.end) };
                if !own.is_empty() {
                    let state = [0, 1, 2, 3].map(|slot| outputs.optional(4 * i + slot));
                    // SAFETY: the caller's promise, and no other task has these elements.
                    with_vectors!(inputs[i].dtype, V => unsafe { step::<V>(&updates[i], &inputs[i], state, own) });
                }
            }
        })
    };
    if slices(0..updates.len()) > 1 && share_memory(outputs, updates.len()) {
        (0..updates.len()).for_each(|i| run(i..i + 1));
    } else {
        run(0..updates.len());
    }
}

fn share_memory(outputs: Buffers<'_>, count: usize) -> bool {
    let bytes = |parameter: &Buffer<'_>| (parameter.address as usize, parameter.numel() * parameter.dtype.size());
    let mut spans: Vec<_> = (0..count).map(|i| bytes(&outputs[4 * i])).filter(|span| span.1 > 0).collect();
    spans.sort_unstable();
    spans.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0)
}

/// `old * keep + (1 - keep) * new²`.
#[inline(always)]
fn mean_square<V: Vector>(old: V, keep: f64, new: V) -> V {
    (new * V::of(1.0 - keep)).mul_add(new, old * V::of(keep))
}

/// `old + (1 - keep) * (new - old)`.
#[inline(always)]
fn mean<V: Vector>(old: V, keep: f64, new: V) -> V {
    (new - old).mul_add(V::of(1.0 - keep), old)
}

#[inline(always)]
unsafe fn step<V: Vector>(
    update: &Update,
    gradient: &Buffer<'_>,
    outputs: [Option<&Buffer<'_>>; 4],
    range: Range<usize>,
) {
    let [_, has_first, has_second, has_third] = outputs.map(|buffer| buffer.is_some());
    let arrays = Arrays::<V> {
        update: *update,
        gradient: gradient.ptr::<V::Elem>().wrapping_add(range.start),
        outputs: outputs.map(|buffer| buffer.map(|buffer| buffer.ptr::<V::Elem>().wrapping_add(range.start))),
        len: range.len(),
    };
    // SAFETY: the range lies in the buffers.
    unsafe {
        match update.rule {
            Rule::Sgd { lr, momentum, dampening, nesterov, first } => arrays.descend(
                lr,
                inlined!(|g: V, [velocity]: &mut [V; 1]| {
                    *velocity = if first || !has_first {
                        g
                    } else {
                        g.mul_add(V::of(1.0 - dampening), *velocity * V::of(momentum))
                    };
                    if nesterov && has_first { velocity.mul_add(V::of(momentum), g) } else { *velocity }
                }),
            ),
            Rule::Adam { beta1, beta2, eps, m_rate, g_rate, root_scale, adaptive } => arrays.descend(
                1.0,
                inlined!(|g: V, [m, v, v_max]: &mut [V; 3]| {
                    (*m, *v) = (mean(*m, beta1, g), mean_square(*v, beta2, g));
                    *v_max = if has_third { maximum(*v_max, *v) } else { *v };
                    let push =
                        if g_rate == 0.0 { *m * V::of(m_rate) } else { g.mul_add(V::of(g_rate), *m * V::of(m_rate)) };
                    if adaptive { push / v_max.sqrt().mul_add(V::of(root_scale), V::of(eps)) } else { push }
                }),
            ),
            Rule::Adamax { beta1, beta2, eps, rate } => arrays.descend(
                rate,
                inlined!(|g: V, [m, u]: &mut [V; 2]| {
                    (*m, *u) = (mean(*m, beta1, g), maximum(*u * V::of(beta2), g.abs() + V::of(eps)));
                    *m / *u
                }),
            ),
            Rule::Adadelta { lr, rho, eps } => arrays.descend(
                lr,
                inlined!(|g: V, [v, u]: &mut [V; 2]| {
                    *v = mean_square(*v, rho, g);
                    let delta = ((*u + V::of(eps)) / (*v + V::of(eps))).sqrt() * g;
                    *u = mean_square(*u, rho, delta);
                    delta
                }),
            ),
            Rule::Adagrad { rate, eps } => arrays.descend(
                rate,
                inlined!(|g: V, [sum]: &mut [V; 1]| {
                    *sum = g.mul_add(g, *sum);
                    g / (sum.sqrt() + V::of(eps))
                }),
            ),
            Rule::RmsProp { lr, alpha, eps, momentum } => arrays.descend(
                lr,
                inlined!(|g: V, [v, velocity, average]: &mut [V; 3]| {
                    (*v, *average) = (mean_square(*v, alpha, g), mean(*average, alpha, g));
                    let spread = if has_third { average.mul_add(-*average, *v) } else { *v };
                    let delta = g / (spread.sqrt() + V::of(eps));
                    *velocity = if has_second { *velocity * V::of(momentum) + delta } else { delta };
                    *velocity
                }),
            ),
        }
    }
}

/// A run of one parameter, its gradient and its state.
struct Arrays<V: Vector> {
    update: Update,
    gradient: *const V::Elem,
    outputs: [Option<*mut V::Elem>; 4],
    len: usize,
}

impl<V: Vector> Arrays<V> {
    /// Moves the parameter against `rate * direction(g, state)`. Absent state reads as zero, and is not stored.
    #[inline(always)]
    unsafe fn descend<const N: usize>(self, rate: f64, direction: impl Fn(V, &mut [V; N]) -> V) {
        let Update { maximize, weight_decay, shrink, .. } = self.update;
        let (flip, parameter) =
            (V::of(if maximize { -0.0 } else { 0.0 }), self.outputs[0].expect("an update has a parameter"));
        // SAFETY: the counts keep every access within the run.
        unsafe {
            for_vectors!(V, self.len, |at, count| {
                let (p, mut g) =
                    (V::load_first(parameter.add(at), count), V::load_first(self.gradient.add(at), count) ^ flip);
                if weight_decay != 0.0 {
                    g = p.mul_add(V::of(weight_decay), g);
                }
                let mut state = [V::zero(); N];
                for (value, array) in state.iter_mut().zip(&self.outputs[1..]) {
                    if let Some(array) = array {
                        *value = V::load_first(array.add(at), count);
                    }
                }
                direction(g, &mut state).mul_add(V::of(-rate), p * V::of(shrink)).store_first(parameter.add(at), count);
                for (value, array) in state.iter().zip(&self.outputs[1..]) {
                    if let Some(array) = array {
                        value.store_first(array.add(at), count);
                    }
                }
            });
        }
    }
}
