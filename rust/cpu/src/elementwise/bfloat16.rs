//! The commonest operations on bfloat16, in one pass. Each float32 lane holds two numbers, which a shift and a mask widen.

use super::map::{Kernel, Rows};
use crate::number::inlined;
use crate::simd::{BFloat16, Simd, Stored, Vector, at_level};
use crate::strided::Tile;
use rushlight_base::primitive::BinaryOp;

const UPPER_HALF: u64 = 0xffff_0000;

pub(super) fn binary(op: BinaryOp) -> Option<Kernel> {
    macro_rules! row {
        ($operator:tt) => {
            // SAFETY: `map` passes tiles of bfloat16 with contiguous rows.
            at_level!(S => |tile| unsafe {
                S::enter(#[inline(always)] || {
                    each_pair::<<S as Simd>::F32>(tile, inlined!(|a, b| a $operator b), |a, b| a $operator b)
                })
            })
        };
    }
    let run: unsafe fn(&Tile) = match op {
        BinaryOp::Add => row!(+),
        BinaryOp::Sub => row!(-),
        BinaryOp::Mul => row!(*),
        _ => return None,
    };
    Some(Kernel { run, rows: Rows::Contiguous, cost: 1 })
}

#[inline(always)]
unsafe fn each_pair<V: Vector<Elem = f32>>(tile: &Tile, vectors: impl Fn(V, V) -> V, single: impl Fn(f32, f32) -> f32) {
    let (Tile { rows, cols, blocks }, upper) = (*tile, V::from_bits(UPPER_HALF));
    let whole = if V::LANES == 1 { 0 } else { cols - cols % (2 * V::LANES) };
    for row in 0..rows {
        let [y, a, b, _] = blocks.map(|block| block.at::<BFloat16>(row, 0));
        // SAFETY: the columns lie in the rows, and real vectors need no alignment.
        unsafe {
            for col in (0..whole).step_by(2 * V::LANES) {
                let (a, b) = (V::load(a.add(col).cast()), V::load(b.add(col).cast()));
                let (low, high) = (vectors(a.shift_left(16), b.shift_left(16)), vectors(a & upper, b & upper));
                (rounded(low).shift_right(16) | (rounded(high) & upper)).store(y.add(col).cast());
            }
            for col in whole..cols {
                *y.add(col) = BFloat16::from_wide(single((*a.add(col)).to_wide(), (*b.add(col)).to_wide()));
            }
        }
    }
}

/// The upper half of each lane becomes the nearest bfloat16. A NaN made from such numbers has no lower half to carry.
#[inline(always)]
fn rounded<V: Vector>(x: V) -> V {
    x.add_bits(V::from_bits(0x7fff)).add_bits(x.shift_right(16) & V::from_bits(1))
}
