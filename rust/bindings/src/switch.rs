//! `with` blocks that change a setting of this thread.
//!
//! Python may raise `KeyboardInterrupt` between any two lines of Python code. An `__enter__` or `__exit__` written in
//! Python can so be cut short, and leave gradients off for good. These native ones cannot.

use parking_lot::Mutex;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{IntoPyObjectExt, ffi, intern};
use std::cell::{Cell, RefCell};
use std::sync::OnceLock;

type Object<'py> = Bound<'py, PyAny>;

/// An open block: its switch's address, the function that changed the setting, and the setting before.
type Block = (usize, Py<PyAny>, Py<PyAny>);

thread_local! {
    static OPEN: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
    static INFERENCE: Cell<bool> = const { Cell::new(false) };
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: is_grad_enabled, is_inference_mode_enabled, set_grad_enabled, swap_grad_mode);
    module.add_class::<Switch>()?;
    module.add_class::<GradModeCall>()
}

fn take_latest_block(switch: usize) -> Option<Block> {
    OPEN.with_borrow_mut(|open| Some(open.remove(open.iter().rposition(|block| block.0 == switch)?)))
}

/// A subclass defines `_change()`, which gives a native function, a setting, and what `as` receives. The function
/// installs a setting and answers the one before.
#[pyclass(frozen, subclass, module = "rushlight._C")]
pub struct Switch;

#[pymethods]
impl Switch {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Switch {
        Switch
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        let (swap, setting, answer): (Object, Object, Object) =
            this.call_method0(intern!(this.py(), "_change"))?.extract()?;
        let before = swap.call1((setting,))?;
        OPEN.with_borrow_mut(|open| open.push((this.as_ptr().addr(), swap.unbind(), before.unbind())));
        Ok(answer)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        take_latest_block(this.as_ptr().addr())
            .map_or(Ok(()), |(_, swap, before)| swap.call1(this.py(), (before,)).map(drop))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        let new = this.py().import("copyreg")?.getattr("__newobj__")?;
        (new, (this.get_type(),), this.getattr_opt("__dict__")?).into_bound_py_any(this.py())
    }
}

/// Whether operations on this thread are recorded for backward.
#[pyfunction]
fn is_grad_enabled() -> bool {
    rushlight::is_grad_enabled()
}

/// Whether this thread is inside `inference_mode`.
#[pyfunction]
fn is_inference_mode_enabled() -> bool {
    INFERENCE.get()
}

#[pyfunction]
fn set_grad_enabled(mode: bool) {
    rushlight::internal::set_grad_enabled(mode && !INFERENCE.get());
}

/// The setting is whether to record, and whether this is inference mode or, with `None`, that this stays as it is.
#[pyfunction]
fn swap_grad_mode(setting: (bool, Option<bool>)) -> (bool, bool) {
    let before = (is_grad_enabled(), INFERENCE.get());
    INFERENCE.set(setting.1.unwrap_or(before.1));
    set_grad_enabled(setting.0);
    before
}

/// The base of `set_grad_enabled`, which acts when it is made, since it need not be used in a `with` statement.
#[pyclass(frozen, subclass, extends = Switch, module = "rushlight._C")]
struct GradModeCall {
    /// The mode before the call, until a block or a decorator takes over.
    before: Mutex<Option<bool>>,
    /// The Python object's address, once it has opened a block.
    address: OnceLock<usize>,
}

#[pymethods]
impl GradModeCall {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> PyClassInitializer<GradModeCall> {
        PyClassInitializer::from(Switch)
            .add_subclass(GradModeCall { before: Mutex::new(None), address: OnceLock::new() })
    }

    fn __init__(this: &Bound<'_, Self>, mode: bool) -> PyResult<()> {
        this.setattr(intern!(this.py(), "mode"), mode)?;
        *this.get().before.lock() = Some(swap_grad_mode((mode, None)).0);
        Ok(())
    }

    fn _undo_call(&self) {
        self.before.lock().take().into_iter().for_each(set_grad_enabled);
    }

    fn __enter__(this: &Bound<'_, Self>) -> PyResult<()> {
        static SWAP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = this.py();
        this.get()._undo_call();
        let swap = SWAP.import(py, "rushlight._C", "swap_grad_mode")?.clone().unbind();
        let before = swap_grad_mode((this.getattr(intern!(py, "mode"))?.extract()?, None)).into_py_any(py)?;
        let address = *this.get().address.get_or_init(|| this.as_ptr().addr());
        OPEN.with_borrow_mut(|open| open.push((address, swap, before)));
        Ok(())
    }
}

impl Drop for GradModeCall {
    /// Ctrl-C came between the call and its `with` block. On Python 3.14, that can be after `__enter__` too.
    fn drop(&mut self) {
        // SAFETY: a Python object is dropped by an attached thread.
        let py = unsafe { Python::assume_attached() };
        // SAFETY: the thread is attached. The pending exception's class is borrowed or null, and is only compared.
        if unsafe { ffi::PyErr_Occurred() } != py.get_type::<PyKeyboardInterrupt>().as_ptr() {
            return;
        }
        self._undo_call();
        // No Python function may be called while an exception is pending, so the mode is set directly.
        if let Some((_, _, before)) = self.address.get().and_then(|&address| take_latest_block(address))
            && let Ok((was_enabled, _)) = before.extract::<(bool, bool)>(py)
        {
            set_grad_enabled(was_enabled);
        }
    }
}
