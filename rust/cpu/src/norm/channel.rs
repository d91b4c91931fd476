//! Batch and group norm, and the statistics of any `[n, c, l]`.
//!
//! Every pass is one of two kernels: [`sums`] or [`affine`]. Tasks take groups of channels, so that the backward
//! pass's second reading comes from the cache. Only a shape with few groups is split further.

use super::moments;
use crate::memory::Workspace;
use crate::number::{self, for_vectors, inlined, with_float_vectors, working};
use crate::simd::{Real, Stored, Vector};
use crate::strided::GRAIN;
use crate::sums::{COLUMNS, sum_columns, sum_rows};
use crate::threads::{Shared, parallel_for};
use rushlight_base::{Buffer, Buffers, Result, Scalar};
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// Below this length, vectors run across a group's channels rather than along one.
const SHORT: usize = 8;
/// With fewer groups than this, there would be too few tasks.
const FEW_GROUPS: usize = 16;

/// Something for each channel of a group.
type PerChannel<T> = SmallVec<[T; 32]>;

/// A box in `[n, c, l]`.
struct Region {
    samples: Range<usize>,
    channels: Range<usize>,
    span: Range<usize>,
}

/// A division of `[n, c, l]` into regions, by the shape alone.
struct Plan {
    shape: [usize; 3],
    /// A region's extent in each dimension, and how many there are.
    extent: [usize; 3],
    counts: [usize; 3],
}

impl Plan {
    /// Where it can, it keeps each run of `together` channels in one group.
    fn new(shape: &[usize], together: usize) -> Plan {
        let (n, c, l) = (shape[0], shape[1], shape[2]);
        let group =
            if l < SHORT { COLUMNS / l } else { 512usize.div_ceil(l).min(32).next_multiple_of(together) }.min(c);
        let groups = c.div_ceil(group);
        // A region also pays for each of its channels, which shows when they are many and short.
        let least = if l < SHORT { 4 * GRAIN } else { GRAIN };
        let parts = if groups < FEW_GROUPS { (n * group * l / least).clamp(1, 64 / groups) } else { 1 };
        let span = if l < SHORT { l } else { l.div_ceil(parts.div_ceil(n)) };
        let extent = [n.div_ceil(parts), group, span];
        Plan { shape: [n, c, l], extent, counts: [0, 1, 2].map(|dim| shape[dim].div_ceil(extent[dim])) }
    }

    /// How many regions a group of channels has.
    fn parts(&self) -> usize {
        self.counts[0] * self.counts[2]
    }

    /// Calls `visit(part, region)` on all threads.
    fn for_regions(&self, visit: &(dyn Fn(usize, &Region) + Sync)) {
        let [_, groups, spans] = self.counts;
        let cut =
            |dim: usize, index: usize| index * self.extent[dim]..self.shape[dim].min((index + 1) * self.extent[dim]);
        parallel_for(self.parts() * groups, GRAIN.div_ceil(self.extent.iter().product()), |tasks| {
            for task in tasks {
                let (batch, group, span) = (task / spans / groups, task / spans % groups, task % spans);
                visit(
                    batch * spans + span,
                    &Region { samples: cut(0, batch), channels: cut(1, group), span: cut(2, span) },
                );
            }
        });
    }

    /// Each channel's totals of `measure`.
    fn totals(&self, measure: &(dyn Fn(&Region) -> PerChannel<[f64; 2]> + Sync)) -> Result<Workspace<[f64; 2]>> {
        let c = self.shape[1];
        let mut totals = Workspace::<[f64; 2]>::new(self.parts() * c)?;
        let partial = Shared(totals.ptr());
        self.for_regions(&|part, region| {
            let sums = measure(region);
            // SAFETY: each part has a row of `c`, and each region its channels in it.
            unsafe { partial.at(part * c + region.channels.start).copy_from(sums.as_ptr(), sums.len()) };
        });
        let (first, others) = totals.split_at_mut(c);
        for part in others.chunks(c) {
            first.as_flattened_mut().iter_mut().zip(part.as_flattened()).for_each(|(total, sum)| *total += sum);
        }
        Ok(totals)
    }

    /// The offset of a region's first element, and that between its samples.
    #[inline(always)]
    fn locate(&self, region: &Region) -> (usize, usize) {
        let [_, c, l] = self.shape;
        ((region.samples.start * c + region.channels.start) * l + region.span.start, c * l)
    }
}

/// Each channel's number, once for each of its `l` columns.
#[inline(always)]
fn spread<T: Real>(channels: usize, l: usize, value: impl Fn(usize) -> f64) -> [T; COLUMNS] {
    let mut columns = [T::ZERO; COLUMNS];
    for (channel, own) in columns.chunks_exact_mut(l).take(channels).enumerate() {
        own.fill(T::of(value(channel)));
    }
    columns
}

