//! NumPy arrays both ways without a copy, through the buffer protocol. NumPy is imported only to make an array.

use crate::errors::{OrRaise, type_name};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyBufferError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyMemoryView, PyType};
use pyo3::{ffi, intern};
use rushlight::internal::{Dims, ForeignArray, Loan};
use rushlight::{DType, Tensor};
use std::any::Any;
use std::ffi::{CStr, c_int, c_long};

type Object<'py> = Bound<'py, PyAny>;

fn is_numpy_type(object: &Object<'_>, class: &PyOnceLock<Py<PyType>>, name: &str) -> PyResult<bool> {
    let py = object.py();
    if class.get(py).is_none() && !py.import("sys")?.getattr("modules")?.contains("numpy")? {
        return Ok(false);
    }
    object.get_type().is_subclass(class.import(py, "numpy", name)?)
}

pub fn is_array(object: &Object<'_>) -> PyResult<bool> {
    static ARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    is_numpy_type(object, &ARRAY, "ndarray")
}

pub fn is_scalar(object: &Object<'_>) -> PyResult<bool> {
    static SCALAR: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    is_numpy_type(object, &SCALAR, "generic")
}

fn as_array<'py>(object: &Object<'py>) -> PyResult<Object<'py>> {
    static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    AS_ARRAY.import(object.py(), "numpy", "asarray")?.call1((object,))
}

/// Lets go of a Python object at once, on whatever thread drops it.
pub struct Owner(pub Option<Py<PyAny>>);

impl Drop for Owner {
    fn drop(&mut self) {
        crate::gil::acquire(|_| self.0.take());
    }
}

fn dtype_of(array: &Object<'_>) -> PyResult<Option<DType>> {
    let py = array.py();
    let dtype = array.getattr(intern!(py, "dtype"))?;
    let kind: char = dtype.getattr(intern!(py, "kind"))?.extract()?;
    let size: u32 = dtype.getattr(intern!(py, "itemsize"))?.extract()?;
    let is_match = |code: &str| code.strip_prefix(kind).is_some_and(|digits| digits.parse() == Ok(size));
    Ok(DType::ALL.iter().copied().find(|dtype| dtype.numpy_code().is_some_and(is_match)))
}

fn unsupported(array: &Object<'_>) -> PyErr {
    let dtype = array.getattr("dtype").map(|dtype| dtype.to_string()).unwrap_or_default();
    let known: Vec<_> =
        DType::ALL.iter().filter(|dtype| dtype.numpy_code().is_some()).map(|dtype| dtype.name()).collect();
    let known = known.join(", ");
    PyTypeError::new_err(format!(
        "a NumPy array of dtype {dtype} cannot become a tensor: use astype() with one of {known}"
    ))
}

/// The loan of the tensor whose memory the array sees, if it is one of ours.
fn loan_under(array: &Object<'_>) -> PyResult<Option<Loan>> {
    let (py, mut base) = (array.py(), array.clone());
    while is_array(&base)? {
        base = base.getattr(intern!(py, "base"))?;
    }
    let exporter = base.is_instance_of::<PyMemoryView>().then(|| base.getattr(intern!(py, "obj")).ok()).flatten();
    Ok(exporter.and_then(|exporter| Some(exporter.cast::<Export>().ok()?.get().loan.clone())))
}

fn share(array: &Object<'_>) -> PyResult<Tensor> {
    let py = array.py();
    let dtype = dtype_of(array)?.ok_or_else(|| unsupported(array))?;
    if !array.getattr(intern!(py, "dtype"))?.getattr(intern!(py, "isnative"))?.is_truthy()? {
        return Err(PyValueError::new_err(
            "the array's byte order is not this machine's, so it cannot be shared: use tensor()",
        ));
    }
    let shape: Dims = array.getattr(intern!(py, "shape"))?.extract::<Vec<usize>>()?.into();
    // The buffer of a 0-dim array has no shape, which PyO3 refuses.
    let buffer = PyUntypedBuffer::get(&if shape.is_empty() {
        array.call_method1(intern!(py, "reshape"), (1,))?
    } else {
        array.clone()
    })?;
    let in_elements = |(&size, &stride): (&usize, &isize)| match usize::try_from(stride) {
        Ok(bytes) if bytes.is_multiple_of(dtype.size()) => Ok(bytes / dtype.size()),
        _ if size <= 1 => Ok(1),
        _ => Err(PyValueError::new_err(format!("a tensor cannot have a stride of {stride} bytes: pass array.copy()"))),
    };
    let strides = shape.iter().zip(buffer.strides()).map(in_elements).collect::<PyResult<_>>()?;
    let owner: Box<dyn Any + Send + Sync> = match loan_under(array)? {
        Some(loan) => Box::new(loan),
        None => Box::new(Owner(Some(array.clone().unbind()))),
    };
    let array =
        ForeignArray { address: buffer.buf_ptr().cast(), dtype, shape, strides, writable: !buffer.readonly(), owner };
    // SAFETY: an array keeps its memory while it is referenced, and the owner references it or holds that memory.
    unsafe { Tensor::from_foreign(array) }.or_raise()
}

