use std::fmt;

/// One number, at the widest precision of its kind.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Float(f64),
    /// An integer above `i64::MAX`, which only uint64 holds.
    UInt(u64),
    /// A real part and an imaginary one.
    Complex(f64, f64),
}

impl Scalar {
    /// The nearest `f64`, or a complex number's real part.
    #[inline(always)]
    pub fn to_f64(self) -> f64 {
        match self {
            Scalar::Bool(value) => f64::from(value),
            Scalar::Int(value) => value as f64,
            Scalar::Float(value) | Scalar::Complex(value, _) => value,
            Scalar::UInt(value) => value as f64,
        }
    }

    /// The real part and the imaginary one.
    pub fn to_complex(self) -> (f64, f64) {
        if let Scalar::Complex(real, imaginary) = self { (real, imaginary) } else { (self.to_f64(), 0.0) }
    }

    /// The value truncated towards zero. A float saturates, NaN gives 0, and a larger integer wraps.
    #[inline(always)]
    pub fn to_i64(self) -> i64 {
        match self {
            Scalar::Bool(value) => i64::from(value),
            Scalar::Int(value) => value,
            Scalar::Float(value) | Scalar::Complex(value, _) => value as i64,
            Scalar::UInt(value) => value as i64,
        }
    }

    /// Whether it differs from zero.
    #[inline(always)]
    pub fn to_bool(self) -> bool {
        match self {
            Scalar::Bool(value) => value,
            Scalar::Int(value) => value != 0,
            Scalar::Float(value) => value != 0.0,
            Scalar::UInt(value) => value != 0,
            Scalar::Complex(real, imaginary) => real != 0.0 || imaginary != 0.0,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Scalar::Int(value) => write!(f, "{value}"),
            Scalar::Float(value) => write!(f, "{value:?}"),
            Scalar::UInt(value) => write!(f, "{value}"),
            Scalar::Complex(real, imaginary) => write!(f, "({real:?}{imaginary:+?}j)"),
        }
    }
}

macro_rules! from_number {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Scalar {
            #[inline]
            fn from(value: $type) -> Self {
                Scalar::$variant(value.into())
            }
        }
    )*};
}

from_number!(bool => Bool, i32 => Int, i64 => Int, f32 => Float, f64 => Float);

impl From<u64> for Scalar {
    #[inline]
    fn from(value: u64) -> Self {
        i64::try_from(value).map_or(Scalar::UInt(value), Scalar::Int)
    }
}
