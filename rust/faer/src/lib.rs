//! The routines of faer that rushlight uses, compiled once for each type.
//!
//! faer is generic, and is slow to compile. No function here is, so the crates above only call them. All of them
//! run on the calling thread. Their scratch memory is the caller's, of the size that the `_scratch` function gives.

pub use faer::dyn_stack::MemStack;
pub use faer::reborrow::{Reborrow, ReborrowMut};
pub use faer::{Accum, Conj, MatMut, MatRef};
pub use num_complex::Complex;
pub use num_traits::{Float, NumAssign};

use faer::linalg::cholesky::llt::factor::{self as llt, LltError};
use faer::linalg::evd::{self, ComputeEigenvectors, tridiag};
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams, bidiag};
use faer::linalg::{householder, matmul, triangular_solve};
use faer::{Auto, ColMut, Par, Spec};

/// A matrix, and whether to read its conjugate.
pub type Factor<'a, T> = (MatRef<'a, T>, Conj);

/// Products and triangular matrices.
pub trait Blas: Sized {
    /// Replaces `c` with `scale * a @ b`, or adds that to it.
    fn multiply(c: MatMut<Self>, accum: Accum, scale: Self, a: Factor<Self>, b: Factor<Self>);

    /// Adds `scale * a @ b` to the lower triangle of the square `c`.
    fn add_to_lower(c: MatMut<Self>, scale: Self, a: Factor<Self>, b: Factor<Self>);

    /// Replaces `b` with the `x` for which `a @ x = b`, reading one triangle of `a`.
    fn solve_triangular(a: Factor<Self>, upper: bool, unit_diagonal: bool, b: MatMut<Self>);

    /// Replaces the lower triangle with its Cholesky factor, or gives the place of the first pivot that is not positive.
    fn cholesky(a: MatMut<Self>, stack: &mut MemStack) -> Result<(), usize>;

    fn cholesky_scratch(side: usize) -> usize;
}

/// The steps towards eigenvalues of Hermitian matrices, and singular values.
///
/// A reduction leaves its reflectors where it has made zeros, and their weights in `blocks`, which has a column for each.
/// As many are applied at once as that has rows.
pub trait Spectral: Sized {
    /// Reduces the lower triangle of `a` to its diagonal and subdiagonal.
    fn tridiagonalise(a: MatMut<Self>, blocks: MatMut<Self>, stack: &mut MemStack);

    /// Reduces `a`, which is not wide, to its diagonal and superdiagonal, from the left and from the right.
    fn bidiagonalise(a: MatMut<Self>, blocks: [MatMut<Self>; 2], stack: &mut MemStack);

    /// Enough for either.
    fn reduction_scratch(rows: usize, columns: usize) -> usize;

    /// Multiplies `target` by the reflectors that lie below the diagonal of `basis`.
    fn reflect(basis: Factor<Self>, blocks: MatRef<Self>, target: MatMut<Self>, stack: &mut MemStack);

    fn reflect_scratch(rows: usize, block: usize, columns: usize) -> usize;

    /// `a = u @ diag(values) @ v.H` by the QR iteration, with the values in falling order. `u` and `v` are square, or have
    /// a column for each value. It says whether the iteration converged.
    fn svd(a: MatRef<Self>, values: &mut [Self], vectors: Option<[MatMut<Self>; 2]>, stack: &mut MemStack) -> bool;

    fn svd_scratch(rows: usize, columns: usize, vectors: bool) -> usize;
}

fn wanted(vectors: bool) -> ComputeEigenvectors {
    if vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No }
}

macro_rules! blas {
    ($($T:ty),*) => {$(
        impl Blas for $T {
            #[inline(never)]
            fn multiply(c: MatMut<Self>, accum: Accum, scale: Self, a: Factor<Self>, b: Factor<Self>) {
                matmul::matmul_with_conj(c, accum, a.0, a.1, b.0, b.1, scale, Par::Seq);
            }

            #[inline(never)]
            fn add_to_lower(c: MatMut<Self>, scale: Self, a: Factor<Self>, b: Factor<Self>) {
                let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
                triangular::matmul_with_conj(c, lower, Accum::Add, a.0, whole, a.1, b.0, whole, b.1, scale, Par::Seq);
            }

            #[inline(never)]
            fn solve_triangular((a, conj): Factor<Self>, upper: bool, unit_diagonal: bool, b: MatMut<Self>) {
                let (a, b) = if upper { (a.reverse_rows_and_cols(), b.reverse_rows_mut()) } else { (a, b) };
                if unit_diagonal {
                    triangular_solve::solve_unit_lower_triangular_in_place_with_conj(a, conj, b, Par::Seq);
                } else {
                    triangular_solve::solve_lower_triangular_in_place_with_conj(a, conj, b, Par::Seq);
                }
            }

            #[inline(never)]
            fn cholesky(a: MatMut<Self>, stack: &mut MemStack) -> Result<(), usize> {
                let outcome = llt::cholesky_in_place(a, Default::default(), Par::Seq, stack, Spec::default());
                outcome.map(drop).map_err(|LltError::NonPositivePivot { index }| index)
            }

            fn cholesky_scratch(side: usize) -> usize {
                llt::cholesky_in_place_scratch::<Self>(side, Par::Seq, Spec::default()).unaligned_bytes_required()
            }
        }
    )*};
}

