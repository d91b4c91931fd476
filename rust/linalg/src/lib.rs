//! Factorisations of batches of matrices, and solving with them, in host memory. This crate has never heard of tensors.
//!
//! faer supplies the products, triangular solves and Cholesky blocks, the reductions to tridiagonal and bidiagonal form,
//! and the iterations of `eig` and of a small SVD. The outer loops of LU, QR and LDL are ours, because callers need
//! LAPACK's results: faer's LU divides by a zero pivot, its QR drops columns that it finds nearly dependent, and its LDL
//! stores other factors. `banded` says why it is ours too.
//!
//! faer never starts a thread. A batch is shared among our threads, and a large matrix is cut into blocks of columns by
//! its shape alone. So results have the same bits on any number of threads.

mod banded;
mod batch;
mod blocks;
mod cholesky;
mod dense;
mod eig;
mod eigh;
mod ldl;
mod lu;
mod number;
mod qr;
mod svd;
mod tiny;

pub use batch::Batch;

use batch::Operands;
use number::{C32, C64, Number};
use rushlight_base::{DType, Result};
use rushlight_faer::{Conj, Spectral};

/// What to do with each entry of a batch, as `inputs → outputs`. A vector is one column, and a number a 1 by 1 matrix.
///
/// Pivots and `info` are int32 and count from 1, as in LAPACK. An output with a star has contiguous columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// `a[m, n] → lu*[m, n], pivots[min(m, n)], info`.
    Lu { pivot: bool },
    /// `lu[n, n], pivots[n], b[n, k] → x[n, k]`.
    LuSolve { adjoint: bool },
    /// `lu[n, n], pivots[n] → inverse*[n, n]`.
    LuInverse,
    /// `lu[n, n], pivots[n] → determinant`.
    Determinant,
    /// `lu[n, n], pivots[n] → sign, logarithm`, of which the second is real.
    LogDeterminant,
    /// `pivots[k] → order[m], places[m]`, in int64: row `i` of `l @ u` is row `order[i]` of `a`, and `places` undoes that.
    RowOrder,
    /// `a[n, n], b[n, k] → x[n, k]`.
    SolveTriangular { upper: bool, unit_diagonal: bool },
    /// `a[n, n] → l[n, n], info`. It reads the lower triangle.
    Cholesky,
    /// `a[m, n] → r[k, n]` and perhaps `q[m, k]`, where `k` is `m` or `min(m, n)`.
    Qr,
    /// `a[m, n] → packed*[m, n], tau[min(m, n)]`.
    Reflectors,
    /// `a[n, n] → values[n]`, which are real, and perhaps `vectors*[n, n]`.
    Eigh { upper: bool },
    /// `a[n, n] → values[n]` and perhaps `vectors*[n, n]`, all complex.
    Eig,
    /// `a[m, n] → values[k]`, which are real, and perhaps `u*[m, m or k], vh[n or k, n]`, the last with contiguous rows.
    Svd,
    /// `a[n, n] → ld*[n, n], pivots[n], info`. It reads the lower triangle.
    Ldl { hermitian: bool },
    /// `ld[n, n], pivots[n], b[n, k] → x[n, k]`.
    LdlSolve { hermitian: bool },
}

impl Routine {
    /// Whether it exists only in double precision.
    pub fn needs_double(self, is_complex: bool) -> bool {
        self == Routine::Eig || (is_complex && matches!(self, Routine::Eigh { .. } | Routine::Svd))
    }
}

/// Runs `routine` on `count` entries. Input that it cannot work on, such as a bad pivot, is an error.
///
/// # Safety
/// Each batch has `count` entries in host memory, with the shapes and dtypes of the routine's description in one
/// precision. The outputs' elements are distinct, and nothing else uses them during the call.
pub unsafe fn run(routine: Routine, count: usize, inputs: &[Batch], outputs: &[Batch]) -> Result<()> {
    // SAFETY: the caller's promise.
    let all = unsafe { Operands::new(count, inputs, outputs) };
    if tiny::takes(routine, inputs, outputs) {
        return tiny::run(routine, &all);
    }
    match (routine, inputs[0].dtype) {
        (Routine::RowOrder, _) => all.for_each(outputs[0].rows, &lu::row_orders),
        (Routine::Eig, DType::F64) => all.for_each(40 * all.cost(), &eig::of_real),
        (Routine::Eig, _) => all.for_each(100 * all.cost(), &eig::of_complex),
        (Routine::Eigh { .. } | Routine::Svd, DType::F32) => spectral::<f32>(routine, &all),
        (Routine::Eigh { .. } | Routine::Svd, DType::F64) => spectral::<f64>(routine, &all),
        (Routine::Eigh { .. } | Routine::Svd, _) => spectral::<C64>(routine, &all),
        (_, DType::F32) => direct::<f32>(routine, &all),
        (_, DType::F64) => direct::<f64>(routine, &all),
        (_, DType::C64) => direct::<C32>(routine, &all),
        (_, _) => direct::<C64>(routine, &all),
    }
}

fn spectral<T: Number + Spectral>(routine: Routine, all: &Operands) -> Result<()> {
    all.for_each(20 * all.cost(), &|entry| match routine {
        Routine::Eigh { upper } => eigh::eigh::<T>(entry, upper),
        _ => svd::svd::<T>(entry),
    })
}

fn direct<T: Number>(routine: Routine, all: &Operands) -> Result<()> {
    let cost = if matches!(routine, Routine::Determinant | Routine::LogDeterminant) { 400 } else { all.cost() };
    all.for_each(cost, &|entry| match routine {
        Routine::Lu { pivot } => lu::factorise::<T>(entry, pivot),
        Routine::LuSolve { adjoint } => lu::solve::<T>(entry, adjoint),
        Routine::LuInverse => lu::invert::<T>(entry),
        Routine::Determinant => lu::determinant::<T>(entry),
        Routine::LogDeterminant => lu::log_determinant::<T>(entry),
        Routine::SolveTriangular { upper, unit_diagonal } => {
            let a = entry.input::<T>(0);
            blocks::solve_columns(entry.input(1), entry.output(0), &|x| {
                T::solve_triangular((a, Conj::No), upper, unit_diagonal, x);
            })
        }
        Routine::Cholesky => cholesky::cholesky::<T>(entry),
        Routine::Qr => qr::qr::<T>(entry),
        Routine::Reflectors => qr::reflectors::<T>(entry),
        Routine::Ldl { hermitian } => ldl::factorise::<T>(entry, hermitian),
        Routine::LdlSolve { hermitian } => ldl::solve::<T>(entry, hermitian),
        Routine::RowOrder | Routine::Eig | Routine::Eigh { .. } | Routine::Svd => unreachable!("`run` took these"),
    })
}
