//! Every operation by name, and the one entry through which callers outside Rust run them.
//!
//! The entry sees only the outermost call, so autocast, `out=` and the name in an error live here.

/// One row of the registry. Its flags may be followed by `;` and methods of [`Effects`]. Arguments after the `;` are
/// keyword-only, and defaults are written as in Python.
#[doc(hidden)]
#[macro_export]
macro_rules! operation {
    ($name:expr, $doc:expr, $flags:expr $(; $($effect:ident($($names:expr),*)).+)?,
     ($($positional:ident: $type:ty $(= $default:expr)?),* $(; $($keyword:ident: $keyword_type:ty $(= $keyword_default:expr)?),*)?)
     => $body:expr) => {
        $crate::internal::Operation {
            name: $name,
            doc: $doc,
            file: file!(),
            flags: { use $crate::internal::flags::*; $flags },
            declared: $crate::internal::Effects::NONE$($(.$effect($(&$names),*))+)?,
            parameters: &[
                $($crate::internal::Parameter::new::<$type>(stringify!($positional), concat!($(stringify!($default))?), false),)*
                $($($crate::internal::Parameter::new::<$keyword_type>(
                    stringify!($keyword), concat!($(stringify!($keyword_default))?), true),)*)?
            ],
            run: |arguments| {
                let [$($positional,)* $($($keyword,)*)?] = arguments else { return Err($crate::internal::mismatch()) };
                $(let $positional = <$type as $crate::internal::FromValue>::from_value($positional).ok_or_else($crate::internal::mismatch)?;)*
                $($(let $keyword = <$keyword_type as $crate::internal::FromValue>::from_value($keyword).ok_or_else($crate::internal::mismatch)?;)*)?
                let result: $crate::Result<_> = $body;
                result.map($crate::internal::Value::from)
            },
        }
    };
}

/// A family's rows. Rows with one name are overloads, tried in order; the first carries the documentation.
macro_rules! operations {
    ($($(#[doc = $doc:literal])* [$flags:expr $(; $($effects:tt)+)?] $name:ident $signature:tt => $body:expr;)*) => {
        pub(crate) static OPERATIONS: &[$crate::registry::Operation] =
            &[$(operation!(stringify!($name), concat!($($doc, "\n"),*), $flags $(; $($effects)+)?, $signature => $body)),*];
    };
}

pub mod autocast;
mod effects;
pub mod flags;
mod value;

pub use effects::Effects;
pub use value::{FromValue, Kind, Value};
pub(crate) use value::{Named, Sizes, TensorOrNumber};

use crate::ops::copy::MemoryFormat;
use crate::promotion::check_cast;
use crate::{Error, Result, Scalar, Tensor, is_grad_enabled};

/// One signature of a named operation.
pub struct Operation {
    /// PyTorch's name for it.
    pub name: &'static str,
    /// Its docstring.
    pub doc: &'static str,
    /// The file with its row, as the compiler names it. It is empty for a composed operation.
    pub file: &'static str,
    /// From [`flags`].
    pub flags: u32,
    /// In order.
    pub parameters: &'static [Parameter],
    /// The effects beyond those of its flags.
    pub declared: Effects,
    /// Its body, which takes one value for each parameter.
    pub run: fn(&[Value]) -> Result<Value>,
}

/// One argument of an [`Operation`].
pub struct Parameter {
    /// Its keyword.
    pub name: &'static str,
    /// What it takes.
    pub kind: Kind,
    /// Whether it takes `None` too.
    pub optional: bool,
    /// A Python literal, or empty if it is required.
    pub default: &'static str,
    /// Whether it must be passed by name.
    pub keyword_only: bool,
}

impl Parameter {
    #[doc(hidden)]
    pub const fn new<'a, T: FromValue<'a>>(name: &'static str, default: &'static str, keyword_only: bool) -> Self {
        Parameter { name, kind: T::KIND, optional: T::OPTIONAL, default, keyword_only }
    }

    /// Its name, without the underscore that marks an unused one in Rust.
    pub fn keyword(&self) -> &'static str {
        self.name.trim_start_matches('_')
    }

    /// What it is when it is left out, unless it is required.
    pub fn default_value(&self) -> Option<Value> {
        Some(match self.default {
            "" => return None,
            "None" => Value::None,
            "True" => true.into(),
            "False" => false.into(),
            text if self.kind == Kind::Text => Value::Text(text.trim_matches('"').into()),
            text if self.kind == Kind::Ints => Value::Ints([text.parse().ok()?][..].into()),
            text => Value::Scalar(text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float)).ok()?),
        })
    }
}

