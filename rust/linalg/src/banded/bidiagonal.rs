//! Upper bidiagonal matrices.

use super::merge::{Coupling, merge};
use super::{WORTH_SHARING, rotate};
use crate::blocks::join;
use crate::number::Number;
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{Float, MatMut, ReborrowMut};

/// Turns `diagonal` into the singular values, in no particular order. `beside[i]` is to the right of `diagonal[i]`.
///
/// `u` and `v` start as identities. If `v` is the larger by one, the matrix has a further column, and the last of `v`
/// becomes its null vector.
pub(crate) fn divide<R: Number + Float>(
    diagonal: &mut [f64],
    beside: &[f64],
    mut u: MatMut<R>,
    mut v: MatMut<R>,
) -> Result<()> {
    let (side, half, columns) = (diagonal.len(), diagonal.len() / 2, v.ncols());
    if side == 0 {
        return Ok(());
    }
    // Without its middle row, the matrix falls into two.
    let (early, rest) = diagonal.split_at_mut(half);
    let (middle, late) = rest.split_at_mut(1);
    let (own, next) = (std::mem::take(&mut middle[0]), beside[half]);
    let (u_top, _, _, u_bottom) = u.rb_mut().split_at_mut(half + 1, half + 1);
    let (v_top, _, _, v_bottom) = v.rb_mut().split_at_mut(half + 1, half + 1);
    let halves = [
        (early, &beside[..half], u_top.get_mut(..half, ..half), v_top),
        (late, &beside[half + 1..], u_bottom, v_bottom),
    ];
    join(halves, side >= WORTH_SHARING, &|(diagonal, beside, u, v)| divide(diagonal, beside, u, v))?;

    let mut weights = Workspace::<f64>::new(columns)?;
    for (j, weight) in weights.iter_mut().enumerate() {
        *weight = if j <= half { own * v[(half, j)].widen().re } else { next * v[(half + 1, j)].widen().re };
    }
    // One mix of the halves' null vectors is the whole's.
    if columns > side && weights[side].abs() > 1e-140 {
        let both = weights[half].hypot(weights[side]);
        rotate(v.rb_mut(), half, side, weights[half] / both, weights[side] / both);
        weights[half] = both;
    }
    merge(diagonal, &mut weights[..side], Coupling::Row, half + 1, &mut [v.rb_mut(), u.rb_mut()])
}
