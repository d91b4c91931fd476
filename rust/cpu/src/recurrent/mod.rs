//! Recurrent layers. The weights are packed once for all steps, and each block of hidden units goes through its
//! GEMM and its gates in one visit.
//!
//! Threads share out the sequences. With large weights and few sequences, they share out the hidden units of each step
//! instead. A small layer with many sequences also runs its input's GEMM and its weights' gradients along with its
//! steps, as `fused` describes.

mod cells;
mod fused;
mod layer;

use crate::Cpu;
use crate::gemm::{DEPTH, Gemm, Matrix, Region};
use crate::memory::Workspace;
use crate::number::with_real;
use crate::simd::{Real, with_simd};
use crate::threads::Shared;
use fused::{Projection, WeightGradients};
use layer::{Layer, Visit};
use rushlight_base::primitive::{RecurrentSpec, weight_gradients, with_projected_input};
use rushlight_base::{Buffer, Buffers, Result};

/// Runs `Primitive::Recurrent`.
pub(crate) unsafe fn recurrent(spec: &RecurrentSpec<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    // SAFETY: the caller promises the primitive's description.
    unsafe {
        let run = |inputs: Buffers<'_>| with_real!(outputs[0].dtype, T => forward::<T>(spec, inputs, outputs));
        let is_fused = inputs.optional(1).is_some() && fused::pays_off(spec, inputs[3].shape[1], inputs[0].shape[1]);
        if is_fused { run(inputs) } else { with_projected_input(&Cpu, inputs, run) }
    }
}

/// Runs `Primitive::RecurrentBackward`.
pub(crate) unsafe fn recurrent_backward(
    spec: &RecurrentSpec<'_>,
    inputs: Buffers<'_>,
    outputs: Buffers<'_>,
) -> Result<()> {
    // SAFETY: the caller promises the primitive's description.
    with_real!(outputs[0].dtype, T => unsafe { backward::<T>(spec, inputs, outputs) })
}

fn pointer<T>(buffers: Buffers<'_>, position: usize) -> Option<Shared<T>> {
    buffers.optional(position).map(|buffer| Shared(buffer.ptr()))
}

/// Sets `target`, if there is one, to `source` or else to zero, and returns its address.
unsafe fn start_from<T>(target: Option<&Buffer<'_>>, source: Option<&Buffer<'_>>) -> Shared<T> {
    let Some(target) = target else { return Shared(std::ptr::null_mut()) };
    // SAFETY: the caller promises contiguous buffers of one shape.
    unsafe {
        match source {
            Some(source) => target.ptr::<T>().copy_from(source.ptr(), target.numel()),
            None => target.ptr::<T>().write_bytes(0, target.numel()),
        }
    }
    Shared(target.ptr())
}

unsafe fn forward<T: Real>(spec: &RecurrentSpec<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let layer = Layer::<T>::new(spec, inputs[3].shape[1], spec.reverse);
    let Layer { batch, size, gates, width, .. } = layer;
    let [projected, h0, y, hn] =
        [&inputs[0], &inputs[3], &outputs[0], &outputs[1]].map(|buffer| Shared(buffer.ptr::<T>()));
    let saved = pointer::<T>(outputs, 3).zip(pointer::<T>(outputs, 4));
    let mut unpacked_share = pointer::<T>(inputs, 2).map(|bias| Matrix::by_rows(bias.0, 0));
    // A step reads one copy of the state and writes the other. A sequence that starts late finds `h0` in either.
    let states = Workspace::<T>::new(2 * batch * size)?;
    let (mut packed, mut only_share) = (None, None);
    // SAFETY: the caller promises the primitive's description.
    let cell_state = unsafe {
        (0..2).for_each(|copy| states.ptr().add(copy * batch * size).copy_from(h0.0, batch * size));
        match inputs.optional(1) {
            Some(weight) if layer.steps.len() > 1 => packed = Some(layer.pack(weight, true)?),
            // Packing would cost more than a single step.
            Some(weight) => {
                let c =
                    Matrix::by_rows(only_share.insert(Workspace::<T>::new(batch * gates * size)?).ptr(), gates * size);
                let (a, b) = (Matrix::by_rows(h0.0, size), Matrix::by_rows(weight.ptr::<T>(), size).transposed());
                Gemm { m: batch, k: size, n: gates * size, a, b, addend: unpacked_share.replace(c), c }.run()?;
            }
            None => {}
        }
        start_from::<T>(outputs.optional(2), inputs.optional(4))
    };
    // SAFETY: as above.
    let projection = inputs.optional(5).map(|_| unsafe { Projection::new(&layer, inputs) }).transpose()?;
    let visit: &Visit<'_, T> = &|step, sequences, block, scratch| {
        let ((active, first_row), units) = (layer.active(step, &sequences), layer.units(block));
        if active.is_empty() {
            return;
        }
        let rows = first_row + active.start..first_row + active.end;
        let (input_share, between_gates) = match &projection {
            Some(projection) => {
                // SAFETY: the second half of the scratch memory has room for these rows.
                (unsafe { projection.run(rows, block, scratch.add(active.len() * gates * width)) }, width)
            }
            None => (Matrix::by_rows(projected.0, gates * size).from(rows.start, units.start), size),
        };
        let [state, next_state] = [step, step + 1].map(|step| states.ptr().wrapping_add(step % 2 * batch * size));
        let mut share = unpacked_share.map(|share| (share.from(active.start, units.start), size));
        if let Some(packed) = &packed {
            let (a, results) =
                (Matrix::by_rows(state, size).from(active.start, 0), Matrix::by_rows(scratch, gates * width));
            let reserve = saved.map(|(_, reserve)| (reserve, spec.cell.reserve()));
            let mut ahead = [projection.is_none().then_some((projected, gates)), reserve].map(|array| {
                array.map_or(Region::NONE, |(array, runs)| {
                    let start = array.at((first_row + active.start) * runs * size + units.start);
                    layer.region(start, active.len(), runs, &units).spread_over(gates * size.div_ceil(DEPTH))
                })
            });
            for gate in 0..gates {
                let b = Matrix::by_rows(packed[(block * gates + gate) * size * width..].as_ptr(), width);
                let (addend, c) = (share.map(|(bias, _)| bias.from(0, gate * size)), results.from(0, gate * width));
                // SAFETY: the scratch memory has room for these rows, and nobody writes this copy of the state now.
                unsafe {
                    layer.multiply(&Gemm { m: active.len(), k: size, n: units.len(), a, b, addend, c }, &mut ahead)
                };
            }
            share = Some((results, width));
        }
        let continuing = layer.active(step + 1, &sequences).0.end;
        with_simd!(S => for sequence in active.clone() {
            let (row, at) = (first_row + sequence, sequence * size + units.start);
            let place = |runs: usize| row * runs * size + units.start;
            let cell = cells::Forward {
                projected: (input_share.from(sequence - active.start, 0).start, between_gates),
                share: share.map(|(share, stride)| (share.from(sequence - active.start, 0).start, stride)),
                state: state.wrapping_add(at),
                cell_state: cell_state.at(at),
                y: y.at(place(1)),
                next_state: if sequence < continuing { next_state.wrapping_add(at) } else { hn.at(at) },
                saved: saved.map(|(previous, reserve)| (previous.at(place(1)), reserve.at(place(spec.cell.reserve())))),
            };
            // SAFETY: these units of this sequence are this visit's alone.
            unsafe { cell.step::<T::Vec<S>>(spec.cell, size, units.len()) }
        })
    };
    match inputs.optional(5) {
        Some(weight) => {
            layer.for_groups(fused::groups(spec), layer.steps.len(), size + weight.shape[1], visit, &|_| ())
        }
        None => layer.schedule(layer.steps.len(), packed.is_some(), visit),
    }
}

