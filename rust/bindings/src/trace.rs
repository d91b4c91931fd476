//! Telling `rushlight.jit`'s recorder of each look at a tensor that is no operation. Operations reach it as a mode.
//!
//! While no thread traces, each hook is one relaxed load.

use crate::entry::modes::{self, Kind, Suspension};
use crate::handle::Fresh;
use pyo3::IntoPyObjectExt;
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use rushlight::Tensor;

type Object<'py> = Bound<'py, PyAny>;

/// The base class of symbolic numbers, once `rushlight.jit` has been imported.
static SYMBOL: PyOnceLock<Py<PyType>> = PyOnceLock::new();

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: set_symbol_class, recorder, _get_tracing_state, pause_recorder);
    module.add_class::<crate::model::PyContext>()?;
    module.add_class::<crate::model::PyModel>()
}

#[inline]
pub fn is_on() -> bool {
    modes::any_recorder() && is_paused() == Some(false)
}

/// `None` if this thread has no recorder.
#[cold]
fn is_paused() -> Option<bool> {
    modes::innermost_recorder().map(|(_, is_paused)| is_paused)
}

#[pyfunction]
fn set_symbol_class(class: Bound<'_, PyType>) {
    SYMBOL.get_or_init(class.py(), || class.clone().unbind());
}

/// This thread's recorder, unless it is paused.
#[pyfunction]
fn recorder(py: Python<'_>) -> Option<Object<'_>> {
    is_on().then(|| Some(modes::next(py, &[Kind::Recorder], u64::MAX)?.1))?
}

/// PyTorch's name for it, by which models ask whether they are being traced.
#[pyfunction]
fn _get_tracing_state(py: Python<'_>) -> Option<Object<'_>> {
    recorder(py)
}

/// What the recorder does itself is not recorded. Answers whether it was paused.
#[pyfunction]
fn pause_recorder(paused: bool) -> bool {
    modes::innermost_recorder().is_some_and(|(serial, _)| modes::set_suspended(serial, paused))
}

/// Gives `body` the recorder, or `None`.
pub fn while_paused<'py, T>(py: Python<'py>, body: impl FnOnce(&Object<'py>) -> PyResult<T>) -> PyResult<T> {
    let recorder = recorder(py).unwrap_or_else(|| py.None().into_bound(py));
    let _paused = modes::innermost_recorder().map(|(serial, _)| Suspension::new(serial, true));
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

    if modes::any_recorder() && is_paused() != Some(true) { note(tensor) } else { Ok(()) }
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