blas!(f32, f64, Complex<f32>, Complex<f64>);

/// Neither faer's divide and conquer nor its QR factorisation of a tall matrix is safe for every matrix.
fn svd_settings<T: faer::traits::ComplexField>() -> Spec<SvdParams, T> {
    SvdParams { recursion_threshold: usize::MAX, qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() }.into()
}

macro_rules! spectral {
    ($($T:ty),*) => {$(
        impl Spectral for $T {
            #[inline(never)]
            fn tridiagonalise(a: MatMut<Self>, blocks: MatMut<Self>, stack: &mut MemStack) {
                tridiag::tridiag_in_place(a, blocks, Par::Seq, stack, Spec::default());
            }

            #[inline(never)]
            fn bidiagonalise(a: MatMut<Self>, [left, right]: [MatMut<Self>; 2], stack: &mut MemStack) {
                bidiag::bidiag_in_place(a, left, right, Par::Seq, stack, Spec::default());
            }

            fn reduction_scratch(rows: usize, columns: usize) -> usize {
                tridiag::tridiag_in_place_scratch::<Self>(columns, Par::Seq, Spec::default())
                    .or(bidiag::bidiag_in_place_scratch::<Self>(rows, columns, Par::Seq, Spec::default()))
                    .unaligned_bytes_required()
            }

            #[inline(never)]
            fn reflect((basis, conj): Factor<Self>, blocks: MatRef<Self>, target: MatMut<Self>, stack: &mut MemStack) {
                householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
                    basis, blocks, conj, target, Par::Seq, stack,
                );
            }

            fn reflect_scratch(rows: usize, block: usize, columns: usize) -> usize {
                householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<Self>(rows, block, columns)
                    .unaligned_bytes_required()
            }

            #[inline(never)]
            fn svd(a: MatRef<Self>, values: &mut [Self], vectors: Option<[MatMut<Self>; 2]>, stack: &mut MemStack) -> bool {
                let (u, v) = vectors.map(|[u, v]| (u, v)).unzip();
                let values = ColMut::from_slice_mut(values).as_diagonal_mut();
                svd::svd(a, values, u, v, Par::Seq, stack, svd_settings()).is_ok()
            }

            fn svd_scratch(rows: usize, columns: usize, vectors: bool) -> usize {
                let vectors = if vectors { ComputeSvdVectors::Full } else { ComputeSvdVectors::No };
                svd::svd_scratch::<Self>(rows, columns, vectors, vectors, Par::Seq, svd_settings()).unaligned_bytes_required()
            }
        }
    )*};
}

// Single-precision complex matrices are widened, which saves a quarter of the code.
spectral!(f32, f64, Complex<f64>);

/// The eigenvalues of a real matrix, as their two parts. A conjugate pair stands together, and its two columns of
/// `vectors` hold the real and the imaginary part of the first one's vector.
#[inline(never)]
pub fn real_eigen(a: MatRef<f64>, values: [&mut [f64]; 2], vectors: Option<MatMut<f64>>, stack: &mut MemStack) -> bool {
    let [real, imaginary] = values.map(|part| ColMut::from_slice_mut(part).as_diagonal_mut());
    evd::evd_real(a, real, imaginary, None, vectors, Par::Seq, stack, Spec::default()).is_ok()
}

/// The eigenvalues and right eigenvectors of a complex matrix.
#[inline(never)]
pub fn complex_eigen(
    a: MatRef<Complex<f64>>,
    values: &mut [Complex<f64>],
    vectors: Option<MatMut<Complex<f64>>>,
    stack: &mut MemStack,
) -> bool {
    let values = ColMut::from_slice_mut(values).as_diagonal_mut();
    evd::evd_cplx(a, values, None, vectors, Par::Seq, stack, Spec::default()).is_ok()
}

/// The scratch memory for `complex_eigen`, or else for `real_eigen`.
pub fn general_eigen_scratch(side: usize, is_complex: bool, vectors: bool) -> usize {
    let (left, right) = (ComputeEigenvectors::No, wanted(vectors));
    let needed = if is_complex {
        evd::evd_scratch::<Complex<f64>>(side, left, right, Par::Seq, Spec::default())
    } else {
        evd::evd_scratch::<f64>(side, left, right, Par::Seq, Spec::default())
    };
    needed.unaligned_bytes_required()
}