/// The parts of a call that the entry handles for every operation alike.
#[derive(Clone, Default)]
pub struct Extras {
    /// Tensors to receive the results.
    pub out: Vec<Tensor>,
    /// Whether this is the `name_` form of an operation that [copies back](flags::COPIES_BACK).
    pub copy_back: bool,
    /// For a [factory](flags::FACTORY).
    pub requires_grad: bool,
}

/// Every operation.
pub fn operations() -> impl Iterator<Item = &'static Operation> {
    crate::ops::FAMILIES.iter().flat_map(|(_, rows)| rows.iter())
}

/// The error for values that a signature does not take.
#[cold]
pub fn mismatch() -> Error {
    error!(Type, "the arguments do not fit the signature")
}

impl Operation {
    /// The record of an operation whose body is in another language, and so cannot be [called](Operation::call) here.
    pub fn composed(name: &'static str, flags: u32, parameters: effects::Names, declared: Effects) -> Operation {
        let parameter = |&name| Parameter { name, kind: Kind::Any, optional: true, default: "", keyword_only: false };
        let parameters = Vec::leak(parameters.iter().map(parameter).collect());
        Operation { name, doc: "", file: "", flags, parameters, declared, run: |_| Err(mismatch()) }
    }

    /// The name of its family, such as `elementwise`. A composed operation has none.
    pub fn family(&self) -> Option<&'static str> {
        let holds_it = |rows: &[Operation]| rows.as_ptr_range().contains(&std::ptr::from_ref(self));
        crate::ops::FAMILIES.iter().find(|(_, rows)| holds_it(rows)).map(|(name, _)| *name)
    }

    /// Whether it has any of these [`flags`].
    #[inline]
    pub const fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    /// Refuses an `out` tensor whose dtype the operation does not convert to.
    pub fn check_out_dtype(&self, result: &Tensor, out: &Tensor) -> Result<()> {
        if self.flags & flags::OUT_CAST == flags::OUT_CAST {
            Ok(())
        } else {
            result.require_same_dtype("the result", out, "out")
        }
    }

    /// Runs it on one value for each parameter.
    #[inline]
    pub fn call(&self, arguments: &mut [Value], extras: &Extras) -> Result<Value> {
        self.enter(arguments, extras).map_err(|error| error.in_operation(self.name))
    }

    /// A 0-dim CPU tensor goes with any device, as a number does.
    fn require_one_device(&self, arguments: &[Value]) -> Result<()> {
        let named = self.parameters.iter().zip(arguments);
        let mut placed = named
            .flat_map(|(parameter, value)| value.tensors().iter().map(move |tensor| (parameter.name, tensor)))
            .filter(|(_, tensor)| tensor.dim() > 0 || !tensor.device().is_host())
            .map(|(name, tensor)| (name, tensor.device()));
        let Some((first, expected)) = placed.next() else { return Ok(()) };
        let Some((name, found)) = placed.find(|(_, device)| *device != expected) else { return Ok(()) };
        let rule = "expected all tensors to be on the same device";
        ensure!(name != first, Runtime, "{rule}, but the argument '{name}' has some on {expected} and some on {found}");
        bail!(Runtime, "{rule}, but the argument '{name}' is on {found} and '{first}' is on {expected}")
    }

    #[cold]
    fn on_sparse_values(&self, arguments: &mut [Value], extras: &Extras) -> Result<Value> {
        let Value::Tensor(sparse) = arguments[0].clone() else { return Err(mismatch()) };
        let mut run = |values| {
            arguments[0] = Value::Tensor(values);
            let result = self.enter(arguments, extras);
            arguments[0] = Value::Tensor(sparse.clone());
            result
        };
        if extras.copy_back || self.has(flags::IN_PLACE) {
            return run(sparse.values_to_update()?);
        }
        sparse.map_values(|values| run(values)?.tensors().first().cloned().ok_or_else(mismatch)).map(Value::Tensor)
    }

    fn enter(&self, arguments: &mut [Value], extras: &Extras) -> Result<Value> {
        let is_unusual = |tensor: &Tensor| tensor.is_sparse() || !tensor.device().is_host();
        if arguments.iter().any(|argument| argument.tensors().iter().any(is_unusual)) {
            if self.has(flags::KEEPS_ZERO)
                && extras.out.is_empty()
                && arguments[0].tensors().iter().any(Tensor::is_sparse)
            {
                return self.on_sparse_values(arguments, extras);
            }
            if !self.has(flags::SPARSE) {
                arguments.iter().flat_map(Value::tensors).try_for_each(|tensor| tensor.strided_storage().map(drop))?;
            }
            if !self.has(flags::ANY_DEVICE) {
                self.require_one_device(arguments)?;
            }
        }
        if extras.copy_back {
            let Some(Value::Tensor(target)) = arguments.first().cloned() else { return Err(mismatch()) };
            let recorded = arguments.iter().flat_map(Value::tensors).any(Tensor::requires_grad);
            target.update_by_copy(recorded, |source| {
                arguments[0] = Value::Tensor(source.clone());
                (self.run)(arguments)?.tensors().first().cloned().ok_or_else(mismatch)
            })?;
            return Ok(Value::None);
        }
        if extras.out.is_empty() && self.flags & (flags::CAST_DOWN | flags::CAST_UP) != 0 {
            autocast::apply(self, arguments)?;
        }
        if let Some(out) = extras.out.first()
            && let Some(place) = self.parameters.iter().position(|parameter| parameter.kind == Kind::DType)
        {
            match arguments[place] {
                Value::DType(dtype) => {
                    ensure!(dtype == out.dtype(), Runtime, "dtype is {dtype}, but out is {}", out.dtype())
                }
                _ => arguments[place] = Value::DType(out.dtype()),
            }
        }
        let result = (self.run)(arguments)?;
        for tensor in result.tensors() {
            tensor.stand_alone_unless(|| {
                arguments.iter().flat_map(Value::tensors).any(|given| given.shares_storage(tensor))
            });
        }
        if !extras.out.is_empty() {
            result.tensors().iter().zip(&extras.out).try_for_each(|(result, out)| self.check_out_dtype(result, out))?;
            match (result.tensors(), &extras.out[..]) {
                ([range], [out]) if self.flags & flags::KEEPS_OUT_SHAPE != 0 && range.numel() == out.numel() => {
                    write_out(&[range.reshape_to(out.shape())?], &extras.out)
                }
                (results, outs) => write_out(results, outs),
            }?;
        }
        if extras.requires_grad {
            extras.out.first().or(result.tensors().first()).ok_or_else(mismatch)?.set_requires_grad(true)?;
        }
        Ok(result)
    }
}

