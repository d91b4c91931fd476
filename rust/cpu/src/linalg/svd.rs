//! Singular values by one-sided Jacobi rotations, which is short, and accurate for the small ones too.
//!
//! A tall `A` is `Q R`. Rotations `J` make `R`'s rows orthogonal, so `J R = S Vᵀ`, and `A = (Q Jᵀ) S Vᵀ`.

use super::householder::Reflections;
use super::matrix::Matrix;
use super::vectors::{dot, length, rotate};
use crate::memory::Workspace;
use rushlight_base::{Result, bail, ensure};

/// Convergence is quadratic, and takes about ten.
const MAX_SWEEPS: usize = 100;
/// A row whose squared length is below this, beside a largest element near 1, counts as zero.
const NEGLIGIBLE: f64 = 1e-200;

/// The singular values as one vector and, if wanted, the columns of `U` and of `V`, for a matrix with no fewer rows
/// than columns.
pub(super) fn decompose(mut columns: Matrix, with_vectors: bool) -> Result<(Matrix, Option<[Matrix; 2]>)> {
    let (n, m) = (columns.count, columns.len);
    let elements = || (0..n).flat_map(|j| &columns[j]);
    ensure!(
        elements().all(|x| x.is_finite()),
        LinAlg,
        "the matrix holds NaN or infinity, so it has no singular values"
    );
    // A power of two, which rounds nothing.
    let unit = libm::scalbn(1.0, libm::ilogb(elements().fold(f64::MIN_POSITIVE, |largest, x| x.abs().max(largest))));
    (0..n).for_each(|j| columns[j].iter_mut().for_each(|x| *x /= unit));
    let qr = Reflections::new(columns)?;

    // Each row of `R` is followed by one of `J`.
    let mut rows = Matrix::zeros(n, if with_vectors { 2 * n } else { n })?;
    for i in 0..n {
        (i..n).for_each(|j| rows[i][j] = qr.columns[j][i]);
        if with_vectors {
            rows[i][n + i] = 1.0;
        }
    }
    orthogonalise(&mut rows)?;
    let mut ranked: Vec<_> = (0..n).map(|i| (length(&rows[i][..n]), i)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut values = Matrix::zeros(1, n)?;
    values[0].iter_mut().zip(&ranked).for_each(|(value, (size, _))| *value = size * unit);
    if !with_vectors {
        return Ok((values, None));
    }

    let (mut u, mut scaled_v) = (Matrix::zeros(n, m)?, Matrix::zeros(n, n)?);
    for (rank, &(_, i)) in ranked.iter().enumerate() {
        scaled_v[rank].copy_from_slice(&rows[i][..n]);
        u[rank][..n].copy_from_slice(&rows[i][n..]);
    }
    qr.apply(&mut u, false);
    // QR scales the orthogonal vectors to unit length, and also finds directions for those that are zero.
    let basis = Reflections::new(scaled_v)?;
    let mut v = basis.q(n)?;
    for j in (0..n).filter(|&j| basis.columns[j][j] < 0.0) {
        v[j].iter_mut().for_each(|x| *x = -*x);
    }
    Ok((values, Some([u, v])))
}

/// Rotates pairs of rows until their leading `rows.count` numbers are orthogonal.
fn orthogonalise(rows: &mut Matrix) -> Result<()> {
    let n = rows.count;
    let (tolerance, mut squares) = (f64::EPSILON * (n as f64).sqrt().max(4.0), Workspace::filled(n, 0.0)?);
    for _ in 0..MAX_SWEEPS {
        let mut settled = true;
        (0..n).for_each(|i| squares[i] = dot(&rows[i][..n], &rows[i]));
        for (i, j) in (0..n).flat_map(|i| (i + 1..n).map(move |j| (i, j))) {
            let (a, b) = rows.pair(i, j);
            let overlap = dot(&a[..n], b);
            if squares[i].min(squares[j]) > NEGLIGIBLE
                && overlap.abs() > tolerance * squares[i].sqrt() * squares[j].sqrt()
            {
                let cotangent = (squares[j] - squares[i]) / (2.0 * overlap);
                let tan = 1.0 / (cotangent + (cotangent * cotangent + 1.0).sqrt().copysign(cotangent));
                let cos = 1.0 / (1.0 + tan * tan).sqrt();
                rotate(a, b, cos, cos * tan);
                for (row, square, change) in [(a, i, -tan * overlap), (b, j, tan * overlap)] {
                    // The update is cheaper than a sum, but useless where it cancels.
                    squares[square] =
                        if change > -0.9 * squares[square] { squares[square] + change } else { dot(&row[..n], row) };
                }
                settled = false;
            }
        }
        if settled {
            return Ok(());
        }
    }
    bail!(LinAlg, "the singular values did not converge")
}
