//! Publishing the registry as built-in functions, tensor methods and operators.
//!
//! They are made from the registry's data at import, so no binding is written or compiled for each operation.

use super::bind::Overload;
use super::{Arguments, Entry};
use crate::tensor::PyTensor;
use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};
use rushlight::internal::{Operation, flags, operations};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

/// Operators that have reflected and in-place forms, with the operations behind them.
const ARITHMETIC: [(&str, &str); 14] = [
    ("add", "add"),
    ("sub", "sub"),
    ("mul", "mul"),
    ("truediv", "div"),
    ("div", "div"),
    ("floordiv", "floor_divide"),
    ("mod", "remainder"),
    ("pow", "pow"),
    ("matmul", "matmul"),
    ("and", "bitwise_and"),
    ("or", "bitwise_or"),
    ("xor", "bitwise_xor"),
    ("lshift", "bitwise_left_shift"),
    ("rshift", "bitwise_right_shift"),
];
const OTHER_OPERATORS: [(&str, &str); 9] = [
    ("neg", "neg"),
    ("abs", "abs"),
    ("invert", "bitwise_not"),
    ("eq", "eq"),
    ("ne", "ne"),
    ("lt", "lt"),
    ("le", "le"),
    ("gt", "gt"),
    ("ge", "ge"),
];

static ENTRIES: OnceLock<Vec<Entry>> = OnceLock::new();

type Rows = BTreeMap<(bool, &'static str), Vec<&'static Operation>>;

pub(super) fn entries() -> &'static [Entry] {
    ENTRIES.get_or_init(make_entries)
}

/// The function of this name, or else the method.
pub(super) fn native(name: &str) -> &'static Entry {
    entries().iter().find(|entry| entry.name == name).expect("the registry has this operation")
}

/// What a `__torch_function__` is told was called. PyTorch reports these operators as their methods.
pub(super) fn known_as(entry: &Entry) -> &Entry {
    const AS_METHODS: [&str; 14] =
        ["add", "sub", "mul", "div", "remainder", "pow", "matmul", "neg", "abs", "ne", "lt", "le", "gt", "ge"];
    const ALSO_REFLECTED: [&str; 5] = ["add", "mul", "bitwise_and", "bitwise_or", "bitwise_xor"];
    let name = entry.overloads[0].operation.name;
    let is_method = entry.is_operator
        && match entry.reflected {
            true => ALSO_REFLECTED.contains(&name),
            false => name == "floor_divide_" || AS_METHODS.contains(&name.trim_end_matches('_')),
        };
    entries().iter().find(|other| is_method && other.is_method && other.name == name).unwrap_or(entry)
}

fn make_entries() -> Vec<Entry> {
    let mut rows = Rows::new();
    for operation in operations() {
        if operation.flags & flags::METHOD != 0 {
            rows.entry((true, operation.name)).or_default().push(operation);
        }
        if operation.flags & flags::BOTH != flags::METHOD {
            rows.entry((false, operation.name)).or_default().push(operation);
        }
    }
    // The row with the documentation is the usual form, so it is tried first.
    rows.values_mut().for_each(|overloads| overloads.sort_by_key(|operation| operation.doc.is_empty()));
    let entry = |name: String, is_method, overloads: &[&'static Operation]| {
        Entry::new(name, is_method, overloads.iter().copied().map(Overload::new).collect())
    };
    let mut entries = Vec::new();
    for (&(is_method, name), overloads) in &rows {
        let hides_in_place =
            overloads[0].has(if is_method { flags::NO_IN_PLACE_METHOD } else { flags::NO_IN_PLACE_FUNCTION });
        if !(hides_in_place && overloads[0].has(flags::IN_PLACE)) {
            entries.push(entry(name.into(), is_method, overloads));
        }
        let has_own_form = || rows.keys().any(|key| key.0 == is_method && key.1.strip_suffix('_') == Some(name));
        if overloads.iter().all(|operation| operation.has(flags::COPIES_BACK)) && !hides_in_place && !has_own_form() {
            entries.push(Entry {
                copies_back: true,
                in_place: true,
                ..entry(format!("{name}_"), is_method, overloads)
            });
        }
    }
    let mut operator = |name: String, operation: &str, reflected: bool| {
        if let Some((_, overloads)) = rows.iter().find(|(key, _)| **key == (true, operation)) {
            entries.push(Entry { is_operator: true, reflected, ..entry(name, true, &overloads[..1]) });
        }
    };
    for (name, operation) in ARITHMETIC {
        operator(format!("__r{name}__"), operation, true);
        operator(format!("__i{name}__"), &format!("{operation}_"), false);
    }
    for (name, operation) in ARITHMETIC.into_iter().chain(OTHER_OPERATORS) {
        operator(format!("__{name}__"), operation, false);
    }
    entries
}

