//! Vectors of float32 and float64, at a level chosen at run time.
//!
//! A kernel is an `#[inline(always)]` function that is generic over [`Simd`]. [`with_simd!`] compiles it once for each
//! level, under that level's target features. Whatever it calls with vectors must be inlined too, closures included.
//!
//! A level's type is the proof that the processor has it: only [`at_level!`] names one, after [`level`] returned it.
//!
//! The levels are AVX-512, AVX2 with FMA, NEON and scalar code.

/// Defines vector methods whose bodies are intrinsics of their level.
macro_rules! intrinsics {
    ($($($keyword:ident)+ ($($parameters:tt)*) $(-> $output:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($keyword)+ ($($parameters)*) $(-> $output)? {
            // SAFETY: the vector's type proves that the processor has the level. Pointers are the caller's promise.
            unsafe { $body }
        }
    )*};
}

/// Gives a wrapped register its arithmetic and bitwise operators.
macro_rules! operators {
    ($vector:ident, $($trait:ident $method:ident $intrinsic:expr),*) => {
        $(impl std::ops::$trait for $vector {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self = Self($intrinsic(self.0, other.0)); }
        })*

        impl std::ops::Neg for $vector {
            type Output = Self;
            intrinsics! { fn neg(self) -> Self = self ^ Self::of(-0.0); }
        }

        impl std::ops::Not for $vector {
            type Output = Self;
            intrinsics! { fn not(self) -> Self = self ^ Self::from_bits(u64::MAX); }
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
mod level;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod scalar;
mod stored;
mod twice;
mod vector;

pub use level::{Level, check_level, level, simd_level, with_level};
pub use stored::{BFloat16, Half, Stored, round_to_bfloat16};
pub use twice::Twice;
pub use vector::{MAX_LANES, Real, Vector};

/// One instruction set.
pub trait Simd: Copy + Send + Sync + 'static {
    type F32: Vector<Elem = f32>;
    type F64: Vector<Elem = f64>;
    /// How many vectors fit in registers.
    const REGISTERS: usize;

    /// Calls `kernel`, which should be `#[inline(always)]`, from a function compiled for this level.
    fn enter<R>(kernel: impl FnOnce() -> R) -> R;
}

/// Evaluates `$body` with `$simd` naming the current level's type, but without its target features.
macro_rules! at_level {
    ($simd:ident => $body:expr) => {
        match $crate::simd::level() {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512 => {
                type $simd = $crate::simd::avx512::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2 => {
                type $simd = $crate::simd::avx2::Avx2;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon => {
                type $simd = $crate::simd::neon::Neon;
                $body
            }
            $crate::simd::Level::Scalar => {
                type $simd = $crate::simd::scalar::Portable;
                $body
            }
        }
    };
}

/// Evaluates `$body` under the current level's target features, with `$simd` naming its type.
macro_rules! with_simd {
    ($simd:ident => $body:expr) => {
        $crate::simd::at_level!($simd => <$simd as $crate::simd::Simd>::enter(#[inline(always)] || $body))
    };
}

pub(crate) use {at_level, intrinsics, with_simd};
