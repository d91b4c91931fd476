//! Joining two solved halves, between which a change of rank one remains.

use super::secular::{Equation, Solution};
use super::{epsilon, rising, rotate};
use crate::blocks::{BLOCK, for_blocks};
use crate::dense::{Matrix, column, column_mut, copy, length, plain, set_product};
use crate::number::{Number, real};
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{Float, MatMut, Reborrow, ReborrowMut};

/// What couples the halves.
#[derive(Clone, Copy)]
pub(super) enum Coupling {
    /// The matrix is `diag(values) + rho * outer(weights, weights)`. The weights have length 1, and `rho` is not negative.
    Symmetric { rho: f64 },
    /// The matrix is `diag(values)`, with the weights in place of the first half's last row, whose value is 0.
    Row,
}

/// The rows in which a vector is not 0, in the order that makes each half's vectors one block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Top,
    Both,
    Bottom,
}

/// Turns the halves' values and vectors into the whole's, in no particular order. The first half has `split` of each.
///
/// `vectors` holds the eigenvectors, or the right and the left singular vectors.
pub(super) fn merge<R: Number + Float>(
    values: &mut [f64],
    weights: &mut [f64],
    coupling: Coupling,
    split: usize,
    vectors: &mut [MatMut<R>],
) -> Result<()> {
    let (side, epsilon) = (values.len(), epsilon::<R>());
    let (rho, pinned) = if let Coupling::Symmetric { rho } = coupling { (rho, None) } else { (1.0, Some(split - 1)) };
    // The floor keeps what is left of a singular matrix from underflow.
    let size = values
        .iter()
        .zip(&*weights)
        .fold(epsilon, |size, (value, weight)| size.max(value.abs()).max(rho * weight.abs()));
    let tolerance = 2.0 * epsilon * size;

    // A value is final if its weight is negligible, or a rotation with its neighbour can make it so.
    let (mut reach, mut order) = (Workspace::filled(side, Reach::Bottom)?, Workspace::new(side)?);
    reach[..split].fill(Reach::Top);
    let (mut count, mut end) = (0, side);
    if let Some(pinned) = pinned {
        (order[0], reach[pinned], count) = (pinned, Reach::Both, 1);
    }
    for &j in rising(values)?.iter().filter(|&&j| Some(j) != pinned) {
        if rho * weights[j].abs() <= tolerance {
            end -= 1;
            order[end] = j;
            continue;
        }
        if let Some(&last) = order[..count].last().filter(|&&last| Some(last) != pinned) {
            let both = (weights[j] * weights[j] + weights[last] * weights[last]).sqrt();
            let (cosine, sine, gap) = (weights[j] / both, -weights[last] / both, values[j] - values[last]);
            if (gap * cosine * sine).abs() <= tolerance {
                vectors.iter_mut().for_each(|own| rotate(own.rb_mut(), last, j, cosine, sine));
                (values[last], values[j]) = (values[last] + gap * sine * sine, values[last] + gap * cosine * cosine);
                (weights[j], reach[j]) = (both, if reach[j] == reach[last] { reach[j] } else { Reach::Both });
                (count, end) = (count - 1, end - 1);
                order[end] = last;
            }
        }
        order[count] = j;
        count += 1;
    }

    let mut kept = Workspace::new(side + count)?;
    let (poles, kept_weights) = kept.split_at_mut(side);
    order.iter().zip(&mut *poles).for_each(|(&j, pole)| *pole = values[j]);
    order.iter().zip(&mut *kept_weights).for_each(|(&j, weight)| *weight = weights[j]);
    values[count..].copy_from_slice(&poles[count..]);
    if pinned.is_some() {
        kept_weights[0] = kept_weights[0].abs().max(tolerance).copysign(kept_weights[0]);
        poles[..count].iter_mut().skip(1).take(1).for_each(|pole| *pole = pole.max(tolerance / 2.0));
    }
    let (is_squared, tolerance) = (pinned.is_some(), (epsilon / 64.0).max(2.0 * f64::EPSILON));
    let solution = Equation { values: &poles[..count], weights: kept_weights, rho, is_squared, tolerance }.solve()?;
    values[..count].iter_mut().enumerate().for_each(|(j, value)| *value = solution.value(j));
    if let (Some(pinned), 1) = (pinned, count) {
        values[0] = weights[pinned].abs();
    }

    let mut places = Workspace::new(count)?;
    places.iter_mut().enumerate().for_each(|(place, own)| *own = place);
    places.sort_unstable_by_key(|&place| (reach[order[place]], place));
    let ends = [Reach::Both, Reach::Bottom].map(|own| places.partition_point(|&place| reach[order[place]] < own));
    let plan = Plan { solution: &solution, order: &order, places: &places, ends, split };
    vectors.iter_mut().zip([false, true]).try_for_each(|(own, is_left)| plan.combine(own.rb_mut(), is_left))
}

/// How the new vectors follow from the old ones.
struct Plan<'a> {
    solution: &'a Solution<'a>,
    /// The old columns: those of the equation's poles, and then the final ones.
    order: &'a [usize],
    /// The poles, sorted by their reach.
    places: &'a [usize],
    /// Where in `places` the first two kinds of reach end.
    ends: [usize; 2],
    split: usize,
}

impl Plan<'_> {
    fn combine<R: Number>(&self, mut vectors: MatMut<R>, is_left: bool) -> Result<()> {
        let (count, side) = (self.places.len(), self.order.len());
        let mut old = Matrix::new(vectors.nrows(), side)?;
        for (j, place) in self.places.iter().copied().chain(count..side).enumerate() {
            column_mut(old.as_mut(), j).copy_from_slice(column(vectors.rb(), self.order[place]));
        }
        let (old, [top_end, both_end]) = (old.as_ref(), self.ends);
        copy(vectors.rb_mut().get_mut(.., count..side), old.get(.., count..));
        for_blocks(vectors.get_mut(.., ..count), BLOCK, count, &|first, block| {
            let (mut mixes, mut vector) = (Matrix::<R>::new(count, block.ncols())?, Workspace::new(count)?);
            for j in 0..block.ncols() {
                self.solution.vector(first + j, is_left, &mut vector);
                let (factor, mix) = (1.0 / length(&vector), column_mut(mixes.as_mut(), j));
                mix.iter_mut().zip(self.places).for_each(|(x, &place)| *x = real(vector[place] * factor));
            }
            let ((top, bottom), mixes) = (block.split_at_row_mut(self.split), mixes.as_ref());
            set_product(top, plain(old.get(..self.split, ..both_end)), plain(mixes.get(..both_end, ..)));
            set_product(bottom, plain(old.get(self.split.., top_end..count)), plain(mixes.get(top_end.., ..)));
            Ok(())
        })
    }
}
