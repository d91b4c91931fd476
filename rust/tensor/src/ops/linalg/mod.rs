//! Matrix factorisations and solvers. `rushlight-linalg` computes them on the host.
//!
//! The derivatives are written for complex matrices, of which real ones are a case, so they read saved values unconjugated.

#![allow(non_snake_case, reason = "PyTorch names matrix arguments in capitals")]

mod determinant;
mod eigen;
mod ldl;
mod lu;
mod matrices;
mod qr;
mod solve;
mod svd;
mod triangular;

use crate::Tensor;
use crate::registry::Named;

operations! {
    /// `LU`, which holds both triangular factors of each matrix, the `pivots` that say which rows were exchanged, and
    /// `info`: the place of the first pivot of 0, counted from 1, or else 0. Only with `check_errors` does that raise.
    [INTERNAL | OUT | CAST_UP] linalg_lu_factor_ex(A: &Tensor; pivot: bool = True, check_errors: bool = False)
        => lu::lu_factor(A, pivot, check_errors).map(|all| Named(&["LU", "pivots", "info"], all));
    /// The `P`, `L` and `U` whose product `linalg.lu_factor` was given. Those not asked for are empty.
    [FUNCTION | OUT] lu_unpack(LU_data: &Tensor, LU_pivots: &Tensor, unpack_data: bool = True, unpack_pivots: bool = True)
        => lu::lu_unpack(LU_data, LU_pivots, unpack_data, unpack_pivots).map(|all| Named(&["P", "L", "U"], all));
    /// `solve` for the matrices that `lu_factor` was given, or with `adjoint` for their conjugate transposes.
    [INTERNAL | OUT | CAST_UP] linalg_lu_solve(LU: &Tensor, pivots: &Tensor, B: &Tensor; left: bool = True, adjoint: bool = False)
        => solve::lu_solve(LU, pivots, B, left, adjoint);
    /// The `result` and `info` of `linalg.solve_ex`, where `B` holds matrices and never vectors.
    [INTERNAL | CAST_UP] linalg_solve_matrices(A: &Tensor, B: &Tensor; left: bool = True, check_errors: bool = False)
        => solve::solve(A, B, left, check_errors).map(|all| Named(&["result", "info"], all));
    /// The `inverse`, and `info`, which is not 0 for a singular matrix. Only with `check_errors` does that raise.
    [INTERNAL | OUT | CAST_UP] linalg_inv_ex(A: &Tensor; check_errors: bool = False)
        => solve::inverse(A, check_errors).map(|all| Named(&["inverse", "info"], all));
    /// The determinant of each square matrix.
    [INTERNAL | OUT | CAST_UP] linalg_det(A: &Tensor) => determinant::det(A);
    /// The `sign` of each determinant and `logabsdet`, the logarithm of its size, which does not overflow.
    [INTERNAL | OUT | CAST_UP] linalg_slogdet(A: &Tensor) => determinant::slogdet(A).map(|all| Named(&["sign", "logabsdet"], all));

    /// The lower triangular `L` with `L @ L.mH` equal to the positive definite `input`, or with `upper`, `L.mH`.
    [INTERNAL | OUT | CAST_UP] linalg_cholesky(input: &Tensor; upper: bool = False)
        => Ok(triangular::cholesky(input, upper, true)?.swap_remove(0));
    /// `L` as from `cholesky`, and `info`: the order of the first leading minor that is not positive definite, or else 0.
    /// Only with `check_errors` does such a matrix raise.
    [INTERNAL | OUT | CAST_UP] linalg_cholesky_ex(input: &Tensor; upper: bool = False, check_errors: bool = False)
        => triangular::cholesky(input, upper, check_errors).map(|all| Named(&["L", "info"], all));
    /// Solves `input @ X = B`, or without `left`, `X @ input = B`, reading one triangle of `input`.
    [INTERNAL | OUT | CAST_UP] linalg_solve_triangular(input: &Tensor, B: &Tensor; upper: bool, left: bool = True, unitriangular: bool = False)
        => if left { triangular::solve_left(input, B, upper, unitriangular) } else { triangular::solve_right(input, B, upper, unitriangular) };

    /// `Q` with orthonormal columns and upper triangular `R`, whose product is `A`. `mode` is `"reduced"`, `"complete"` or `"r"`.
    [INTERNAL | OUT | CAST_UP] linalg_qr(A: &Tensor, mode: &str = "reduced") => qr::qr(A, mode).map(|all| Named(&["Q", "R"], all));
    /// The QR factorisation as LAPACK stores it. `a` has `R` on and above its diagonal, and the reflectors below, and `tau`
    /// has their weights.
    [BOTH | OUT | CAST_UP] geqrf(input: &Tensor) => qr::geqrf(input).map(|all| Named(&["a", "tau"], all));

    /// The `eigenvalues` of each Hermitian matrix in rising order, and its `eigenvectors` as orthonormal columns. `UPLO`
    /// names the triangle to read, `"L"` or `"U"`.
    [INTERNAL | OUT | CAST_UP] linalg_eigh(input: &Tensor, UPLO: &str = "L")
        => eigen::eigh(input, UPLO, true).map(|all| Named(&["eigenvalues", "eigenvectors"], all));
    /// The eigenvalues of `eigh`.
    [INTERNAL | OUT | CAST_UP] linalg_eigvalsh(input: &Tensor, UPLO: &str = "L") => Ok(eigen::eigh(input, UPLO, false)?.swap_remove(0));
    /// The complex `eigenvalues` of each square matrix, in no particular order, and its `eigenvectors` as columns of length 1.
    [INTERNAL | OUT | CAST_UP] linalg_eig(input: &Tensor) => eigen::eig(input, true).map(|all| Named(&["eigenvalues", "eigenvectors"], all));
    /// The eigenvalues of `eig`.
    [INTERNAL | OUT | CAST_UP] linalg_eigvals(input: &Tensor) => Ok(eigen::eig(input, false)?.swap_remove(0));
    /// `U`, the falling singular values `S`, and `Vh`, with `A = U @ diag(S) @ Vh`. With `full_matrices`, `U` and `Vh` are
    /// square, and their further vectors take no gradient.
    [INTERNAL | OUT | CAST_UP] linalg_svd(A: &Tensor, full_matrices: bool = True; _driver: Option<&str> = None)
        => svd::svd(A, full_matrices).map(|all| Named(&["U", "S", "Vh"], all));
    /// The singular values, from the largest down.
    [INTERNAL | OUT | CAST_UP] linalg_svdvals(A: &Tensor; _driver: Option<&str> = None) => svd::svdvals(A);

    /// The factors `LD` and the `pivots` of each symmetric or `hermitian` matrix, as LAPACK stores them, and `info`, which
    /// is not 0 for a singular one. Only with `check_errors` does that raise. It reads the lower triangle.
    [INTERNAL | OUT | CAST_UP] linalg_ldl_factor_ex(input: &Tensor; hermitian: bool = False, check_errors: bool = False)
        => ldl::ldl_factor(input, hermitian, check_errors).map(|all| Named(&["LD", "pivots", "info"], all));
    /// `solve` for the matrices that `ldl_factor` was given.
    [INTERNAL | OUT | CAST_UP] linalg_ldl_solve(LD: &Tensor, pivots: &Tensor, B: &Tensor; hermitian: bool = False)
        => ldl::ldl_solve(LD, pivots, B, hermitian);
}
