//! What `nn.Module` does for every attribute and every call. In Python these would cost more than a small layer's work.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyString, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;

type Object<'py> = Bound<'py, PyAny>;

/// What `nn/modules/module.py` has told of `Module`.
struct Known {
    getattr: Py<PyAny>,
    call_impl: Py<PyAny>,
    member_tables: Vec<Py<PyString>>,
    hook_tables: Vec<Py<PyString>>,
    global_hooks: Vec<Py<PyDict>>,
    /// `__getattr__`, `__mro__`, `_call_impl` and `_compiled_call_impl`.
    names: [Py<PyString>; 4],
}

static KNOWN: PyOnceLock<Known> = PyOnceLock::new();

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: module_shortcuts, layer_members);
    Ok(())
}

/// Answers a `__getattribute__` for `Module`, and a function that says whether a call may go straight to `forward`.
#[pyfunction]
fn module_shortcuts<'py>(
    class: Object<'py>,
    member_tables: Vec<Py<PyString>>,
    hook_tables: Vec<Py<PyString>>,
    global_hooks: Vec<Py<PyDict>>,
) -> PyResult<(Object<'py>, Object<'py>)> {
    let py = class.py();
    let names = ["__getattr__", "__mro__", "_call_impl", "_compiled_call_impl"];
    let names = names.map(|name| PyString::intern(py, name).unbind());
    let (getattr, call_impl) = (class.getattr(&names[0])?.unbind(), class.getattr(&names[2])?.unbind());
    KNOWN.get_or_init(py, || Known { getattr, call_impl, member_tables, hook_tables, global_hooks, names });
    let define = |name: &'static std::ffi::CStr, function: ffi::PyCFunction, doc: &'static std::ffi::CStr| {
        let (ml_name, ml_meth) = (name.as_ptr(), ffi::PyMethodDefPointer { PyCFunction: function });
        Box::into_raw(Box::new(ffi::PyMethodDef { ml_name, ml_meth, ml_flags: ffi::METH_O, ml_doc: doc.as_ptr() }))
    };
    let method = define(c"__getattribute__", getattribute, c"An attribute, parameter, buffer or child.");
    let function = define(c"calls_forward", calls_forward, c"Whether nothing stands between a call and forward.");
    // SAFETY: the definitions are never freed, and their functions have the declared convention.
    unsafe {
        Ok((
            Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(&raw mut ffi::PyBaseObject_Type, method))?,
            Bound::from_owned_ptr_or_err(py, ffi::PyCFunction_New(function, std::ptr::null_mut()))?,
        ))
    }
}

/// The result of a call of Python's. An error only means that the shortcut is not taken.
///
/// # Safety
/// `result` is a new reference, or null.
unsafe fn owned(py: Python<'_>, result: *mut ffi::PyObject) -> Option<Object<'_>> {
    if result.is_null() {
        // SAFETY: the thread is attached.
        unsafe { ffi::PyErr_Clear() };
    }
    // SAFETY: the caller's promise.
    unsafe { Bound::from_owned_ptr_or_opt(py, result) }
}

/// The dictionary of an instance, or of a class that was made at run time.
fn dictionary<'py>(object: &Object<'py>) -> Option<Object<'py>> {
    // SAFETY: the object is alive.
    unsafe { owned(object.py(), ffi::PyObject_GenericGetDict(object.as_ptr(), std::ptr::null_mut())) }
}

fn entry<'py, T>(dictionary: &Object<'py>, key: &Bound<'py, T>) -> Option<Object<'py>> {
    // SAFETY: both are alive. This call raises nothing, and answers a borrowed reference or null.
    unsafe { Bound::from_borrowed_ptr_or_opt(key.py(), ffi::PyDict_GetItem(dictionary.as_ptr(), key.as_ptr())) }
}

fn class_attribute<'py>(object: &Object<'py>, name: &Py<PyString>) -> Option<Object<'py>> {
    // SAFETY: a live object's class is alive.
    unsafe { owned(object.py(), ffi::PyObject_GetAttr(object.get_type_ptr().cast(), name.as_ptr())) }
}

