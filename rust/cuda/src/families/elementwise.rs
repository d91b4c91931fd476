//! Functions of one, two and three elements. All functions here require what their primitive's description says.

use super::copy::copy;
use crate::kernel::{ALL_TYPES, FLOATS, INTEGERS, SIZES, c_size, c_type};
use crate::walk::{Rows, rounded, vector_length, working_bits};
use crate::{Gpu, Kernel};
use rushlight_base::primitive::{BinaryOp, Comparison, Immediate, UnaryOp};
use rushlight_base::{Buffer, Buffers, DType, Result, Scalar};

pub static UNARY: Kernel = Kernel::new(
    source!("unary"),
    "unary",
    &[
        &[FLOATS, UnaryOp::ON_FLOATS],
        &[FLOATS, UnaryOp::ON_NUMBERS],
        &[FLOATS, &["Square", "Cube", "InverseSquare", "Digamma"]],
        &[INTEGERS, UnaryOp::ON_NUMBERS],
        &[INTEGERS, UnaryOp::ON_BITS],
        &[&["b8"], &["LogicalNot"]],
    ],
);
pub static BINARY: Kernel = Kernel::new(
    source!("binary"),
    "binary",
    &[
        &[FLOATS, BinaryOp::ON_NUMBERS],
        &[FLOATS, BinaryOp::ON_FLOATS],
        &[INTEGERS, BinaryOp::ON_NUMBERS],
        &[INTEGERS, BinaryOp::ON_INTEGERS],
        &[INTEGERS, BinaryOp::ON_BITS],
        &[&["b8"], BinaryOp::ON_BITS],
        &[&["b8"], &["AddScaled", "Pow"]],
    ],
);
pub static COMPARE: Kernel = Kernel::new(source!("binary"), "compare", &[&[ALL_TYPES]]);
pub static WHERE: Kernel = Kernel::new(source!("binary"), "where", &[&[SIZES]]);
pub static KERNELS: &[&Kernel] = &[&UNARY, &BINARY, &COMPARE, &WHERE];

pub unsafe fn unary(gpu: &Gpu, op: UnaryOp, x: &Buffer, y: &Buffer) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match (op, y.dtype) {
            (UnaryOp::Abs | UnaryOp::Sign, DType::Bool) => copy(gpu, x, y),
            (UnaryOp::BitwiseNot, DType::Bool) => map(gpu, "LogicalNot", 0, x, y),
            (UnaryOp::Polygamma(0), _) => map(gpu, "Digamma", 0, x, y),
            (UnaryOp::Polygamma(order), _) => map(gpu, op.name(), order, x, y),
            _ => map(gpu, op.name(), 0, x, y),
        }
    }
}

unsafe fn map(gpu: &Gpu, row: &str, order: u32, x: &Buffer, y: &Buffer) -> Result<()> {
    let rows = Rows::over(gpu, [Some(y), Some(x)], vector_length(y.dtype))?;
    // SAFETY: the rows are those of `y` and `x`.
    unsafe { launch!(gpu, UNARY[c_type(y.dtype), row], rows.value.grid(), [y.address, x.address, order, rows.value]) }
}

/// The powers that need no logarithm.
fn simple_power(exponent: f64) -> Option<&'static str> {
    match exponent {
        2.0 => Some("Square"),
        3.0 => Some("Cube"),
        -2.0 => Some("InverseSquare"),
        -1.0 => Some("Reciprocal"),
        0.5 => Some("Sqrt"),
        -0.5 => Some("Rsqrt"),
        _ => None,
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Operand {
    array: *const u8,
    number: u64,
}

/// The output and the inputs that are arrays, and both inputs as the kernel takes them.
fn operands<'a>(
    y: &'a Buffer<'a>,
    inputs: Buffers<'a>,
    immediate: Option<Immediate>,
    bits: impl Fn(Scalar) -> u64,
) -> ([Option<&'a Buffer<'a>>; 3], [Operand; 2]) {
    let (arrays, number) = match immediate {
        None => ([inputs.optional(0), inputs.optional(1)], 0),
        Some(Immediate::Left(value)) => ([None, inputs.optional(0)], bits(value)),
        Some(Immediate::Right(value)) => ([inputs.optional(0), None], bits(value)),
    };
    let operand = |array: Option<&Buffer>| match array {
        Some(array) => Operand { array: array.address, number: 0 },
        None => Operand { array: std::ptr::null(), number },
    };
    ([Some(y), arrays[0], arrays[1]], arrays.map(operand))
}

