//! Switches and figures that belong to the process or the thread.

use crate::errors::OrRaise;
use crate::types::{PyDType, PyDevice, dtype_object};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rushlight::Device;
use rushlight::internal::{self, autocast, backend};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    macro_rules! add {
        ($($function:ident),*) => { $(module.add_function(wrap_pyfunction!($function, module)?)?;)* };
    }
    add!(get_default_dtype, set_default_dtype, get_num_threads, set_num_threads, simd_level);
    add!(get_autocast, set_autocast, memory_stats, reset_peak, empty_cache);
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

fn device_of(device: Option<&Bound<'_, PyAny>>) -> PyResult<Device> {
    device.map_or(Ok(Device::Cpu), |device| PyDevice::required(device)?.resolve())
}

#[pyfunction]
fn get_autocast<'py>(device_type: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyDType>>> {
    autocast::get(device_of(Some(device_type))?).map(|dtype| dtype_object(device_type.py(), dtype)).transpose()
}

#[pyfunction]
fn set_autocast(device_type: &Bound<'_, PyAny>, dtype: Option<&PyDType>) -> PyResult<()> {
    let dtype = dtype.map(|dtype| dtype.0);
    if let Some(dtype) = dtype.filter(|dtype| !dtype.is_float()) {
        return Err(PyValueError::new_err(format!("autocast needs a floating-point dtype, not {dtype}")));
    }
    autocast::set(device_of(Some(device_type))?, dtype);
    Ok(())
}

#[pyfunction]
#[pyo3(signature = (device = None))]
fn memory_stats<'py>(py: Python<'py>, device: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyDict>> {
    let stats = backend(device_of(device)?).or_raise()?.memory_stats();
    let figures =
        [("live_bytes", stats.live_bytes), ("peak_bytes", stats.peak_bytes), ("cached_bytes", stats.cached_bytes)];
    pyo3::types::IntoPyDict::into_py_dict(figures, py)
}

#[pyfunction]
#[pyo3(signature = (device = None))]
fn reset_peak(device: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    backend(device_of(device)?).map(|backend| backend.reset_peak()).or_raise()
}

#[pyfunction]
#[pyo3(signature = (device = None))]
fn empty_cache(device: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    backend(device_of(device)?).map(|backend| backend.empty_cache()).or_raise()
}
