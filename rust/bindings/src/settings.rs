//! Switches and figures that belong to the process or the thread.

use crate::errors::OrRaise;
use crate::types::{PyDType, PyDevice, dtype_object};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rushlight::internal::{self, autocast};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: get_default_dtype, set_default_dtype, get_num_threads, set_num_threads, simd_level);
    add_functions!(module: get_autocast, set_autocast, multiply_adds);
    Ok(())
}

/// The dtype of floating-point tensors that were given no other.
#[pyfunction]
fn get_default_dtype(py: Python<'_>) -> PyResult<Bound<'_, PyDType>> {
    dtype_object(py, internal::default_dtype())
}

/// Sets the dtype of floating-point tensors that are given no other.
#[pyfunction]
fn set_default_dtype(d: &PyDType) -> PyResult<()> {
    internal::set_default_dtype(d.0).or_raise()
}

/// How many threads one CPU operation may use.
#[pyfunction]
fn get_num_threads() -> usize {
    rushlight::num_threads()
}

/// Sets how many threads, the caller's included, one CPU operation may use. Results do not depend on it.
#[pyfunction]
fn set_num_threads(count: i64) -> PyResult<()> {
    rushlight::set_num_threads(count.max(0) as usize).or_raise()
}

#[pyfunction]
fn simd_level() -> PyResult<&'static str> {
    internal::simd_level().or_raise()
}

/// Runs at the processor's peak for a moment, and answers how many multiply-adds that was. Benchmarks compare with it.
#[pyfunction]
fn multiply_adds() -> usize {
    internal::multiply_adds()
}

#[pyfunction]
fn get_autocast<'py>(device_type: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyDType>>> {
    autocast::get(PyDevice::or_cpu(Some(device_type))?).map(|dtype| dtype_object(device_type.py(), dtype)).transpose()
}

#[pyfunction]
fn set_autocast(device_type: &Bound<'_, PyAny>, dtype: Option<&PyDType>) -> PyResult<()> {
    let dtype = dtype.map(|dtype| dtype.0);
    if let Some(dtype) = dtype.filter(|dtype| !dtype.is_float()) {
        return Err(PyValueError::new_err(format!("autocast needs a floating-point dtype, not {dtype}")));
    }
    autocast::set(PyDevice::or_cpu(Some(device_type))?, dtype);
    Ok(())
}
