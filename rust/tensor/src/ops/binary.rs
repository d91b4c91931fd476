//! Element-wise arithmetic on two operands.

use super::compare::select;
use super::copy::result_layout;
use crate::autograd::{Backward, Call, Grads};
use crate::promotion::{check_cast, float_or_default, result_type};
use crate::registry::{Operation, TensorOrNumber};
use crate::{DType, Operand, Result, Scalar, Tensor, is_grad_enabled};
use rushlight_base::Primitive;
use rushlight_base::layout::{broadcast_shapes, broadcasts_to};
use rushlight_base::primitive::{BinaryOp, Immediate};

/// Which dtypes an operation takes.
#[derive(Clone, Copy)]
enum Domain {
    Any,
    /// All but bool.
    Number,
    /// Integers and bools become the default float type.
    Float,
    /// Integers and bools.
    Bits,
    Integer,
}

/// Which operands a caller outside Rust may give as plain numbers.
enum Numbers {
    Both,
    Either,
    Right,
    Neither,
}

impl Numbers {
    fn check(self, a: &Tensor, b: &Tensor) -> Result<()> {
        let (allowed, rule) = match self {
            Numbers::Both => return Ok(()),
            Numbers::Either => (!(a.is_number() && b.is_number()), "at least one operand"),
            Numbers::Right => (!a.is_number(), "the first operand"),
            Numbers::Neither => (!a.is_number() && !b.is_number(), "each operand"),
        };
        ensure!(allowed, Type, "{rule} must be a tensor, not a number");
        Ok(())
    }
}

/// The saved slots, and the bits that ask for them.
const LEFT: usize = 0;
const RIGHT: usize = 1;
const RESULT: usize = 2;

