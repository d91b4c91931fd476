//! Running totals and running extremes.

use crate::number::{with_real, with_types};
use crate::order::Ordered;
use crate::simd::Real;
use crate::strided::GRAIN;
use crate::threads::parallel_for;
use rushlight_base::primitive::ScanOp;
use rushlight_base::{Buffer, DType, Element};

/// How many neighbouring lines are scanned side by side.
const LINES: usize = 256;
/// How many contiguous lines are.
const CHAINS: usize = 4;

/// # Safety
/// The buffers are as `Primitive::Scan` describes.
pub(crate) unsafe fn scan(op: ScanOp, x: &Buffer<'_>, y: &Buffer<'_>) {
    // SAFETY: the closures' types are the buffers' dtypes.
    unsafe {
        match (op, x.dtype) {
            (ScanOp::ArgMax | ScanOp::ArgMin, dtype) => with_types!(dtype, T => {
                // Most values lose, which one comparison settles. After a NaN, only another wins.
                let step = |loses: bool, (best, found): (T, usize), value: T, place| {
                    if loses || (best.nan_mask() != 0 && value.nan_mask() == 0) { (best, found) } else { (value, place) }
                };
                let (start, result) = (|limit: f64| (T::from_scalar(limit.into()), 0), |(_, found)| found as i64);
                if op == ScanOp::ArgMax {
                    run(x, y, start(f64::NEG_INFINITY), |old, value, place| step(value < old.0, old, value, place), result)
                } else {
                    run(x, y, start(f64::INFINITY), |old, value, place| step(value > old.0, old, value, place), result)
                }
            }; I64 i64, F32 f32, F64 f64),
            (ScanOp::Sum, DType::I64) => run(x, y, 0, |sum: i64, value, _| sum.wrapping_add(value), |sum| sum),
            (ScanOp::Product, DType::I64) => run(x, y, 1, |all: i64, value, _| all.wrapping_mul(value), |all| all),
            (ScanOp::Sum, dtype) => {
                with_real!(dtype, T => run(x, y, 0.0, |sum, value: T, _| sum + value.to_f64(), T::of))
            }
            (ScanOp::Product, dtype) => {
                with_real!(dtype, T => run(x, y, 1.0, |all, value: T, _| all * value.to_f64(), T::of))
            }
            (ScanOp::LogSumExp, dtype) => {
                with_real!(dtype, T => run(x, y, f64::NEG_INFINITY, |sum, value: T, _| log_add_exp(sum, value.to_f64()), T::of))
            }
        }
    }
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    if a == b && a.is_infinite() { a } else { a.max(b) + libm::log1p(libm::exp(-(a - b).abs())) }
}

unsafe fn run<In: Copy, State: Copy + Sync, Out>(
    x: &Buffer<'_>,
    y: &Buffer<'_>,
    start: State,
    step: impl Fn(State, In, usize) -> State + Sync,
    result: impl Fn(State) -> Out + Sync,
) {
    let (outer, n, inner) = (x.shape[0], x.shape[1], x.shape[2]);
    let bundles = inner.div_ceil(LINES);
    parallel_for(outer * bundles, (GRAIN / 4).div_ceil(n * inner.min(LINES)), |tasks| {
        let (x, y, n) = (x.ptr::<In>(), y.ptr::<Out>(), n);
        let advance = |state: &mut State, at: usize, place: usize| {
            // SAFETY: the buffers are contiguous, and each task has its lines to itself.
            unsafe {
                *state = step(*state, *x.add(at), place);
                *y.add(at) = result(*state);
            }
        };
        if inner == 1 {
            // Several lines advance together, since each step of one waits for the step before.
            let together = tasks.start + tasks.len() / CHAINS * CHAINS;
            for first in (tasks.start..together).step_by(CHAINS) {
                let mut states = [start; CHAINS];
                for place in 0..n {
                    (0..CHAINS).for_each(|line| advance(&mut states[line], (first + line) * n + place, place));
                }
            }
            for line in together..tasks.end {
                let mut state = start;
                (0..n).for_each(|place| advance(&mut state, line * n + place, place));
            }
            return;
        }
        for task in tasks {
            let (first, mut states) = (task % bundles * LINES, [start; LINES]);
            let origin = task / bundles * n * inner + first;
            for place in 0..n {
                for (line, state) in states[..LINES.min(inner - first)].iter_mut().enumerate() {
                    advance(state, origin + place * inner + line, place);
                }
            }
        }
    });
}
