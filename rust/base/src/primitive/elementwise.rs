use crate::Scalar;

/// A function of one element. It takes floats unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnaryOp {
    /// Integers too.
    Neg,
    /// Integers too.
    Abs,
    /// Integers too. NaN gives 0.
    Sign,
    /// Integers and bool only.
    BitwiseNot,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Trunc,
    Reciprocal,
    Sqrt,
    Rsqrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    Erfinv,
    Lgamma,
    /// The n-th derivative of digamma, which is order 0.
    Polygamma(u32),
    Sigmoid,
    Silu,
    Gelu,
    GeluTanh,
}

/// A function of two elements. It takes floats and integers unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BinaryOp {
    Add,
    Sub,
    /// `a + alpha * b`.
    AddScaled(Scalar),
    Mul,
    /// Floats only.
    Div,
    /// Python's `//`. Here and in the next three, an integer divisor of 0 is an error, with nothing written.
    FloorDivide,
    TruncDivide,
    /// With the divisor's sign.
    Remainder,
    /// With the dividend's sign.
    Fmod,
    /// An integer to a negative power is 0, unless it is 1 or -1.
    Pow,
    Maximum,
    Minimum,
    /// Integers and bool only, as are the next two.
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
    /// Integers only, as is the next. A negative or too large count shifts every bit out.
    ShiftLeft,
    ShiftRight,
    /// Floats only, as are all that follow.
    Atan2,
    Hypot,
    CopySign,
    /// `a * (1 - b²)`, of a gradient and tanh's result.
    TanhBackward,
    /// `a * b * (1 - b)`, of a gradient and the sigmoid's result.
    SigmoidBackward,
    /// `a * silu'(b)`.
    SiluBackward,
    /// `a * gelu'(b)`.
    GeluBackward,
    /// The same for the tanh approximation.
    GeluTanhBackward,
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
}

impl Activation {
    /// Its fields in order, then zeros.
    pub fn settings(self) -> [f64; 3] {
        match self {
            Activation::Elu { up, down, rate } => [up, down, rate],
            Activation::Softplus { beta: a, threshold: b } | Activation::Huber { delta: a, scale: b } => [a, b, 0.0],
            Activation::Hardsigmoid | Activation::Hardswish | Activation::Mish => [0.0; 3],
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