pub unsafe fn binary(gpu: &Gpu, op: BinaryOp, immediate: Option<Immediate>, inputs: Buffers, y: &Buffer) -> Result<()> {
    use BinaryOp::*;
    let dtype = y.dtype;
    if let Some(Immediate::Right(value)) = immediate {
        let divides = matches!(op, FloorDivide | TruncDivide | Remainder | Fmod) && !dtype.is_float();
        let refused = divides && working_bits(value, dtype) == 0;
        ensure!(!refused, Runtime, "ZeroDivisionError: an integer was divided by zero");
        if let Some(row) = simple_power(value.to_f64()).filter(|_| op == Pow && dtype.is_float()) {
            // SAFETY: the caller's promise.
            return unsafe { map(gpu, row, 0, &inputs[0], y) };
        }
    }
    let (row, alpha) = match (op, dtype) {
        (Lerp(weight), _) => (op.name(), working_bits(weight, dtype)),
        (Mul | Minimum, DType::Bool) => ("BitwiseAnd", 0),
        (Add | Maximum, DType::Bool) => ("BitwiseOr", 0),
        (Sub, DType::Bool) => ("BitwiseXor", 0),
        (Add, _) => ("AddScaled", working_bits(1, dtype)),
        (Sub, _) => ("AddScaled", working_bits(-1, dtype)),
        (AddScaled(alpha), _) => ("AddScaled", working_bits(alpha, dtype)),
        _ => (op.name(), 0),
    };
    let (arrays, [a, b]) = operands(y, inputs, immediate, |value| working_bits(value, dtype));
    let rows = Rows::over(gpu, arrays, vector_length(dtype))?;
    // SAFETY: the rows are those of the arrays.
    unsafe {
        launch!(gpu, BINARY[c_type(dtype), row], rows.value.grid(), [y.address, a, b, alpha, gpu.faults(), rows.value])
    }
}

pub unsafe fn compare(
    gpu: &Gpu,
    how: Comparison,
    immediate: Option<Immediate>,
    inputs: Buffers,
    y: &Buffer,
) -> Result<()> {
    let [less, equal, invert]: [i32; 3] = match how {
        Comparison::Eq => [0, 1, 0],
        Comparison::Ne => [0, 1, 1],
        Comparison::Lt => [1, 0, 0],
        Comparison::Le => [1, 1, 0],
    };
    let dtype = inputs[0].dtype;
    let (arrays, [a, b]) = operands(y, inputs, immediate, |value| working_bits(rounded(value, dtype), dtype));
    let rows = Rows::over(gpu, arrays, vector_length(dtype))?;
    // SAFETY: the rows are those of the arrays.
    unsafe {
        launch!(gpu, COMPARE[c_type(dtype)], rows.value.grid(), [y.address, a, b, less, equal, invert, rows.value])
    }
}

pub unsafe fn select(gpu: &Gpu, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (condition, a, b) = (&inputs[0], &inputs[1], &inputs[2]);
    let rows = Rows::over(gpu, [y, condition, a, b].map(Some), vector_length(y.dtype))?;
    let grid = rows.value.grid();
    // SAFETY: the rows are those of the arrays.
    unsafe {
        launch!(gpu, WHERE[c_size(y.dtype)], grid, [y.address, condition.address, a.address, b.address, rows.value])
    }
}
