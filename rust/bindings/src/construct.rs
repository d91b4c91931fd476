//! Tensors from Python data.

use crate::device::{PyDevice, default_device};
use crate::entry::modes;
use crate::errors::{OrRaise, type_name};
use crate::handle::Fresh;
use crate::size::size_object;
use crate::tensor::PyTensor;
use crate::{arguments, numpy, trace};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyInt, PyString, PyTuple};
use rushlight::internal::{MAX_DIMS, MemoryFormat, checked_scalar, default_dtype};
use rushlight::{DType, Device, Scalar, Tensor};

type Object<'py> = Bound<'py, PyAny>;

/// Nested sequences, read in row-major order.
struct Reader {
    wanted: Option<DType>,
    /// False for a device without values, whose own tensors may then be among the data.
    needs_values: bool,
    values: Vec<Scalar>,
    /// The length found first at each depth.
    shape: Vec<usize>,
    /// The depth at which numbers were found.
    rank: Option<usize>,
    inferred: Option<DType>,
}

impl Reader {
    fn check_length(&mut self, depth: usize, length: usize) -> PyResult<()> {
        if self.rank.is_some_and(|rank| depth >= rank) {
            return Err(PyTypeError::new_err(format!(
                "the data is ragged: expected a number at depth {depth}, not a sequence"
            )));
        }
        if depth == self.shape.len() {
            self.shape.push(length);
        }
        match self.shape[depth] {
            _ if depth >= MAX_DIMS => {
                Err(PyValueError::new_err(format!("the data is nested more than {MAX_DIMS} deep")))
            }
            expected if expected == length => Ok(()),
            expected => Err(PyValueError::new_err(format!(
                "the data is ragged: expected length {expected} at depth {depth}, not {length}"
            ))),
        }
    }

    fn push(&mut self, depth: usize, values: &[Scalar], dtype: DType) -> PyResult<()> {
        if depth != *self.rank.get_or_insert(self.shape.len()) {
            return Err(PyTypeError::new_err(format!(
                "the data is ragged: expected a sequence at depth {depth}, not a number"
            )));
        }
        if let Some(real) =
            self.wanted.filter(|wanted| dtype.is_complex() && !wanted.is_complex() && *wanted != DType::Bool)
        {
            return Err(PyTypeError::new_err(format!("the data has complex numbers, which {real} cannot hold")));
        }
        self.values
            .try_reserve(values.len())
            .map_err(|_| crate::errors::OutOfMemoryError::new_err("the data is too large to read"))?;
        self.values.extend(values);
        self.inferred = match self.inferred {
            Some(seen) if self.wanted.is_none() => Some(seen.promote(dtype).or_raise()?),
            _ => Some(dtype),
        };
        Ok(())
    }

    fn read_number(&mut self, object: &Object<'_>, depth: usize) -> PyResult<bool> {
        let wants_float = self.wanted.is_some_and(DType::is_inexact);
        let too_large = || {
            let widest = self.wanted.filter(|&wanted| wanted == DType::U64).unwrap_or(DType::I64);
            PyValueError::new_err(format!("an integer in the data does not fit in {widest}"))
        };
        let value = match arguments::plain_number(object) {
            Ok(Some(Scalar::UInt(_))) if !wants_float && self.wanted != Some(DType::U64) => return Err(too_large()),
            Ok(Some(value)) => value,
            Ok(None) => {
                return crate::trace::plain_value(object)?.map_or(Ok(false), |value| self.read_number(&value, depth));
            }
            Err(_) if wants_float => Scalar::Float(object.extract()?),
            Err(_) => return Err(too_large()),
        };
        let dtype = match value {
            Scalar::Bool(_) => DType::Bool,
            Scalar::Int(_) | Scalar::UInt(_) => DType::I64,
            Scalar::Complex(..) if numpy::is_scalar(object)? => DType::C128,
            Scalar::Complex(..) => default_dtype().to_complex(),
            // NumPy's float64 is a Python float too.
            _ if !object.is_exact_instance_of::<pyo3::types::PyFloat>() && numpy::is_scalar(object)? => DType::F64,
            _ => default_dtype(),
        };
        if let Some(wanted) = self.wanted.filter(|_| !wants_float) {
            checked_scalar(value, wanted).or_raise()?;
        }
        self.push(depth, &[value], dtype).map(|()| true)
    }

