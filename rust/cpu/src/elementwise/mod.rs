//! Element-wise primitives: each picks a kernel and the dtype to compute in, and leaves the rest to `map`.
//!
//! All functions here require what their primitive's description says.

mod activation;
mod bfloat16;
mod float;
mod integer;
mod map;
mod rows;

pub(crate) use activation::activate;
pub use rows::ELEMENTWISE_FILE;

use crate::number::{self, rounded, with_bits, with_copies, with_real, working};
use crate::order::with_ordered;
use crate::strided::{GRAIN, Tile, Walk, converter, converts_directly, transfer};
use crate::threads::parallel_for;
use map::{Kernel, Rows, map, numbers};
use rows::Integer;
use rushlight_base::layout::MAX_DIMS;
use rushlight_base::primitive::{BinaryOp, Comparison, Immediate, UnaryOp};
use rushlight_base::{Buffer, Buffers, DType, Error, Result, Scalar, ensure, error};
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};

/// Room for one number, to be repeated over a shape.
#[derive(Default)]
struct Constant(u64);

impl Constant {
    #[inline]
    fn like<'a>(&'a mut self, other: &Buffer<'a>, value: Scalar, dtype: DType) -> Buffer<'a> {
        let address = (&raw mut self.0).cast();
        // SAFETY: no element is larger than the field.
        unsafe { number::write(address, dtype, value) };
        Buffer { address, dtype, shape: other.shape, strides: &[0; MAX_DIMS][..other.shape.len()] }
    }

    /// A binary operation's inputs. `convert` gives the number, if there is one, its value in `dtype`.
    #[inline(always)]
    fn operands<'a>(
        &'a mut self,
        inputs: Buffers<'a>,
        immediate: Option<Immediate>,
        dtype: DType,
        convert: impl Fn(Scalar) -> Scalar,
    ) -> [Buffer<'a>; 2] {
        match immediate {
            None => [inputs[0], inputs[1]],
            Some(Immediate::Left(value)) => [self.like(&inputs[0], convert(value), dtype), inputs[0]],
            Some(Immediate::Right(value)) => [inputs[0], self.like(&inputs[0], convert(value), dtype)],
        }
    }
}

#[cold]
fn unsupported(op: impl Debug, dtype: DType) -> Error {
    error!(NotImplemented, "{op:?} is not defined for {dtype}")
}

pub(crate) unsafe fn fill(value: Scalar, y: &Buffer<'_>) {
    // SAFETY: the constant has `y`'s shape.
    unsafe { copy(&Constant::default().like(y, value, y.dtype), y) }
}

pub(crate) unsafe fn copy(x: &Buffer<'_>, y: &Buffer<'_>) {
    unsafe fn same(tile: &Tile) {
        // SAFETY: the blocks belong to the tile.
        unsafe { transfer(tile.blocks[0], tile.blocks[1], tile.rows, tile.cols) }
    }
    unsafe fn cast(&Tile { rows, cols, blocks: [y, x, ..] }: &Tile) {
        let run = converter(y.dtype, x.dtype);
        // SAFETY: the rows are contiguous.
        (0..rows)
            .for_each(|row| unsafe { run(y.advanced(row * y.row).address, x.advanced(row * x.row).address, cols) });
    }
    // SAFETY: the caller's promise.
    unsafe {
        if y.dtype.is_complex() {
            crate::complex::copy(x, y);
        } else if x.dtype == y.dtype {
            map(Kernel { run: same, rows: Rows::Any, cost: 1 }, [y, x], [y.dtype; 2]);
        } else {
            let from = if converts_directly(y.dtype, x.dtype) { x.dtype } else { working(x.dtype) };
            map(Kernel { run: cast, rows: Rows::Contiguous, cost: 1 }, [y, x], [y.dtype, from]);
        }
    }
}

