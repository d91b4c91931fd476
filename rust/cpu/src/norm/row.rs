//! Layer norm and RMS norm. A row is read several times, but from the cache.

use super::moments;
use crate::memory::Workspace;
use crate::number::{for_vectors, inlined, with_float_vectors, working};
use crate::reduce::reduce;
use crate::simd::{Real, Stored, Vector};
use crate::strided::GRAIN;
use crate::sums::{ROWS, rows_at_once, sum_rows};
use crate::threads::{Shared, parallel_for};
use rushlight_base::primitive::Combine;
use rushlight_base::{Buffer, Buffers, Result};
use std::ops::Range;

pub(crate) unsafe fn row_norm(eps: f64, centered: bool, inputs: Buffers<'_>, outputs: Buffers<'_>) {
    let x = &inputs[0];
    parallel_for(x.shape[0], (GRAIN / 2).div_ceil(x.shape[1].max(64)), |rows| {
        // SAFETY: the caller's promise, and the rows belong to this task.
        with_float_vectors!(x.dtype, T, V => unsafe { forward::<V, T>(eps, centered, inputs, outputs, rows) })
    });
}

#[inline(always)]
unsafe fn forward<V: Vector, T: Stored<Wide = V::Elem>>(
    eps: f64,
    centered: bool,
    inputs: Buffers<'_>,
    outputs: Buffers<'_>,
    rows: Range<usize>,
) {
    let (n, [weight, bias]) = (inputs[0].shape[1], [1, 2].map(|i| inputs.optional(i).map(Buffer::ptr::<V::Elem>)));
    let ([x, y], [means, scales]) =
        ([inputs[0].ptr::<T>(), outputs[0].ptr()], [1, 2].map(|i| outputs[i].ptr::<V::Elem>()));
    let (batch, mut sums) = (rows_at_once(n), [[0.0; 2]; ROWS]);
    for rows in rows.clone().step_by(batch).map(|first| first..rows.end.min(first + batch)) {
        // SAFETY: the counts keep every access within the rows.
        unsafe {
            for row in rows.clone() {
                let [sum] = sum_rows(
                    centered.into(),
                    n,
                    inlined!(|_, at, count| [T::load_first::<V>(x.add(row * n + at), count)]),
                );
                *means.add(row) = Real::of(sum / n as f64);
            }
            for (row, sums) in rows.clone().zip(&mut sums) {
                let (x, shift) = (x.add(row * n), V::splat(*means.add(row)));
                *sums = sum_rows(
                    1,
                    n,
                    inlined!(|_, at, count| {
                        let deviation = T::load_first::<V>(x.add(at), count) - shift;
                        [deviation, deviation * deviation]
                    }),
                );
            }
            for (row, &[sum, squares]) in rows.clone().zip(&sums) {
                let (mean, variance) =
                    moments((*means.add(row)).to_f64(), [if centered { sum } else { 0.0 }, squares], n);
                (*means.add(row), *scales.add(row)) = (Real::of(mean), Real::of(1.0 / (variance + eps).sqrt()));
            }
            for row in rows {
                let (x, y, mean, scale) = (x.add(row * n), y.add(row * n), *means.add(row), *scales.add(row));
                for_vectors!(V, n, |at, count| {
                    let mut value = (T::load_first::<V>(x.add(at), count) - V::splat(mean)) * V::splat(scale);
                    if let Some(weight) = weight {
                        value = value * V::load_first(weight.add(at), count);
                    }
                    if let Some(bias) = bias {
                        value = value + V::load_first(bias.add(at), count);
                    }
                    T::store_first(value, y.add(at), count);
                });
            }
        }
    }
}

