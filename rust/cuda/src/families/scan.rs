//! Running totals and running extremes.

use crate::kernel::{FLOATS, c_type};
use crate::walk::{Divisor, address_of};
use crate::{Gpu, Grid, Kernel};
use rushlight_base::primitive::ScanOp;
use rushlight_base::{Buffer, Result};

pub static SCAN: Kernel = Kernel::new(
    source!("scan"),
    "scan",
    &[&[FLOATS, &["Sum", "Product", "LogSumExp", "Position"]], &[&["i64"], &["Sum", "Product", "Position"]]],
);
pub static KERNELS: &[&Kernel] = &[&SCAN];

/// How many elements a thread takes in a round.
const ITEMS: usize = 4;
const ENOUGH_THREADS: usize = 1 << 17;
/// The bytes of the largest state.
const STATE: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
struct Lines {
    n: usize,
    length: usize,
    tasks: usize,
    inner: Divisor,
    segments: Divisor,
    lanes: i32,
}

#[derive(Clone, Copy)]
#[repr(i32)]
enum Phase {
    Totals,
    Carries,
    Results,
}

fn lanes_along(n: usize) -> usize {
    if n <= 2 * ITEMS { 1 } else { n.div_ceil(ITEMS).next_power_of_two().min(32) }
}

/// # Safety
/// The buffers are as `Primitive::Scan` describes.
pub unsafe fn scan(gpu: &Gpu, op: ScanOp, x: &Buffer, y: &Buffer) -> Result<()> {
    let name = match op {
        ScanOp::Sum => "Sum",
        ScanOp::Product => "Product",
        ScanOp::LogSumExp => "LogSumExp",
        ScanOp::ArgMax | ScanOp::ArgMin => "Position",
    };
    let (outer, n, inner) = (x.shape[0], x.shape[1], x.shape[2]);
    // Enough neighbouring lines are coalesced with a thread each.
    let lanes = if inner >= 8 { 1 } else { lanes_along(n) };
    let round = lanes * ITEMS;
    // Cutting lines takes two more launches, and reads `x` twice.
    let wanted = (ENOUGH_THREADS / (outer * inner * lanes)).min(n / (8 * round)).min(4096);
    let length = n.div_ceil(if wanted < 4 { 1 } else { wanted }).next_multiple_of(round);
    let segments = n.div_ceil(length);
    let totals = (segments > 1).then(|| gpu.workspace(outer * segments * inner * STATE)).transpose()?;

    let launch = |phase: Phase, n: usize, length: usize, lanes: usize| {
        let (segments, largest) = (n.div_ceil(length), i32::from(op == ScanOp::ArgMax));
        let tasks = outer * segments * inner;
        let lines = Lines {
            n,
            length,
            tasks,
            inner: Divisor::new(inner),
            segments: Divisor::new(segments),
            lanes: lanes as i32,
        };
        let threads = (tasks * lanes).next_multiple_of(32).min(128);
        let grid = Grid::new((tasks * lanes).div_ceil(threads), threads);
        // SAFETY: the lines are those of `x` and `y`, or of the workspace, which has a state for each segment.
        unsafe {
            launch!(gpu, SCAN[c_type(x.dtype), name], grid, [y.address, x.address, address_of(&totals), phase, largest, lines])
        }
    };
    if segments > 1 {
        launch(Phase::Totals, n, length, lanes)?;
        launch(Phase::Carries, segments, segments, lanes_along(segments))?;
    }
    launch(Phase::Results, n, length, lanes)
}
