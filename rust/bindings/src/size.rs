//! Making and indexing a `Size`, which models do about as often as they call an operation.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};
use std::ffi::{c_int, c_void};
use std::mem::transmute;

static SIZE: PyOnceLock<Py<PyType>> = PyOnceLock::new();

/// Gives the class its `__getitem__`.
pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: c"__getitem__".as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunction: getitem },
        ml_flags: ffi::METH_O,
        ml_doc: c"One size, or for a slice, a `Size`.".as_ptr(),
    }));
    let class = class(py)?;
    // SAFETY: the definition is never freed, and its function has the declared convention.
    let method = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition)) }?;
    class.setattr("__getitem__", method)
}

fn class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    SIZE.import(py, "rushlight._support.tuples", "Size")
}

fn tuple_slot(slot: c_int) -> *mut c_void {
    // SAFETY: built-in classes live for ever.
    unsafe { ffi::PyType_GetSlot(&raw mut ffi::PyTuple_Type, slot) }
}

/// A tuple of integers as a `Size`, without the look that `Size.__new__` takes at each. Null if an exception is set.
///
/// # Safety
/// The thread is attached, and both objects are alive.
unsafe fn from_tuple(class: *mut ffi::PyTypeObject, sizes: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: the caller's promise. This is `tuple.__new__(class, sizes)`, and `class` derives from `tuple`.
    unsafe {
        let arguments = ffi::PyTuple_Pack(1, sizes);
        if arguments.is_null() {
            return arguments;
        }
        let size =
            transmute::<*mut c_void, ffi::newfunc>(tuple_slot(ffi::Py_tp_new))(class, arguments, std::ptr::null_mut());
        ffi::Py_DECREF(arguments);
        size
    }
}

pub fn size_object<'py>(py: Python<'py>, shape: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    let (class, sizes) = (class(py)?, PyTuple::new(py, shape)?);
    // SAFETY: both are alive, and the result is a new reference.
    unsafe { Bound::from_owned_ptr_or_err(py, from_tuple(class.as_type_ptr(), sizes.as_ptr())) }
}

unsafe extern "C" fn getitem(size: *mut ffi::PyObject, key: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: CPython calls this as a METH_O method of a tuple, with the thread attached and both objects alive.
    crate::gil::park_at_exit(|| unsafe {
        let found = transmute::<*mut c_void, ffi::binaryfunc>(tuple_slot(ffi::Py_mp_subscript))(size, key);
        if found.is_null() || ffi::PySlice_Check(key) == 0 {
            return found;
        }
        let part = from_tuple(ffi::Py_TYPE(size), found);
        ffi::Py_DECREF(found);
        part
    })
}
