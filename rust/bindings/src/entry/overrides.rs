//! `__torch_function__`: letting a `TorchFunctionMode`, or the class of an argument, take over a call.

use super::modes::{self, Kind, Suspension};
use super::{Arguments, Entry, Object, export};
use crate::device::PyDevice;
use crate::tensor::PyTensor;
use crate::types::{PyDType, PyMemoryFormat};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};
use pyo3::{ffi, intern};
use rushlight::internal::flags;
use std::cell::Cell;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Common classes that never override, `Tensor` first. They are kept alive.
static PLAIN: [AtomicPtr<ffi::PyTypeObject>; 6] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 6];

const ALL_ENABLED: u8 = 0;
const MODES_ONLY: u8 = 1;

thread_local! {
    /// One of the two above, or higher for no overriding at all.
    static DISABLED: Cell<u8> = const { Cell::new(ALL_ENABLED) };
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    [py.get_type::<PyTensor>(), py.get_type::<PyDType>(), py.get_type::<PyDevice>(), py.get_type::<PyMemoryFormat>()]
        .into_iter()
        .for_each(never_overrides);
    add_functions!(module: never_overrides, swap_overrides, has_torch_function, handle_torch_function, overloaded_arguments);
    add_functions!(module: _disabled_torch_function_impl, _is_torch_function_enabled);
    Ok(())
}

/// Spares the instances of exactly this class the search for an override.
#[pyfunction]
fn never_overrides(class: Bound<'_, PyType>) {
    if let Some(free) = PLAIN.iter().find(|slot| slot.load(Relaxed).is_null()) {
        free.store(class.into_ptr().cast(), Relaxed);
    }
}

/// For a `Switch`: 0 enables all overriding, 1 that by modes only, and 2 none.
#[pyfunction]
fn swap_overrides(disabled: u8) -> u8 {
    DISABLED.replace(disabled)
}

#[pyfunction]
fn _is_torch_function_enabled() -> bool {
    DISABLED.get() == ALL_ENABLED
}

/// The `__torch_function__` of a subclass whose results are plain tensors.
#[pyfunction]
#[pyo3(signature = (func, _types, args = None, kwargs = None))]
fn _disabled_torch_function_impl<'py>(
    func: &Object<'py>,
    _types: &Object<'py>,
    args: Option<Vec<Object<'py>>>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Object<'py>> {
    let args = PyTuple::new(func.py(), args.unwrap_or_default())?;
    let before = DISABLED.replace(DISABLED.get().max(MODES_ONLY));
    let outcome = func.call(args, kwargs);
    DISABLED.set(before);
    outcome
}

/// Whether `test` holds for the object, or for an item of it if it is a list or a tuple. Built-in classes are not asked.
#[inline(always)]
fn any_candidate<'py>(object: &Object<'py>, test: &mut impl FnMut(&Object<'py>) -> bool) -> bool {
    #[inline(never)]
    fn other<'py>(object: &Object<'py>, test: &mut impl FnMut(&Object<'py>) -> bool, is_item: bool) -> bool {
        let class = object.get_type_ptr();
        // SAFETY: a live object's class is alive.
        let traits = unsafe { ffi::PyType_GetFlags(class) };
        let is_sequence = traits & (ffi::Py_TPFLAGS_TUPLE_SUBCLASS | ffi::Py_TPFLAGS_LIST_SUBCLASS) != 0;
        if !is_sequence {
            return traits & ffi::Py_TPFLAGS_HEAPTYPE != 0
                && PLAIN.iter().all(|own| own.load(Relaxed) != class)
                && test(object);
        }
        match object.cast::<PyTuple>() {
            _ if is_item => false,
            Ok(tuple) => tuple.iter_borrowed().any(|item| other(&item, test, true)),
            Err(_) => object.cast::<PyList>().is_ok_and(|list| list.iter().any(|item| other(&item, test, true))),
        }
    }

    object.get_type_ptr() != PLAIN[0].load(Relaxed) && other(object, test, false)
}

