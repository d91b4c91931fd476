//! The element-wise functions. A row declares a variant, and gives its formula for kernels that are compiled at run time.

use crate::{DType, Scalar};

/// Each row is `Variant: linkage "formula"`, in the group of the dtypes that it takes. The formula is C++ in the working
/// type `W`, and may use `cuda/kernels/functions.cuh`. A long one is a `CALL`, so that an unrolled loop does not repeat it.
macro_rules! functions {
    ($(#[$doc:meta])* $enum:ident; $(
        $group:ident |$dtype:ident| $takes:expr => {
            $($(#[$row_doc:meta])* $name:ident $(($setting:ty))? $(: $linkage:ident $formula:literal)?;)*
        }
    )*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $enum {
            $($($(#[$row_doc])* $name $(($setting))?,)*)*
        }

        impl $enum {
            $(
                /// The names of this group's variants that have a formula.
                pub const $group: &[&str] = &[$($((stringify!($name), $formula).0,)?)*];
            )*

            /// A line `ROW(name, linkage, formula)` for each formula.
            pub const ROWS: &str =
                concat!($($($("ROW(", stringify!($name), ", ", stringify!($linkage), ", ", $formula, ")\n",)?)*)*);

            /// The file of this table.
            pub const FILE: &str = file!();

            pub fn name(self) -> &'static str {
                match self {
                    $($($enum::$name { .. } => stringify!($name),)*)*
                }
            }

            pub fn takes(self, dtype: DType) -> bool {
                match self {
                    $($($enum::$name { .. })|* => matches!(dtype, $dtype if $takes),)*
                }
            }
        }
    };
}

functions! {
    /// A function of one element, `x`.
    UnaryOp;
    ON_NUMBERS |dtype| dtype != DType::Bool => {
        Neg: INLINE "negate(x)";
        Abs: INLINE "magnitude(x)";
        /// NaN gives 0.
        Sign: INLINE "W((x > 0) - (x < 0))";
    }
    ON_BITS |dtype| !dtype.is_float() => {
        BitwiseNot: INLINE "~x";
    }
    ON_FLOATS |dtype| dtype.is_float() => {
        Floor: INLINE "floor(x)";
        Ceil: INLINE "ceil(x)";
        /// Halves go to the even neighbour.
        Round: INLINE "rint(x)";
        Trunc: INLINE "trunc(x)";
        Reciprocal: INLINE "1 / x";
        Sqrt: INLINE "sqrt(x)";
        Rsqrt: INLINE "rsqrt(x)";
        Exp: INLINE "exp(x)";
        Exp2: INLINE "exp2(x)";
        Expm1: INLINE "expm1(x)";
        Log: INLINE "log(x)";
        Log2: INLINE "log2(x)";
        Log10: CALL "log10(x)";
        Log1p: INLINE "log1p(x)";
        Sin: CALL "sin(x)";
        Cos: CALL "cos(x)";
        Tan: CALL "tan(x)";
        Asin: CALL "asin(x)";
        Acos: CALL "acos(x)";
        Atan: CALL "atan(x)";
        Sinh: CALL "sinh(x)";
        Cosh: CALL "cosh(x)";
        Tanh: INLINE "tanh(x)";
        Asinh: CALL "asinh(x)";
        Acosh: CALL "acosh(x)";
        Atanh: CALL "atanh(x)";
        Erf: INLINE "erf(x)";
        Erfc: CALL "erfc(x)";
        Erfinv: CALL "erfinv(x)";
        Lgamma: CALL "lgamma(x)";
        /// The n-th derivative of digamma, which is order 0.
        Polygamma(u32): CALL "W(polygamma(order, x))";
        Sigmoid: INLINE "sigmoid(x)";
        Silu: INLINE "x * sigmoid(x)";
        Gelu: INLINE "x * normal_cdf(x)";
        GeluTanh: INLINE "x * gelu_tanh_gate(x)";
    }
}

functions! {
    /// A function of two elements, `a` and `b`.
    BinaryOp;
    ON_NUMBERS |dtype| dtype != DType::Bool => {
        /// CUDA runs this and the next as `AddScaled`, since a factor of 1 or -1 changes no bit.
        Add;
        Sub;
        /// `a + alpha * b`.
        AddScaled(Scalar): INLINE "multiply_add(b, alpha, a)";
        Mul: INLINE "multiply(a, b)";
        /// Python's `//`. Here and in the next three, an integer divisor of 0 is an error, with nothing written.
        FloorDivide: CALL "refuses(b, faults) ? a : floor_divide(a, b)";
        TruncDivide: CALL "refuses(b, faults) ? a : trunc_divide(a, b)";
        /// With the divisor's sign.
        Remainder: CALL "refuses(b, faults) ? a : floor_rest(a, b)";
        /// With the dividend's sign.
        Fmod: CALL "refuses(b, faults) ? a : trunc_rest(a, b)";
        /// An integer to a negative power is 0, unless it is 1 or -1.
        Pow: CALL "power(a, b)";
        Maximum: INLINE "maximum(a, b)";
        Minimum: INLINE "minimum(a, b)";
    }
    ON_BITS |dtype| !dtype.is_float() => {
        BitwiseAnd: INLINE "a & b";
        BitwiseOr: INLINE "a | b";
        BitwiseXor: INLINE "a ^ b";
    }
    ON_INTEGERS |dtype| dtype.is_integer() => {
        /// Here and in the next, a negative or too large count shifts every bit out.
        ShiftLeft: INLINE "(Unsigned<W>)b < 8 * sizeof(W) ? W((Unsigned<W>)a << b) : 0";
        ShiftRight: INLINE "a >> ((Unsigned<W>)b < 8 * sizeof(W) ? b : W(8 * sizeof(W) - 1))";
        /// Of the magnitudes.
        Gcd: CALL "common_divisor(a, b)";
    }
    ON_FLOATS |dtype| dtype.is_float() => {
        Div: INLINE "a / b";
        Atan2: CALL "atan2(a, b)";
        Hypot: CALL "hypot(a, b)";
        CopySign: INLINE "copysign(a, b)";
        /// The neighbour in the working type, so 16-bit floats come back unchanged.
        Nextafter: CALL "nextafter(a, b)";
        /// `a + weight * (b - a)`, from the nearer end, so that both are exact.
        Lerp(f64): INLINE "fabs(alpha) < W(0.5) ? fma(b - a, alpha, a) : fma(b - a, alpha - 1, b)";
        /// `a`, times `b` where it is not positive.
        Prelu: INLINE "a > 0 ? a : a * b";
        /// Of a gradient and tanh's result.
        TanhBackward: INLINE "a * fma(b, -b, W(1))";
        /// Of a gradient and the sigmoid's result.
        SigmoidBackward: INLINE "a * (1 - b) * b";
        /// `a * silu'(b)`.
        SiluBackward: INLINE "a * gated_slope(b, sigmoid(b), W(1))";
        /// `a * gelu'(b)`.
        GeluBackward: INLINE "a * gelu_slope(b)";
        /// The same for the tanh approximation.
        GeluTanhBackward: INLINE "a * gelu_tanh_slope(b)";
    }
}

/// A function of one float that has settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `clamp(x + 3, 0, 6) / 6`. Here and in the next, the ramp's slope is 0 at both corners.
    Hardsigmoid,
    /// `x` times that.
    Hardswish,
    /// `up * x` where `x > 0`, else `down * (exp(rate * x) - 1)`.
    Elu { up: f64, down: f64, rate: f64 },
    /// `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x > threshold`.
    Softplus { beta: f64, threshold: f64 },
    /// `x * tanh(log(1 + exp(x)))`.
    Mish,
    /// `scale` times: `x² / 2` where `|x| < delta`, else `delta * (|x| - delta / 2)`.
    Huber { delta: f64, scale: f64 },
    /// `value` where `x <= threshold`, else `x`.
    Threshold { threshold: f64, value: f64 },
    /// 0 where `|x| <= limit`, else `x` moved towards 0 `by` so much.
    Shrink { limit: f64, by: f64 },
    /// `x`, with these in place of NaN and the infinities, where the slope is 0.
    NanToNum { nan: f64, positive: f64, negative: f64 },
    /// `x - trunc(x)`.
    Fraction,
}

impl Activation {
    /// Its fields in order, then zeros.
    pub fn settings(self) -> [f64; 3] {
        match self {
            Activation::Elu { up, down, rate } => [up, down, rate],
            Activation::Softplus { beta: a, threshold: b } | Activation::Huber { delta: a, scale: b } => [a, b, 0.0],
            Activation::Threshold { threshold: a, value: b } | Activation::Shrink { limit: a, by: b } => [a, b, 0.0],
            Activation::NanToNum { nan, positive, negative } => [nan, positive, negative],
            Activation::Hardsigmoid | Activation::Hardswish | Activation::Mish | Activation::Fraction => [0.0; 3],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
}

/// An operand that is one number. With 16-bit floats, arithmetic keeps it at float32's precision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Immediate {
    Left(Scalar),
    Right(Scalar),
}
