//! Python objects as the registry's values. `Ok(None)` means that an object is of the wrong type, which is cheap to
//! say, and lets the next overload be tried.

use crate::device::PyDevice;
use crate::errors::{OrRaise, type_name};
use crate::generator::PyGenerator;
use crate::tensor::PyTensor;
use crate::types::{PyDType, PyMemoryFormat};
use crate::{construct, numpy};
use pyo3::exceptions::{PyIndexError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyEllipsis, PyFloat, PyInt, PyList, PySlice, PyString, PyTuple};
use pyo3::{ffi, intern};
use rushlight::internal::{Index, Kind, Value};
use rushlight::{DType, Scalar, Tensor};

type Object<'py> = Bound<'py, PyAny>;

#[inline(always)]
pub fn tensor(object: &Object<'_>) -> PyResult<Option<Tensor>> {
    match object.cast::<PyTensor>() {
        Ok(tensor) => PyTensor::load_argument(tensor).map(Some),
        Err(_) => Ok(None),
    }
}

/// A Python number. An integer beyond 64 bits is an error.
#[inline]
pub fn plain_number(object: &Object<'_>) -> PyResult<Option<Scalar>> {
    Ok(if let Ok(float) = object.cast::<PyFloat>() {
        Some(Scalar::Float(float.value()))
    } else if let Ok(truth) = object.cast::<PyBool>() {
        Some(Scalar::Bool(truth.is_true()))
    } else if object.is_instance_of::<PyInt>() {
        Some(object.extract().map(Scalar::Int).or_else(|_| above_int64(object))?)
    } else {
        complex_number(object)
    })
}

#[inline(never)]
fn complex_number(object: &Object<'_>) -> Option<Scalar> {
    object.cast::<PyComplex>().ok().map(|number| Scalar::Complex(number.real(), number.imag()))
}

#[cold]
fn above_int64(integer: &Object<'_>) -> PyResult<Scalar> {
    integer.extract().map(Scalar::UInt).map_err(|_| PyOverflowError::new_err("an integer does not fit in 64 bits"))
}

/// A Python or NumPy number.
fn number(object: &Object<'_>) -> PyResult<Option<Scalar>> {
    match plain_number(object)? {
        None if numpy::is_scalar(object)? => plain_number(&object.call_method0(intern!(object.py(), "item"))?),
        None => crate::trace::plain_value(object)?.map_or(Ok(None), |value| plain_number(&value)),
        found => Ok(found),
    }
}

/// A number, or a 0-dim tensor whose gradient would not be lost.
fn scalar(object: &Object<'_>) -> PyResult<Option<Scalar>> {
    match tensor(object)? {
        Some(tensor) if tensor.dim() == 0 && !(tensor.requires_grad() && rushlight::is_grad_enabled()) => {
            tensor.item().map(Some).or_raise()
        }
        Some(_) => Ok(None),
        None => number(object),
    }
}

/// Anything that can index a list, except a bool.
#[inline(always)]
pub fn integer(object: &Object<'_>) -> PyResult<Option<i64>> {
    if !object.is_exact_instance_of::<PyInt>() {
        return integer_like(object);
    }
    let mut overflow = 0;
    // SAFETY: the object is a live int, for which this raises nothing.
    let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(object.as_ptr(), &mut overflow) };
    if overflow == 0 { Ok(Some(value)) } else { Err(PyValueError::new_err("an integer does not fit in int64")) }
}

#[inline(never)]
fn integer_like(object: &Object<'_>) -> PyResult<Option<i64>> {
    if let Some(tensor) = tensor(object)? {
        let is_integer = tensor.numel() == 1 && tensor.dtype().is_integer();
        return match is_integer.then(|| tensor.item().or_raise()).transpose()? {
            Some(Scalar::UInt(_)) => Err(PyValueError::new_err("an integer does not fit in int64")),
            value => Ok(value.map(Scalar::to_i64)),
        };
    }
    // SAFETY: the object is alive, and this thread is attached.
    let has_index = unsafe { ffi::PyIndex_Check(object.as_ptr()) } != 0;
    Ok(if has_index && !object.is_instance_of::<PyBool>() { object.extract().ok() } else { None })
}

/// Converts every item, unless one is of the wrong type.
#[inline]
pub fn each<'py, T, C: Default + Extend<T>>(
    items: impl Iterator<Item = Object<'py>>,
    convert: fn(&Object<'py>) -> PyResult<Option<T>>,
) -> PyResult<Option<C>> {
    let mut all = C::default();
    for item in items {
        let Some(value) = convert(&item)? else { return Ok(None) };
        all.extend(Some(value));
    }
    Ok(Some(all))
}

pub fn sequence<'py, T, C: Default + Extend<T>>(
    object: &Object<'py>,
    convert: fn(&Object<'py>) -> PyResult<Option<T>>,
) -> PyResult<Option<C>> {
    if let Ok(tuple) = object.cast::<PyTuple>() {
        each(tuple.iter(), convert)
    } else if let Ok(list) = object.cast::<PyList>() {
        each(list.iter(), convert)
    } else {
        Ok(None)
    }
}

