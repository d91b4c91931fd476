//! The stored form of each dtype, with conversions that have no branches, so that loops over them vectorise.

use crate::simd::Stored;
pub(crate) use crate::simd::{BFloat16, Half};
use rushlight_base::{DType, Element, Scalar};

/// What a buffer's element is in memory. Any bits are a valid value.
pub(crate) trait Number: Copy + Send + Sync + 'static {
    fn widen(self) -> Scalar;
    /// Agrees with [`Element::from_scalar`].
    fn narrow(value: Scalar) -> Self;
}

/// A bool, which is true unless it is zero.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Truth(u8);

macro_rules! numbers {
    ($($type:ty: |$own:ident| $widen:expr, |$value:ident| $narrow:expr;)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn widen(self) -> Scalar {
                let $own = self;
                $widen
            }

            #[inline(always)]
            fn narrow($value: Scalar) -> Self {
                $narrow
            }
        }
    )*};
}

numbers! {
    Truth: |x| Scalar::Bool(x.0 != 0), |value| Truth(value.to_bool().into());
    u8: |x| x.to_scalar(), |value| truncate(value) as u8;
    i8: |x| x.to_scalar(), |value| truncate(value) as i8;
    i16: |x| x.to_scalar(), |value| truncate(value) as i16;
    i32: |x| x.to_scalar(), |value| truncate(value) as i32;
    i64: |x| x.to_scalar(), |value| truncate(value);
    Half: |x| x.to_wide().to_scalar(), |value| Half::from_wide(f32::from_scalar(value));
    BFloat16: |x| x.to_wide().to_scalar(), |value| BFloat16::from_wide(f32::from_scalar(value));
    f32: |x| x.to_scalar(), |value| f32::from_scalar(value);
    f64: |x| x.to_scalar(), |value| value.to_f64();
}

/// [`Scalar::to_i64`], whose saturating cast the compiler does not vectorise.
#[inline(always)]
fn truncate(value: Scalar) -> i64 {
    let Scalar::Float(x) = value else { return value.to_i64() };
    let fits = x.abs() < (1u64 << 63) as f64;
    // SAFETY: the number is finite and in range.
    let whole = unsafe { (if fits { x } else { 0.0 }).to_int_unchecked() };
    let limit = if x > 0.0 { i64::MAX } else { i64::MIN };
    if fits || x.is_nan() { whole } else { limit }
}

/// The dtype that `dtype` is computed in.
#[inline]
pub(crate) fn working(dtype: DType) -> DType {
    match dtype {
        DType::I64 | DType::F64 => dtype,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I32,
    }
}

/// Evaluates `$body` with `$type` naming the [`Number`] of a dtype.
macro_rules! with_number {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::number::with_types!($dtype, $type => $body; Bool $crate::number::Truth, U8 u8, I8 i8, I16 i16, I32 i32,
            I64 i64, F16 $crate::number::Half, BF16 $crate::number::BFloat16, F32 f32, F64 f64)
    };
}

/// As `with_number!`, for float32 and float64.
macro_rules! with_real {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::number::with_types!($dtype, $type => $body; F32 f32, F64 f64)
    };
}

/// As `with_number!`, for the dtypes that are computed in float32.
#[allow(unused_macros)]
macro_rules! with_stored {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::number::with_types!($dtype, $type => $body; F32 f32, BF16 $crate::simd::BFloat16, F16 $crate::simd::Half)
    };
}

/// As `with_number!`, for all floats.
macro_rules! with_float {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::number::with_types!($dtype, $type => $body; F32 f32, F64 f64, BF16 $crate::simd::BFloat16,
            F16 $crate::simd::Half)
    };
}

/// As `with_number!`, for the dtypes listed.
macro_rules! with_types {
    ($dtype:expr, $type:ident => $body:expr; $($variant:ident $concrete:ty),*) => {
        match $dtype {
            $(rushlight_base::DType::$variant => {
                type $type = $concrete;
                $body
            })*
            other => unreachable!("no primitive's description allows {other} here"),
        }
    };
}

/// Evaluates `$body` with `$type` naming the unsigned integer of a dtype's size, for kernels that only move data.
macro_rules! with_bits {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::number::with_bits!($dtype, $type => $body; 1 u8, 2 u16, 4 u32, _ u64)
    };
    ($dtype:expr, $type:ident => $body:expr; $($size:tt $concrete:ty),*) => {
        match $dtype.size() {
            $($size => {
                type $type = $concrete;
                $body
            })*
        }
    };
}