    fn read(&mut self, object: &Object<'_>, depth: usize) -> PyResult<()> {
        if self.read_number(object, depth)? {
            return Ok(());
        }
        if let Some(tensor) = arguments::tensor(object)? {
            if !self.needs_values && tensor.numel() == 1 {
                return self.push(depth, &[Scalar::Int(0)], tensor.dtype());
            }
            tensor.require_values().or_raise()?;
            let value =
                tensor.item().map_err(|error| PyValueError::new_err(format!("{error}: join tensors with stack()")))?;
            return self.push(depth, &[value], tensor.dtype());
        }
        if numpy::is_array(object)? || numpy::is_scalar(object)? {
            let array = numpy::shared_or_copied(object)?;
            array.shape().iter().enumerate().try_for_each(|(dim, &length)| self.check_length(depth + dim, length))?;
            return self.push(depth + array.dim(), &array.to_scalars().or_raise()?, array.dtype());
        }
        if !arguments::is_sequence(object) || object.is_instance_of::<PyString>() {
            let message = format!("a tensor cannot be made from {}", type_name(object));
            return Err(match (object.is_instance_of::<PyString>(), depth) {
                (true, 0) => PyTypeError::new_err(message),
                (true, _) => PyValueError::new_err(message),
                _ if self.wanted.is_some() => PyTypeError::new_err(message),
                _ => PyRuntimeError::new_err(message),
            });
        }
        let length = object.len()?;
        self.check_length(depth, length)?;
        if depth + 1 == self.shape.len() && self.values.try_reserve(length).is_err() {
            return Err(crate::errors::OutOfMemoryError::new_err(format!(
                "a sequence of {length} values is too large to read"
            )));
        }
        (0..length).try_for_each(|entry| self.read(&object.get_item(entry)?, depth + 1))
    }
}

pub fn from_nested(data: &Object<'_>, dtype: Option<DType>) -> PyResult<Tensor> {
    read_nested(data, dtype, true)
}

fn read_nested(data: &Object<'_>, dtype: Option<DType>, needs_values: bool) -> PyResult<Tensor> {
    let mut reader =
        Reader { wanted: dtype, needs_values, values: Vec::new(), shape: Vec::new(), rank: None, inferred: None };
    reader.read(data, 0)?;
    Tensor::from_scalars(&reader.values, &reader.shape, dtype.or(reader.inferred).unwrap_or_else(default_dtype))
        .or_raise()
}

/// The data as a tensor, and whether that shares the data's memory.
fn convert(data: &Object<'_>, dtype: Option<DType>, device: Option<Device>) -> PyResult<(Tensor, bool)> {
    let given = arguments::tensor(data)?;
    let device = match (device, &given) {
        (Some(device), _) => device,
        (None, Some(tensor)) => tensor.device(),
        (None, None) => default_device()?.unwrap_or_default(),
    };
    let (source, shared) = match given {
        Some(tensor) => (tensor, true),
        None if numpy::is_array(data)? => (numpy::shared_or_copied(data)?, true),
        None => (read_nested(data, dtype, device.holds_values())?, false),
    };
    let dtype = dtype.unwrap_or(source.dtype());
    let converted = source.convertible_to(dtype).and_then(|source| source.to(device, dtype)).or_raise()?;
    let unchanged = converted.dtype() == source.dtype() && device == source.device();
    Ok((converted, shared && unchanged))
}

fn device_argument(device: Option<&Object<'_>>) -> PyResult<Option<Device>> {
    device.map(|device| PyDevice::required(device)?.resolve()).transpose()
}