/// A tensor that shares the memory of a NumPy array.
#[pyfunction]
pub fn from_numpy<'py>(ndarray: &Object<'py>) -> PyResult<Object<'py>> {
    if !is_array(ndarray)? {
        return Err(PyTypeError::new_err(format!("from_numpy: expected a NumPy array, not {}", type_name(ndarray))));
    }
    crate::trace::constant(ndarray.py(), share(&as_array(ndarray)?)?)
}

/// The values of an array or NumPy scalar, copied only if their dtype, strides, alignment or byte order demand it.
pub fn shared_or_copied(object: &Object<'_>) -> PyResult<Tensor> {
    let array = as_array(object)?;
    let dtype = dtype_of(&array)?.ok_or_else(|| unsupported(&array))?;
    share(&array).or_else(|_| share(&array.call_method1("astype", (dtype.name(), "C"))?))
}

pub fn to_array(py: Python<'_>, tensor: Tensor) -> PyResult<Object<'_>> {
    if tensor.requires_grad() && rushlight::is_grad_enabled() {
        return Err(PyRuntimeError::new_err(
            "numpy() would leave the graph of a tensor that requires grad: use tensor.detach().numpy()",
        ));
    }
    let refuse = |what: &str, mend: &str| {
        Err(PyTypeError::new_err(format!("NumPy cannot hold a {what} tensor: call {mend} first")))
    };
    let format = match tensor.dtype() {
        _ if tensor.is_sparse() => return refuse("sparse", "to_dense()"),
        _ if !tensor.device().holds_values() => {
            return Err(PyTypeError::new_err("NumPy cannot hold a tensor on the meta device, which has no values"));
        }
        _ if !tensor.device().is_host() => return refuse("GPU", "cpu()"),
        DType::Bool => c"?",
        DType::U8 => c"B",
        DType::I8 => c"b",
        DType::I16 => c"h",
        DType::I32 => c"i",
        DType::I64 if size_of::<c_long>() == 8 => c"l",
        DType::I64 => c"q",
        DType::U16 => c"H",
        DType::U32 => c"I",
        DType::U64 if size_of::<c_long>() == 8 => c"L",
        DType::U64 => c"Q",
        DType::F16 => c"e",
        DType::F32 => c"f",
        DType::F64 => c"d",
        DType::C64 => c"Zf",
        DType::C128 => c"Zd",
        DType::C32 => return refuse("complex32", "cfloat()"),
        dtype => return refuse(dtype.name(), "float()"),
    };
    let shape = tensor.shape().iter().map(|&size| size as isize).collect();
    let strides = tensor.strides().iter().map(|&stride| stride.wrapping_mul(tensor.dtype().size()) as isize).collect();
    let (loan, address) = (tensor.lend().or_raise()?, tensor.address().or_raise()?.expose_provenance());
    let (itemsize, writable) = (tensor.dtype().size() as isize, tensor.is_writable());
    as_array(Bound::new(py, Export { loan, address, itemsize, writable, format, shape, strides })?.as_any())
}

/// Holds a tensor's memory for as long as an array uses it.
#[pyclass(frozen, module = "rushlight._C")]
struct Export {
    loan: Loan,
    address: usize,
    itemsize: isize,
    writable: bool,
    format: &'static CStr,
    shape: Vec<isize>,
    strides: Vec<isize>,
}

#[pymethods]
impl Export {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let Export { address, itemsize, writable, format, shape, strides, .. } = this.get();
        if flags & ffi::PyBUF_STRIDES != ffi::PyBUF_STRIDES || (flags & ffi::PyBUF_WRITABLE != 0 && !writable) {
            return Err(PyBufferError::new_err("this buffer is strided, and may be read-only"));
        }
        // SAFETY: CPython passes a buffer to fill. All that its pointers reach belongs to `this`, which is frozen,
        // and which `obj` keeps alive.
        let view = unsafe { &mut *view };
        view.buf = std::ptr::with_exposed_provenance_mut(*address);
        view.itemsize = *itemsize;
        view.len = shape.iter().copied().fold(*itemsize, isize::saturating_mul);
        view.readonly = (!writable).into();
        view.ndim = shape.len() as c_int;
        view.format = format.as_ptr().cast_mut();
        (view.shape, view.strides) = (shape.as_ptr().cast_mut(), strides.as_ptr().cast_mut());
        (view.suboffsets, view.internal) = (std::ptr::null_mut(), std::ptr::null_mut());
        view.obj = this.into_ptr();
        Ok(())
    }
}
