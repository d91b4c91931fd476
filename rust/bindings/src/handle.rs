//! A Python object's hold on a tensor: giving it up, and telling scopes of each new one.

use crate::errors::ClosedTensorError;
use crate::tensor::PyTensor;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rushlight::Tensor;
use rushlight::internal::Handle;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// How many scopes are open, on all threads.
static OPEN_SCOPES: AtomicIsize = AtomicIsize::new(0);

/// All zero bytes must be a closed slot: Python's collector can meet a new object before it has been filled in.
pub struct Slot {
    handle: Option<Handle>,
    /// Once closed: what it was, and where it was closed.
    note: Option<Box<str>>,
}

impl Slot {
    #[inline]
    pub fn open(handle: Handle) -> Slot {
        Slot { handle: Some(handle), note: None }
    }

    pub fn closed(note: String) -> Slot {
        Slot { handle: None, note: Some(note.into()) }
    }

    #[inline]
    pub fn handle(&self) -> Option<&Handle> {
        self.handle.as_ref()
    }

    #[inline]
    pub fn load(&self) -> PyResult<Tensor> {
        self.handle().map(Handle::load).ok_or_else(|| self.refusal())
    }

    #[cold]
    fn refusal(&self) -> PyErr {
        ClosedTensorError::new_err(format!("this tensor cannot be used: {}", self.note.as_deref().unwrap_or_default()))
    }
}

/// A tensor on its way to Python, where the current scope takes note of it.
pub struct Fresh(Handle);

impl Fresh {
    #[inline]
    pub fn new(tensor: impl Into<Handle>) -> Fresh {
        Fresh(tensor.into())
    }
}

impl<'py> IntoPyObject<'py> for Fresh {
    type Target = PyTensor;
    type Output = Bound<'py, PyTensor>;
    type Error = PyErr;

    #[inline]
    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let object = Bound::new(py, PyTensor::new(self.0))?;
        tell_scope("note_new", &object, None)?;
        crate::trace::note_new(&object)?;
        Ok(object)
    }
}

/// Calls a function of the scopes' module, if any scope is open.
#[inline]
pub fn tell_scope(function: &str, tensor: &Bound<'_, PyAny>, owner: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    #[cold]
    fn tell(function: &str, tensor: &Bound<'_, PyAny>, owner: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        static SCOPES: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
        let py = tensor.py();
        let scopes = SCOPES.get_or_try_init(py, || py.import("rushlight.memory._scope").map(Bound::unbind))?;
        scopes.bind(py).call_method1(function, (tensor, owner)).map(drop)
    }

    if OPEN_SCOPES.load(Relaxed) > 0 { tell(function, tensor, owner) } else { Ok(()) }
}

#[pyfunction]
pub fn count_scopes(change: isize) {
    OPEN_SCOPES.fetch_add(change, Relaxed);
}

/// Another handle to the same tensor, which no scope will close.
#[pyfunction]
pub fn own_handle<'py>(tensor: &Bound<'py, PyTensor>) -> PyResult<Bound<'py, PyTensor>> {
    let handle = Bound::new(tensor.py(), PyTensor::new(tensor.get().load()?))?;
    crate::trace::tell(tensor.py(), "same", (&handle, tensor)).map(|()| handle)
}
