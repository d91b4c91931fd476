//! Recurrent layers. The weights are packed once for all steps, and each block of hidden units goes through its
//! product and its gates in one visit.

mod cells;

use crate::gemm::{Matrix, Product, Region, TASK_COST, Tiles, chain_length};
use crate::memory::Workspace;
use crate::number::with_real;
use crate::simd::{Real, with_simd};
use crate::threads::{Shared, num_threads, parallel_for, parallel_with, share};
use rushlight_base::primitive::RecurrentSpec;
use rushlight_base::{Buffer, Buffers, Result};
use std::ops::Range;

/// Runs `Primitive::Recurrent`.
pub(crate) unsafe fn recurrent(spec: &RecurrentSpec<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    // SAFETY: the caller promises the primitive's description.
    with_real!(outputs[0].dtype, T => unsafe { forward::<T>(spec, inputs, outputs) })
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

/// Visits a step for some sequences and a block of hidden units, with scratch memory.
type Visit<'a, T> = dyn Fn(usize, Range<usize>, usize, *mut T) + Sync + 'a;

struct Layer<T: 'static> {
    tiles: Tiles<T>,
    /// Each step's first row and number of sequences, in the order that they are visited.
    steps: Vec<(usize, usize)>,
    batch: usize,
    size: usize,
    gates: usize,
    /// The hidden units of one block.
    width: usize,
}

impl<T: Real> Layer<T> {
    fn new(spec: &RecurrentSpec<'_>, size: usize, backwards: bool) -> Self {
        let place = |row: &mut usize, &count: &usize| Some((std::mem::replace(row, *row + count), count));
        let (tiles, mut steps) = (Tiles::current(), spec.batch_sizes.iter().scan(0, place).collect::<Vec<_>>());
        if backwards {
            steps.reverse();
        }
        Layer {
            tiles,
            steps,
            batch: spec.batch_sizes[0],
            size,
            gates: spec.cell.gates(),
            width: tiles.panel_width(size),
        }
    }

    fn blocks(&self) -> usize {
        self.size.div_ceil(self.width)
    }

    fn units(&self, block: usize) -> Range<usize> {
        block * self.width..self.size.min((block + 1) * self.width)
    }

    /// Those of `sequences` that have this step, which may be past the last, and the step's first row.
    fn active(&self, step: usize, sequences: &Range<usize>) -> (Range<usize>, usize) {
        let (row, count) = self.steps.get(step).copied().unwrap_or_default();
        (sequences.start..sequences.end.min(count), row)
    }

    /// The weights as `[blocks, gates, size, width]`, where a gate's square is transposed or not.
    unsafe fn pack(&self, weight: &Buffer<'_>, transpose: bool) -> Result<Workspace<T>> {
        let panel = self.size * self.width;
        let packed = Workspace::<T>::new(self.blocks() * self.gates * panel)?;
        parallel_for(self.blocks() * self.gates, TASK_COST / panel, |panels| {
            for index in panels {
                let square = Matrix::by_rows(weight.ptr::<T>(), self.size).from(index % self.gates * self.size, 0);
                let (square, units) =
                    (if transpose { square.transposed() } else { square }, self.units(index / self.gates));
                // SAFETY: the caller promises the weights, and each panel has its own part of the workspace.
                unsafe {
                    square.from(0, units.start).pack(
                        self.size,
                        units.len(),
                        packed.ptr().add(index * panel),
                        self.width,
                    )
                };
            }
        });
        Ok(packed)
    }

    /// Computes a product with packed weights, which are fetched one chain ahead if they do not stay in cache.
    unsafe fn multiply(&self, product: &Product<T>) {
        let streams = product.m > 6 && self.gates * self.size * self.size * size_of::<T>() > 1 << 20;
        let (depth, b) = (chain_length(product.k), product.b);
        let next = |first| if streams { Region::of(b.from(first + depth, 0), depth, self.width) } else { Region::NONE };
        // SAFETY: the caller's promise.
        unsafe { self.tiles.multiply_fetching(product, &|first, _| [next(first), Region::NONE]) }
    }

