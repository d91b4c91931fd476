//! Switches and figures that belong to the process or the thread.

use crate::device::PyDevice;
use crate::errors::OrRaise;
use crate::types::{PyDType, dtype_object};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rushlight::DType;
use rushlight::internal::{self, autocast};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: get_default_dtype, set_default_dtype, get_num_threads, set_num_threads, simd_level);
    add_functions!(module: get_autocast, set_autocast, autocast_dtype, swap_autocast, multiply_adds);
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
    autocast::set(PyDevice::or_cpu(Some(device_type))?, dtype.map(low_type).transpose()?);
    Ok(())
}

fn low_type(dtype: &PyDType) -> PyResult<DType> {
    match dtype.0 {
        dtype if dtype.is_float() && dtype.has_kernels() => Ok(dtype),
        dtype => {
            Err(PyValueError::new_err(format!("autocast needs a floating-point dtype of 16 bits or more, not {dtype}")))
        }
    }
}

/// The dtype that autocast lowers to, or would if it were on, unless none has been chosen.
#[pyfunction]
fn autocast_dtype<'py>(device_type: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyDType>>> {
    let dtype = autocast::setting(PyDevice::or_cpu(Some(device_type))?).dtype;
    dtype.map(|dtype| dtype_object(device_type.py(), dtype)).transpose()
}

/// The kind of device, whether autocast is on, and its dtype.
type AutocastSetting<'py> = (Bound<'py, PyAny>, bool, Option<Bound<'py, PyDType>>);

/// Installs a setting, and answers the one before.
#[pyfunction]
fn swap_autocast(setting: AutocastSetting<'_>) -> PyResult<AutocastSetting<'_>> {
    let (device_type, is_on, dtype) = setting;
    let (device, before) = (PyDevice::or_cpu(Some(&device_type))?, autocast_dtype(&device_type)?);
    let dtype = dtype.map(|dtype| if is_on { low_type(dtype.get()) } else { Ok(dtype.get().0) }).transpose()?;
    Ok((device_type, autocast::swap(device, autocast::Setting { is_on, dtype }).is_on, before))
}
