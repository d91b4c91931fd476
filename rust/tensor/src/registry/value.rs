//! The arguments and results of registered operations, and how Rust types map to them.

use crate::ops::copy::MemoryFormat;
use crate::ops::index::Index;
use crate::ops::random::Generator;
use crate::{DType, Device, Result, Scalar, Tensor};
use rushlight_base::Dims;
use smallvec::SmallVec;

/// An argument or a result.
#[derive(Clone)]
#[allow(missing_docs, reason = "each variant is what its name and type say")]
pub enum Value {
    None,
    Scalar(Scalar),
    Text(Box<str>),
    Ints(SmallVec<[i64; 4]>),
    Tensor(Tensor),
    Tensors(Vec<Tensor>),
    /// Results that are known as `values` and `indices`, or the like.
    Named(&'static [&'static str], Vec<Tensor>),
    DType(DType),
    Device(Device),
    MemoryFormat(MemoryFormat),
    Generator(Generator),
    Indices(Vec<Index>),
}

/// What a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "most variants are what their names say")]
pub enum Kind {
    Bool,
    Int,
    Float,
    Scalar,
    Text,
    /// An integer or a sequence of them.
    Ints,
    /// As `Ints`, or spread over the remaining positional arguments.
    Sizes,
    Tensor,
    TensorOrNumber,
    Tensors,
    DType,
    Device,
    MemoryFormat,
    Generator,
    /// What stands between square brackets.
    Indices,
    /// For a composed operation, whose body checks its own arguments.
    Any,
}

impl Value {
    /// The tensors in it, indices aside.
    #[inline]
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Value::Tensor(tensor) => std::slice::from_ref(tensor),
            Value::Tensors(tensors) => tensors,
            Value::Named(_, tensors) => tensors,
            _ => &[],
        }
    }
}

#[doc(hidden)]
pub trait FromValue<'a>: Sized {
    const KIND: Kind;
    const OPTIONAL: bool = false;

    fn from_value(value: &'a Value) -> Option<Self>;
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    const KIND: Kind = T::KIND;
    const OPTIONAL: bool = true;

    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::None = value { Some(None) } else { T::from_value(value).map(Some) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sizes<'a>(pub &'a [i64]);

impl Sizes<'_> {
    pub fn to_shape(self) -> Result<Dims> {
        ensure!(self.0.iter().all(|&size| size >= 0), Runtime, "sizes cannot be negative, as they are in {:?}", self.0);
        Ok(self.0.iter().map(|&size| size as usize).collect())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct TensorOrNumber<'a>(pub &'a Tensor);

macro_rules! from_value {
    ($($type:ty, $kind:ident, $pattern:pat => $result:expr;)*) => {$(
        impl<'a> FromValue<'a> for $type {
            const KIND: Kind = Kind::$kind;

            #[inline]
            fn from_value(value: &'a Value) -> Option<Self> {
                if let $pattern = value { Some($result) } else { None }
            }
        }
    )*};
}

from_value! {
    bool, Bool, Value::Scalar(value) => value.to_bool();
    i64, Int, Value::Scalar(value) => value.to_i64();
    f64, Float, Value::Scalar(value @ (Scalar::Bool(_) | Scalar::Int(_) | Scalar::Float(_) | Scalar::UInt(_))) => value.to_f64();
    Scalar, Scalar, Value::Scalar(value) => *value;
    &'a str, Text, Value::Text(text) => text;
    &'a [i64], Ints, Value::Ints(values) => values;
    Sizes<'a>, Sizes, Value::Ints(values) => Sizes(values);
    &'a Tensor, Tensor, Value::Tensor(tensor) => tensor;
    TensorOrNumber<'a>, TensorOrNumber, Value::Tensor(tensor) => TensorOrNumber(tensor);
    &'a [Tensor], Tensors, Value::Tensors(tensors) => tensors;
    DType, DType, Value::DType(dtype) => *dtype;
    Device, Device, Value::Device(device) => *device;
    MemoryFormat, MemoryFormat, Value::MemoryFormat(format) => *format;
    &'a Generator, Generator, Value::Generator(generator) => generator;
    &'a [Index], Indices, Value::Indices(indices) => indices;
}

pub(crate) struct Named(pub &'static [&'static str], pub Vec<Tensor>);

impl Named {
    pub fn values_and_indices((values, indices): (Tensor, Tensor)) -> Named {
        Named(&["values", "indices"], vec![values, indices])
    }
}

macro_rules! into_value {
    ($($type:ty, $pattern:pat => $result:expr;)*) => {$(
        impl From<$type> for Value {
            #[inline]
            fn from($pattern: $type) -> Value {
                $result
            }
        }
    )*};
}

into_value! {
    (), () => Value::None;
    bool, value => Value::Scalar(Scalar::Bool(value));
    usize, value => Value::Scalar(Scalar::Int(value as i64));
    DType, dtype => Value::DType(dtype);
    Tensor, tensor => Value::Tensor(tensor);
    Vec<Tensor>, tensors => Value::Tensors(tensors);
    Named, Named(names, tensors) => Value::Named(names, tensors);
}