pub(crate) unsafe fn row_norm_backward(centered: bool, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (x, parameters) = (&inputs[1], [outputs.optional(1), outputs.optional(2)]);
    let (rows, n, size) = (x.shape[0], x.shape[1], working(x.dtype).size());
    // Each band of rows has sums of its own for the parameters' gradients. The shape alone decides the bands.
    let summed = parameters.iter().any(Option::is_some);
    let shortest = if summed { rows.div_ceil(4).min(32) } else { 1 };
    let band = (GRAIN / 2).div_ceil(n.max(64)).max(shortest);
    let (bands, pitch) = (rows.div_ceil(band), n.next_multiple_of(16));
    let workspace = Workspace::<u8>::new(if summed { bands * 2 * pitch * size } else { 0 })?;
    let partial = Shared(workspace.ptr());
    // SAFETY: the caller's promise, and each band has its rows and its part of the workspace to itself.
    unsafe {
        parallel_for(bands, 1, |range| {
            with_float_vectors!(x.dtype, T, V => for index in range {
                let sums = summed.then(|| partial.at(index * 2 * pitch * size).cast());
                backward::<V, T>(centered, inputs, outputs.optional(0), sums, pitch, index * band..rows.min((index + 1) * band));
            })
        });
        for (which, gradient) in parameters.into_iter().enumerate() {
            if let Some(gradient) = gradient {
                let sums = Buffer {
                    address: partial.at(which * pitch * size),
                    dtype: gradient.dtype,
                    shape: &[bands, n],
                    strides: &[2 * pitch, 1],
                };
                reduce(Combine::Sum, 1.0, &sums, &Buffer { shape: &[1, n], strides: &[n, 1], ..*gradient })?;
            }
        }
    }
    Ok(())
}

/// `sums` has two rows of `pitch`, for the weight and for the bias.
#[inline(always)]
unsafe fn backward<V: Vector, T: Stored<Wide = V::Elem>>(
    centered: bool,
    inputs: Buffers<'_>,
    dx: Option<&Buffer<'_>>,
    sums: Option<*mut V::Elem>,
    pitch: usize,
    rows: Range<usize>,
) {
    let (n, weight) = (inputs[1].shape[1], inputs.optional(4).map(Buffer::ptr::<V::Elem>));
    let ([dy, x], [means, scales]) = ([0, 1].map(|i| inputs[i].ptr::<T>()), [2, 3].map(|i| inputs[i].ptr::<V::Elem>()));
    // SAFETY: the counts keep every access within the rows, and `pitch` is a multiple of every vector's length.
    unsafe {
        if let Some(sums) = sums {
            sums.write_bytes(0, 2 * pitch);
        }
        for row in rows {
            let (dy, x, mean, scale) =
                (dy.add(row * n), x.add(row * n), V::splat(*means.add(row)), V::splat(*scales.add(row)));
            // The gradient before and after the weight, and the normalised input.
            let load = inlined!(|at: usize, count| {
                let gradient = T::load_first::<V>(dy.add(at), count);
                let inner =
                    if let Some(weight) = weight { gradient * V::load_first(weight.add(at), count) } else { gradient };
                (gradient, inner, (T::load_first::<V>(x.add(at), count) - mean) * scale)
            });
            let [sum, dot] = sum_rows(
                1,
                n,
                inlined!(|_, at, count| {
                    let (gradient, inner, normal) = load(at, count);
                    if let Some(sums) = sums {
                        gradient.mul_add(normal, V::load(sums.add(at))).store(sums.add(at));
                        (gradient + V::load(sums.add(pitch + at))).store(sums.add(pitch + at));
                    }
                    [inner, inner * normal]
                }),
            );
            let Some(dx) = dx else { continue };
            let (dx, drift, slope) = (
                dx.ptr::<T>().add(row * n),
                V::of(if centered { sum / n as f64 } else { 0.0 }),
                V::of(-dot / n as f64),
            );
            for_vectors!(V, n, |at, count| {
                let (_, inner, normal) = load(at, count);
                T::store_first(normal.mul_add(slope, inner - drift) * scale, dx.add(at), count);
            });
        }
    }
}
