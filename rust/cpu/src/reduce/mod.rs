//! Reductions. All functions here require what their primitive's description says.

mod arg;
mod fold;

pub(crate) use arg::arg_reduce;

use crate::memory::Workspace;
use crate::strided::{Axes, Axis, Block, GRAIN, STAGE_BYTES, Stage, convert, merged_axes, offsets};
use crate::threads::{Shared, parallel_for};
use fold::Fold;
use rushlight_base::primitive::{Combine, Summand};
use rushlight_base::{Buffer, DType, Result};
use std::ops::Range;

/// The most outputs that are accumulated side by side.
const WIDTH: usize = STAGE_BYTES / 8;
/// A reduction with fewer groups of outputs than this is also split along the reduced dimensions.
const ENOUGH_TASKS: usize = 128;

/// How `x` is read: in blocks that span a part of its innermost kept axis and of its innermost reduced one.
/// Nothing in it depends on the number of threads.
struct Plan {
    /// Whether a block's contiguous rows run along the reduced axis, rather than across it.
    along: bool,
    kept: Blocked,
    reduced: Blocked,
    x: Block,
    y: Block,
}

/// Axes of which the first is cut into pieces.
struct Blocked {
    axes: Axes,
    piece: usize,
}

impl Blocked {
    fn pieces_of_first(&self) -> usize {
        self.axes[0].size.div_ceil(self.piece)
    }

    fn pieces(&self) -> usize {
        self.axes[1..].iter().map(|axis| axis.size).product::<usize>() * self.pieces_of_first()
    }

    /// A piece's offsets in `x` and `y`, and its places along the first axis.
    #[inline]
    fn locate(&self, index: usize) -> ([usize; 2], Range<usize>) {
        let (first, count) = (&self.axes[0], self.pieces_of_first());
        let (start, outer) = (index % count * self.piece, offsets(&self.axes[1..], index / count));
        ([0, 1].map(|i| outer[i] + start * first.strides[i]), start..first.size.min(start + self.piece))
    }
}

impl Plan {
    /// For a kernel that reads `dtype`.
    fn new(x: &Buffer<'_>, y: &Buffer<'_>, dtype: DType) -> Plan {
        let [kept, reduced] = [true, false].map(|keep| {
            let mut axes = match keep {
                true => merged_axes(&[x, y], |dim| y.shape[dim] != 1),
                false => merged_axes(&[x], |dim| y.shape[dim] == 1),
            };
            if axes.is_empty() {
                axes.push(Axis::UNIT);
            }
            axes
        });
        let (k, r) = (kept[0], reduced[0]);
        let reduced_is_inner = r.strides[0].wrapping_sub(1) < k.strides[0].wrapping_sub(1);
        // Rows follow memory, unless they would be too short for vectors.
        let along = if reduced_is_inner { r.size >= 16.min(k.size) } else { k.size < 8.min(r.size) };
        let (inner, outer) = if along { (r, k) } else { (k, r) };
        let in_place = x.dtype == dtype && inner.strides[0] == 1;
        let capacity = if in_place { GRAIN / 2 } else { STAGE_BYTES / dtype.size() };
        // Take several rows if they are transposed on the way, or if each pass also costs a pass over the totals.
        let widest = if along && reduced_is_inner {
            capacity
        } else {
            capacity / outer.size.min(if along == reduced_is_inner { 8 } else { 16 })
        };
        let cols = inner.size.min(if along { widest } else { widest.min(WIDTH) });
        // Across rows, sums run in the input's precision, and so must be short.
        let rows = outer.size.min(capacity / cols).min(if along { WIDTH } else { 64 });
        let (kept_piece, reduced_piece) = if along { (rows, cols) } else { (cols, rows) };
        Plan {
            along,
            kept: Blocked { axes: kept, piece: kept_piece },
            reduced: Blocked { axes: reduced, piece: reduced_piece },
            x: Block { address: x.address, dtype: x.dtype, row: outer.strides[0], col: inner.strides[0] },
            y: Block { address: y.address, dtype: y.dtype, row: 0, col: k.strides[1] },
        }
    }

