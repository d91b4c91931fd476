//! The negative log-likelihood. All functions here require what their primitive's description says.

use crate::elementwise::fill;
use crate::number::with_float;
use crate::simd::{Real, Stored};
use rushlight_base::primitive::{LossSpec, Reduction};
use rushlight_base::{Buffer, Buffers, Result, Scalar, ensure};

/// Calls `visit(sample, place, weight)` for each sample that counts, where `place` is its target's in `shape`.
#[inline(always)]
unsafe fn for_targets<T: Stored>(
    spec: LossSpec,
    inputs: Buffers<'_>,
    shape: &[usize],
    mut visit: impl FnMut(usize, usize, T::Wide),
) -> Result<()> {
    let (targets, weights) = (inputs[1].ptr::<i64>(), inputs.optional(2).map(Buffer::ptr::<T>));
    let (classes, inner) = (shape[1], shape[2..].iter().product());
    for outer in 0..shape[0] {
        for column in 0..inner {
            let sample = outer * inner + column;
            // SAFETY: there is a target for each sample.
            let target = unsafe { *targets.add(sample) };
            if target != spec.ignore_index {
                ensure!(
                    (target as u64) < classes as u64,
                    Index,
                    "target {target} is out of range for {classes} classes"
                );
                // SAFETY: there is a weight for each class.
                let weight = weights.map_or(Real::ONE, |weights| unsafe { *weights.add(target as usize) }.to_wide());
                visit(sample, (outer * classes + target as usize) * inner + column, weight);
            }
        }
    }
    Ok(())
}

pub(crate) unsafe fn nll_loss(spec: LossSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (x, loss, (mut sum, mut total_weight)) = (&inputs[0], &outputs[0], (0.0, 0.0));
    // SAFETY: the buffers are contiguous, and `for_targets` has checked the places.
    with_float!(x.dtype, T => unsafe {
        if spec.reduction == Reduction::None {
            fill(Scalar::Float(0.0), loss);
        }
        for_targets::<T>(spec, inputs, x.shape, |sample, place, weight| {
            let term = -(*x.ptr::<T>().add(place)).to_wide() * weight;
            if spec.reduction == Reduction::None {
                *loss.ptr::<T>().add(sample) = T::from_wide(term);
            }
            (sum, total_weight) = (sum + term.to_f64(), total_weight + weight.to_f64());
        })?;
        if spec.reduction != Reduction::None {
            let reduced = if spec.reduction == Reduction::Mean { sum / total_weight } else { sum };
            *loss.ptr() = T::from_wide(Real::of(reduced));
        }
        *outputs[1].ptr::<<T as Stored>::Wide>() = Real::of(total_weight);
    });
    Ok(())
}

pub(crate) unsafe fn nll_loss_backward(spec: LossSpec, inputs: Buffers<'_>, dx: &Buffer<'_>) -> Result<()> {
    let step = usize::from(spec.reduction == Reduction::None);
    // SAFETY: the buffers are contiguous, and `for_targets` has checked the places.
    with_float!(dx.dtype, T => unsafe {
        fill(Scalar::Float(0.0), dx);
        let divisor: <T as Stored>::Wide = if spec.reduction == Reduction::Mean { *inputs[3].ptr() } else { Real::ONE };
        for_targets::<T>(spec, inputs, dx.shape, |sample, place, weight| {
            let gradient = (*inputs[0].ptr::<T>().add(sample * step)).to_wide();
            *dx.ptr::<T>().add(place) = T::from_wide(-gradient / divisor * weight);
        })
    })
}
