//! Telling `rushlight.jit`'s recorder of all that Python does with a tensor.
//!
//! While no thread traces, each hook is one relaxed load.

use crate::entry::Entry;
use crate::export::{ParameterRow, parameters};
use crate::handle::Fresh;
use pyo3::IntoPyObjectExt;
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyTuple, PyType};
use rushlight::Tensor;
use rushlight::internal::{graph_operations, operations};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

type Object<'py> = Bound<'py, PyAny>;

/// How many threads have a recorder.
static TRACES: AtomicIsize = AtomicIsize::new(0);
/// The base class of symbolic numbers, once something has been traced.
static SYMBOL: PyOnceLock<Py<PyType>> = PyOnceLock::new();

thread_local! {
    static RECORDER: RefCell<Option<Py<PyAny>>> = const { RefCell::new(None) };
    /// What the recorder does itself is not recorded.
    static PAUSED: Cell<bool> = const { Cell::new(false) };
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: set_recorder, recorder, _get_tracing_state, pause_recorder, stored_signatures);
    module.add_class::<crate::model::PyModel>()
}

#[inline]
pub fn is_on() -> bool {
    TRACES.load(Relaxed) > 0 && is_on_this_thread()
}

#[cold]
fn is_on_this_thread() -> bool {
    !PAUSED.get() && RECORDER.with_borrow(Option::is_some)
}

/// This thread's recorder, unless it is paused.
#[pyfunction]
fn recorder(py: Python<'_>) -> Option<Py<PyAny>> {
    is_on().then(|| RECORDER.with_borrow(|recorder| recorder.as_ref().map(|recorder| recorder.clone_ref(py))))?
}

/// PyTorch's name for [`recorder`], which models test for truth.
#[pyfunction]
fn _get_tracing_state(py: Python<'_>) -> Option<Py<PyAny>> {
    recorder(py)
}

/// Answers the one that it replaces.
#[pyfunction]
fn set_recorder(py: Python<'_>, recorder: Option<Py<PyAny>>) -> PyResult<Option<Py<PyAny>>> {
    SYMBOL.import(py, "rushlight.jit._symbols", "Symbol")?;
    let is_set = isize::from(recorder.is_some());
    let earlier = RECORDER.replace(recorder);
    TRACES.fetch_add(is_set - isize::from(earlier.is_some()), Relaxed);
    Ok(earlier)
}

/// Answers whether it was paused.
#[pyfunction]
fn pause_recorder(paused: bool) -> bool {
    PAUSED.replace(paused)
}

/// Gives `body` the recorder, or `None`.
pub fn while_paused<'py, T>(py: Python<'py>, body: impl FnOnce(&Object<'py>) -> PyResult<T>) -> PyResult<T> {
    struct Resume(bool);

    impl Drop for Resume {
        fn drop(&mut self) {
            PAUSED.set(self.0);
        }
    }

    let recorder = recorder(py).unwrap_or_else(|| py.None()).into_bound(py);
    let _resume = Resume(PAUSED.replace(true));
    body(&recorder)
}

/// Calls a method of the recorder. Only if [`is_on`].
#[cold]
pub fn ask<'py>(py: Python<'py>, method: &str, arguments: impl PyCallArgs<'py>) -> PyResult<Object<'py>> {
    while_paused(py, |recorder| recorder.call_method1(method, arguments))
}

/// Calls a method of the recorder, if there is one.
#[inline]
pub fn tell<'py>(py: Python<'py>, method: &str, arguments: impl PyCallArgs<'py>) -> PyResult<()> {
    if is_on() { ask(py, method, arguments).map(drop) } else { Ok(()) }
}

/// `found`, which is `property` of a tensor, or in a trace the symbols that stand for it.
#[inline]
pub fn measured<'py>(
    tensor: &Object<'py>,
    property: &str,
    dim: Option<i64>,
    found: Object<'py>,
) -> PyResult<Object<'py>> {
    if is_on() { ask(tensor.py(), "measure", (tensor, property, dim, found)) } else { Ok(found) }
}

/// A tensor made from data that lies outside the trace.
pub fn constant(py: Python<'_>, tensor: Tensor) -> PyResult<Object<'_>> {
    let wrap = || Fresh::new(tensor).into_bound_py_any(py);
    if is_on() { while_paused(py, |recorder| recorder.call_method1("constant", (wrap()?,))) } else { wrap() }
}

/// Reports a tensor that no recorded operation made, on any thread, so that no trace takes it for a constant.
#[inline]
pub fn note_new(tensor: &Object<'_>) -> PyResult<()> {
    #[cold]
    fn note(tensor: &Object<'_>) -> PyResult<()> {
        static NOTE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        NOTE.import(tensor.py(), "rushlight.jit._values", "note_unrecorded")?.call1((tensor,)).map(drop)
    }

    if TRACES.load(Relaxed) > 0 && !PAUSED.get() { note(tensor) } else { Ok(()) }
}

/// The plain number behind a symbolic one. Unless the recorder is paused, that fixes it in the trace.
pub fn plain_value<'py>(object: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    match SYMBOL.get(object.py()) {
        Some(class) if object.get_type().is_subclass(class.bind(object.py()))? => {
            object.call_method0("_fixed").map(Some)
        }
        _ => Ok(None),
    }
}

/// Runs and records one call of an operation.
#[cold]
pub fn record<'a, 'py>(
    py: Python<'py>,
    entry: &Entry,
    positional: &[Borrowed<'a, 'py, PyAny>],
    keywords: &[(&'a str, Borrowed<'a, 'py, PyAny>)],
) -> PyResult<Object<'py>> {
    while_paused(py, |recorder| {
        let Some(operation) = entry.choose(positional, keywords)? else { return entry.call(py, positional, keywords) };
        let (args, kwargs) = (PyTuple::new(py, positional)?, keywords.iter().copied().into_py_dict(py)?);
        let call = (operation.name, parameters(operation), entry.copies_back, args, kwargs);
        let step = recorder.call_method1("begin", call)?;
        recorder.call_method1("finish", (step, entry.call(py, positional, keywords)?))
    })
}

/// Every operation that a model file may name, with its flags and parameters.
#[pyfunction]
fn stored_signatures() -> Vec<(&'static str, u32, Vec<ParameterRow>)> {
    operations().chain(graph_operations()).map(|row| (row.name, row.flags, parameters(row))).collect()
}
