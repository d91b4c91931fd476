//! The secular equation, `1 / rho + sum(weight² / (pole - root)) = 0`.

use crate::blocks::for_blocks;
use crate::dense::{Matrix, column_mut};
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{MatMut, ReborrowMut};

/// The roots of one task.
const BLOCK: usize = 32;
/// It takes about four. A step that leaves the bracket is replaced by a bisection.
const MOST_STEPS: usize = 100;

/// The values rise strictly, and no weight is 0.
pub(super) struct Equation<'a> {
    pub values: &'a [f64],
    pub weights: &'a [f64],
    pub rho: f64,
    /// Whether the poles are the squares of the values.
    pub is_squared: bool,
    /// The relative error of the left side at which a root is good enough.
    pub tolerance: f64,
}

/// The pole of `value` less that of `origin`, without cancellation.
#[inline(always)]
fn distance(value: f64, origin: f64, is_squared: bool) -> f64 {
    (value - origin) * if is_squared { value + origin } else { 1.0 }
}

/// A root is kept as the value of its nearest pole and its offset from that, which has the digits that the vectors need.
pub(super) struct Solution<'a> {
    equation: Equation<'a>,
    roots: Matrix<f64>,
    /// Those for which the roots are exact, which makes the vectors orthogonal.
    weights: Workspace<f64>,
}

impl<'a> Equation<'a> {
    /// Some of the terms, and their slope.
    fn sum(&self, values: &[f64], weights: &[f64], origin: f64, offset: f64) -> (f64, f64) {
        let (mut sums, mut slopes) = ([0.0; 4], [0.0; 4]);
        let mut add = |lane: usize, value: f64, weight: f64| {
            let quotient = weight / (distance(value, origin, self.is_squared) - offset);
            sums[lane] += weight * quotient;
            slopes[lane] += quotient * quotient;
        };
        let ((values, last_values), (weights, last_weights)) = (values.as_chunks::<4>(), weights.as_chunks::<4>());
        values.iter().zip(weights).for_each(|(values, weights)| (0..4).for_each(|i| add(i, values[i], weights[i])));
        last_values.iter().zip(last_weights).for_each(|(&value, &weight)| add(0, value, weight));
        (sums.iter().sum(), slopes.iter().sum())
    }

    /// The root above pole `j`. Each step solves the equation in which the two nearest poles stand for all on their side.
    fn root(&self, j: usize) -> (f64, f64) {
        let ((below, above), (lower, upper)) = (self.values.split_at(j + 1), self.weights.split_at(j + 1));
        let gap = match above.first() {
            Some(&next) => distance(next, below[j], self.is_squared),
            None => self.rho * lower.iter().map(|weight| weight * weight).sum::<f64>(),
        };
        let (mut origin, mut offset) = (below[j], if above.is_empty() { gap } else { gap / 2.0 });
        let (mut low, mut high) = (0.0, gap);
        for step in 0..MOST_STEPS {
            let (left, right) = (self.sum(below, lower, origin, offset), self.sum(above, upper, origin, offset));
            let value = 1.0 / self.rho + left.0 + right.0;
            if value.abs() <= self.tolerance * (1.0 / self.rho - left.0 + right.0) {
                break;
            }
            if step == 0 && value < 0.0 && !above.is_empty() {
                (origin, offset, high) = (above[0], -offset, 0.0);
            }
            *(if value < 0.0 { &mut low } else { &mut high }) = offset;
            // Seen from the upper pole, everything is mirrored.
            let (sign, near, far) = if offset > 0.0 { (1.0, left.1, right.1) } else { (-1.0, right.1, left.1) };
            let (to_near, to_far) = (offset.abs(), gap - offset.abs());
            let constant = sign * value + to_near * near - to_far * far;
            let (near, far) = (to_near * to_near * near, to_far * to_far * far);
            let middle = constant * gap + near + far;
            let radical = (middle * middle - 4.0 * constant * near * gap).abs().sqrt();
            let next = match (above.is_empty(), middle > 0.0) {
                (true, _) => near / constant,
                (false, true) => sign * 2.0 * near * gap / (middle + radical),
                (false, false) => sign * (middle - radical) / (2.0 * constant),
            };
            if (next - offset).abs() <= 2.0 * f64::EPSILON * to_near || high - low <= 2.0 * f64::EPSILON * to_near {
                break;
            }
            offset = if low < next && next < high { next } else { (low + high) / 2.0 };
        }
        (origin, offset)
    }

    pub fn solve(self) -> Result<Solution<'a>> {
        let count = self.values.len();
        let (mut roots, mut weights) = (Matrix::new(2, count)?, Workspace::filled(count, 1.0)?);
        for_blocks(roots.as_mut(), BLOCK, 64 * count, &|first, mut block| {
            (0..block.ncols())
                .for_each(|j| column_mut(block.rb_mut(), j).copy_from_slice(&<[f64; 2]>::from(self.root(first + j))));
            Ok(())
        })?;
        let found = roots.as_ref();
        for_blocks(
            MatMut::from_column_major_slice_mut(&mut weights, 1, count),
            2 * BLOCK,
            32 * count,
            &|first, block| {
                let products = column_mut(block.transpose_mut(), 0);
                for (j, &pole) in self.values.iter().enumerate() {
                    let (origin, offset) = (found[(0, j)], found[(1, j)]);
                    for (product, &value) in products.iter_mut().zip(&self.values[first..]) {
                        let between = distance(value, pole, self.is_squared);
                        *product *= (distance(value, origin, self.is_squared) - offset)
                            / if between == 0.0 { 1.0 } else { between };
                    }
                }
                products
                    .iter_mut()
                    .zip(&self.weights[first..])
                    .for_each(|(own, &old)| *own = own.abs().sqrt().copysign(old));
                Ok(())
            },
        )?;
        Ok(Solution { equation: self, roots, weights })
    }
}

impl Solution<'_> {
    fn root(&self, j: usize) -> (f64, f64) {
        (self.roots.as_ref()[(0, j)], self.roots.as_ref()[(1, j)])
    }

    /// The eigenvalue or singular value.
    pub fn value(&self, j: usize) -> f64 {
        let (origin, offset) = self.root(j);
        if self.equation.is_squared { (origin * origin + offset).sqrt() } else { origin + offset }
    }

    /// The eigenvector, or the right or left singular vector, at any length.
    pub fn vector(&self, j: usize, is_left: bool, vector: &mut [f64]) {
        let ((origin, offset), Equation { values, is_squared, .. }) = (self.root(j), &self.equation);
        for ((x, &value), &weight) in vector.iter_mut().zip(*values).zip(&*self.weights) {
            *x = weight * if is_left { value } else { 1.0 } / (distance(value, origin, *is_squared) - offset);
        }
        if is_left {
            vector[0] = -1.0;
        }
    }
}
