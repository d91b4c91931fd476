//! Which dtype an operation works in.

use crate::storage::Storage;
use crate::storage_dtypes::unsupported;
use crate::{DType, Device, Result, Scalar, Tensor};
use rushlight_base::{Layout, Specials};
use std::borrow::Cow;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static DEFAULT_DTYPE: AtomicUsize = AtomicUsize::new(DType::F32 as usize);

thread_local! {
    static TRACED_DEFAULT: Cell<Option<DType>> = const { Cell::new(None) };
}

/// The dtype of floats that were given no other.
pub fn default_dtype() -> DType {
    TRACED_DEFAULT.get().unwrap_or_else(|| DType::ALL[DEFAULT_DTYPE.load(Relaxed)])
}

/// Runs `body` on this thread with the [`default_dtype`] that a model was traced under.
#[doc(hidden)]
pub fn with_default_dtype<T>(dtype: DType, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<DType>);

    impl Drop for Restore {
        fn drop(&mut self) {
            TRACED_DEFAULT.set(self.0);
        }
    }

    let _restore = Restore(TRACED_DEFAULT.replace(Some(dtype)));
    body()
}

/// Changes [`default_dtype`] for the whole process.
pub fn set_default_dtype(dtype: DType) -> Result<()> {
    let serves = dtype.is_float() && dtype.has_kernels();
    ensure!(serves, Type, "the default dtype must be a floating-point type of 16 bits or more, not {dtype}");
    DEFAULT_DTYPE.store(dtype as usize, Relaxed);
    Ok(())
}

/// A tensor or a plain number. A number gives way to the other operand's dtype, unless it is of a higher kind.
pub trait Operand {
    #[doc(hidden)]
    fn as_tensor(&self) -> Cow<'_, Tensor>;
}

impl Operand for &Tensor {
    fn as_tensor(&self) -> Cow<'_, Tensor> {
        Cow::Borrowed(self)
    }
}

impl Operand for Tensor {
    fn as_tensor(&self) -> Cow<'_, Tensor> {
        Cow::Borrowed(self)
    }
}

impl<T: Into<Scalar> + Copy> Operand for T {
    fn as_tensor(&self) -> Cow<'_, Tensor> {
        Cow::Owned(Tensor::number((*self).into()))
    }
}

impl Tensor {
    /// A plain number dressed as a read-only 0-dim tensor.
    #[doc(hidden)]
    pub fn number(value: Scalar) -> Tensor {
        let (storage, dtype) = match value {
            Scalar::Bool(value) => (Storage::number(value), DType::Bool),
            Scalar::Int(value) => (Storage::number(value), DType::I64),
            Scalar::UInt(value) => (Storage::number(value), DType::U64),
            Scalar::Complex(real, imaginary) => (Storage::complex_number(real, imaginary), DType::C128),
            _ => (Storage::number(value.to_f64()), DType::F64),
        };
        Tensor::from_storage(storage, Layout::contiguous(&[]), dtype, Device::Cpu)
    }

    pub(crate) fn is_number(&self) -> bool {
        self.data.storage().is_number()
    }

    /// The dtype, unless `check` refuses it.
    pub(crate) fn require(&self, what: &str, check: fn(DType) -> bool) -> Result<DType> {
        ensure!(check(self.dtype()), NotImplemented, "expected {what}, not {}", self.describe());
        Ok(self.dtype())
    }

    /// For operations that widen integers to int64 and then depend on their order.
    pub(crate) fn require_kernels(&self) -> Result<DType> {
        match self.dtype() {
            dtype if dtype.has_kernels() => Ok(dtype),
            dtype if dtype.is_complex() => Err(crate::complex::unsupported(dtype)),
            dtype => Err(unsupported(dtype)),
        }
    }

    pub(crate) fn require_wide_float(&self) -> Result<DType> {
        self.require("float32 or float64", |dtype| matches!(dtype, DType::F32 | DType::F64))
    }

    pub(crate) fn require_float(&self) -> Result<DType> {
        self.require("a real floating-point tensor", DType::is_float)
    }

    pub(crate) fn require_inexact(&self) -> Result<DType> {
        self.require("a floating-point or complex tensor", DType::is_inexact)
    }

    pub(crate) fn require_same_dtype(&self, name: &str, other: &Tensor, other_name: &str) -> Result<()> {
        let same = self.dtype() == other.dtype();
        ensure!(
            same,
            Runtime,
            "the dtypes of {name} ({}) and {other_name} ({}) differ",
            self.describe(),
            other.describe()
        );
        Ok(())
    }
}