/// CPython passes a method no data of its own, so each entry needs a function with its number compiled in.
unsafe extern "C" fn trampoline<const ROW: usize, const COLUMN: usize>(
    receiver: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
    names: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: CPython calls this as a METH_FASTCALL | METH_KEYWORDS function.
    unsafe { enter(ROW * COLUMNS + COLUMN, receiver, arguments, count as usize, names) }
}

const COLUMNS: usize = 32;

macro_rules! trampolines {
    ($($row:literal)*) => {
        [$(trampolines!(@row $row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)),*]
    };
    (@row $row:literal: $($column:literal)*) => { [$(trampoline::<$row, $column>),*] };
}

static TRAMPOLINES: &[[ffi::PyCFunctionFastWithKeywords; COLUMNS]] =
    &trampolines!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);

/// # Safety
/// The thread is attached, and the last four arguments are those of a vectorcall.
#[inline(never)]
unsafe fn enter(
    number: usize,
    receiver: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    count: usize,
    names: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    let call = |py: Python<'_>| {
        let entry = &entries()[number];
        // SAFETY: the caller keeps the receiver, the positional arguments, the names and one value for each name
        // alive for the whole call. Only `names` may be null, and it is a tuple of strings.
        let (receiver, names, argument) = unsafe {
            let names = Borrowed::from_ptr_or_opt(py, names).map(|names| names.cast_unchecked::<PyTuple>());
            (Borrowed::from_ptr(py, receiver), names, |place: usize| Borrowed::from_ptr(py, *arguments.add(place)))
        };
        let mut positional = SmallVec::<[_; 8]>::new();
        if entry.is_method {
            positional.push(receiver);
        }
        (0..count).for_each(|place| positional.push(argument(place)));
        if entry.reflected {
            positional.reverse();
        }
        let Some(names) = names else { return entry.call(Arguments::new(py, &positional, &[])).map(Bound::into_ptr) };
        let (mut held, mut keywords) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
        for name in names.iter() {
            held.push(name.cast_into::<PyString>()?);
        }
        for (place, name) in held.iter().enumerate() {
            keywords.push((name.to_str()?, argument(count + place)));
        }
        entry.call(Arguments::new(py, &positional, &keywords)).map(Bound::into_ptr)
    };
    let guarded = |py: Python<'_>| {
        let outcome = catch_unwind(AssertUnwindSafe(|| crate::gil::park_at_exit(|| call(py))));
        let outcome = outcome.unwrap_or_else(|_| {
            Err(PyRuntimeError::new_err("rushlight hit an internal error, which is a bug: see the message above"))
        });
        outcome.unwrap_or_else(|error| {
            error.restore(py);
            std::ptr::null_mut()
        })
    };
    // SAFETY: the thread is attached already, so this only tells PyO3 so, and works during shutdown too.
    unsafe { Python::attach_unchecked(guarded) }
}

fn docstring(entry: &Entry) -> String {
    let lines = entry.overloads[0].operation.doc.lines().map(str::trim);
    let text = lines.collect::<Vec<_>>().join("\n");
    let text = if entry.copies_back { format!("In place: {text}") } else { text };
    let forms = entry.overloads.iter().map(|overload| overload.signature(entry.is_method, false));
    match &forms.collect::<Vec<_>>()[..] {
        // This form is what `inspect.signature` reads. It cannot have a parameter called `from`.
        [form] if !form.contains("from=") => {
            format!("{}({}{form})\n--\n\n{text}", entry.name, if entry.is_method { "$self, " } else { "" })
        }
        forms => forms.iter().map(|form| format!("{}({form})\n", entry.name)).chain(["\n".into(), text]).collect(),
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let (py, class, module_name) = (module.py(), module.py().get_type::<PyTensor>(), module.name()?);
    let (entries, trampolines) = (entries(), TRAMPOLINES.as_flattened());
    if entries.len() > trampolines.len() {
        return Err(PyRuntimeError::new_err("there are more operations than trampolines: add a row of them"));
    }
    let public = PyList::empty(py);
    for (entry, &function) in entries.iter().zip(trampolines) {
        let definition = Box::leak(Box::new(ffi::PyMethodDef {
            ml_name: CString::new(&*entry.name)?.into_raw(),
            ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: function },
            ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
            ml_doc: CString::new(docstring(entry))?.into_raw(),
        }));
        // SAFETY: the definition and its strings are never freed, and its function has the declared convention.
        let callable = unsafe {
            let made = match entry.is_method {
                true => ffi::PyDescr_NewMethod(class.as_type_ptr(), definition),
                false => ffi::PyCFunction_NewEx(definition, module.as_ptr(), module_name.as_ptr()),
            };
            Bound::from_owned_ptr_or_err(py, made)?
        };
        entry.callable.get_or_init(|| callable.clone().unbind());
        if entry.is_method { class.as_any() } else { module.as_any() }.setattr(&entry.name, callable)?;
        if !entry.is_method && entry.overloads[0].operation.flags & flags::FUNCTION != 0 {
            public.append(&entry.name)?;
        }
    }
    // What `from rushlight._C import *` brings: the public operations only.
    module.setattr("__all__", public)
}
