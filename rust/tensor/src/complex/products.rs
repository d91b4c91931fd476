//! Complex products along a dimension, of matrices, and in convolutions.

use super::functions::{Parts, log_add_exp};
use crate::ops::compare::select;
use crate::{Result, Tensor};
use rushlight_base::Primitive;
use std::f64::consts::TAU;

/// `Reduce` with a product, by multiplying one half by the other until one entry is left.
pub(super) fn reduce(x: &Tensor, y: &Tensor) -> Result<()> {
    let mut rest = x.clone();
    for dim in 0..x.dim() {
        while rest.shape()[dim] > y.shape()[dim] {
            let (size, dim) = (rest.shape()[dim] as i64, dim as i64);
            let halved = rest.narrow(dim, 0, size / 2)?.mul(rest.narrow(dim, size / 2, size / 2)?)?;
            if size % 2 == 1 {
                halved.narrow(dim, 0, 1)?.mul_(rest.narrow(dim, size - 1, 1)?)?;
            }
            rest = halved;
        }
    }
    launch!(Primitive::Copy, [&rest] => [y])
}

/// `Scan` by doubling the reach of each entry.
pub(super) fn scan(x: &Tensor, y: &Tensor, merge: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<()> {
    launch!(Primitive::Copy, [x] => [y])?;
    let (length, mut reach) = (y.shape()[1] as i64, 1);
    while reach < length {
        let (earlier, later) = (y.narrow(1, 0, length - reach)?, y.narrow(1, reach, length - reach)?);
        launch!(Primitive::Copy, [&merge(&earlier, &later)?] => [&later])?;
        reach *= 2;
    }
    Ok(())
}

/// The logarithm's branch depends on the order of the sums, so it is then moved to that of a sum from left to right.
pub(super) fn log_cumsum_exp(x: &Tensor, y: &Tensor) -> Result<()> {
    scan(x, y, log_add_exp)?;
    let rest = y.shape()[1] as i64 - 1;
    let (earlier, later, terms) = (y.narrow(1, 0, rest)?, y.narrow(1, 1, rest)?, x.narrow(1, 1, rest)?);
    let turns = log_add_exp(&earlier, &terms)?.sub(&later)?.imag()?.div(TAU)?.round()?;
    // An entry also inherits the turns of the one before it, unless its own term is the larger.
    let inherits = earlier.real()?.ge(terms.real()?)?.to_dtype(turns.dtype())?;
    let steps = Parts(inherits, select(&turns.ne(&turns)?, 0, &turns)?).joined()?;
    scan(&steps, &steps, |a, b| {
        let (a, b) = (Parts::of(a)?, Parts::of(b)?);
        Parts(a.0.mul(&b.0)?, a.1.mul(&b.0)?.add(&b.1)?).joined()
    })?;
    later.imag()?.add_(steps.imag()?.mul(TAU)?)
}

/// A tensor without the repeats in its batch dimensions.
fn each_matrix_once(x: &Tensor) -> Result<Tensor> {
    let once = x.without_repeats()?;
    once.expand_to(&[&once.shape()[..x.dim() - 2], &x.shape()[x.dim() - 2..]].concat())
}

/// One real GEMM, with no more arithmetic than a complex one. A row of `a` is read as twice as many floats, and each row
/// of `b` is followed by `i` times itself.
pub(super) fn matmul(a: &Tensor, b: &Tensor, addend: Option<&Tensor>, y: &Tensor) -> Result<()> {
    let (batch, b) = (&y.shape()[..y.dim() - 2], each_matrix_once(b)?);
    let (outer, columns) = b.shape().split_at(b.dim() - 1);
    let doubled = b.new_empty(&[outer, &[2], columns].concat())?;
    launch!(Primitive::Copy, [&b] => [&doubled.select(-2, 0)?])?;
    let Parts(real, imaginary) = Parts::of(&b)?;
    Parts(imaginary.neg()?, real).store(&doubled.select(-2, 1)?)?;

    let floats = |z: &Tensor| {
        let rows = z.pairs()?.flatten(-2, -1)?;
        rows.expand_to(&[batch, &rows.shape()[batch.len()..]].concat())
    };
    let (left, right) = (floats(&each_matrix_once(a)?)?, floats(&doubled.flatten(-3, -2)?)?);
    addend.map_or(Ok(()), |addend| launch!(Primitive::Copy, [addend] => [y]))?;
    let result = y.pairs()?.flatten(-2, -1)?;
    launch!(Primitive::MatMul, [&left, &right, addend.map(|_| &result)] => [&result])
}

/// One of the three primitives of convolution, as four real ones.
pub(super) fn convolve(primitive: &Primitive, a: &Tensor, b: &Tensor, bias: Option<&Tensor>, y: &Tensor) -> Result<()> {
    let apart =
        |z: &Tensor| Parts::of(z).and_then(|Parts(real, imaginary)| Ok([real.contiguous()?, imaginary.contiguous()?]));
    let (a, b, bias) = (apart(a)?, apart(b)?, bias.map(apart).transpose()?);
    let term = |left: usize, right: usize| -> Result<Tensor> {
        let (term, bias) = (a[0].new_empty(y.shape())?, bias.as_ref().filter(|_| left == 0).map(|bias| &bias[right]));
        launch!(*primitive, [&a[left], &b[right], bias] => [&term]).map(|()| term)
    };
    Parts(term(0, 0)?.sub(term(1, 1)?)?, term(0, 1)?.add(term(1, 0)?)?).store(y)
}