/// Tensors with dimensions outrank 0-dim ones, which outrank numbers; a lower rank counts only if its kind is higher.
pub(crate) fn result_type(operands: &[&Tensor]) -> Result<DType> {
    // The usual case, as in `x * 2`.
    if let [a, b] = operands
        && a.dim() > 0
        && b.dim() == 0
        && b.dtype().category() <= a.dtype().category()
        && b.dtype() != DType::U64
    {
        return Ok(a.dtype());
    }
    let mut by_rank = [None::<DType>; 3];
    for operand in operands {
        let rank = if operand.dim() > 0 { 0 } else { 1 + usize::from(operand.is_number()) };
        let dtype = if rank == 2 && operand.dtype().is_inexact() { dtype_of(operand.item()?) } else { operand.dtype() };
        by_rank[rank] = Some(match by_rank[rank] {
            // As plain numbers, integers of any size go together.
            Some(seen) if rank == 2 && seen.is_integer() && dtype.is_integer() && seen != dtype => DType::U64,
            Some(seen) => seen.promote(dtype)?,
            None => dtype,
        });
    }
    let mut ranked = by_rank.into_iter().flatten();
    let mut dtype = ranked.next().unwrap_or_else(default_dtype);
    for lower in ranked {
        if lower.category() > dtype.category() {
            // A float keeps its precision, and only becomes complex.
            dtype = if dtype.is_float() { dtype.to_complex() } else { dtype.promote(lower)? };
        }
    }
    let would_wrap = by_rank[2] == Some(DType::U64) && dtype != DType::U64 && !dtype.is_inexact();
    ensure!(!would_wrap, Runtime, "an integer of 2**63 or more cannot be converted to {dtype} without overflow");
    Ok(dtype)
}

pub(crate) fn float_or_default(dtype: DType) -> DType {
    if dtype.is_inexact() { dtype } else { default_dtype() }
}

/// The dtype that sums of floats are kept in.
pub(crate) fn accumulation_type(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

pub(crate) fn dtype_of(value: Scalar) -> DType {
    match value {
        Scalar::Bool(_) => DType::Bool,
        Scalar::Int(_) | Scalar::UInt(_) => DType::I64,
        Scalar::Complex(..) => default_dtype().to_complex(),
        _ => default_dtype(),
    }
}

pub(crate) fn check_cast(from: DType, to: DType) -> Result<()> {
    ensure!(from.category() <= to.category(), Runtime, "a {from} result cannot be stored in a {to} tensor");
    Ok(())
}

/// The value, if `dtype` can hold it up to rounding. As in PyTorch, unsigned integers take negative integers of up to
/// their own size, and wrap them.
pub fn checked_scalar(value: Scalar, dtype: DType) -> Result<Scalar> {
    if dtype.is_complex() || matches!(value, Scalar::Complex(..)) {
        return checked_complex(value, dtype);
    }
    let number = value.to_f64();
    let fits = match (dtype, dtype.integer_range(), value) {
        (DType::Bool | DType::F64, ..) | (.., Scalar::Bool(_)) => true,
        (_, Some((low, high)), Scalar::Int(int)) => (if low == 0 { -high } else { low }..=high).contains(&int.into()),
        (_, Some((_, high)), Scalar::UInt(int)) => i128::from(int) <= high,
        (_, Some((low, high)), _) => (low as f64..=high as f64).contains(&number) && number < (high + 1) as f64,
        (_, None, Scalar::Float(float)) if float < 0.0 && !dtype.is_signed() => false,
        (DType::F32 | DType::BF16, ..) => !number.is_finite() || number.abs() <= f64::from(f32::MAX),
        _ => dtype.float_format().is_some_and(|format| {
            number.is_nan()
                || number.abs() <= format.max()
                || (number.is_infinite() && format.specials == Specials::Ieee)
        }),
    };
    ensure!(fits, Runtime, "{value} cannot be converted to {dtype} without overflow");
    Ok(value)
}

#[cold]
fn checked_complex(value: Scalar, dtype: DType) -> Result<Scalar> {
    let (real, imaginary) = value.to_complex();
    if dtype.is_complex() {
        return [real, imaginary]
            .into_iter()
            .try_fold(value, |_, part| checked_scalar(part.into(), dtype.to_real()).and(Ok(value)));
    }
    if dtype == DType::Bool {
        return Ok(value.to_bool().into());
    }
    ensure!(imaginary == 0.0, Runtime, "{value} cannot be converted to {dtype} without losing its imaginary part");
    checked_scalar(real.into(), dtype)
}