/// For each channel, `Σ a` and `Σ a * (x - shift)`, where `a` is `dy`, or else `x - shift`.
unsafe fn sums(
    plan: &Plan,
    region: &Region,
    x: &Buffer<'_>,
    dy: Option<&Buffer<'_>>,
    shifts: &[f64],
) -> PerChannel<[f64; 2]> {
    #[inline(always)]
    unsafe fn run<V: Vector, T: Stored<Wide = V::Elem>>(
        plan: &Plan,
        region: &Region,
        x: *const T,
        dy: Option<*mut T>,
        shifts: &[f64],
        out: &mut [[f64; 2]],
    ) {
        let ((start, pitch), l, rows) = (plan.locate(region), plan.shape[2], region.samples.len());
        // SAFETY: the counts keep every access within the region.
        let terms = inlined!(|at: usize, count, shift: V| unsafe {
            let deviation = T::load_first::<V>(x.add(start + at), count) - shift;
            let factor = if let Some(dy) = dy { T::load_first::<V>(dy.add(start + at), count) } else { deviation };
            [factor, factor * deviation]
        });
        if l < SHORT {
            let shifts = spread::<V::Elem>(out.len(), l, |channel| shifts[channel]);
            let columns = sum_columns(
                rows,
                out.len() * l,
                inlined!(|row, at, count| {
                    // SAFETY: `COLUMNS` is a multiple of every vector's length.
                    terms(row * pitch + at, count, unsafe { V::load(shifts.as_ptr().add(at)) })
                }),
            );
            for (channel, out) in out.iter_mut().enumerate() {
                *out = [0, 1].map(|which| columns[which][channel * l..][..l].iter().sum());
            }
        } else {
            for (channel, out) in out.iter_mut().enumerate() {
                let shift = V::of(shifts[channel]);
                *out = sum_rows(
                    rows,
                    region.span.len(),
                    inlined!(|row, at, count| terms(row * pitch + channel * l + at, count, shift)),
                );
            }
        }
    }
    let mut out: PerChannel<_> = smallvec![[0.0; 2]; region.channels.len()];
    // SAFETY: the region lies in the buffers.
    with_float_vectors!(x.dtype, T, V => unsafe { run::<V, T>(plan, region, x.ptr(), dy.map(Buffer::ptr), shifts, &mut out) });
    out
}

/// `out = (x - shift) * slope + dy * gain + offset`, with each channel's `[shift, slope, gain, offset]`.
unsafe fn affine(
    plan: &Plan,
    region: &Region,
    x: &Buffer<'_>,
    dy: Option<&Buffer<'_>>,
    out: &Buffer<'_>,
    lines: &[[f64; 4]],
) {
    #[inline(always)]
    unsafe fn run<V: Vector, T: Stored<Wide = V::Elem>>(
        plan: &Plan,
        region: &Region,
        x: *const T,
        dy: Option<*mut T>,
        out: *mut T,
        lines: &[[f64; 4]],
    ) {
        let ((start, pitch), l) = (plan.locate(region), plan.shape[2]);
        // SAFETY: the counts keep every access within the region, and `COLUMNS` is a multiple of every vector's length.
        unsafe {
            let apply = inlined!(|at: usize, count, [shift, slope, gain, mut offset]: [V; 4]| {
                if let Some(dy) = dy {
                    offset = T::load_first::<V>(dy.add(at), count).mul_add(gain, offset);
                }
                let value = (T::load_first::<V>(x.add(at), count) - shift).mul_add(slope, offset);
                T::store_first(value, out.add(at), count);
            });
            let rows = (0..region.samples.len()).map(|row| start + row * pitch);
            if l < SHORT {
                let columns =
                    [0, 1, 2, 3].map(|which| spread::<V::Elem>(lines.len(), l, |channel| lines[channel][which]));
                for row in rows {
                    for_vectors!(V, lines.len() * l, |at, count| {
                        let load = inlined!(|which: usize| V::load(columns[which].as_ptr().add(at)));
                        apply(row + at, count, [load(0), load(1), load(2), load(3)]);
                    });
                }
            } else {
                for row in rows {
                    for (channel, line) in lines.iter().enumerate() {
                        let line = [V::of(line[0]), V::of(line[1]), V::of(line[2]), V::of(line[3])];
                        for_vectors!(V, region.span.len(), |at, count| { apply(row + channel * l + at, count, line) });
                    }
                }
            }
        }
    }
    // SAFETY: the region lies in the buffers.
    with_float_vectors!(x.dtype, T, V => unsafe { run::<V, T>(plan, region, x.ptr(), dy.map(Buffer::ptr), out.ptr(), lines) })
}

/// A channel's number, or `absent`.
#[inline]
unsafe fn get(buffer: Option<&Buffer<'_>>, channel: usize, absent: f64) -> f64 {
    let Some(buffer) = buffer else { return absent };
    // SAFETY: the buffer has a float for each channel.
    number::with_real!(buffer.dtype, T => unsafe { *buffer.ptr::<T>().add(channel) }.to_f64())
}

#[inline]
unsafe fn set(buffer: Option<&Buffer<'_>>, channel: usize, value: f64) {
    if let Some(buffer) = buffer {
        // SAFETY: the buffer has a float for each channel.
        number::with_real!(buffer.dtype, T => unsafe { *buffer.ptr::<T>().add(channel) = T::of(value) })
    }
}