/// Runs `$body` for each vector of `$len` elements, with its position, and a count for `load_first` and `store_first`.
/// The body is compiled twice, so that whole vectors pay nothing for the last one's mask.
macro_rules! for_vectors {
    ($vector:ty, $len:expr, |$at:ident, $count:ident| $body:block) => {{
        let (len, lanes, mut $at): (usize, usize, usize) = ($len, <$vector as $crate::simd::Vector>::LANES, 0);
        while $at < len - len % lanes {
            let $count = lanes;
            $body
            $at += lanes;
        }
        if len % lanes != 0 {
            let $count = len % lanes;
            $body
        }
    }};
}

/// Evaluates `$body` under the current level's target features, with `$vector` naming a float dtype's vector.
macro_rules! with_vectors {
    ($dtype:expr, $vector:ident => $body:expr) => {
        $crate::number::with_real!($dtype, T => $crate::simd::with_simd!(S => {
            type $vector = <T as $crate::simd::Real>::Vec<S>;
            $body
        }))
    };
}

/// As `with_vectors!` for all floats, with `$type` naming the stored type and `$vector` the one that it is computed in.
macro_rules! with_float_vectors {
    ($dtype:expr, $type:ident, $vector:ident => $body:expr) => {
        $crate::number::with_float!($dtype, $type => $crate::simd::with_simd!(S => {
            type $vector = <<$type as $crate::simd::Stored>::Wide as $crate::simd::Real>::Vec<S>;
            $body
        }))
    };
}

/// Compiles a plain loop for the current level. The named variables are copied in: behind a reference they might change
/// with every store through a pointer, and the loop would not be vectorised.
macro_rules! with_copies {
    (|$($variable:ident),*| $body:expr) => {
        $crate::simd::with_simd!(_S => {
            $(let $variable = $variable;)*
            $body
        })
    };
}

/// A closure that may touch vectors, in a place where the language allows no attribute. Not for a parameter that is
/// `FnOnce`, as that of `Simd::enter` is: it would be called through a shim that lacks the level's target features.
macro_rules! inlined {
    ($($closure:tt)*) => {
        std::convert::identity(#[inline(always)] $($closure)*)
    };
}

#[allow(unused_imports)]
pub(crate) use with_stored;
pub(crate) use {
    for_vectors, inlined, with_bits, with_copies, with_float, with_float_vectors, with_number, with_real, with_types,
    with_vectors,
};

/// # Safety
/// `address` holds an element of `dtype`.
pub(crate) unsafe fn read(address: *const u8, dtype: DType) -> Scalar {
    // SAFETY: the caller's promise.
    with_number!(dtype, T => unsafe { address.cast::<T>().read() }.widen())
}

/// # Safety
/// `address` has room for an element of `dtype`.
pub(crate) unsafe fn write(address: *mut u8, dtype: DType, value: Scalar) {
    // SAFETY: the caller's promise.
    with_number!(dtype, T => unsafe { address.cast::<T>().write(T::narrow(value)) })
}

/// Converts `count` float32 values to integers. Most levels have vector instructions only for those that fit int32.
///
/// # Safety
/// Both runs hold so many elements.
pub(crate) unsafe fn truncate_singles<To: Number>(target: *mut u8, source: *const u8, count: usize) {
    const RUN: usize = 512;
    // SAFETY: the caller's promise. A size that is too large becomes 0 before it is converted.
    with_copies!(|target, source, count| unsafe {
        let (mut run, limit) = ([To::narrow(Scalar::Int(0)); RUN], 2f32.powi(31));
        for first in (0..count).step_by(RUN) {
            let (from, len, mut all_fit) = (source.cast::<f32>().add(first), RUN.min(count - first), u32::MAX);
            for (i, whole) in run[..len].iter_mut().enumerate() {
                let x = *from.add(i);
                let fits = u32::from(x.abs() < limit).wrapping_neg();
                *whole = To::narrow(f32::from_bits(x.to_bits() & fits).to_int_unchecked::<i32>().widen());
                all_fit &= fits;
            }
            if all_fit == 0 {
                run[..len].iter_mut().enumerate().for_each(|(i, whole)| *whole = To::narrow((*from.add(i)).widen()));
            }
            target.cast::<To>().add(first).copy_from_nonoverlapping(run.as_ptr(), len);
        }
    })
}

/// `value` as a buffer of `dtype` would hold it.
pub(crate) fn rounded(value: Scalar, dtype: DType) -> Scalar {
    with_number!(dtype, T => T::narrow(value).widen())
}