/// The member `name`, if the usual lookup is sure to fail and `Module.__getattr__` to find it.
fn member<'py>(module: &Object<'py>, name: &Object<'py>) -> Option<Object<'py>> {
    let (py, state) = (module.py(), dictionary(module)?);
    let known = KNOWN.get(py)?;
    if entry(&state, name).is_some() {
        return None;
    }
    let classes = class_attribute(module, &known.names[1])?;
    for class in classes.cast::<PyTuple>().ok()?.iter_borrowed() {
        // SAFETY: the entries of `__mro__` are live classes.
        let is_built_in = unsafe { ffi::PyType_GetFlags(class.as_ptr().cast()) } & ffi::Py_TPFLAGS_HEAPTYPE == 0;
        let is_root = class.as_ptr() == (&raw mut ffi::PyBaseObject_Type).cast();
        if !is_root && (is_built_in || entry(&dictionary(&class)?, name).is_some()) {
            return None;
        }
    }
    in_tables(known, &state, name).filter(|_| has_plain_getattr(known, module))
}

fn in_tables<'py>(known: &Known, state: &Object<'py>, name: &Object<'py>) -> Option<Object<'py>> {
    for table in &known.member_tables {
        // Any other kind of table may have a lookup of its own.
        let table = entry(state, table.bind(name.py())).filter(|table| table.is_exact_instance_of::<PyDict>())?;
        if let Some(found) = entry(&table, name) {
            return Some(found);
        }
    }
    None
}

fn has_plain_getattr(known: &Known, module: &Object<'_>) -> bool {
    class_attribute(module, &known.names[0]).is_some_and(|own| own.is(&known.getattr))
}

/// The attributes `names` of a layer, which are expected to be parameters or buffers. No built-in class hides those.
#[pyfunction]
fn layer_members<'py>(layer: &Object<'py>, names: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyTuple>> {
    let py = layer.py();
    let is_built_in = || {
        class_attribute(layer, intern!(py, "_is_built_in").as_unbound())
            .is_some_and(|own| own.is(PyBool::new(py, true)))
    };
    let plain = KNOWN.get(py).filter(|known| is_built_in() && has_plain_getattr(known, layer)).zip(dictionary(layer));
    let mut found = SmallVec::<[_; 4]>::new();
    for name in names.iter_borrowed() {
        let plain = plain.as_ref().filter(|(_, state)| entry(state, &name).is_none());
        found.push(match plain.and_then(|(known, state)| in_tables(known, state, &name)) {
            Some(member) => member,
            None => layer.getattr(name.cast::<PyString>()?)?,
        });
    }
    PyTuple::new(py, found)
}

/// Python 3.11 builds an exception before it calls `__getattr__`, so this finds members without going that way.
unsafe extern "C" fn getattribute(module: *mut ffi::PyObject, name: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: CPython calls this as a METH_O method, with the thread attached and both objects alive.
    crate::gil::park_at_exit(|| unsafe {
        let py = Python::assume_attached();
        let found = member(&Borrowed::from_ptr(py, module), &Borrowed::from_ptr(py, name));
        found.map_or_else(|| ffi::PyObject_GenericGetAttr(module, name), Bound::into_ptr)
    })
}

/// Nothing if `__init__` has not run, which the long way reports.
fn is_plain_call(module: &Object<'_>) -> Option<bool> {
    let (py, state) = (module.py(), dictionary(module)?);
    let known = KNOWN.get(py)?;
    for table in &known.hook_tables {
        if !entry(&state, table.bind(py))?.cast::<PyDict>().ok()?.is_empty() {
            return Some(false);
        }
    }
    Some(
        known.global_hooks.iter().all(|table| table.bind(py).is_empty())
            && known.names[2..].iter().all(|name| entry(&state, name.bind(py)).is_none())
            && class_attribute(module, &known.names[2])?.is(&known.call_impl),
    )
}

unsafe extern "C" fn calls_forward(_: *mut ffi::PyObject, module: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: CPython calls this as a METH_O function, with the thread attached and the argument alive.
    unsafe {
        let module = Borrowed::from_ptr(Python::assume_attached(), module);
        ffi::PyBool_FromLong((is_plain_call(&module) == Some(true)).into())
    }
}