fn dtype_argument(dtype: Option<&Object<'_>>) -> PyResult<Option<DType>> {
    let parse = |dtype| {
        arguments::dtype(dtype)?
            .ok_or_else(|| PyTypeError::new_err(format!("expected a dtype, not {}", type_name(dtype))))
    };
    dtype.map(parse).transpose()
}

/// A new tensor with a copy of `data`: a number, nested sequences, a NumPy array or a tensor.
#[pyfunction]
#[pyo3(signature = (data, *, dtype = None, device = None, requires_grad = false, pin_memory = false))]
pub fn tensor<'py>(
    data: &Object<'py>,
    dtype: Option<&Object<'py>>,
    device: Option<&Object<'py>>,
    requires_grad: bool,
    pin_memory: bool,
) -> PyResult<Object<'py>> {
    if trace::is_on() {
        return trace::ask(data.py(), "tensor", (data, dtype, device, requires_grad));
    }
    let (tensor, shared) = convert(data, dtype_argument(dtype)?, device_argument(device)?)?;
    let tensor = if shared { tensor.detach().duplicate(MemoryFormat::Preserve).or_raise()? } else { tensor.detach() };
    tensor.set_requires_grad(requires_grad).or_raise()?;
    if pin_memory {
        crate::cuda::pin_in_place(&tensor)?;
    }
    Fresh::new(tensor).into_bound_py_any(data.py())
}

/// `data` as a tensor, sharing its memory and its history where it can.
#[pyfunction]
#[pyo3(signature = (data, dtype = None, device = None))]
pub fn as_tensor<'py>(
    data: &Object<'py>,
    dtype: Option<&Object<'py>>,
    device: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    if (dtype.is_some() || device.is_some()) && data.is_instance_of::<PyTensor>() && modes::has_transform(data.py()) {
        return data.call_method1("to", (device, dtype));
    }
    if trace::is_on() {
        return trace::ask(data.py(), "as_tensor", (data, dtype, device));
    }
    Fresh::new(convert(data, dtype_argument(dtype)?, device_argument(device)?)?.0).into_bound_py_any(data.py())
}

/// `Tensor(2, 3)`, `Tensor([1, 2])` or `Tensor(other)`.
pub fn legacy(data: &Bound<'_, PyTuple>, device: Option<&Object<'_>>) -> PyResult<Tensor> {
    let (py, named) = (data.py(), device_argument(device)?);
    // As in PyTorch, a default of meta does not reach here, so a constant that a module makes this way keeps its values.
    let device = || -> PyResult<Option<Device>> {
        Ok(named.or(default_device()?.filter(|device| device.holds_values())).or(Some(Device::Cpu)))
    };
    let sizes = match data.get_item(0) {
        Err(_) => PyTuple::new(py, [0])?.into_any(),
        Ok(first) if data.len() > 1 || first.is_instance(&py.get_type::<PyInt>())? => data.clone().into_any(),
        Ok(first) if first.is_instance_of::<PyTensor>() => {
            let (source, _) = convert(&first, None, named)?;
            return if source.is_sparse() { Ok(source) } else { source.alias().or_raise() };
        }
        Ok(first)
            if first.get_type().is(size_object(py, &[])?.get_type())
                || (numpy::is_scalar(&first)? && arguments::integer(&first)?.is_some()) =>
        {
            first
        }
        Ok(first) if first.len().is_ok() => return Ok(convert(&first, Some(default_dtype()), device()?)?.0),
        Ok(first) => {
            return Err(PyTypeError::new_err(format!(
                "Tensor() takes sizes or a sequence, not {}: use tensor()",
                type_name(&first)
            )));
        }
    };
    let options = [("device", device()?.map(PyDevice::of))].into_py_dict(py)?;
    let blank = py.import("rushlight._C")?.call_method("empty", (sizes,), Some(&options))?;
    Ok(convert(&blank, None, None)?.0)
}
