//! Factorisations, by the properties that define them.

use crate::support::{Array, check_within, run, run_everywhere};
use rushlight_base::{DType, ErrorKind, Primitive};

fn matrix(rows: usize, cols: usize, value: impl Fn(usize, usize) -> f64) -> Array {
    Array::of(DType::F64, &[1, rows, cols], (0..rows * cols).map(|i| value(i / cols, i % cols)))
}

fn random(rows: usize, cols: usize, seed: u64) -> Array {
    Array::uniform(DType::F64, &[1, rows, cols], seed, -1.0, 1.0)
}

/// The sizes, and a function from a row and a column to the element.
fn elements(a: &Array) -> (usize, usize, impl Fn(usize, usize) -> f64 + use<>) {
    let (values, cols) = (a.values.clone(), a.shape[2]);
    (a.shape[1], cols, move |i, j| values[i * cols + j])
}

fn product(a: &Array, b: &Array) -> Array {
    let ((m, k, a), (_, n, b)) = (elements(a), elements(b));
    matrix(m, n, |i, j| (0..k).map(|inner| a(i, inner) * b(inner, j)).sum())
}

fn transposed(a: &Array) -> Array {
    let (m, n, a) = elements(a);
    matrix(n, m, |i, j| a(j, i))
}

#[track_caller]
fn assert_close(got: &Array, want: &Array) {
    let scale = want.values.iter().copied().map(f64::abs).fold(0.0, f64::max);
    assert!(got.values.iter().zip(want.values.clone()).all(|(got, want)| (got - want).abs() <= 1e-12 * scale));
}

#[track_caller]
fn assert_orthonormal_columns(q: &Array) {
    assert_close(&product(&transposed(q), q), &matrix(q.shape[2], q.shape[2], |i, j| f64::from(i == j)));
}

/// Matrices of full and of low rank, with repeated and zero entries, and of extreme sizes.
fn awkward() -> impl Iterator<Item = Array> {
    let low_rank =
        (0..150).map(|i| product(&random(1 + i % 7, 1 + i / 49, i as u64), &random(1 + i / 49, 1 + i / 7 % 7, 999)));
    let scaled = [0.0, 1e-200, 1e200].map(|scale| matrix(4, 3, |i, j| scale * ((i * i + j) % 5) as f64));
    let patterned = [
        matrix(9, 9, |_, _| 1.0),
        matrix(12, 12, |i, j| 1.0 / (i + j + 1) as f64),
        matrix(5, 5, |i, j| f64::from(i + 1 == j)),
    ];
    low_rank.chain(scaled).chain(patterned).chain([random(150, 41, 1), random(19, 70, 2)])
}

#[test]
fn qr_is_orthonormal_times_triangular() {
    for a in awkward() {
        let (m, n, _) = elements(&a);
        for k in [m.min(n), m] {
            for results in run_everywhere(Primitive::Qr, &[Some(&a)], &[Some(&random(m, k, 0)), Some(&random(k, n, 0))])
            {
                let (_, _, r) = elements(&results[1]);
                assert_orthonormal_columns(&results[0]);
                assert_close(&product(&results[0], &results[1]), &a);
                assert!((0..k).all(|i| (0..i.min(n)).all(|j| r(i, j) == 0.0)));
            }
        }
    }
}

#[test]
fn qr_has_lapacks_signs() {
    let a = Array::of(DType::F32, &[2, 2, 2], [3.0, 1.0, 4.0, 2.0, 2.0, 1.0, 0.0, -3.0]);
    let (q, r) = ([-0.6, -0.8, -0.8, 0.6, 1.0, 0.0, 0.0, 1.0], [-5.0, -2.2, 0.0, 0.4, 2.0, 1.0, 0.0, -3.0]);
    check_within(Primitive::Qr, &[Some(&a)], &[Some(&a), Some(&a)], &[&q, &r], 1e-7);
}

#[test]
fn singular_vectors_are_orthonormal_at_any_rank() {
    for a in awkward() {
        let (m, n, _) = elements(&a);
        let (k, s) = (m.min(n), Array::zeros(DType::F64, &[1, m.min(n)]));
        for results in
            run_everywhere(Primitive::Svd, &[Some(&a)], &[Some(&s), Some(&random(m, k, 0)), Some(&random(k, n, 0))])
        {
            let (values, (_, _, vh)) = (results[0].values.clone(), elements(&results[2]));
            assert!(values.is_sorted_by(|a, b| a >= b) && values[k - 1] >= 0.0);
            assert_orthonormal_columns(&results[1]);
            assert_orthonormal_columns(&transposed(&results[2]));
            assert_close(&product(&results[1], &matrix(k, n, |i, j| values[i] * vh(i, j))), &a);
            assert_close(&run(Primitive::Svd, &[Some(&a)], &[Some(&s)]).unwrap()[0], &results[0]);
        }
    }
}

#[test]
fn cholesky_and_the_triangular_solve_undo_products() {
    for n in [1, 5, 90] {
        let (_, _, noise) = elements(&random(n, n, 1));
        let lower = |diagonal, above| {
            matrix(n, n, |i, j| [above, diagonal, noise(i, j) / 4.0][usize::from(i >= j) + usize::from(i > j)])
        };
        let (_, _, square) = elements(&product(&lower(2.0, 0.0), &transposed(&lower(2.0, 0.0))));
        let a = matrix(n, n, |i, j| if i < j { f64::NAN } else { square(i, j) });
        check_within(Primitive::Cholesky, &[Some(&a)], &[Some(&a)], &[&lower(2.0, 0.0).values], 1e-12);
        for (upper, unit_diagonal) in [(false, false), (false, true), (true, false), (true, true)] {
            let (x, turn) = (random(n, 7, 2), |a: Array| if upper { transposed(&a) } else { a });
            let (a, b) =
                (turn(lower(2.0, f64::NAN)), product(&turn(lower(if unit_diagonal { 1.0 } else { 2.0 }, 0.0)), &x));
            check_within(
                Primitive::SolveTriangular { upper, unit_diagonal },
                &[Some(&a), Some(&b)],
                &[Some(&x)],
                &[&x.values],
                1e-12,
            );
        }
    }
}

#[test]
fn a_matrix_without_a_factorisation_is_an_error() {
    let a = Array::of(DType::F32, &[3, 1, 1], [1.0, -1.0, f64::NAN]);
    let indefinite = run(Primitive::Cholesky, &[Some(&a)], &[Some(&a)]);
    assert!(indefinite.is_err_and(|error| error.kind() == ErrorKind::LinAlg && error.to_string().contains("matrix 1")));
    let values = run(Primitive::Svd, &[Some(&a)], &[Some(&Array::zeros(DType::F32, &[3, 1]))]);
    assert!(values.is_err_and(|error| error.kind() == ErrorKind::LinAlg));
}
