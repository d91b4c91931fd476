//! Convolution of int64, in plain loops.

use super::Operands;
use super::geometry::{Pass, Tap};
use crate::gemm::TASK_COST;
use crate::threads::parallel_for;

/// Calls `visit(weight, source, target)` with the offsets of each product between one pair of planes.
pub(super) fn each_product(pass: &Pass, mut visit: impl FnMut(usize, usize, usize)) {
    let [_, row, column] = &pass.axes;
    let reached = |dim: usize| {
        let axis = &pass.axes[dim];
        let outputs = move |tap: &Tap| {
            let tap = *tap;
            axis.reach(tap.shift).map(move |at| (tap.weight, (at * axis.stride).wrapping_add_signed(tap.shift), at))
        };
        axis.taps.iter().flat_map(outputs)
    };
    for (depth_tap, z_in, z) in reached(0) {
        for (row_tap, y_in, y) in reached(1) {
            let line = (z_in * row.inputs + y_in) * column.inputs;
            reached(2).for_each(|(tap, x_in, x)| visit(depth_tap + row_tap + tap, line + x_in, pass.place([z, y, x])));
        }
    }
}

/// # Safety
/// The operands are those of the pass. The target of a phase of an input gradient has been cleared.
pub(super) unsafe fn convolve(pass: &Pass, operands: &Operands<i64>) {
    let (output_stride, input_stride) = pass.weight_strides();
    let grain = TASK_COST / (pass.inputs * pass.kernel * pass.pixels());
    parallel_for(pass.images * pass.groups * pass.outputs, grain, |planes| {
        for plane in planes {
            let (image, group) = (plane / pass.outputs / pass.groups, plane / pass.outputs % pass.groups);
            let y = operands.target.at(plane * pass.target_plane());
            if !pass.transposed {
                // SAFETY: there is a bias for each channel, and this plane is this task's alone.
                unsafe {
                    let bias = operands.bias.map_or(0, |bias| *bias.at(plane % (pass.groups * pass.outputs)));
                    std::slice::from_raw_parts_mut(y, pass.target_plane()).fill(bias);
                }
            }
            for input in 0..pass.inputs {
                let x = operands.source.at(pass.source_offset(image, group) + input * pass.source_plane());
                let offset = group * pass.group_weights() + plane % pass.outputs * output_stride + input * input_stride;
                let w = operands.weight.at(offset);
                // SAFETY: the offsets lie within a kernel and a plane, and this plane is this task's alone.
                each_product(pass, |tap, from, to| unsafe { add_product(y.add(to), *w.add(tap), *x.add(from)) });
            }
        }
    });
}

/// # Safety
/// The operands are those of the pass, whose target holds the output's gradient. It writes the weights.
pub(super) unsafe fn weight_grad(pass: &Pass, operands: &Operands<i64>) {
    let grain = TASK_COST / (pass.images * pass.kernel * pass.pixels());
    parallel_for(pass.groups * pass.outputs * pass.inputs, grain, |kernels| {
        for kernel in kernels {
            let (output, input) = (kernel / pass.inputs, kernel % pass.inputs);
            let w = operands.weight.at(kernel * pass.kernel);
            // SAFETY: this kernel is this task's alone.
            unsafe { w.write_bytes(0, pass.kernel) };
            for image in 0..pass.images {
                let x =
                    operands.source.at(pass.source_offset(image, output / pass.outputs) + input * pass.source_plane());
                let dy = operands.target.at(pass.target_offset(image, 0) + output * pass.target_plane());
                // SAFETY: the offsets lie within a kernel and a plane.
                each_product(pass, |tap, from, to| unsafe { add_product(w.add(tap), *dy.add(to), *x.add(from)) });
            }
        }
    });
}

unsafe fn add_product(sum: *mut i64, a: i64, b: i64) {
    // SAFETY: the caller's promise.
    unsafe { *sum = (*sum).wrapping_add(a.wrapping_mul(b)) }
}
