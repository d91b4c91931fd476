//! The GEMMs that a small layer runs along with its steps: the input's share of the gates, and the weights' gradients.
//!
//! On their own they would cut the rows by step, where the layer cuts them by sequence. Moving the gates between the
//! cores' caches would then take longer than the GEMMs.

use super::layer::Layer;
use crate::gemm::{DEPTH, Gemm, Matrix, Panel, Rows, Step, Steps, add_parts};
use crate::memory::Workspace;
use crate::simd::{MAX_LANES, Real};
use crate::threads::share;
use rushlight_base::primitive::RecurrentSpec;
use rushlight_base::{Buffers, Result};
use smallvec::SmallVec;
use std::ops::Range;

/// The fewest sequences of a group.
const GROUP: usize = 16;

/// Whether the layer is small enough for this, and has enough sequences.
pub(super) fn pays_off(spec: &RecurrentSpec<'_>, size: usize, features: usize) -> bool {
    let (gates, has_groups) =
        (spec.cell.gates() * size, spec.batch_sizes[0] >= 2 * GROUP && spec.batch_sizes.len() >= 4);
    has_groups && gates >= 4 * MAX_LANES && gates.saturating_mul(size.saturating_add(features)) <= 48 << 10
}

/// Each group has sums of its own, so their number follows from the shape alone.
pub(super) fn groups(spec: &RecurrentSpec<'_>) -> usize {
    let most = (spec.batch_sizes[0] / GROUP).min(spec.batch_sizes.iter().sum::<usize>() / 256).clamp(2, 64);
    1 << most.ilog2()
}

pub(super) struct Projection<'a, T: Real> {
    layer: &'a Layer<T>,
    x: Matrix<T>,
    packed: Workspace<T>,
    bias: Option<Matrix<T>>,
}

impl<'a, T: Real> Projection<'a, T> {
    /// # Safety
    /// The inputs are those of a fused forward pass.
    pub unsafe fn new(layer: &'a Layer<T>, inputs: Buffers<'_>) -> Result<Self> {
        let (x, bias) = (Matrix::by_rows(inputs[0].ptr(), inputs[0].shape[1]), inputs.optional(6));
        // SAFETY: the caller's promise.
        let packed = unsafe { layer.pack(&inputs[5], true) }?;
        Ok(Projection { layer, x, packed, bias: bias.map(|bias| Matrix::by_rows(bias.ptr(), 0)) })
    }

    /// Writes the input's share of a block's gates as `[rows, gates, width]`.
    ///
    /// # Safety
    /// The input has those rows, and `target` has room.
    pub unsafe fn run(&self, rows: Range<usize>, block: usize, target: *mut T) -> Matrix<T> {
        let (&Layer { tiles, size, gates, width, .. }, units) = (self.layer, self.layer.units(block));
        let (a, k, shares) = (self.x.from(rows.start, 0), self.x.row, Matrix::by_rows(target, gates * width));
        for gate in 0..gates {
            let b = Matrix::by_rows(self.packed[(block * gates + gate) * k * width..].as_ptr(), width);
            let (addend, c) =
                (self.bias.map(|bias| bias.from(0, gate * size + units.start)), shares.from(0, gate * width));
            // SAFETY: the caller's promise.
            unsafe { tiles.multiply(&Gemm { m: rows.len(), k, n: units.len(), a, b, addend, c }) };
        }
        shares
    }
}

/// One wanted gradient: the sum over all rows of `factors` times the gates' gradients.
struct Sum<T> {
    /// A row has `terms` elements. For a bias there are none, and the factor is 1.
    factors: Option<Matrix<T>>,
    terms: usize,
    gradients: Matrix<T>,
    target: Matrix<T>,
    /// Where its transpose starts in a group's part.
    start: usize,
}

pub(super) struct WeightGradients<'a, T: Real> {
    layer: &'a Layer<T>,
    sums: SmallVec<[Sum<T>; 4]>,
    groups: usize,
    /// The size of a group's part.
    pitch: usize,
    parts: Workspace<T>,
}

