use crate::Scalar;
use half::{bf16, f16};
use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    /// Unsigned 8-bit integer.
    U8,
    /// Signed 8-bit integer.
    I8,
    /// Signed 16-bit integer.
    I16,
    /// Signed 32-bit integer.
    I32,
    /// Signed 64-bit integer.
    I64,
    /// IEEE half precision.
    F16,
    /// The upper half of a float32.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

impl DType {
    /// Every dtype, in declaration order.
    pub const ALL: &[DType] = {
        use DType::*;
        &[Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64]
    };

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            DType::Bool | DType::U8 | DType::I8 => 1,
            DType::I16 | DType::F16 | DType::BF16 => 2,
            DType::I32 | DType::F32 => 4,
            DType::I64 | DType::F64 => 8,
        }
    }

    /// The name Python knows it by, such as `float32`.
    pub const fn name(self) -> &'static str {
        ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"][self as usize]
    }

    /// Whether it is one of the four floating-point types.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::BF16 | DType::F32 | DType::F64)
    }

    /// Whether it is a 16-bit floating-point type.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, DType::F16 | DType::BF16)
    }

    /// 0 for bool, 1 for integers, 2 for floats. Promotion never lowers it.
    #[doc(hidden)]
    #[inline]
    pub const fn category(self) -> u8 {
        if self.is_float() { 2 } else { !matches!(self, DType::Bool) as u8 }
    }

    /// The type that arithmetic between the two is done in.
    #[inline]
    pub fn promote(self, other: DType) -> DType {
        let (low, high) = if (self as u8) < (other as u8) { (self, other) } else { (other, self) };
        match (low, high) {
            (DType::U8, DType::I8) => DType::I16,
            (DType::F16, DType::BF16) => DType::F32,
            _ => high,
        }
    }

    /// The least and greatest value of an integer type or bool.
    #[doc(hidden)]
    pub const fn integer_range(self) -> Option<(i64, i64)> {
        match self {
            DType::Bool => Some((0, 1)),
            DType::U8 => Some((0, u8::MAX as i64)),
            DType::I8 => Some((i8::MIN as i64, i8::MAX as i64)),
            DType::I16 => Some((i16::MIN as i64, i16::MAX as i64)),
            DType::I32 => Some((i32::MIN as i64, i32::MAX as i64)),
            DType::I64 => Some((i64::MIN, i64::MAX)),
            _ => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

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
    ($($type:ty, $dtype:ident, $variant:ident, $from:expr;)*) => {$(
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
                Scalar::$variant(self.into())
            }
        }
    )*};
}

elements! {
    bool, Bool, Bool, Scalar::to_bool;
    u8, U8, Int, |value| value.to_i64() as u8;
    i8, I8, Int, |value| value.to_i64() as i8;
    i16, I16, Int, |value| value.to_i64() as i16;
    i32, I32, Int, |value| value.to_i64() as i32;
    i64, I64, Int, Scalar::to_i64;
    f16, F16, Float, |value| f16::from_f32(f32::from_scalar(value));
    bf16, BF16, Float, |value| bf16::from_f32(f32::from_scalar(value));
    f32, F32, Float, |value| if let Scalar::Int(int) = value { int as f32 } else { value.to_f64() as f32 };
    f64, F64, Float, Scalar::to_f64;
}