struct Row {
    op: BinaryOp,
    node: &'static str,
    domain: Domain,
    /// The slots that each operand's gradient reads.
    keeps: [&'static [usize]; 2],
    derivative: fn(&mut Backward, BinaryOp) -> Result<Grads>,
}

/// Each row is `name: primitive, domain, numbers allowed, [slots for the left gradient], [for the right], derivative`.
macro_rules! table {
    ($($(#[doc = $doc:literal])* $([$flags:expr])? $name:ident: $op:ident, $domain:ident, $numbers:ident, $left:tt, $right:tt, $derivative:expr;)*) => {
        #[allow(non_upper_case_globals, reason = "a search for an operation's name should find its row")]
        mod rows {
            use super::*;
            $(pub const $name: Row = Row {
                op: BinaryOp::$op,
                node: concat!(stringify!($op), "Backward0"),
                domain: Domain::$domain,
                keeps: [&$left, &$right],
                derivative: $derivative,
            };)*
        }

        impl Tensor {$(
            $(#[doc = $doc])*
            pub fn $name(&self, other: impl Operand) -> Result<Tensor> {
                apply(&rows::$name, self, &other.as_tensor())
            }
        )*}

        pub(crate) static TABLE: &[Operation] = &[$(table!(@rows concat!($($doc),*), $name, $numbers, $($flags)?)),*].as_flattened();
    };
    (@rows $doc:expr, $name:ident, $numbers:ident, $($flags:expr)?) => {[
        operation!(stringify!($name), $doc, BOTH | OUT_CAST $(| $flags)?, (input: TensorOrNumber, other: TensorOrNumber)
            => Numbers::$numbers.check(input.0, other.0).and_then(|()| input.0.$name(other.0))),
        operation!(concat!(stringify!($name), "_"), concat!("In place:", $doc), METHOD | IN_PLACE $(| $flags)?,
            (input: &Tensor, other: TensorOrNumber)
            => Numbers::$numbers.check(input, other.0).and_then(|()| apply_in_place(&rows::$name, input, other.0))),
    ]};
}

table! {
    /// `input + other`, or with `alpha`, `input + alpha * other`.
    [SPARSE] add: Add, Any, Both, [], [], sum_gradients;
    /// `input - other`, or with `alpha`, `input - alpha * other`.
    [SPARSE] sub: Sub, Number, Both, [], [], sum_gradients;
    /// `input * other`.
    [SPARSE] mul: Mul, Any, Both, [RIGHT], [LEFT], |b, _| {
        let grad = b.grad()?;
        grads![b; grad.mul(b.saved(RIGHT)?)?, grad.mul(b.saved(LEFT)?)?]
    };
    /// `input / other`, in floating point unless a `rounding_mode` of `"floor"` or `"trunc"` is given.
    [SPARSE] div: Div, Float, Both, [RIGHT], [LEFT, RIGHT], |b, _| {
        let (grad, divisor) = (b.grad()?, b.saved(RIGHT)?);
        grads![b; grad.div(&divisor)?, grad.neg()?.mul(b.saved(LEFT)?.div(&divisor)?.div(&divisor)?)?]
    };
    /// `input / other`, rounded down.
    floor_divide: FloorDivide, Number, Both, [], [], flat;
    /// What `floor_divide` leaves over. It has the sign of `other`.
    remainder: Remainder, Number, Either, [], [LEFT, RIGHT], |b, _| remainder_gradients(b, &rows::floor_divide);
    /// What division towards zero leaves over. It has the sign of `input`.
    fmod: Fmod, Number, Right, [], [LEFT, RIGHT], |b, _| remainder_gradients(b, &TRUNC_DIVIDE);
    /// `input ** other`.
    [SPARSE] pow: Pow, Any, Either, [LEFT, RIGHT], [LEFT, RIGHT, RESULT], |b, _| power_gradients(b);
    /// The larger of the two, or NaN if either is.
    [NO_IN_PLACE_METHOD] maximum: Maximum, Any, Neither, [LEFT, RIGHT], [LEFT, RIGHT], extreme_gradients;
    /// The smaller of the two, or NaN if either is.
    [NO_IN_PLACE_METHOD] minimum: Minimum, Any, Neither, [LEFT, RIGHT], [LEFT, RIGHT], extreme_gradients;
    /// `input & other`.
    bitwise_and: BitwiseAnd, Bits, Either, [], [], flat;
    /// `input | other`.
    bitwise_or: BitwiseOr, Bits, Either, [], [], flat;
    /// `input ^ other`.
    bitwise_xor: BitwiseXor, Bits, Either, [], [], flat;
    /// `input << other`.
    bitwise_left_shift: ShiftLeft, Integer, Either, [], [], flat;
    /// `input >> other`, keeping the sign.
    bitwise_right_shift: ShiftRight, Integer, Either, [], [], flat;
    /// The angle of the point `(other, input)`, in radians.
    atan2: Atan2, Float, Neither, [LEFT, RIGHT], [LEFT, RIGHT], |b, _| {
        let grad = b.grad()?;
        let (y, x) = (b.saved(LEFT)?.to_dtype(grad.dtype())?, b.saved(RIGHT)?.to_dtype(grad.dtype())?);
        let square = x.mul(&x)?.add(y.mul(&y)?)?;
        let scaled = grad.div(select(&square.eq(0)?, f64::INFINITY, square)?)?;
        grads![b; scaled.mul(&x)?, scaled.mul(y.neg()?)?]
    };
    /// `sqrt(input² + other²)`, without overflow on the way.
    hypot: Hypot, Float, Neither, [LEFT, RESULT], [RIGHT, RESULT], |b, _| {
        let (grad, length) = (b.grad()?, b.saved(RESULT)?);
        grads![b; grad.mul(b.saved(LEFT)?.div(&length)?)?, grad.mul(b.saved(RIGHT)?.div(&length)?)?]
    };
    /// The magnitude of `input` with the sign of `other`.
    copysign: CopySign, Float, Right, [LEFT, RESULT], [], |b, _| {
        let grad = b.grad()?;
        let flips = |x: Tensor| b.saved(RESULT)?.div(select(&x.eq(0)?, 1, &x)?).map(|ratio| ratio.detach());
        grads![b; grad.mul(flips(b.saved(LEFT)?)?)?, grad.new_zeros(b.input_shape(1))?]
    };
    /// The next floating-point number after `input`, in the direction of `other`.
    nextafter: Nextafter, Float, Neither, [LEFT, RIGHT], [], |b, _| {
        let grad = b.grad()?;
        grads![b; select(&b.saved(LEFT)?.ne(b.saved(RIGHT)?)?, &grad, 0)?, grad.new_zeros(b.input_shape(1))?]
    };
}

const TRUNC_DIVIDE: Row = Row { op: BinaryOp::TruncDivide, node: "DivBackward2", ..rows::floor_divide };
const GCD: Row = Row { op: BinaryOp::Gcd, ..rows::bitwise_left_shift };
const PRELU: Row = Row {
    op: BinaryOp::Prelu,
    node: "PreluKernelBackward0",
    domain: Domain::Float,
    keeps: [&[LEFT, RIGHT], &[LEFT]],
    derivative: |b, _| {
        let (grad, x) = (b.grad()?, b.saved(LEFT)?);
        let positive = x.gt(0)?;
        grads![b; select(&positive, &grad, grad.mul(b.saved(RIGHT)?)?)?, select(&positive, 0, grad.mul(&x)?)?]
    },
};

fn lerp_row(weight: f64) -> Row {
    let derivative = |b: &mut Backward, op| {
        let (grad, BinaryOp::Lerp(weight)) = (b.grad()?, op) else { unreachable!("the row is made here") };
        grads![b; grad.mul(1.0 - weight)?, grad.mul(weight)?]
    };
    Row { op: BinaryOp::Lerp(weight), node: "LerpBackward0", domain: Domain::Float, keeps: [&[], &[]], derivative }
}

operations! {
    [BOTH | OUT_CAST | SPARSE] add(input: TensorOrNumber, other: TensorOrNumber; alpha: Scalar)
        => apply(&scaled(rows::add, alpha, input.0, other.0)?, input.0, other.0);
    [METHOD | SPARSE | IN_PLACE] add_(input: &Tensor, other: TensorOrNumber; alpha: Scalar)
        => apply_in_place(&scaled(rows::add, alpha, input, other.0)?, input, other.0);
    [BOTH | OUT_CAST | SPARSE] sub(input: TensorOrNumber, other: TensorOrNumber; alpha: Scalar)
        => apply(&scaled(rows::sub, alpha, input.0, other.0)?, input.0, other.0);
    [METHOD | SPARSE | IN_PLACE] sub_(input: &Tensor, other: TensorOrNumber; alpha: Scalar)
        => apply_in_place(&scaled(rows::sub, alpha, input, other.0)?, input, other.0);
    // The older order of arguments, which many optimizers still use.
    [BOTH | SPARSE] add(input: &Tensor, alpha: Scalar, other: &Tensor) => apply(&scaled(rows::add, alpha, input, other)?, input, other);
    [METHOD | SPARSE | IN_PLACE] add_(input: &Tensor, alpha: Scalar, other: &Tensor) => apply_in_place(&scaled(rows::add, alpha, input, other)?, input, other);
    [BOTH | SPARSE] sub(input: &Tensor, alpha: Scalar, other: &Tensor) => apply(&scaled(rows::sub, alpha, input, other)?, input, other);
    [METHOD | SPARSE | IN_PLACE] sub_(input: &Tensor, alpha: Scalar, other: &Tensor) => apply_in_place(&scaled(rows::sub, alpha, input, other)?, input, other);
    [BOTH | OUT_CAST] div(input: TensorOrNumber, other: TensorOrNumber; rounding_mode: Option<&str>)
        => apply(division(rounding_mode)?, input.0, other.0);
    [METHOD | IN_PLACE] div_(input: &Tensor, other: TensorOrNumber; rounding_mode: Option<&str>)
        => apply_in_place(division(rounding_mode)?, input, other.0);
    [BOTH | OUT_CAST | SPARSE] pow(input: TensorOrNumber, exponent: TensorOrNumber)
        => Numbers::Either.check(input.0, exponent.0).and_then(|()| input.0.pow(exponent.0));
    [METHOD | SPARSE | IN_PLACE] pow_(input: &Tensor, exponent: TensorOrNumber) => apply_in_place(&rows::pow, input, exponent.0);
    /// The greatest common divisor.
    [INTERNAL] gcd(input: &Tensor, other: &Tensor) => apply(&GCD, input, other);
    /// `input`, times `other` where it is not positive.
    [INTERNAL] prelu(input: &Tensor, other: &Tensor) => apply(&PRELU, input, other);
    /// `input + weight * (other - input)`, exact at both ends.
    [INTERNAL] lerp(input: &Tensor, other: &Tensor, weight: f64) => apply(&lerp_row(weight), input, other);
    /// The dtype of arithmetic between the two.
    [FUNCTION | QUERY | SPARSE | ANY_DEVICE] result_type(tensor: TensorOrNumber, other: TensorOrNumber) => result_type(&[tensor.0, other.0]);
    /// The smallest dtype that is of no lower kind or size than either.
    [FUNCTION | QUERY] promote_types(type1: DType, type2: DType) => type1.promote(type2);
    /// Whether a result of one dtype may be stored in a tensor of the other.
    [FUNCTION | QUERY] can_cast(from_: DType, to: DType) => Ok(check_cast(from_, to).is_ok());
}

impl Tensor {
    /// Adds `other` in place.
    pub fn add_(&self, other: impl Operand) -> Result<()> {
        apply_in_place(&rows::add, self, &other.as_tensor())
    }

    /// Subtracts `other` in place.
    pub fn sub_(&self, other: impl Operand) -> Result<()> {
        apply_in_place(&rows::sub, self, &other.as_tensor())
    }

    /// Multiplies by `other` in place.
    pub fn mul_(&self, other: impl Operand) -> Result<()> {
        apply_in_place(&rows::mul, self, &other.as_tensor())
    }

    pub(super) fn div_(&self, other: impl Operand) -> Result<()> {
        apply_in_place(&rows::div, self, &other.as_tensor())
    }

    /// `other - self`.
    pub(crate) fn rsub(&self, other: impl Operand) -> Result<Tensor> {
        other.as_tensor().sub(self)
    }
}

fn division(rounding_mode: Option<&str>) -> Result<&'static Row> {
    match rounding_mode {
        None => Ok(&rows::div),
        Some("floor") => Ok(&rows::floor_divide),
        Some("trunc") => Ok(&TRUNC_DIVIDE),
        Some(mode) => bail!(Runtime, "rounding_mode must be None, \"trunc\" or \"floor\", not {mode:?}"),
    }
}

/// The row that adds or subtracts `alpha` times the right operand.
fn scaled(row: Row, alpha: Scalar, a: &Tensor, b: &Tensor) -> Result<Row> {
    let dtype = result_type(&[a, b])?;
    let fits = match alpha {
        Scalar::Bool(_) => dtype == DType::Bool,
        Scalar::Float(_) => dtype.is_inexact(),
        Scalar::Complex(..) => dtype.is_complex(),
        _ => true,
    };
    ensure!(fits, Runtime, "alpha cannot be {alpha} when the result is {dtype}");
    let alpha = match (row.op, alpha) {
        (BinaryOp::Sub, Scalar::Float(alpha)) => Scalar::Float(-alpha),
        (BinaryOp::Sub, Scalar::Complex(real, imaginary)) => Scalar::Complex(-real, -imaginary),
        (BinaryOp::Sub, Scalar::UInt(alpha)) if dtype.is_inexact() => Scalar::Float(-(alpha as f64)),
        (BinaryOp::Sub, alpha) => Scalar::Int(alpha.to_i64().wrapping_neg()),
        _ => alpha,
    };
    Ok(Row { op: BinaryOp::AddScaled(alpha), ..row })
}

/// What the right operand of a sum or difference is multiplied by.
pub(super) fn summand_factor(op: BinaryOp) -> Option<Scalar> {
    match op {
        BinaryOp::Add => Some(Scalar::Int(1)),
        BinaryOp::Sub => Some(Scalar::Int(-1)),
        BinaryOp::AddScaled(alpha) => Some(alpha),
        _ => None,
    }
}

fn working_type(row: &Row, a: &Tensor, b: &Tensor) -> Result<DType> {
    let dtype = if a.dtype() == b.dtype() && a.dim() > 0 { a.dtype() } else { result_type(&[a, b])? };
    let allowed = match row.domain {
        Domain::Float => return Ok(float_or_default(dtype)),
        Domain::Number if summand_factor(row.op).is_some() => a.dtype() != DType::Bool && b.dtype() != DType::Bool,
        Domain::Any => true,
        Domain::Number => dtype != DType::Bool,
        Domain::Bits => !dtype.is_inexact(),
        Domain::Integer => dtype.is_integer(),
    };
    ensure!(allowed, NotImplemented, "it is not defined for {} and {}", a.describe(), b.describe());
    if row.op == BinaryOp::Pow && !dtype.is_inexact() && b.is_number() {
        ensure!(b.item()?.to_i64() >= 0, Runtime, "integers cannot be raised to a negative integer power");
    }
    Ok(dtype)
}

/// A 0-dim CPU tensor goes with tensors on any device.
pub(super) fn is_portable(tensor: &Tensor) -> bool {
    tensor.dim() == 0 && tensor.device().is_host()
}

/// An uninitialised tensor for the element-wise result of two operands.
#[inline]
pub(super) fn result_for(a: &Tensor, b: &Tensor, dtype: DType) -> Result<Tensor> {
    let layout = match broadcasts_to(b.shape(), a.shape()) {
        true => result_layout(a.shape(), &[a, b]),
        false => result_layout(&broadcast_shapes(a.shape(), b.shape())?, &[a, b]),
    };
    Tensor::allocate(layout, dtype, if is_portable(a) { b.device() } else { a.device() })
}

/// Launches a primitive of two operands in `dtype`, passing one as a number where it is one.
pub(super) fn launch_pair(
    primitive: impl Fn(Option<Immediate>) -> Primitive<'static>,
    a: &Tensor,
    b: &Tensor,
    dtype: DType,
    y: &Tensor,
) -> Result<()> {
    let shape = y.shape();
    let (tensor, immediate) = if is_portable(b) {
        (a, Immediate::Right(b.item()?))
    } else if is_portable(a) {
        (b, Immediate::Left(a.item()?))
    } else if a.dtype() == dtype && b.dtype() == dtype {
        return launch!(primitive(None), [a.spread(shape), b.spread(shape)] => [y]);
    } else {
        return launch!(primitive(None), [a.to_dtype(dtype)?.spread(shape), b.to_dtype(dtype)?.spread(shape)] => [y]);
    };
    launch!(primitive(Some(immediate)), [tensor.to_dtype(dtype)?.spread(shape)] => [y])
}

fn compute(op: BinaryOp, a: &Tensor, b: &Tensor, y: &Tensor) -> Result<()> {
    let dtype = y.dtype();
    let op = match op {
        BinaryOp::Nextafter if dtype.is_half() => return next_half(a, b, y),
        _ if dtype != DType::Bool => op,
        BinaryOp::AddScaled(alpha) if !alpha.to_bool() => return launch!(Primitive::Copy, [a.spread(y.shape())] => [y]),
        BinaryOp::Add | BinaryOp::AddScaled(_) | BinaryOp::Maximum => BinaryOp::BitwiseOr,
        BinaryOp::Mul | BinaryOp::Minimum => BinaryOp::BitwiseAnd,
        BinaryOp::Pow => return compute(BinaryOp::BitwiseOr, a, &b.bitwise_not()?, y),
        _ => op,
    };
    launch_pair(|immediate| Primitive::Binary(op, immediate), a, b, dtype, y)
}

/// Kernels step in float32, which rounding would undo. That step's direction tells how to change the 16 bits.
#[cold]
#[inline(never)]
fn next_half(a: &Tensor, b: &Tensor, y: &Tensor) -> Result<()> {
    let dtype = y.dtype();
    let a = a.to_dtype(dtype)?;
    let wide = a.to_dtype(DType::F32)?;
    let next = wide.nextafter(b.to_dtype(dtype)?.to_dtype(DType::F32)?)?;
    let outwards = next.abs()?.sub(wide.abs()?)?.sign()?.to_dtype(DType::I16)?;
    let moved = a.reinterpret(DType::I16)?.add(outwards)?.reinterpret(dtype)?;
    let rounded = next.to_dtype(dtype)?;
    launch!(Primitive::Copy, [&select(&next.ne(&next)?, &rounded, moved.copysign(&rounded)?)?] => [y])
}

fn save_operands(call: &mut Call, row: &Row, a: &Tensor, b: &Tensor) -> Result<()> {
    if call.is_recording() && row.keeps.iter().any(|slots| !slots.is_empty()) {
        let wanted = |slot| (0..2).any(|operand| call.needs(operand) && row.keeps[operand].contains(&slot));
        let [left, right, result] = [LEFT, RIGHT, RESULT].map(wanted);
        call.save(left.then_some(a))?;
        call.save(right.then_some(b))?;
        if result {
            call.save_output(0);
        }
    }
    Ok(())
}

/// PyTorch numbers an operation's nodes by its overloads.
#[inline(always)]
fn node_name(call: &Call, row: &Row, a: &Tensor, b: &Tensor) -> &'static str {
    match row.op {
        _ if !call.is_recording() => row.node,
        BinaryOp::Sub if a.is_number() => "RsubBackward1",
        BinaryOp::Pow if a.is_number() => "PowBackward2",
        BinaryOp::Pow if !b.is_number() => "PowBackward1",
        BinaryOp::Remainder if !b.is_number() => "RemainderBackward1",
        BinaryOp::Fmod if !b.is_number() => "FmodBackward1",
        BinaryOp::FloorDivide => "DivBackward2",
        BinaryOp::CopySign => "CopysignBackward0",
        _ => row.node,
    }
}

fn apply(row: &Row, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let dtype = working_type(row, a, b)?;
    if a.is_sparse() || b.is_sparse() {
        return super::sparse::arithmetic::apply(row.op, a, b);
    }
    let mut call = Call::begin(&[a, b]);
    let y = result_for(a, b, dtype)?;
    save_operands(&mut call, row, a, b)?;
    compute(row.op, a, b, &y)?;
    let Row { op, derivative, .. } = *row;
    let node = node_name(&call, row, a, b);
    call.finish(node, y, move |b| derivative(b, op))
}

fn apply_in_place(row: &Row, a: &Tensor, b: &Tensor) -> Result<()> {
    let dtype = working_type(row, a, b)?;
    check_cast(dtype, a.dtype())?;
    if a.is_sparse() || b.is_sparse() {
        return super::sparse::arithmetic::apply_in_place(row.op, a, b);
    }
    if dtype != a.dtype() || !broadcasts_to(b.shape(), a.shape()) {
        return a.update_by_copy(a.requires_grad() || b.requires_grad(), |a| apply(row, a, b));
    }
    let mut call = Call::begin_in_place(&[a, b])?;
    save_operands(&mut call, row, a, b)?;
    if b.may_overlap(a) { compute(row.op, a, &b.safe_from(a)?, a) } else { compute(row.op, a, b, a) }?;
    let Row { op, derivative, .. } = *row;
    let node = node_name(&call, row, a, b);
    call.finish_many(node, &[a], move |b| derivative(b, op))
}

/// `grad * slope(kept)`: in one pass, over the gradient's own memory if possible, unless it is to be differentiated.
pub(super) fn fused_gradient(
    op: BinaryOp,
    grad: Tensor,
    kept: &Tensor,
    slope: fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if is_grad_enabled() || grad.dtype().is_complex() {
        return grad.mul(slope(kept)?);
    }
    let result = if grad.is_sole_owner() { grad.clone() } else { result_for(kept, &grad, grad.dtype())? };
    compute(op, &grad, kept, &result)?;
    Ok(result)
}

pub(super) fn sum_gradients(b: &mut Backward, op: BinaryOp) -> Result<Grads> {
    let grad = b.grad_or_zeros(0)?;
    let factor = summand_factor(op).filter(|factor| factor.to_complex() != (1.0, 0.0));
    let scaled = |factor| grad.mul(Tensor::number(factor).conj()?);
    grads![b; grad.clone(), factor.map_or_else(|| Ok(grad.clone()), scaled)?]
}

fn flat(b: &mut Backward, _: BinaryOp) -> Result<Grads> {
    let grad = b.grad()?;
    grads![b; grad.new_zeros(b.input_shape(0))?, grad.new_zeros(b.input_shape(1))?]
}

fn remainder_gradients(b: &mut Backward, quotient: &Row) -> Result<Grads> {
    let grad = b.grad()?;
    grads![b; grad.clone(), grad.neg()?.mul(apply(quotient, &b.saved(LEFT)?, &b.saved(RIGHT)?)?)?]
}

/// The gradient of a `maximum` or `minimum`, halved at a tie, and where each operand loses and so gets none of it.
pub(super) fn shares_of_extreme(
    op: BinaryOp,
    grad: &Tensor,
    left: &Tensor,
    right: &Tensor,
) -> Result<(Tensor, [Tensor; 2])> {
    let (low, high) = if op == BinaryOp::Maximum { (left, right) } else { (right, left) };
    Ok((select(&left.eq(right)?, grad.mul(0.5)?, grad)?, [low.lt(high)?, high.lt(low)?]))
}

fn extreme_gradients(b: &mut Backward, op: BinaryOp) -> Result<Grads> {
    let (share, loses) = shares_of_extreme(op, &b.grad()?, &b.saved(LEFT)?, &b.saved(RIGHT)?)?;
    grads![b; select(&loses[0], 0, &share)?, select(&loses[1], 0, &share)?]
}

/// Where the power is constant in one operand, as `x ** 0` and `0 ** x` are, the gradient is 0 and not NaN.
fn power_gradients(b: &mut Backward) -> Result<Grads> {
    let (grad, base, exponent) = (b.grad()?, b.saved(LEFT)?, b.saved(RIGHT)?);
    // Arithmetic on plain numbers alone would be done in the default dtype.
    let promoted = |x: &Tensor| match x.is_number() {
        true => x.copy_to_layout(x.layout().clone(), grad.dtype(), x.device()),
        false => x.to_dtype(grad.dtype()),
    };
    // A negative real base lies on the cut of the logarithm, so the conjugate's side of it matters.
    let promoted_base = || match (base.dtype().is_complex(), grad.dtype().is_complex()) {
        (false, true) => promoted(&base)?.conj(),
        _ => Ok(base.clone()),
    };
    let for_base = || {
        if !exponent.is_number() || exponent.dtype().is_complex() {
            let (exponent, base) = (promoted(&exponent)?, promoted_base()?);
            let base = select(&exponent.eq(0)?.bitwise_and(base.eq(0)?.bitwise_or(base.ne(&base)?)?)?, 1, &base)?;
            return grad.mul(exponent.mul(base.pow(exponent.sub(1)?)?)?);
        }
        let power = exponent.item()?.to_f64();
        if power == 0.0 { grad.new_zeros(grad.shape()) } else { grad.mul(base.pow(power - 1.0)?.mul(power)?) }
    };
    let for_exponent = || {
        let constant = base.eq(0)?.bitwise_and(exponent.real()?.ge(0)?)?;
        let logarithm = select(&constant, 1, promoted(&promoted_base()?)?)?.log()?;
        grad.mul(b.saved(RESULT)?.mul(logarithm)?)
    };
    grads![b; for_base()?, for_exponent()?]
}