pub(crate) unsafe fn arange(start: Scalar, step: Scalar, y: &Buffer<'_>) {
    let whole = !matches!(start, Scalar::Float(_)) && !matches!(step, Scalar::Float(_));
    let (run, size) = (converter(y.dtype, if whole { DType::I64 } else { DType::F64 }), y.dtype.size());
    parallel_for(y.numel(), GRAIN, |range| {
        let mut values = [0u64; 512];
        for first in range.clone().step_by(values.len()) {
            let count = values.len().min(range.end - first);
            let (part, origin) = (&mut values[..count], first as i64);
            with_copies!(|part, origin, start, step| if whole {
                let (start, step) = (start.to_i64(), step.to_i64());
                for (i, value) in part.iter_mut().enumerate() {
                    *value = start.wrapping_add(step.wrapping_mul(origin + i as i64)) as u64;
                }
            } else {
                let (start, step) = (start.to_f64(), step.to_f64());
                for (i, value) in part.iter_mut().enumerate() {
                    *value = (start + step * (origin as f64 + f64::from(i as i32))).to_bits();
                }
            });
            // SAFETY: `y` is contiguous, and the run lies in it.
            unsafe { run(y.address.add(first * size), values.as_ptr().cast(), count) };
        }
    });
}

pub(crate) unsafe fn unary(op: UnaryOp, x: &Buffer<'_>, y: &Buffer<'_>) -> Result<()> {
    let mut dtype = working(y.dtype);
    let kernel = match (op, dtype) {
        (UnaryOp::Polygamma(order), DType::F32 | DType::F64) => {
            let mut constant = Constant::default();
            let order = constant.like(y, Scalar::Int(order.into()), DType::F64);
            // SAFETY: the caller's promise.
            unsafe { map(float::polygamma(), [y, x, &order], [DType::F64; 3]) };
            return Ok(());
        }
        (UnaryOp::BitwiseNot, _) if y.dtype == DType::Bool => {
            dtype = DType::Bool;
            Some(integer::not())
        }
        (UnaryOp::Lgamma, DType::F32) => {
            dtype = DType::F64;
            Some(float::lgamma_widened())
        }
        (_, DType::I32) => i32::unary(op),
        (_, DType::I64) => i64::unary(op),
        _ => with_real!(dtype, T => rows::unary::<T>(op)),
    };
    // SAFETY: the caller's promise.
    unsafe { map(kernel.ok_or_else(|| unsupported(op, y.dtype))?, [y, x], [dtype; 2]) };
    Ok(())
}

pub(crate) unsafe fn binary(
    op: BinaryOp,
    immediate: Option<Immediate>,
    inputs: Buffers<'_>,
    y: &Buffer<'_>,
) -> Result<()> {
    use BinaryOp::*;
    if y.dtype.is_complex() {
        // SAFETY: the caller's promise.
        unsafe { crate::complex::multiply_or_divide(op, &inputs[0], &inputs[1], y) };
        return Ok(());
    }
    let usual = working(y.dtype);
    if let (Pow, Some(Immediate::Right(exponent)), true) = (op, immediate, usual.is_float())
        && let Some(kernel) = with_real!(usual, T => float::simple_power::<T>(exponent.to_f64()))
    {
        // SAFETY: the caller's promise.
        unsafe { map(kernel, [y, &inputs[0]], [usual; 2]) };
        return Ok(());
    }
    let special = match y.dtype {
        DType::Bool => integer::logic(op).zip(Some(DType::Bool)),
        DType::U8 | DType::I8 => integer::bytes(op).zip(Some(y.dtype)),
        DType::BF16 if immediate.is_none() && matches!(op, Add | Sub | Mul) => bfloat16::binary(op).zip(Some(y.dtype)),
        _ if matches!(op, Lerp(_)) => Some((with_real!(usual, T => float::lerp::<T>()), usual)),
        _ if usual == DType::F32 && op == Pow => Some((float::pow_widened(), DType::F64)),
        _ if usual == DType::F32 && op == Hypot => Some((float::hypot_widened(), DType::F64)),
        _ => None,
    };
    let general = || match usual {
        DType::I32 => i32::binary(op),
        DType::I64 => i64::binary(op),
        _ => with_real!(usual, T => rows::binary::<T>(op)),
    };
    let (kernel, dtype) = special.or_else(|| general().zip(Some(usual))).ok_or_else(|| unsupported(op, y.dtype))?;

    let precision = if y.dtype.is_half() { usual } else { y.dtype };
    let convert = |value| if precision == dtype { value } else { rounded(value, precision) };
    let (mut constant, mut factor) = (Constant::default(), Constant::default());
    let [a, b] = &constant.operands(inputs, immediate, dtype, convert);
    // SAFETY: the caller's promise.
    unsafe {
        if matches!(op, FloorDivide | TruncDivide | Remainder | Fmod) && !dtype.is_float() {
            ensure!(!holds_zero(b), Runtime, "ZeroDivisionError: an integer was divided by zero");
        }
        match op {
            AddScaled(alpha) => map(kernel, [y, a, b, &factor.like(y, convert(alpha), dtype)], [dtype; 4]),
            Lerp(weight) => map(kernel, [y, a, b, &factor.like(y, weight.into(), dtype)], [dtype; 4]),
            _ => map(kernel, [y, a, b], [dtype; 3]),
        }
    }
    Ok(())
}

