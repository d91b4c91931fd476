//! What `UntypedStorage` is made of. A tensor stands for its storage.

use crate::errors::OrRaise;
use crate::handle::Fresh;
use crate::tensor::PyTensor;
use pyo3::prelude::*;
use rushlight::Tensor;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: storage_extent, storage_state, storage_bytes, storage_anchor, storage_slice, storage_is_resizable, resize_storage);
    Ok(())
}

/// The address and the size in bytes.
#[pyfunction]
fn storage_extent(tensor: &PyTensor) -> PyResult<(usize, usize)> {
    tensor.load()?.storage_extent().or_raise()
}

/// A number that tensors share if they share memory, and how often that memory was written.
#[pyfunction]
fn storage_state(tensor: &PyTensor) -> PyResult<(usize, u64)> {
    let tensor = tensor.load()?;
    Ok((tensor.storage_identity(), tensor.version()))
}

#[pyfunction]
fn storage_bytes(tensor: &PyTensor) -> PyResult<Fresh> {
    tensor.load()?.storage_bytes().map(Fresh::new).or_raise()
}

/// An empty tensor on the storage, which no scope closes.
#[pyfunction]
fn storage_anchor(tensor: &PyTensor) -> PyResult<PyTensor> {
    tensor
        .load()?
        .storage_bytes()
        .and_then(|bytes| bytes.narrow(0, 0, 0))
        .map(|empty| PyTensor::new(empty.detach()))
        .or_raise()
}

#[pyfunction]
fn storage_slice(tensor: &PyTensor, start: usize, count: usize, relocatable: bool) -> PyResult<Fresh> {
    tensor.load()?.storage_slice(start, count, relocatable).map(Fresh::new).or_raise()
}

#[pyfunction]
fn storage_is_resizable(tensor: &PyTensor) -> PyResult<bool> {
    Ok(tensor.load()?.is_resizable())
}

#[pyfunction]
fn resize_storage(py: Python<'_>, tensor: &PyTensor, bytes: usize) -> PyResult<()> {
    let tensor = tensor.load()?;
    tensor.resize_storage(bytes).or_raise().map(|()| release_replaced(py, &tensor))
}

/// Frees the memory that resizing has left behind. If other threads are at work, that waits for the next resizing.
#[cold]
pub fn release_replaced(py: Python<'_>, tensor: &Tensor) {
    // SAFETY: an operation holds the GIL or counts as working, and keeps no address across a call into Python.
    crate::gil::alone(py, || unsafe { tensor.release_replaced_memory() });
}
