//! The routines of faer that rushlight uses, compiled once for each type.
//!
//! faer is generic, and takes minutes to compile. No function here is, so the crates above only call them. All of them
//! run on the calling thread. Their scratch memory is the caller's, of the size that the `_scratch` function gives.

pub use faer::dyn_stack::MemStack;
pub use faer::reborrow::{Reborrow, ReborrowMut};
pub use faer::{Accum, Conj, MatMut, MatRef};
pub use num_complex::Complex;
pub use num_traits::{Float, NumAssign};

use faer::linalg::cholesky::llt::factor::{self as llt, LltError};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams, tridiag};
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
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

/// Eigenvalues of Hermitian matrices, and singular values. The `bool` is whether the iteration converged.
///
/// From a side of `leaf` on, vectors are found by divide and conquer.
pub trait Spectral: Sized {
    /// Reduces the lower triangle of `a` to its diagonal and subdiagonal, and leaves the reflectors below those.
    /// `blocks` has one column fewer than `a`, and a row for each reflector of a block.
    fn tridiagonalise(a: MatMut<Self>, blocks: MatMut<Self>, stack: &mut MemStack);

    /// The eigenvalues, in rising order, and the vectors of what `tridiagonalise` left.
    fn tridiagonal_eigen(
        a: MatRef<Self>,
        values: &mut [Self],
        vectors: Option<MatMut<Self>>,
        leaf: usize,
        stack: &mut MemStack,
    ) -> bool;

    /// Turns vectors of the tridiagonal matrix into those of the whole one.
    fn reflect_back(a: MatRef<Self>, blocks: MatRef<Self>, vectors: MatMut<Self>, stack: &mut MemStack);

    /// Enough for `tridiagonalise` and `tridiagonal_eigen`.
    fn eigen_scratch(side: usize, vectors: bool, leaf: usize) -> usize;

    fn reflect_scratch(side: usize, block: usize, columns: usize) -> usize;

    /// `a = u @ diag(values) @ v.H`, with the values in falling order. `u` and `v` are square, or have a column for each.
    fn svd(
        a: MatRef<Self>,
        values: &mut [Self],
        vectors: Option<[MatMut<Self>; 2]>,
        leaf: usize,
        stack: &mut MemStack,
    ) -> bool;

    fn svd_scratch(rows: usize, columns: usize, vectors: bool, leaf: usize) -> usize;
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

fn eigen_settings<T: faer::traits::ComplexField>(leaf: usize) -> Spec<SelfAdjointEvdParams, T> {
    SelfAdjointEvdParams { recursion_threshold: leaf, ..Auto::<T>::auto() }.into()
}

/// faer's own first step for a tall matrix is left out: that QR factorisation drops columns that it finds nearly dependent.
fn svd_settings<T: faer::traits::ComplexField>(leaf: usize) -> Spec<SvdParams, T> {
    SvdParams { recursion_threshold: leaf, qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() }.into()
}

macro_rules! spectral {
    ($($T:ty),*) => {$(
        impl Spectral for $T {
            #[inline(never)]
            fn tridiagonalise(a: MatMut<Self>, blocks: MatMut<Self>, stack: &mut MemStack) {
                tridiag::tridiag_in_place(a, blocks, Par::Seq, stack, Spec::default());
            }

            #[inline(never)]
            fn tridiagonal_eigen(
                a: MatRef<Self>,
                values: &mut [Self],
                vectors: Option<MatMut<Self>>,
                leaf: usize,
                stack: &mut MemStack,
            ) -> bool {
                let below = a.submatrix(1, 0, a.nrows() - 1, a.nrows() - 1).diagonal();
                let (values, settings) = (ColMut::from_slice_mut(values).as_diagonal_mut(), eigen_settings(leaf));
                evd::tridiagonal_self_adjoint_evd(a.diagonal(), below, values, vectors, Par::Seq, stack, settings).is_ok()
            }

            #[inline(never)]
            fn reflect_back(a: MatRef<Self>, blocks: MatRef<Self>, vectors: MatMut<Self>, stack: &mut MemStack) {
                let rest = a.nrows() - 1;
                let (basis, vectors) = (a.submatrix(1, 0, rest, rest), vectors.subrows_mut(1, rest));
                householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
                    basis, blocks, Conj::No, vectors, Par::Seq, stack,
                );
            }

            fn eigen_scratch(side: usize, vectors: bool, leaf: usize) -> usize {
                let whole = evd::self_adjoint_evd_scratch::<Self>(side, wanted(vectors), Par::Seq, eigen_settings(leaf));
                // That counts a copy of the matrix, which here is the caller's.
                whole.unaligned_bytes_required().saturating_sub(side * side * size_of::<Self>())
            }

            fn reflect_scratch(side: usize, block: usize, columns: usize) -> usize {
                householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<Self>(side, block, columns)
                    .unaligned_bytes_required()
            }

            #[inline(never)]
            fn svd(
                a: MatRef<Self>,
                values: &mut [Self],
                vectors: Option<[MatMut<Self>; 2]>,
                leaf: usize,
                stack: &mut MemStack,
            ) -> bool {
                let (u, v) = vectors.map(|[u, v]| (u, v)).unzip();
                let values = ColMut::from_slice_mut(values).as_diagonal_mut();
                svd::svd(a, values, u, v, Par::Seq, stack, svd_settings(leaf)).is_ok()
            }

            fn svd_scratch(rows: usize, columns: usize, vectors: bool, leaf: usize) -> usize {
                let vectors = if vectors { ComputeSvdVectors::Full } else { ComputeSvdVectors::No };
                svd::svd_scratch::<Self>(rows, columns, vectors, vectors, Par::Seq, svd_settings(leaf))
                    .unaligned_bytes_required()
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