/// Whether `count` contiguous elements from the start of `out` leave the rest of the tensor that it views alone.
fn resizes_within_itself(out: &Tensor, count: usize) -> Result<bool> {
    if out.numel() == 0 || count == 0 {
        return Ok(true);
    }
    let room = out.strided_storage()?.bytes() / out.dtype().size() - out.storage_offset();
    Ok(out.layout().is_dense() && (count <= out.numel() || room == out.numel() || out.base().is_none()))
}

/// Copies results into the caller's tensors, resizing those of another shape. A refusal leaves all of them as they were.
pub(crate) fn write_out(results: &[Tensor], outs: &[Tensor]) -> Result<()> {
    ensure!(results.len() == outs.len(), Type, "out must hold {} tensors, not {}", results.len(), outs.len());
    for (result, out) in results.iter().zip(outs) {
        let recorded = is_grad_enabled() && (result.requires_grad() || out.requires_grad());
        ensure!(!recorded, Runtime, "out= cannot record gradients, but an argument requires grad");
        ensure!(
            result.device() == out.device(),
            Runtime,
            "the result is on {}, but out on {}",
            result.device(),
            out.device()
        );
        result.strided_storage().and(out.strided_storage())?;
        check_cast(result.dtype(), out.dtype())?;
        out.check_writable(is_grad_enabled(), false)?;
        ensure!(
            result.shape() == out.shape() || resizes_within_itself(out, result.numel())?,
            Runtime,
            "out is a view of shape {:?}, and resizing it to the result's shape {:?} would write outside it",
            out.shape(),
            result.shape()
        );
    }
    for (result, out) in results.iter().zip(outs) {
        out.resize_(result.shape(), MemoryFormat::Preserve)?.copy_(result)?;
    }
    Ok(())
}
