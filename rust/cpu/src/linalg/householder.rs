//! QR by reflections, with LAPACK's signs.

use super::matrix::Matrix;
use super::vectors::{add_scaled, dot, length};
use crate::memory::Workspace;
use rushlight_base::Result;
use std::ops::Range;

/// How many reflections are applied to a column while it is in the cache.
const PANEL: usize = 16;

/// Column `j` holds `R`'s down to the diagonal, and below it a direction `v` whose leading 1 is left out.
/// `Q` is the product of the reflections `I - factor * v * vᵀ`.
pub(super) struct Reflections {
    pub columns: Matrix,
    factors: Workspace<f64>,
}

fn panels(count: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    (0..count).step_by(PANEL).map(move |first| first..count.min(first + PANEL))
}

/// Applies reflection `j`, which `stored` holds.
fn reflect(j: usize, stored: &[f64], factor: f64, column: &mut [f64]) {
    if factor != 0.0 {
        let step = -factor * (column[j] + dot(&stored[j + 1..], &column[j + 1..]));
        column[j] += step;
        add_scaled(&mut column[j + 1..], step, &stored[j + 1..]);
    }
}

/// Replaces `x` by the reflection that takes it to the first axis, and answers that one's factor.
fn make_reflection(x: &mut [f64]) -> f64 {
    let (head, tail) = (x[0], length(&x[1..]));
    if tail == 0.0 {
        return 0.0;
    }
    // The side away from the head suffers no cancellation.
    x[0] = -libm::hypot(head, tail).copysign(head);
    let pivot = head - x[0];
    x[1..].iter_mut().for_each(|value| *value /= pivot);
    -pivot / x[0]
}

impl Reflections {
    pub fn new(mut columns: Matrix) -> Result<Reflections> {
        let mut factors = Workspace::filled(columns.count.min(columns.len), 0.0)?;
        for panel in panels(factors.len()) {
            for j in panel.clone() {
                for earlier in panel.start..j {
                    let (stored, column) = columns.pair(earlier, j);
                    reflect(earlier, stored, factors[earlier], column);
                }
                factors[j] = make_reflection(&mut columns[j][j..]);
            }
            columns.change_each(panel.end..columns.count, PANEL, |earlier, column| {
                panel.clone().for_each(|j| reflect(j, earlier.vector(j), factors[j], column));
            });
        }
        Ok(Reflections { columns, factors })
    }

    /// Multiplies columns by `Q`. If they start as the `identity`, the reflections past each one's 1 are skipped.
    pub fn apply(&self, columns: &mut Matrix, identity: bool) {
        for panel in panels(self.factors.len()).rev() {
            columns.change_each(if identity { panel.start } else { 0 }..columns.count, PANEL, |_, column| {
                panel.clone().rev().for_each(|j| reflect(j, &self.columns[j], self.factors[j], column));
            });
        }
    }

    /// The first `count` columns of `Q`.
    pub fn q(&self, count: usize) -> Result<Matrix> {
        let mut q = Matrix::identity(count, self.columns.len)?;
        self.apply(&mut q, true);
        Ok(q)
    }
}
