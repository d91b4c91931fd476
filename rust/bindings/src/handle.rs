//! One tensor is one Python object: finding or making that, giving up its hold, and telling scopes of each new one.

use crate::errors::ClosedTensorError;
use crate::tensor::PyTensor;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rushlight::Tensor;
use rushlight::internal::{Handle, Wrapper};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// How many scopes are open, on all threads.
static OPEN_SCOPES: AtomicIsize = AtomicIsize::new(0);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // SAFETY: `reference` made the wrapper from an owned reference. PyO3 defers the release if this thread is detached.
    Wrapper::release_with(|object| drop(unsafe { std::mem::transmute::<NonNull<()>, Py<PyAny>>(object) }));
    add_functions!(module: count_scopes, own_handle);
    Ok(())
}

/// The tensor's Python object, if it has one.
#[inline]
fn existing<'py>(py: Python<'py>, handle: &Handle) -> Option<Bound<'py, PyTensor>> {
    let object = NonNull::new(handle.wrapper().cast::<ffi::PyObject>())?.as_ptr();
    // SAFETY: the pointer is to a `PyTensor`, which clears it before it is freed, under the GIL that this thread holds.
    // One with no references is being destroyed, and must not come back.
    unsafe { (ffi::Py_REFCNT(object) > 0).then(|| Bound::from_borrowed_ptr(py, object).cast_into_unchecked()) }
}

/// A reference that the core can keep.
#[inline]
pub fn reference(object: Bound<'_, PyTensor>) -> Wrapper {
    // SAFETY: an object's address is not null, and its reference is handed over.
    unsafe { Wrapper::new(NonNull::new_unchecked(object.into_ptr()).cast()) }
}

/// Has a view keep the object of its base, for `_base`.
#[inline]
pub fn keep_base(py: Python<'_>, view: &Handle) {
    view.keep_base_wrapper(|base| existing(py, base).map(reference));
}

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

/// A tensor on its way to Python. If it has no object yet it gets one, of which the current scope takes note.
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
        if let Some(object) = existing(py, &self.0) {
            return Ok(object);
        }
        keep_base(py, &self.0);
        let identity = self.0.clone();
        let object = Bound::new(py, PyTensor::new(self.0))?;
        PyTensor::stand_for(&object, &identity);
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
fn count_scopes(change: isize) {
    OPEN_SCOPES.fetch_add(change, Relaxed);
}

/// A second object for the library's own use, which keeps the tensor when the user or a scope closes the first.
#[pyfunction]
fn own_handle<'py>(tensor: &Bound<'py, PyTensor>) -> PyResult<Bound<'py, PyTensor>> {
    let handle = Bound::new(tensor.py(), PyTensor::new(tensor.get().load()?))?;
    crate::trace::tell(tensor.py(), "same", (&handle, tensor)).map(|()| handle)
}