impl<'a, T: Real> WeightGradients<'a, T> {
    /// The buffers are those of a fused backward pass.
    pub fn new(layer: &'a Layer<T>, groups: usize, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<Self> {
        let (dprojected, dhidden) = (&outputs[0], outputs.optional(1).unwrap_or(&outputs[0]));
        let operands =
            [(inputs.optional(6), dprojected), (inputs.optional(4), dhidden), (None, dprojected), (None, dhidden)];
        let (mut sums, mut pitch, columns) = (SmallVec::new(), 0, layer.gates * layer.size);
        for (place, (factors, gradients)) in operands.into_iter().enumerate() {
            let Some(target) = outputs.optional(4 + place) else { continue };
            let terms = factors.map_or(1, |factors| factors.shape[1]);
            let (gradients, target) = (Matrix::by_rows(gradients.ptr(), columns), Matrix::by_rows(target.ptr(), terms));
            sums.push(Sum {
                factors: factors.map(|factors| Matrix::by_rows(factors.ptr(), terms)),
                terms,
                gradients,
                target,
                start: pitch,
            });
            pitch += terms * layer.tiles.padded(columns);
        }
        Ok(WeightGradients { layer, sums, groups, pitch, parts: Workspace::new(groups * pitch)? })
    }

    /// A row's gates, the room for them in a part, and the width of a panel.
    fn columns(&self) -> [usize; 3] {
        let Layer { tiles, gates, size, .. } = *self.layer;
        [gates * size, tiles.padded(gates * size), tiles.panel_width(gates * size)]
    }

    /// # Safety
    /// The gates' gradients of this group's rows have been written.
    pub unsafe fn add_up(&self, group: usize) {
        let Layer { tiles, batch, .. } = *self.layer;
        let ([columns, padded, width], one) = (self.columns(), T::ONE);
        let (sequences, part) = (share(batch, self.groups, group), self.parts.ptr().wrapping_add(group * self.pitch));
        let mut rows = (0..self.layer.steps.len()).flat_map(|step| {
            let (active, first_row) = self.layer.active(step, &sequences);
            first_row + active.start..first_row + active.end
        });
        let (mut chain, mut steps, mut is_first) = (Vec::with_capacity(DEPTH), Vec::with_capacity(DEPTH), true);
        loop {
            chain.clear();
            chain.extend(rows.by_ref().take(DEPTH));
            if chain.is_empty() {
                return;
            }
            for sum in &self.sums {
                let factors = sum.factors.unwrap_or(Matrix::by_rows(&one, 0));
                steps.clear();
                steps.extend(chain.iter().map(|row| Step { a: row * factors.row, b: row * columns }));
                for first in (0..columns).step_by(width) {
                    // Rows are read in whole vectors, so the last panel starts early, and has columns of its own for that.
                    let count = tiles.padded(width.min(columns - first));
                    let (left, c) = (first.min(columns - count), part.wrapping_add(sum.start + first));
                    let (a, a_rows, b) = (factors.start, Rows::Every(1), sum.gradients.from(0, left).start);
                    let addend = (!is_first).then_some(Matrix::by_rows(c, padded));
                    let panel = Panel {
                        rows: sum.terms,
                        columns: count,
                        steps: Steps::At(&steps),
                        a,
                        a_rows,
                        b,
                        addend,
                        c,
                        c_stride: padded,
                    };
                    // SAFETY: the caller's promise, and this part is this group's alone.
                    unsafe { tiles.run(panel) };
                }
            }
            is_first = false;
        }
    }

    /// # Safety
    /// Every group has been added up.
    pub unsafe fn store(&self) {
        let [columns, padded, width] = self.columns();
        let last = (columns - 1) / width * width;
        // SAFETY: the caller's promise, and each target is the transpose of its sum.
        unsafe {
            add_parts(self.parts.ptr(), self.parts.ptr().add(self.pitch), self.groups - 1, self.pitch);
            for &Sum { terms, target, start, .. } in &self.sums {
                let totals = Matrix::by_rows(self.parts.ptr().add(start), padded).transposed();
                totals.copy_to(last, terms, target.start.cast_mut(), terms);
                totals.from(last + padded - columns, 0).copy_to(
                    columns - last,
                    terms,
                    target.from(last, 0).start.cast_mut(),
                    terms,
                );
            }
        }
    }
}
