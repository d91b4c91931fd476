//! Transforming the weights for Winograd's method, and finding the masked kernels on the way.

use super::Winograd;
use super::transforms::{Squares, Weights, point_stride, transform};
use crate::conv::Operands;
use crate::conv::geometry::Pass;
use crate::conv::wide::WeightPacker;
use crate::gemm::{Matrix, Region, Rows, TASK_COST};
use crate::memory::Workspace;
use crate::number::for_vectors;
use crate::simd::{Real, Stored, Vector, with_simd};
use crate::threads::{parallel_with, share};
use parking_lot::Mutex;
use rushlight_base::Result;
use std::array::from_fn;

/// Whether some taps are zero and others are not. A kernel of zeros alone stays exactly zero under the transform.
pub(super) fn is_masked<T: Stored>(kernel: &[T; 9]) -> bool {
    let kernel = kernel.map(T::to_wide);
    kernel.contains(&Real::ZERO) && kernel != [T::Wide::ZERO; 9]
}

/// Transforms the weights of one slice of inputs and one panel of outputs to `[16, depth, width]`.
pub(super) struct WeightTransform<'a, T> {
    pass: &'a Pass,
    operands: &'a Operands<T>,
    depth: usize,
    width: usize,
    /// For a whole slice, and for the last.
    packers: [WeightPacker<'a>; 2],
    taps: Vec<usize>,
    /// The offsets of the masked kernels met so far.
    pub masked: Mutex<Vec<usize>>,
}

impl<'a, T: Stored> WeightTransform<'a, T> {
    pub fn new(method: &Winograd<'a, T>, operands: &'a Operands<T>, depth: usize, width: usize) -> Self {
        let pass = method.pass;
        let packers = [depth.min(pass.inputs), (pass.inputs - 1) % depth + 1]
            .map(|inputs| WeightPacker::new(pass, inputs, width, method.tiles.lanes));
        WeightTransform { pass, operands, depth, width, packers, taps: method.taps(), masked: Mutex::default() }
    }

    pub fn scratch_size(&self) -> usize {
        9 * self.depth * self.width
    }

    fn source(&self, group: usize, first: usize, slice: usize) -> *const T {
        let (output_stride, input_stride) = self.pass.weight_strides();
        self.operands
            .weight
            .at(group * self.pass.group_weights() + first * output_stride + slice * self.depth * input_stride)
    }

    /// One of 16 parts of the weights that [`WeightTransform::one`] reads.
    pub fn sixteenth(&self, group: usize, first: usize, slice: usize, part: usize) -> Region {
        let (output_stride, input_stride) = self.pass.weight_strides();
        let (runs, kernels) = if self.pass.transposed { (self.depth, self.width) } else { (self.width, self.depth) };
        let (rows, part) =
            (Matrix::by_rows(self.source(group, first, slice), output_stride.max(input_stride)), share(runs, 16, part));
        Region::of(rows.from(part.start, 0), part.len(), 9 * kernels)
    }

    /// # Safety
    /// The panel that starts at output `first` and the slice exist, and `scratch` and `target` have room.
    pub unsafe fn one(&self, group: usize, first: usize, slice: usize, scratch: *mut T::Wide, target: *mut T::Wide) {
        let (inputs, outputs) =
            (self.depth.min(self.pass.inputs - slice * self.depth), self.width.min(self.pass.outputs - first));
        let elements: [usize; 9] = from_fn(|tap| self.taps[tap] * inputs * self.width);
        let source = Squares { start: scratch, squares: Rows::Every(self.width), elements: Rows::At(&elements) };
        let target = Squares::by_element(target, point_stride(self.depth * self.width), self.width);
        // SAFETY: the caller's promise.
        unsafe {
            self.packers[usize::from(inputs < self.depth)].pack(
                self.source(group, first, slice),
                None,
                outputs,
                scratch,
            );
            if with_simd!(S => has_zero::<<T::Wide as Real>::Vec<S>>(scratch, [9 * inputs, outputs], self.width)) {
                self.take_out_masked(self.source(group, first, slice), [inputs, outputs], scratch);
            }
            transform(Weights, source, target, [inputs, outputs], None);
        }
    }

    /// Notes the masked kernels among those from `source` on, and clears their packed copies.
    #[cold]
    unsafe fn take_out_masked(&self, source: *const T, [inputs, outputs]: [usize; 2], packed: *mut T::Wide) {
        let ((output_stride, input_stride), mut masked) = (self.pass.weight_strides(), self.masked.lock());
        for (input, output) in (0..inputs).flat_map(|input| (0..outputs).map(move |output| (input, output))) {
            // SAFETY: the caller promises those kernels, and their copies as `[9, inputs, width]`.
            unsafe {
                let kernel = source.add(output * output_stride + input * input_stride);
                if is_masked(&*kernel.cast::<[T; 9]>()) {
                    masked.push(kernel.offset_from_unsigned(self.operands.weight.0));
                    (0..9).for_each(|tap| *packed.add((tap * inputs + input) * self.width + output) = Real::ZERO);
                }
            }
        }
    }

    /// All weights, for each group, panel and slice.
    pub fn all(&self, panels: usize, slices: usize) -> Result<Workspace<T::Wide>> {
        let (count, size) = (self.pass.groups * panels * slices, 16 * point_stride(self.depth * self.width));
        let all = Workspace::<T::Wide>::new(count * size)?;
        parallel_with(
            count,
            TASK_COST / size,
            &|| Workspace::<T::Wide>::new(self.scratch_size()),
            &|scratch, index| {
                let (group, first) = (index / slices / panels, index / slices % panels * self.width);
                // SAFETY: each item has its own part of the workspace.
                unsafe { self.one(group, first, index % slices, scratch.ptr(), all.ptr().add(index * size)) }
            },
        )?;
        Ok(all)
    }
}

/// # Safety
/// The rows are `pitch` apart, and readable in whole vectors.
#[inline(always)]
unsafe fn has_zero<V: Vector>(start: *const V::Elem, [rows, columns]: [usize; 2], pitch: usize) -> bool {
    let mut found = V::first(0);
    for_vectors!(V, columns, |at, count| {
        let mut zeros = V::first(0);
        for row in 0..rows {
            // SAFETY: the caller's promise.
            zeros = zeros | unsafe { V::load(start.add(row * pitch + at)) }.eq(V::zero());
        }
        found = found | (zeros & V::first(count));
    });
    V::mask_to_bits(found) != 0
}
