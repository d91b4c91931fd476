//! The Rust types that tensors can hold.

use crate::{DType, Scalar};
use half::{bf16, f16};
use std::fmt;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors can hold.
pub trait Element: sealed::Sealed + Copy + Default + PartialOrd + fmt::Debug + Send + Sync + 'static {
    /// The dtype with this type's bits.
    const DTYPE: DType;

    /// Converts as a cast between tensors does: integers wrap, and floats are truncated towards zero.
    fn from_scalar(value: Scalar) -> Self;

    /// Widens without loss.
    fn to_scalar(self) -> Scalar;
}

macro_rules! elements {
    ($($type:ty, $dtype:ident, $wide:ty, $from:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn from_scalar(value: Scalar) -> Self {
                let convert: fn(Scalar) -> Self = $from;
                convert(value)
            }

            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                <$wide>::from(self).into()
            }
        }
    )*};
}

elements! {
    bool, Bool, bool, Scalar::to_bool;
    u8, U8, i64, |value| value.to_i64() as u8;
    i8, I8, i64, |value| value.to_i64() as i8;
    i16, I16, i64, |value| value.to_i64() as i16;
    i32, I32, i64, |value| value.to_i64() as i32;
    i64, I64, i64, Scalar::to_i64;
    u16, U16, i64, |value| value.to_i64() as u16;
    u32, U32, i64, |value| value.to_i64() as u32;
    u64, U64, u64, |value| match value {
        Scalar::Float(float) if float > 0.0 => float as u64,
        _ => value.to_i64() as u64,
    };
    f16, F16, f64, |value| f16::from_f32(f32::from_scalar(value));
    bf16, BF16, f64, |value| bf16::from_f32(f32::from_scalar(value));
    f32, F32, f64, |value| match value {
        Scalar::Int(int) => int as f32,
        Scalar::UInt(int) => int as f32,
        _ => value.to_f64() as f32,
    };
    f64, F64, f64, Scalar::to_f64;
}