unsafe fn holds_zero(integers: &Buffer<'_>) -> bool {
    let found = AtomicBool::new(false);
    Walk::new(&[integers], |dim| integers.strides[dim] != 0).for_each(GRAIN, GRAIN, &|tile| {
        let block = tile.blocks[0];
        // SAFETY: the place lies in the tile.
        let is_zero = |row, col| unsafe { with_bits!(block.dtype, T => *block.at::<T>(row, col) == 0) };
        if (0..tile.rows).any(|row| (0..tile.cols).any(|col| is_zero(row, col))) {
            found.store(true, Ordering::Relaxed);
        }
    });
    found.into_inner()
}

pub(crate) unsafe fn compare(how: Comparison, immediate: Option<Immediate>, inputs: Buffers<'_>, y: &Buffer<'_>) {
    fn kernel<T: Copy + PartialOrd>(how: Comparison) -> Kernel {
        match how {
            Comparison::Eq => numbers!(T, |a, b| a == b),
            Comparison::Ne => numbers!(T, |a, b| a != b),
            Comparison::Lt => numbers!(T, |a, b| a < b),
            Comparison::Le => numbers!(T, |a, b| a <= b),
        }
    }
    let (stored, dtype, mut constant) = (inputs[0].dtype, working(inputs[0].dtype), Constant::default());
    let [a, b] = &constant.operands(inputs, immediate, dtype, |value| rounded(value, stored));
    let kernel = with_ordered!(dtype, T => kernel::<T>(how));
    // SAFETY: the caller's promise.
    unsafe { map(kernel, [y, a, b], [DType::Bool, dtype, dtype]) }
}

pub(crate) unsafe fn select(inputs: Buffers<'_>, y: &Buffer<'_>) {
    unsafe fn run<T: Copy>(&Tile { rows, cols, blocks }: &Tile) {
        with_copies!(|rows, cols, blocks| for row in 0..rows {
            let (condition, [y, _, a, b]) = (blocks[1].at::<u8>(row, 0), blocks.map(|block| block.at::<T>(row, 0)));
            for col in 0..cols {
                // SAFETY: the column lies in the contiguous rows.
                unsafe {
                    let (a, b) = (a.add(col).read(), b.add(col).read());
                    *y.add(col) = std::hint::select_unpredictable(*condition.add(col) != 0, a, b);
                }
            }
        })
    }
    let kernel = Kernel { run: with_bits!(y.dtype, T => run::<T>), rows: Rows::Contiguous, cost: 1 };
    // SAFETY: the caller's promise.
    unsafe { map(kernel, [y, &inputs[0], &inputs[1], &inputs[2]], [y.dtype, DType::Bool, y.dtype, y.dtype]) }
}
