//! Copies, products and quotients of complex numbers, which would take several strided passes over their parts.
//!
//! All functions here require what their primitive's description says.

use crate::number::with_copies;
use crate::strided::{GRAIN, Tile, Walk};
use rushlight_base::primitive::BinaryOp;
use rushlight_base::{Buffer, DType};

/// Small enough that a transposed tile stays in L1.
const TILE: usize = 1024;

/// Sets each element of `y` to `formula` of those of `a` and `b`. `y` may be either.
#[inline(always)]
unsafe fn zip<T: Copy>(buffers: [&Buffer<'_>; 3], formula: impl Fn([T; 2], [T; 2]) -> [T; 2] + Copy + Sync) {
    Walk::new(&buffers, |_| true).for_each(TILE, GRAIN / 2, &|&Tile { rows, cols, blocks: [y, a, b, _] }| {
        with_copies!(|rows, cols, y, a, b| for row in 0..rows {
            let [to, left, right] = [y, a, b].map(|block| block.at::<[T; 2]>(row, 0));
            // SAFETY: the blocks belong to the tile, and each element is read before its place is written.
            let step = |y, a, b| unsafe { to.add(y).write(formula(left.add(a).read(), right.add(b).read())) };
            match (y.col, a.col, b.col) {
                (1, 1, 1) => (0..cols).for_each(|i| step(i, i, i)),
                (1, 1, 0) => (0..cols).for_each(|i| step(i, i, 0)),
                (1, 0, 1) => (0..cols).for_each(|i| step(i, 0, i)),
                _ => (0..cols).for_each(|i| step(i * y.col, i * a.col, i * b.col)),
            }
        })
    });
}

#[cold]
pub(crate) unsafe fn copy(x: &Buffer<'_>, y: &Buffer<'_>) {
    // SAFETY: the caller's promise, and these integers have the size of the parts.
    unsafe { if y.dtype == DType::C64 { zip::<u32>([y, x, x], |x, _| x) } else { zip::<u64>([y, x, x], |x, _| x) } }
}

#[cold]
pub(crate) unsafe fn multiply_or_divide(op: BinaryOp, a: &Buffer<'_>, b: &Buffer<'_>, y: &Buffer<'_>) {
    macro_rules! run {
        ($T:ty) => {
            if op == BinaryOp::Mul {
                zip::<$T>([y, a, b], |[a, b], [c, d]| [a * c - b * d, a * d + b * c])
            } else {
                // Smith's method, which divides by the larger part first so that nothing overflows on the way.
                zip::<$T>([y, a, b], |[a, b], [c, d]| {
                    let [a, b, c, d] = if c.abs() >= d.abs() { [a, b, c, d] } else { [b, -a, d, -c] };
                    let (ratio, c) = if c == 0.0 { (0.0, 0.0) } else { (d / c, c) }; // A zero of either sign divides as +0.
                    let scale = c + d * ratio;
                    [(a + b * ratio) / scale, (b - a * ratio) / scale]
                })
            }
        };
    }
    // SAFETY: the caller's promise.
    unsafe { if y.dtype == DType::C64 { run!(f32) } else { run!(f64) } }
}