    /// Visits `steps` in order. Sequences are independent, so threads share them out and never meet, unless each would
    /// then stream large weights for a few rows. In that case they share out the blocks of each step.
    fn schedule(&self, steps: usize, multiplies: bool, visit: &Visit<'_, T>) -> Result<()> {
        let (blocks, terms) = (self.blocks(), if multiplies { self.size } else { 0 });
        // Reading the weights takes as long as several rows' products.
        let cost = (self.batch + 4) * self.gates * self.tiles.vectors(self.width) * (terms + 30);
        let weights_are_small = self.gates * self.size * terms * size_of::<T>() <= 1 << 18;
        if weights_are_small || self.batch >= 32 * num_threads().min(blocks) {
            let groups = (steps * blocks * cost / TASK_COST).clamp(1, num_threads()).min(self.batch);
            let groups = groups * self.batch.div_ceil(128 * groups);
            let make = || Workspace::<T>::new(self.batch.div_ceil(groups) * self.gates * self.width);
            return parallel_with(groups, 1, &make, &|scratch, group| {
                for step in 0..steps {
                    (0..blocks).for_each(|block| visit(step, share(self.batch, groups, group), block, scratch.ptr()));
                }
            });
        }
        let make = || Workspace::<T>::new(self.batch * self.gates * self.width);
        let visit_step = |step| {
            parallel_with(blocks, TASK_COST / cost, &make, &|scratch, block| {
                visit(step, 0..self.batch, block, scratch.ptr())
            })
        };
        (0..steps).try_for_each(visit_step)
    }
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
                Product { m: batch, k: size, n: gates * size, a, b, addend: unpacked_share.replace(c), c }.run()?;
            }
            None => {}
        }
        start_from::<T>(outputs.optional(2), inputs.optional(4))
    };
    layer.schedule(layer.steps.len(), packed.is_some(), &|step, sequences, block, scratch| {
        let ((active, first_row), units) = (layer.active(step, &sequences), layer.units(block));
        let [state, next_state] = [step, step + 1].map(|step| states.ptr().wrapping_add(step % 2 * batch * size));
        let mut share = unpacked_share.map(|share| (share.from(active.start, units.start), size));
        if let Some(packed) = packed.as_ref().filter(|_| !active.is_empty()) {
            let (a, results) =
                (Matrix::by_rows(state, size).from(active.start, 0), Matrix::by_rows(scratch, gates * width));
            for gate in 0..gates {
                let b = Matrix::by_rows(packed[(block * gates + gate) * size * width..].as_ptr(), width);
                let (addend, c) = (share.map(|(bias, _)| bias.from(0, gate * size)), results.from(0, gate * width));
                // SAFETY: the scratch memory has room for these rows, and nobody writes this copy of the state now.
                unsafe { layer.multiply(&Product { m: active.len(), k: size, n: units.len(), a, b, addend, c }) };
            }
            share = Some((results, width));
        }
        let continuing = layer.active(step + 1, &sequences).0.end;
        with_simd!(S => for sequence in active.clone() {
            let (row, at) = (first_row + sequence, sequence * size + units.start);
            let place = |runs: usize| row * runs * size + units.start;
            let cell = cells::Forward {
                projected: projected.at(place(gates)),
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
    })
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
    layer.schedule(layer.steps.len() + 1, packed.is_some(), &|step, sequences, block, _| {
        let ((sent, sent_row), units) = (layer.active(step.wrapping_sub(1), &sequences), layer.units(block));
        if let Some(packed) = packed.as_ref().filter(|_| !sent.is_empty()) {
            let a = Matrix::by_rows(dhidden.0, gates * size).from(sent_row + sent.start, 0);
            let b = Matrix::by_rows(packed[block * gates * size * width..].as_ptr(), width);
            let c = Matrix::by_rows(dstate.0, size).from(sent.start, units.start);
            // SAFETY: that step is complete, and these units of these sequences are this visit's alone.
            unsafe {
                layer.multiply(&Product { m: sent.len(), k: gates * size, n: units.len(), a, b, addend: Some(c), c })
            };
        }
        let (active, first_row) = layer.active(step, &sequences);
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
    })
}
