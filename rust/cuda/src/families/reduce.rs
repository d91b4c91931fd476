//! Reductions. All functions here require what their primitive's description says.
//!
//! The order of a sum depends on shapes and strides alone: not on addresses, nor on the size of the device.
//!
//! A long reduction takes a second launch, which merges the parts of the first.

use crate::kernel::{ALL_TYPES, FLOATS, c_type};
use crate::walk::{
    Cut, Extent, Extents, Rows, address_of, depth, in_memory_order, innermost, is_aligned, vector_length,
};
use crate::{Gpu, Grid, Kernel};
use rushlight_base::primitive::{Combine, Summand};
use rushlight_base::{Buffer, Result};

pub static REDUCE: Kernel = Kernel::new(
    source!("reduce"),
    "reduce",
    &[&[ALL_TYPES, &["Sum", "Product", "Extreme", "Position"]], &[FLOATS, &["Squares", "Numbers"]]],
);
pub static KERNELS: &[&Kernel] = &[&REDUCE];

const THREADS: usize = 256;
/// About as many threads as the largest devices hold.
const ENOUGH_THREADS: usize = 1 << 18;
/// The most runs that one thread adds up in turn, which bounds a sum's error.
const LONGEST_CHAIN: usize = 256;
/// The bytes of the largest total.
const TOTAL: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
struct Fold {
    divisor: f64,
    largest: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Plan {
    kept: Rows<2>,
    reduced: Rows<1>,
    along: i32,
    lanes: i32,
    merges_parts: i32,
}

impl Plan {
    /// Shares each group of outputs among lanes, and if those are too few, among blocks.
    fn new(kept: Rows<2>, reduced: Rows<1>, along: bool, merges_parts: bool) -> (Plan, Grid) {
        let (groups, steps) = (kept.total, reduced.total);
        let for_coalescing = if along { (steps / 2).clamp(1, 32) } else { 1 };
        let for_occupancy = (ENOUGH_THREADS / groups).min(steps / 8);
        let team = for_coalescing.max(for_occupancy).max(steps / LONGEST_CHAIN);
        // Across rows, a warp reads as many neighbouring groups as there are.
        let lanes =
            team.next_power_of_two().min(if along { THREADS } else { THREADS / groups.next_power_of_two().min(32) });
        // A second launch costs about as much as some dozens of steps.
        let parts = if merges_parts || steps / lanes <= 32 { 1 } else { team.div_ceil(lanes).min(65_535) };
        let threads = (groups * lanes).next_power_of_two().clamp(32, THREADS);
        let plan = Plan { kept, reduced, along: along.into(), lanes: lanes as i32, merges_parts: merges_parts.into() };
        (plan, Grid::of([groups.div_ceil(threads / lanes), parts, 1], [threads, 1, 1]))
    }
}

pub unsafe fn reduce(gpu: &Gpu, op: Combine, divisor: f64, x: &Buffer, y: &Buffer) -> Result<()> {
    let name = match op {
        Combine::Sum => "Sum",
        Combine::Product => "Product",
        Combine::Max | Combine::Min => "Extreme",
    };
    // SAFETY: the caller's promise.
    unsafe { run(gpu, name, Fold { divisor, largest: (op == Combine::Max).into() }, x, y) }
}

pub unsafe fn sum_of(gpu: &Gpu, summand: Summand, x: &Buffer, y: &Buffer) -> Result<()> {
    let name = if summand == Summand::Square { "Squares" } else { "Numbers" };
    // SAFETY: the caller's promise.
    unsafe { run(gpu, name, Fold { divisor: 1.0, largest: 0 }, x, y) }
}

pub unsafe fn arg_reduce(gpu: &Gpu, largest: bool, x: &Buffer, index: &Buffer) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { run(gpu, "Position", Fold { divisor: 1.0, largest: largest.into() }, x, index) }
}

unsafe fn run(gpu: &Gpu, name: &str, fold: Fold, x: &Buffer, y: &Buffer) -> Result<()> {
    let dims = |keep: bool| (0..x.shape.len()).filter(move |&dim| (y.shape[dim] != 1) == keep);
    let kept = in_memory_order(x.shape, [x.strides, y.strides], dims(true));
    let reduced = in_memory_order(x.shape, [x.strides], dims(false));
    let ((kept_inner, kept_outer), (reduced_inner, reduced_outer)) = (innermost(&kept), innermost(&reduced));
    let along = depth(reduced_inner.strides[0]) <= depth(kept_inner.strides[0]);

    let n = vector_length(x.dtype).min(8);
    let in_x = kept.iter().map(|extent| Extent { size: extent.size, strides: [extent.strides[0]] });
    let mut others: Extents<1> = in_x.chain(reduced.iter().copied()).collect();
    let at = if along { kept.len() } else { 0 };
    let inner = if at < others.len() { others.remove(at) } else { Extent::UNIT };
    let cut = Cut::Neighbours { aligned: is_aligned(x, 0, inner, &others, n) };
    let kept = Rows::new(gpu, kept_inner, kept_outer, if along { 1 } else { n }, cut)?;
    let reduced = Rows::new(gpu, reduced_inner, reduced_outer, if along { n } else { 1 }, cut)?;

    let (plan, grid) = Plan::new(kept.value, reduced.value, along, false);
    let (outputs, parts) = (y.numel(), grid.blocks[1]);
    let partial = (parts > 1).then(|| gpu.workspace(outputs * parts * TOTAL)).transpose()?;
    // SAFETY: the plans cover `x` and `y`, and the workspace has a total for each output and part.
    let launch = |plan: Plan, grid| unsafe {
        launch!(gpu, REDUCE[c_type(x.dtype), name], grid, [y.address, x.address, address_of(&partial), fold, plan])
    };
    launch(plan, grid)?;
    if parts == 1 {
        return Ok(());
    }
    let kept = Rows::new(gpu, Extent { size: outputs, strides: [0, 1] }, &[], 1, cut)?;
    let reduced = Rows::new(gpu, Extent { size: parts, strides: [0] }, &[], 1, cut)?;
    let (plan, grid) = Plan::new(kept.value, reduced.value, true, true);
    launch(plan, grid)
}