pub(crate) unsafe fn channel_stats(x: &Buffer<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (plan, c, count) = (Plan::new(x.shape, 1), x.shape[1], x.shape[0] * x.shape[2]);
    // SAFETY: the regions lie in `x`, and the outputs have a number for each channel.
    unsafe {
        let mut shifts = Workspace::filled(c, 0.0)?;
        let mut totals = plan.totals(&|region| sums(&plan, region, x, None, &shifts[region.channels.clone()]))?;
        // One pass is enough unless the mean is large beside the spread. Such channels are read again, centred.
        for (shift, totals) in shifts.iter_mut().zip(&*totals) {
            let (mean, variance) = moments(0.0, *totals, count);
            if !(variance.is_finite() && mean * mean <= 4.0 * variance) {
                *shift = number::rounded(Scalar::Float(mean), working(x.dtype)).to_f64();
            }
        }
        let needed = |channels: Range<usize>| shifts[channels].iter().any(|&shift| shift != 0.0);
        if needed(0..c) {
            let centred = plan.totals(&|region| match needed(region.channels.clone()) {
                true => sums(&plan, region, x, None, &shifts[region.channels.clone()]),
                false => smallvec![[0.0; 2]; region.channels.len()],
            })?;
            (0..c).filter(|&channel| shifts[channel] != 0.0).for_each(|channel| totals[channel] = centred[channel]);
        }
        for channel in 0..c {
            let (mean, variance) = moments(shifts[channel], totals[channel], count);
            set(outputs.optional(0), channel, mean);
            set(outputs.optional(1), channel, variance);
        }
    }
    Ok(())
}

pub(crate) unsafe fn channel_norm(eps: f64, inputs: Buffers<'_>, y: &Buffer<'_>) {
    let plan = Plan::new(y.shape, 1);
    // SAFETY: the regions lie in the buffers, which have a number for each channel.
    plan.for_regions(&|_, region| unsafe {
        let line = |channel| {
            let [mean, variance, weight, bias] =
                [(1, 0.0), (2, 1.0), (3, 1.0), (4, 0.0)].map(|(i, absent)| get(inputs.optional(i), channel, absent));
            [mean, weight / (variance + eps).sqrt(), 0.0, bias]
        };
        affine(&plan, region, &inputs[0], None, y, &region.channels.clone().map(line).collect::<PerChannel<_>>());
    });
}

pub(crate) unsafe fn channel_norm_backward(
    eps: f64,
    own_stats: Option<usize>,
    inputs: Buffers<'_>,
    outputs: Buffers<'_>,
) -> Result<()> {
    let (dy, x, sharing) = (&inputs[0], &inputs[1], own_stats.unwrap_or(1));
    let (plan, count) = (Plan::new(x.shape, sharing), (x.shape[0] * x.shape[2] * sharing) as f64);
    let summed = own_stats.is_some() || outputs.optional(1).is_some() || outputs.optional(2).is_some();
    // SAFETY: the regions lie in the buffers, which have a number for each channel.
    unsafe {
        let (mean, weight) = (|at| get(inputs.optional(2), at, 0.0), |at| get(inputs.optional(4), at, 1.0));
        let measure = |region: &Region| match summed {
            true => sums(&plan, region, x, Some(dy), &region.channels.clone().map(mean).collect::<PerChannel<_>>()),
            false => smallvec![[0.0; 2]; region.channels.len()],
        };
        let is_self_contained = plan.parts() == 1 && plan.extent[1].is_multiple_of(sharing);
        let merged = if is_self_contained { None } else { Some(plan.totals(&measure)?) };
        plan.for_regions(&|part, region| {
            let measured = if merged.is_none() { measure(region) } else { PerChannel::new() };
            let totals =
                |at: usize| merged.as_ref().map_or_else(|| measured[at - region.channels.start], |all| all[at]);
            // The channels that share statistics, and the sum of their weighted totals.
            let (mut run, mut shared) = (0..0, [0.0; 2]);
            let line = |channel| {
                let (scale, [sum, dot]) = (1.0 / (get(inputs.optional(3), channel, 1.0) + eps).sqrt(), totals(channel));
                if part == 0 {
                    set(outputs.optional(1), channel, dot * scale);
                    set(outputs.optional(2), channel, sum);
                }
                if own_stats.is_none() {
                    return [0.0, scale * weight(channel), 0.0, 0.0];
                }
                if !run.contains(&channel) {
                    let first = if sharing == 1 { channel } else { channel - channel % sharing };
                    run = first..first + sharing;
                    shared = [0, 1].map(|which| run.clone().map(|at| weight(at) * totals(at)[which]).sum());
                }
                let pull = -scale / count;
                [mean(channel), pull * scale * scale * shared[1], scale * weight(channel), pull * shared[0]]
            };
            let lines: PerChannel<_> = region.channels.clone().map(line).collect();
            if let Some(dx) = outputs.optional(0) {
                // With fixed statistics, the gradient is only scaled, and `x` plays no part.
                let (scaled, added) = if own_stats.is_some() { (x, Some(dy)) } else { (dy, None) };
                affine(&plan, region, scaled, added, dx, &lines);
            }
        });
    }
    Ok(())
}
