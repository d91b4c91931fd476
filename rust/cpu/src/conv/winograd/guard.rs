//! Keeps Winograd's method to the cases in which it differs from the direct one by ordinary rounding alone.
//!
//! It adds neighbouring inputs and taps before it multiplies them, and the surplus terms cancel only to rounding. That
//! would show in three ways:
//!
//! - An input would leak through a tap that is zero. So a masked or pruned layer takes the direct method. If only a few
//!   kernels have such a tap, as happens by chance in a large layer, those alone are summed directly.
//! - A sum of terms of one sign could have the other. So a layer that has a filter of one sign takes the direct method.
//! - An infinite input would give NaN. So results that are not finite are replaced by the direct method's.
//!
//! The choice rests on the weights and the shape, and the repair on each result's own inputs. So an image's result
//! depends neither on the values of the other images, nor on the number of threads.

use super::weights::is_masked;
use super::{Outcome, Winograd};
use crate::conv::geometry::Pass;
use crate::conv::integer::each_product;
use crate::conv::{Method, Operands};
use crate::gemm::TASK_COST;
use crate::memory::Workspace;
use crate::simd::{Real, Stored};
use crate::threads::{Shared, parallel_with};
use rushlight_base::Result;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// Kernels are summed one by one if at most one in this many needs it.
const RARE: usize = 4096;
/// About how many kernels are looked at beforehand.
const SAMPLE: usize = 64;

type Kernel<T> = [T; 9];

/// # Safety
/// The operands are those of the method's pass.
pub(in crate::conv) unsafe fn convolve<T: Stored>(winograd: &Winograd<'_, T>, operands: &Operands<T>) -> Result<()> {
    let pass = winograd.pass;
    // SAFETY: the caller's promise, and the stand-ins for operands have their sizes.
    unsafe {
        let direct = |operands: &Operands<T>| Method::direct(pass).0.run(pass, operands, &mut None);
        let kernels = from_raw_parts(operands.weight.0.cast::<Kernel<T>>(), pass.groups * pass.inputs * pass.outputs);
        if seems_masked(kernels) || has_filter_of_one_sign(pass, kernels) {
            return direct(operands);
        }
        let Outcome { is_finite, masked } = winograd.run(operands)?;
        if masked.len() > kernels.len() / RARE {
            return direct(operands);
        } else if !masked.is_empty() {
            add_kernels(pass, operands, &masked)?;
        }
        if !is_finite {
            let exact = Workspace::<T>::filled(pass.target_offset(pass.images, 0), T::default())?;
            direct(&Operands { target: Shared(exact.ptr()), ..*operands })?;
            let results = from_raw_parts_mut(operands.target.0, exact.len()).iter_mut().zip(exact.iter());
            results
                .filter(|(result, _)| !result.to_wide().to_f64().is_finite())
                .for_each(|(result, exact)| *result = *exact);
        }
    }
    Ok(())
}

/// Answers false if the direct method has to compute the gradient instead.
///
/// # Safety
/// As for [`Winograd::weight_grad`].
pub(in crate::conv) unsafe fn try_weight_grad<T: Stored>(
    winograd: &Winograd<'_, T>,
    operands: &Operands<T>,
) -> Result<bool> {
    let pass = winograd.pass;
    // SAFETY: the caller's promise.
    unsafe {
        let dy = from_raw_parts(operands.target.0, pass.target_offset(pass.images, 0));
        let x = from_raw_parts(operands.source.0, pass.source_offset(pass.images, 0));
        Ok(!(has_one_sign(dy) && has_one_sign(x)) && winograd.weight_grad(operands)?)
    }
}

/// Whether there are positive values or negative ones, but not both. Ordinary data is settled by its first few.
fn has_one_sign<'a, T: Stored>(values: impl IntoIterator<Item = &'a T>) -> bool {
    let mut signs = values
        .into_iter()
        .map(|value| value.to_wide())
        .filter(|&value| value != Real::ZERO)
        .map(|value| value > Real::ZERO);
    signs.next().is_some_and(|first| signs.all(|sign| sign == first))
}

fn has_filter_of_one_sign<T: Stored>(pass: &Pass, kernels: &[Kernel<T>]) -> bool {
    let (output_stride, input_stride) = pass.weight_strides();
    kernels.chunks(pass.inputs * pass.outputs).any(|group| {
        (0..pass.outputs).any(|output| {
            has_one_sign((0..pass.inputs).flat_map(|input| &group[(output * output_stride + input * input_stride) / 9]))
        })
    })
}

/// Whether a sample has several masked kernels. It only saves time: the method itself finds every one, while it has the
/// weights in cache, where a scan of its own would read them all from memory once more.
fn seems_masked<T: Stored>(kernels: &[Kernel<T>]) -> bool {
    kernels.iter().step_by((kernels.len() / SAMPLE) | 1).filter(|kernel| is_masked(kernel)).count() > 1
}

/// Adds the products of the kernels at these offsets to the target. Only here is a 16-bit result rounded again.
///
/// # Safety
/// The operands are those of the pass.
unsafe fn add_kernels<T: Stored>(pass: &Pass, operands: &Operands<T>, offsets: &[usize]) -> Result<()> {
    let (output_stride, input_stride) = pass.weight_strides();
    let ((source_plane, source_pixel), (target_plane, target_pixel)) = (pass.source_strides(), pass.target_strides());
    let (grain, make) =
        (TASK_COST / (36 * offsets.len() * pass.pixels()), || Workspace::<T::Wide>::new(pass.target_plane()));
    parallel_with(pass.images, grain, &make, &|sums, image| {
        for &start in offsets {
            let (group, output, input) = (
                start / pass.group_weights(),
                start / output_stride % pass.outputs,
                start / input_stride % pass.inputs,
            );
            let x = operands.source.at(pass.source_offset(image, group) + input * source_plane);
            let y = operands.target.at(pass.target_offset(image, group) + output * target_plane);
            // SAFETY: the offsets lie within the kernel and the planes, and the image is this task's alone.
            unsafe {
                sums.iter_mut().enumerate().for_each(|(to, sum)| *sum = (*y.add(to * target_pixel)).to_wide());
                each_product(pass, |tap, from, to| {
                    sums[to] += (*operands.weight.at(start + tap)).to_wide() * (*x.add(from * source_pixel)).to_wide()
                });
                sums.iter().enumerate().for_each(|(to, &sum)| *y.add(to * target_pixel) = T::from_wide(sum));
            }
        }
    })
}
