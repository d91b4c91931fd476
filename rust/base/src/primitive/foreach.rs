//! Work on whole lists of arrays, such as a model's gradients, which a GPU does in one launch.

use super::{BinaryOp, UnaryOp};

/// What `Primitive::Foreach` makes of each element: `scale?, (a?, b?, c?) for each job → y for each job`.
///
/// A job's arrays have no gaps, and agree in shape and strides. Every `y` has one float dtype, and so has every input.
/// Only `Copy` converts between the two. A job's `s` is its number times `scale`, which has no dimensions and is float32
/// for 16-bit floats. A `y` may be the very same array as an input of its own job, and overlaps nothing else.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Formula {
    /// `0`.
    Zero,
    /// `a`.
    Copy,
    /// `op(a)`, for one of [`Formula::UNARY`].
    Unary(UnaryOp),
    /// `op(a, b)`, or without `b`, `op(a, s)`, for one of [`Formula::BINARY`].
    Binary(BinaryOp),
    /// `a + s * b`, or without `b`, `a + s`.
    AddScaled,
    /// `a + s * (b * c)`.
    AddProduct,
    /// `a + s * (b / c)`.
    AddQuotient,
    /// `a + w * (b - a)`, exact at both ends. The weight `w` is `c`, or without that `s`.
    Lerp,
}

/// A list of operations, and one of their names.
macro_rules! listed {
    ($list:ident, $names:ident: $enum:ident = $($variant:ident)*) => {
        pub const $list: &[$enum] = &[$($enum::$variant),*];
        pub const $names: &[&str] = &[$(stringify!($variant)),*];
    };
}

impl Formula {
    listed!(UNARY, UNARY_NAMES: UnaryOp = Abs Acos Asin Atan Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Lgamma Log Log10
        Log1p Log2 Neg Reciprocal Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Tan Tanh Trunc);
    listed!(BINARY, BINARY_NAMES: BinaryOp = Mul Div Pow Maximum Minimum);

    /// The fewest and the most of `a`, `b` and `c` that a job has.
    pub fn operands(self) -> [usize; 2] {
        match self {
            Formula::Zero => [0, 0],
            Formula::Copy | Formula::Unary(_) => [1, 1],
            Formula::Binary(_) | Formula::AddScaled => [1, 2],
            Formula::Lerp => [2, 3],
            Formula::AddProduct | Formula::AddQuotient => [3, 3],
        }
    }
}

/// What `Primitive::Norms` measures: `x for each job → y[] for each job`, or one `y[]` for all their elements together.
///
/// All have one float dtype. An `x` has no gaps, and may be empty. Short sums are made in float32, unless the dtype is
/// float64, and those are added in float64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Norm {
    /// `Σ |x|`.
    One,
    /// `sqrt(Σ x²)`.
    Two,
    /// The largest `|x|`, or 0.
    Infinity,
}