    /// How many groups of outputs, each reading `steps` blocks, are worth a thread.
    fn grain(&self, steps: usize) -> usize {
        GRAIN.div_ceil(self.kept.piece * self.reduced.piece * steps)
    }

    /// Calls `visit(block, outputs, places)` for a group's blocks, where `places` are along the first reduced axis.
    unsafe fn read(
        &self,
        group: usize,
        steps: Range<usize>,
        dtype: DType,
        visit: &mut dyn FnMut(Block, usize, Range<usize>),
    ) {
        let (([origin, _], outputs), mut stage) = (self.kept.locate(group), Stage::new());
        for step in steps {
            let ([offset, _], places) = self.reduced.locate(step);
            let (rows, cols) = if self.along { (outputs.len(), places.len()) } else { (places.len(), outputs.len()) };
            // SAFETY: the block lies in `x`, and fits on the stage if it needs one.
            visit(unsafe { stage.load(self.x.advanced(origin + offset), dtype, rows, cols) }, outputs.len(), places);
        }
    }

    /// Stores a group's outputs.
    unsafe fn write(&self, group: usize, values: Block) {
        let ([_, offset], outputs) = self.kept.locate(group);
        // SAFETY: the outputs lie in `y`, and are no more than a stage holds.
        unsafe { convert(self.y.advanced(offset), values, 1, outputs.len()) }
    }
}

pub(crate) unsafe fn reduce(op: Combine, divisor: f64, x: &Buffer<'_>, y: &Buffer<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { run(Fold::new(op, x.dtype), op, divisor, x, y) }
}

pub(crate) unsafe fn sum_of(summand: Summand, x: &Buffer<'_>, y: &Buffer<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { run(Fold::sum_of(summand, x.dtype), Combine::Sum, 1.0, x, y) }
}

/// `op` merges the totals of parts.
unsafe fn run(fold: Fold, op: Combine, divisor: f64, x: &Buffer<'_>, y: &Buffer<'_>) -> Result<()> {
    let plan = Plan::new(x, y, fold.input);
    let (groups, steps, width) = (plan.kept.pieces(), plan.reduced.pieces(), plan.kept.piece);
    let shortest_part = plan.grain(1).max(128 / plan.reduced.piece);
    let part = steps.div_ceil((steps / shortest_part).clamp(1, ENOUGH_TASKS.div_ceil(groups)));
    let parts = steps.div_ceil(part);

    // SAFETY: `totals` has room for a group, and each task has a group or a part of `partial` to itself.
    unsafe {
        let accumulate = |group, steps, totals: *mut u64| {
            std::slice::from_raw_parts_mut(totals, width).fill(fold.identity);
            let kernel = if plan.along { fold.along } else { fold.across };
            plan.read(group, steps, fold.input, &mut |block, outputs, places| {
                kernel(totals, outputs, block.address, block.row, places.len())
            });
        };
        let finish = |grain, total: &(dyn Fn(usize, *mut u64) + Sync)| {
            parallel_for(groups, grain, |range| {
                let mut stage = Stage::new();
                let totals = stage.block(fold.total, width);
                for group in range {
                    total(group, totals.at(0, 0));
                    if divisor != 1.0 && totals.dtype.is_float() {
                        (0..width).for_each(|i| *totals.at::<f64>(0, i) /= divisor);
                    }
                    plan.write(group, totals);
                }
            })
        };
        if parts == 1 {
            finish(plan.grain(steps), &|group, totals| accumulate(group, 0..steps, totals));
            return Ok(());
        }
        let workspace = Workspace::<u64>::new(groups * parts * width)?;
        let partial = Shared(workspace.ptr());
        // Parts are outermost, as they are in memory when `x` has a batch dimension.
        parallel_for(groups * parts, 1, |range| {
            for task in range {
                let first = task / groups * part;
                accumulate(task % groups, first..steps.min(first + part), partial.at(task * width));
            }
        });
        let merge = Fold::new(op, fold.total).across;
        finish(GRAIN.div_ceil(parts * width), &|group, totals| {
            totals.copy_from(partial.at(group * width), width);
            merge(totals, width, partial.at((groups + group) * width).cast(), groups * width, parts - 1);
        });
    }
    Ok(())
}
