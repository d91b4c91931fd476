//! The table of all operations, and what Python can learn from each record.

use super::{Entry, Object, export};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt};
use rushlight::internal::{Effects, Operation, flags, graph_operations};

static COMPOSED: Mutex<Vec<&'static Entry>> = Mutex::new(Vec::new());

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: operations, stored_operations);
    module.add_class::<PyOperation>()
}

pub(super) fn add_to_table(entry: &'static Entry) {
    COMPOSED.lock().push(entry);
}

/// Every overload of every function and method, of the modules that have been imported.
#[pyfunction]
fn operations() -> Vec<PyOperation> {
    let entries = export::entries().iter().chain(COMPOSED.lock().clone());
    entries
        .flat_map(|entry| (0..entry.overloads.len()).map(move |overload| PyOperation::of_entry(entry, overload)))
        .collect()
}

/// Every operation that a model file may name.
#[pyfunction]
fn stored_operations() -> Vec<PyOperation> {
    rushlight::internal::operations().chain(graph_operations()).map(|row| PyOperation::of_step(row, false)).collect()
}

/// Name, kind, whether it takes `None`, default, and whether it is keyword-only.
type ParameterRow = (&'static str, String, bool, &'static str, bool);

/// The record of one signature of an operation.
#[pyclass(frozen, name = "Operation", module = "rushlight._C")]
pub struct PyOperation {
    operation: &'static Operation,
    /// Whether this is the `name_` form, which copies the result into the first argument.
    #[pyo3(get)]
    copies_back: bool,
    entry: Option<&'static Entry>,
}

impl PyOperation {
    pub(super) fn of_entry(entry: &'static Entry, overload: usize) -> PyOperation {
        PyOperation {
            operation: entry.overloads[overload].operation,
            copies_back: entry.copies_back,
            entry: Some(entry),
        }
    }

    pub fn of_step(operation: &'static Operation, copies_back: bool) -> PyOperation {
        PyOperation { operation, copies_back, entry: None }
    }

    fn effects(&self) -> Effects {
        self.operation.effects(self.copies_back)
    }
}

/// Whether an argument is known to be false. What a graph computes is not. Without arguments, none is.
fn is_off<'a>(arguments: Option<&'a Bound<'_, PyDict>>) -> impl Fn(&str) -> bool + 'a {
    let is_false = |value: Object<'_>| {
        let is_number = value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>();
        value.is_none() || (is_number && value.is_truthy().is_ok_and(|truth| !truth))
    };
    move |name| arguments.is_some_and(|arguments| arguments.get_item(name).ok().flatten().is_some_and(is_false))
}

#[pymethods]
impl PyOperation {
    /// The name under which a model file stores it. An operator has that of its method.
    #[getter]
    fn name(&self) -> &'static str {
        self.operation.name
    }

    /// The function or method that Python calls, or `None` for a step of a stored graph.
    #[getter]
    fn function<'py>(&self, py: Python<'py>) -> Option<Object<'py>> {
        self.entry.map(|entry| entry.callable(py))
    }

    #[getter]
    fn is_method(&self) -> bool {
        self.entry.is_some_and(|entry| entry.is_method)
    }

    /// The Python function of a composed operation, or `None`.
    #[getter]
    fn body(&self) -> Option<&Py<PyAny>> {
        self.entry?.body.as_ref()
    }

    /// The family of a native operation, such as "elementwise".
    #[getter]
    fn family(&self) -> Option<&'static str> {
        self.operation.family()
    }

    /// The Rust file with the row of a native operation.
    #[getter]
    fn file(&self) -> &'static str {
        self.operation.file
    }

    /// The names of its flags, from the registry's list.
    #[getter]
    fn flags(&self) -> Vec<&'static str> {
        flags::NAMED
            .iter()
            .filter(|(_, flag)| self.operation.flags & flag == *flag && *flag != 0)
            .map(|(name, _)| *name)
            .collect()
    }

    #[getter]
    fn flag_bits(&self) -> u32 {
        self.operation.flags
    }

    #[getter]
    fn parameters(&self) -> Vec<ParameterRow> {
        let all = self.operation.parameters.iter();
        all.map(|own| (own.keyword(), format!("{:?}", own.kind), own.optional, own.default, own.keyword_only)).collect()
    }

    /// The parameters whose tensors a call with these arguments writes to, or any call may. `out` is not among them.
    #[pyo3(signature = (arguments = None))]
    fn writes(&self, arguments: Option<&Bound<'_, PyDict>>) -> Vec<&'static str> {
        self.effects().written(is_off(arguments)).to_vec()
    }

    /// Whether a call with these arguments draws random numbers, or any call may.
    #[pyo3(signature = (arguments = None))]
    fn draws(&self, arguments: Option<&Bound<'_, PyDict>>) -> bool {
        self.effects().is_random(is_off(arguments))
    }

    /// The parameters that can turn its drawing off, as `train` does for dropout.
    #[getter]
    fn draws_when(&self) -> Vec<&'static str> {
        self.effects().draws_when.to_vec()
    }

    /// The parameters whose memory a result may share.
    #[getter]
    fn aliases(&self) -> Vec<&'static str> {
        self.effects().aliases.to_vec()
    }

    /// The parameters whose values decide a result's shape. Among indices, only masks do.
    #[getter]
    fn shape_from(&self) -> Vec<&'static str> {
        self.effects().shape_from.to_vec()
    }

    fn __repr__(&self) -> String {
        let names: Vec<_> = self.operation.parameters.iter().map(|parameter| parameter.keyword()).collect();
        format!("<record of {}({})>", self.entry.map_or(self.operation.name, |entry| &entry.name), names.join(", "))
    }
}
