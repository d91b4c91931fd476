//! Mappings of shared files, and the tensors in them.

use crate::errors::OrRaise;
use crate::handle::Fresh;
use crate::numpy::Owner;
use crate::tensor::PyTensor;
use memmap2::MmapRaw;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rushlight::internal::SharedBlock;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: shared_mapping);
    module.add_class::<SharedMapping>()
}

/// All of a file, mapped for as long as this object or a tensor in it lives.
#[pyclass(frozen, subclass, module = "rushlight._C")]
struct SharedMapping(MmapRaw);

fn block(mapping: &Bound<'_, SharedMapping>, offset: usize, bytes: usize) -> PyResult<SharedBlock> {
    let map = &mapping.get().0;
    if !offset.is_multiple_of(size_of::<f64>()) || offset.checked_add(bytes).is_none_or(|end| end > map.len()) {
        return Err(PyValueError::new_err(format!("{bytes} bytes at {offset} are no block of this mapping")));
    }
    let owner = Box::new(Owner(Some(mapping.clone().into_any().unbind())));
    // SAFETY: the range is aligned and lies within the mapping, which is writable, and which the owner references.
    Ok(unsafe { SharedBlock::new(map.as_mut_ptr().add(offset), bytes, owner) })
}

#[cfg(unix)]
fn descriptor(file: &Bound<'_, PyAny>) -> PyResult<std::os::fd::RawFd> {
    file.call_method0("fileno")?.extract()
}

/// Python's numbers for files belong to its C library, which need not be ours.
#[cfg(windows)]
fn descriptor(file: &Bound<'_, PyAny>) -> PyResult<std::os::windows::io::RawHandle> {
    let handle = file.py().import("msvcrt")?.call_method1("get_osfhandle", (file.call_method0("fileno")?,))?;
    Ok(std::ptr::without_provenance_mut(handle.extract()?))
}

#[pymethods]
impl SharedMapping {
    #[new]
    fn new(file: &Bound<'_, PyAny>) -> PyResult<SharedMapping> {
        Ok(SharedMapping(MmapRaw::map_raw(descriptor(file)?)?))
    }

    #[getter]
    fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    /// Moves the tensor's storage to this offset.
    fn take_in(this: &Bound<'_, Self>, tensor: &PyTensor, offset: usize) -> PyResult<()> {
        let tensor = tensor.load()?;
        let (_, bytes) = tensor.storage_extent().or_raise()?;
        tensor.move_to_shared(block(this, offset, bytes)?).or_raise()
    }

    /// A uint8 tensor of the bytes there.
    fn bytes_at(this: &Bound<'_, Self>, offset: usize, count: usize) -> PyResult<Fresh> {
        Ok(Fresh::new(block(this, offset, count)?.into_tensor()))
    }
}

#[pyfunction]
fn shared_mapping(py: Python<'_>, tensor: &PyTensor) -> PyResult<Option<Py<PyAny>>> {
    let tensor = tensor.load()?;
    let mapping = tensor.shared_owner().and_then(|owner| owner.downcast_ref::<Owner>()?.0.as_ref());
    Ok(mapping.map(|mapping| mapping.clone_ref(py)))
}