unsafe fn backward<T: Real>(spec: &RecurrentSpec<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let layer = Layer::<T>::new(spec, outputs[2].shape[1], !spec.reverse);
    let Layer { size, gates, width, .. } = layer;
    let [previous, reserve, dprojected] = [&inputs[4], &inputs[5], &outputs[0]].map(|buffer| Shared(buffer.ptr::<T>()));
    let (dy, dhidden) = (pointer::<T>(inputs, 0), pointer(outputs, 1).unwrap_or(dprojected));
    // SAFETY: the caller promises the primitive's description.
    let (packed, [dstate, dcell_state]) = unsafe {
        let packed = inputs.optional(3).map(|weight| layer.pack(weight, false)).transpose()?;
        (packed, [1, 2].map(|state| start_from::<T>(outputs.optional(state + 1), inputs.optional(state))))
    };
    // A visit first sends the step before through the weights, which needs all of that step's blocks.
    let visit: &Visit<'_, T> = &|step, sequences, block, _| {
        let ((sent, sent_row), units) = (layer.active(step.wrapping_sub(1), &sequences), layer.units(block));
        let (active, first_row) = layer.active(step, &sequences);
        if let Some(packed) = packed.as_ref().filter(|_| !sent.is_empty()) {
            let mut ahead = [(dprojected, gates), (reserve, spec.cell.reserve())].map(|(array, runs)| {
                let start = array.at((first_row + active.start) * runs * size + units.start);
                layer.region(start, active.len(), runs, &units).spread_over((gates * size).div_ceil(DEPTH))
            });
            let a = Matrix::by_rows(dhidden.0, gates * size).from(sent_row + sent.start, 0);
            let b = Matrix::by_rows(packed[block * gates * size * width..].as_ptr(), width);
            let c = Matrix::by_rows(dstate.0, size).from(sent.start, units.start);
            // SAFETY: that step is complete, and these units of these sequences are this visit's alone.
            unsafe {
                layer.multiply(
                    &Gemm { m: sent.len(), k: gates * size, n: units.len(), a, b, addend: Some(c), c },
                    &mut ahead,
                )
            };
        }
        with_simd!(S => for sequence in active.clone() {
            let place = |runs: usize| (first_row + sequence) * runs * size + units.start;
            let cell = cells::Backward {
                dy: dy.map(|dy| dy.at(place(1)).cast_const()),
                previous: previous.at(place(1)),
                reserve: reserve.at(place(spec.cell.reserve())),
                dstate: dstate.at(sequence * size + units.start),
                dcell_state: dcell_state.at(sequence * size + units.start),
                dprojected: dprojected.at(place(gates)),
                dhidden: dhidden.at(place(gates)),
            };
            // SAFETY: as above.
            unsafe { cell.step::<T::Vec<S>>(spec.cell, size, units.len()) }
        })
    };
    let steps = layer.steps.len() + 1;
    let Some(x) = inputs.optional(6).filter(|x| packed.is_some() && fused::pays_off(spec, size, x.shape[1])) else {
        layer.schedule(steps, packed.is_some(), visit)?;
        // SAFETY: every step is complete.
        return unsafe { weight_gradients(&Cpu, inputs, outputs) };
    };
    let (groups, terms) = (fused::groups(spec), 2 * size + x.shape[1]);
    let gradients = WeightGradients::new(&layer, groups, inputs, outputs)?;
    // SAFETY: a group's steps are complete when it is added up, and all groups when the totals are stored.
    unsafe {
        layer.for_groups(groups, steps, terms, visit, &|group| gradients.add_up(group))?;
        gradients.store();
    }
    Ok(())
}