pub fn dtype(object: &Object<'_>) -> PyResult<Option<DType>> {
    let py = object.py();
    let builtin = || {
        [
            (py.get_type::<PyFloat>(), DType::F64),
            (py.get_type::<PyComplex>(), DType::C128),
            (py.get_type::<PyInt>(), DType::I64),
            (py.get_type::<PyBool>(), DType::Bool),
        ]
    };
    match object.cast::<PyDType>() {
        Ok(dtype) => Ok(Some(dtype.get().0)),
        Err(_) => Ok(builtin().into_iter().find(|(class, _)| object.is(class)).map(|(_, dtype)| dtype)),
    }
}

#[inline]
pub fn convert(object: &Object<'_>, kind: Kind) -> PyResult<Option<Value>> {
    Ok(match kind {
        Kind::Tensor => tensor(object)?.map(Value::Tensor),
        Kind::TensorOrNumber => match tensor(object)? {
            Some(tensor) => Some(tensor),
            None => match number(object)? {
                Some(number) => Some(Tensor::number(number)),
                None => numpy::is_array(object)?.then(|| numpy::shared_or_copied(object)).transpose()?,
            },
        }
        .map(Value::Tensor),
        Kind::Bool if object.is_exact_instance_of::<PyBool>() => Some(object.is_truthy()?.into()),
        Kind::Bool => scalar(object)?.filter(|value| matches!(value, Scalar::Bool(_))).map(Value::Scalar),
        Kind::Int => integer(object)?.map(|value| Value::Scalar(Scalar::Int(value))),
        Kind::Float => scalar(object)?.filter(|value| !matches!(value, Scalar::Complex(..))).map(Value::Scalar),
        Kind::Scalar => scalar(object)?.map(Value::Scalar),
        Kind::Text => object.cast::<PyString>().ok().map(|text| Value::Text(text.to_string_lossy().into())),
        Kind::Ints | Kind::Sizes => match sequence(object, integer)? {
            None => integer(object)?.map(|value| [value][..].into()),
            found => found,
        }
        .map(Value::Ints),
        Kind::Tensors => sequence(object, tensor)?.map(Value::Tensors),
        Kind::DType => dtype(object)?.map(Value::DType),
        Kind::Device => PyDevice::parse(object)?.map(PyDevice::resolve).transpose()?.map(Value::Device),
        Kind::MemoryFormat => object.cast::<PyMemoryFormat>().ok().map(|format| Value::MemoryFormat(format.get().0)),
        Kind::Generator => {
            object.cast::<PyGenerator>().ok().map(|generator| Value::Generator(generator.get().0.clone()))
        }
        Kind::Indices => Some(Value::Indices(indices(object)?)),
        Kind::Any => None,
    })
}

pub fn is_sequence(object: &Object<'_>) -> bool {
    // SAFETY: the object is alive, and this thread is attached.
    unsafe { ffi::PySequence_Check(object.as_ptr()) != 0 }
}

fn indices(object: &Object<'_>) -> PyResult<Vec<Index>> {
    if let Ok(tuple) = object.cast::<PyTuple>() {
        let mut all = Vec::with_capacity(tuple.len());
        for entry in tuple.iter_borrowed() {
            all.push(index(&entry)?);
        }
        return Ok(all);
    }
    // As in PyTorch, a short list that holds more than numbers stands for a tuple.
    if let Ok(list) = object.cast::<PyList>()
        && list.len() < 32
        && list.iter().any(|entry| !matches!(number(&entry), Ok(Some(_))))
    {
        return list.iter().map(|entry| index(&entry)).collect();
    }
    Ok(vec![index(object)?])
}

fn index(object: &Object<'_>) -> PyResult<Index> {
    let py = object.py();
    if object.is_instance_of::<PySlice>() {
        let (mut start, mut stop, mut step) = (0, 0, 0);
        // SAFETY: the object is a live slice, and this thread is attached. Huge values are clipped.
        if unsafe { ffi::PySlice_Unpack(object.as_ptr(), &mut start, &mut stop, &mut step) } < 0 {
            return Err(PyErr::fetch(py));
        }
        let given = |bound: isize, default: isize| (bound != default).then_some(bound as i64);
        return Ok(Index::Slice(given(start, 0), given(stop, isize::MAX), step as i64));
    }
    if object.is_none() {
        return Ok(Index::NewAxis);
    }
    if object.is(PyEllipsis::get(py)) {
        return Ok(Index::Ellipsis);
    }
    if let Some(tensor) = tensor(object)? {
        return Ok(Index::Tensor(tensor));
    }
    match number(object).map_err(|_| PyIndexError::new_err("an index does not fit in int64"))? {
        Some(Scalar::Int(position)) => return Ok(Index::Int(position)),
        Some(Scalar::Bool(taken)) => return Ok(Index::Bool(taken)),
        Some(_) => {}
        None if object.is_instance_of::<PyString>() => {
            return Err(PyTypeError::new_err("a tensor cannot be indexed by a str"));
        }
        None if is_sequence(object) => {
            let listed = if numpy::is_array(object)? {
                numpy::shared_or_copied(object)?
            } else {
                construct::from_nested(object, None)?
            };
            let untyped = listed.numel() == 0 && listed.dtype().is_float();
            return if untyped { listed.to_dtype(DType::I64).or_raise() } else { Ok(listed) }.map(Index::Tensor);
        }
        None => {
            if let Some(position) = integer(object)? {
                return Ok(Index::Int(position));
            }
        }
    }
    let expected = "an integer, a slice, None, ..., or a tensor or list of integers or bools";
    Err(PyIndexError::new_err(format!("an index must be {expected}, not {}", type_name(object))))
}