fn overrides(object: &Object<'_>) -> bool {
    let py = object.py();
    let is_disabled = |own: &Object<'_>| {
        own.is_instance_of::<pyo3::types::PyCFunction>()
            && own
                .getattr(intern!(py, "__name__"))
                .and_then(|name| name.eq("_disabled_torch_function_impl"))
                .unwrap_or(false)
    };
    object.get_type().getattr(intern!(py, "__torch_function__")).is_ok_and(|own| !is_disabled(&own))
}

/// Whether the class of some argument has a `__torch_function__` of its own.
#[inline(always)]
pub(super) fn possible(arguments: &Arguments<'_, '_>) -> bool {
    // Plain loops, since `any` would not be inlined on the path of every call.
    for object in arguments.positional {
        if any_candidate(object, &mut overrides) {
            return true;
        }
    }
    !arguments.keywords.is_empty() && arguments.keywords.iter().any(|(_, object)| any_candidate(object, &mut overrides))
}

/// One argument of each class that overrides, from left to right, but with subclasses before their bases.
#[pyfunction]
fn overloaded_arguments(arguments: Vec<Object<'_>>) -> Vec<Object<'_>> {
    let mut found: Vec<Object<'_>> = Vec::new();
    for argument in arguments.iter().filter(|_| DISABLED.get() == ALL_ENABLED) {
        any_candidate(argument, &mut |object| {
            if found.iter().all(|other| !other.get_type().is(object.get_type())) && overrides(object) {
                let is_base = |other: &Object<'_>| object.is_instance(&other.get_type()).unwrap_or(false);
                found.insert(found.iter().position(is_base).unwrap_or(found.len()), object.clone());
            }
            false
        });
    }
    found
}

fn function_mode(py: Python<'_>) -> Option<(u64, Object<'_>)> {
    modes::next(py, &[Kind::Function], u64::MAX).filter(|_| DISABLED.get() <= MODES_ONLY)
}

/// Whether a mode, or one of these arguments, would take over a call.
#[pyfunction]
fn has_torch_function(py: Python<'_>, arguments: Vec<Object<'_>>) -> bool {
    function_mode(py).is_some() || !overloaded_arguments(arguments).is_empty()
}

/// Offers the call to the innermost mode, and then to each of `overloaded`.
#[pyfunction]
fn handle_torch_function<'py>(
    function: &Object<'py>,
    overloaded: Vec<Object<'py>>,
    args: &Bound<'py, PyTuple>,
    kwargs: &Bound<'py, PyDict>,
) -> PyResult<Object<'py>> {
    let py = function.py();
    let types = PyTuple::new(py, overloaded.iter().map(Bound::get_type))?;
    let mode = function_mode(py).map(|(serial, mode)| (Some(serial), mode));
    for (serial, handler) in mode.into_iter().chain(overloaded.into_iter().map(|object| (None, object))) {
        let _suspended = serial.map(|serial| Suspension::new(serial, true));
        let answer = handler.call_method1(intern!(py, "__torch_function__"), (function, &types, args, kwargs))?;
        if !answer.is(py.NotImplemented()) {
            return Ok(answer);
        }
    }
    let name = function.getattr(intern!(py, "__name__"))?;
    Err(PyTypeError::new_err(format!("{name}: no __torch_function__ takes this call, among those of {types}")))
}

/// The answer of an override, if there is one.
pub(super) fn dispatch<'py>(entry: &Entry, arguments: &Arguments<'_, 'py>) -> PyResult<Option<Object<'py>>> {
    let py = arguments.py;
    let all = arguments.positional.iter().chain(arguments.keywords.iter().map(|(_, object)| object));
    let is_asked = !entry.overloads[0].operation.has(flags::READS_DATA) && possible(arguments);
    let overloaded =
        if is_asked { overloaded_arguments(all.map(|object| (*object).to_owned()).collect()) } else { Vec::new() };
    if overloaded.is_empty() && function_mode(py).is_none() {
        return Ok(None);
    }
    let (mut args, kwargs) = arguments.pack()?;
    if entry.reflected {
        args = PyTuple::new(py, arguments.positional.iter().rev())?;
    }
    handle_torch_function(&export::known_as(entry).callable(py), overloaded, &args, &kwargs).map(Some)
}
