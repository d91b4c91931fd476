//! The input gradient as one GEMM, with a row for each weight of an output, whose results are then added to
//! the inputs that their taps read. It suits layers with few inputs, large strides or much overhang, for which a
//! convolution over the output's gradient would copy more than it multiplies.

use super::Operands;
use super::geometry::{Block, Grid, Pass};
use crate::gemm::{Gemm, Matrix, TASK_COST, Tiles};
use crate::memory::Workspace;
use crate::number::for_vectors;
use crate::simd::{Real, Stored, Vector, with_simd};
use crate::threads::parallel_with;
use rushlight_base::Result;

/// The most elements of a 16-bit gradient that a task sums in float32 at a time, unless one plane has more.
const MOST_SUMS: usize = 1 << 18;

pub(super) struct Col2Im<'a, T: Stored> {
    /// The forward pass.
    pass: &'a Pass,
    tiles: Tiles<T::Wide>,
    grid: Grid,
    /// How many inputs a task takes.
    band: usize,
}

impl<'a, T: Stored> Col2Im<'a, T> {
    pub fn new(pass: &'a Pass) -> Self {
        let band = pass.inputs.div_ceil((pass.inputs * pass.kernel).div_ceil(256).min(pass.inputs));
        let band = if T::IS_NARROW { (MOST_SUMS / pass.source_plane()).clamp(1, band) } else { band };
        Col2Im { pass, tiles: Tiles::current(), grid: Grid::new(pass, 192), band }
    }

    /// For one group, in the time of a vector multiply-add.
    pub fn cost(&self) -> usize {
        let (pass, vectors) = (self.pass, self.tiles.vectors(self.grid.pixels()));
        let row = match pass.axes[2].stride {
            stride @ (1 | 2) => 8 * self.tiles.vectors(stride * self.grid.columns),
            _ => 3 * self.grid.columns,
        };
        let weight = (pass.outputs + 3) * vectors * 9 / 8 + self.grid.rows * row + 20;
        let packing = 4 * pass.outputs * vectors * pass.inputs.div_ceil(self.band);
        pass.images * self.grid.count() * (pass.inputs * pass.kernel * weight + packing)
    }

    /// # Safety
    /// The operands are the output's gradient, the weights, and the input's gradient.
    pub unsafe fn run(&self, operands: &Operands<T>) -> Result<()> {
        let (pass, bands) = (self.pass, self.pass.inputs.div_ceil(self.band));
        let (items, pitch) = (pass.images * pass.groups * bands, self.tiles.padded(self.grid.pixels()) + 16);
        let (plane, terms, copied) = (pass.source_plane(), self.band * pass.kernel, usize::from(T::IS_NARROW));
        let make = || {
            let sizes =
                [pass.outputs * pitch, terms * pitch, copied * pass.outputs * terms, copied * self.band * plane];
            let [gradients, products, kernels, sums] = sizes.map(Workspace::<T::Wide>::new);
            Ok([gradients?, products?, kernels?, sums?])
        };
        parallel_with(items, TASK_COST * pass.images * bands / self.cost(), &make, &|arrays, item| {
            let [gradients, products, kernels, sums] = arrays.each_ref().map(Workspace::ptr);
            let (image, group, first) =
                (item / bands / pass.groups, item / bands % pass.groups, item % bands * self.band);
            let inputs = self.band.min(pass.inputs - first);
            let weights = operands.weight.at(group * pass.group_weights() + first * pass.kernel);
            let weights = Matrix::by_rows(weights, pass.inputs * pass.kernel);
            let dy = Matrix::by_rows(operands.source.at(pass.target_offset(image, group)), pass.target_plane());
            let dx = operands.target.at(pass.source_offset(image, group) + first * plane);
            let [b, c] = [gradients, products].map(|rows| Matrix::by_rows(rows, pitch));
            let sums = if T::IS_NARROW { sums } else { dx.cast() };
            // SAFETY: the workspaces have room for the largest block, and each item writes its own planes.
            unsafe {
                let a = weights
                    .as_wide()
                    .unwrap_or_else(|| {
                        weights.copy_to(pass.outputs, inputs * pass.kernel, kernels, terms);
                        Matrix::by_rows(kernels, terms)
                    })
                    .transposed();
                sums.write_bytes(0, inputs * plane);
                for block in (0..self.grid.count()).map(|index| self.grid.block(index)) {
                    dy.from(0, block.place(pass, 0, 0)).pack(pass.outputs, block.pixels(), gradients, pitch);
                    let (m, n) = (inputs * pass.kernel, self.tiles.padded(block.pixels()));
                    self.tiles.multiply(&Gemm { m, k: pass.outputs, n, a, b, addend: None, c });
                    with_simd!(S => add_taps::<<T::Wide as Real>::Vec<S>>(pass, &block, c, inputs, sums));
                }
                if T::IS_NARROW {
                    Matrix::by_rows(sums, 0).copy_to(1, inputs * plane, dx, 0);
                }
            }
        })
    }
}

/// Adds each row of `products` to the places in its input's plane that its tap reads.
#[inline(always)]
unsafe fn add_taps<V: Vector>(
    pass: &Pass,
    block: &Block,
    products: Matrix<V::Elem>,
    inputs: usize,
    planes: *mut V::Elem,
) {
    let ([depth, row, column], [z, top, left]) = (&pass.axes, block.origin);
    let (plane, kernel, stride, pitch) = (pass.source_plane(), pass.kernel, column.stride, block.columns);
    for column_tap in &column.taps {
        let reach = column.reach(column_tap.shift);
        let (start, end) = (reach.start.max(left), reach.end.min(left + block.columns));
        let Some(x) = column.input(start, column_tap.shift).filter(|_| start < end) else { continue };
        for depth_tap in &depth.taps {
            let Some(z) = depth.input(z, depth_tap.shift) else { continue };
            for row_tap in &row.taps {
                let terms = products.from(depth_tap.weight + row_tap.weight + column_tap.weight, start - left);
                for line in 0..block.rows {
                    let Some(y) = row.input(top + line, row_tap.shift) else { continue };
                    let sums = planes.wrapping_add((z * row.inputs + y) * column.inputs + x);
                    for input in 0..inputs {
                        let terms = terms.from(input * kernel, line * pitch).start;
                        // SAFETY: those outputs' taps lie inside the plane, and the products have a vector to spare.
                        unsafe { add_row::<V>(sums.add(input * plane), stride, terms, end - start) }
                    }
                }
            }
        }
    }
}

/// Adds `count` terms, which can be read in whole vectors, to sums that are `stride` apart.
#[inline(always)]
unsafe fn add_row<V: Vector>(sums: *mut V::Elem, stride: usize, terms: *const V::Elem, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match stride {
            1 => for_vectors!(V, count, |at, left| {
                (V::load_first(sums.add(at), left) + V::load(terms.add(at))).store_first(sums.add(at), left);
            }),
            2 if V::LANES > 1 => for_vectors!(V, 2 * count - 1, |at, left| {
                let (spaced, _) = V::load(terms.add(at / 2)).interleave(V::zero());
                (V::load_first(sums.add(at), left) + spaced).store_first(sums.add(at), left);
            }),
            _ => (0..count).for_each(|at| *sums.add(at * stride) += *terms.add(at)),
        }
    }
}
