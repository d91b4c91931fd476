//! `grad_fn`: one Python object for each node of the graph, of a class that is named after the operation.

use crate::autograd::{PyHookHandle, PythonFunction, python_hook};
use crate::collector;
use crate::handle::Fresh;
use crate::tensor::PyTensor;
use pyo3::exceptions::{PyAttributeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use rushlight::internal::Node;
use std::any::Any;
use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

type Object<'py> = Bound<'py, PyAny>;

thread_local! {
    /// The node that the object being made will stand for.
    static NEXT: Cell<Option<Arc<Node>>> = const { Cell::new(None) };
}

/// A recorded operation.
#[pyclass(frozen, subclass, weakref, name = "Node", module = "rushlight._C")]
pub struct PyNode(
    /// `None` only while the object is being made, when the collector may meet it.
    pub Option<Arc<Node>>,
);

/// The node's object.
pub fn node_object<'py>(py: Python<'py>, node: Arc<Node>) -> PyResult<Object<'py>> {
    static ALIVE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static CLASSES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let new_table = || py.import("weakref")?.call_method0("WeakValueDictionary").map(Bound::unbind);
    let (alive, number) = (ALIVE.get_or_try_init(py, new_table)?.bind(py), node.number());
    let found = alive.call_method1("get", (number,))?;
    if !found.is_none() {
        return Ok(found);
    }
    let classes = CLASSES.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
    let class = match classes.get_item(node.name())? {
        Some(class) => class,
        None => {
            let (base, members) = (py.get_type::<PyNode>(), PyDict::new(py));
            members.set_item("__module__", "builtins")?;
            let class = base.get_type().call1((node.name(), (base,), members))?;
            classes.set_item(node.name(), &class).map(|()| class)?
        }
    };
    NEXT.set(Some(node));
    let object = class.call0()?;
    alive.set_item(number, &object).map(|()| object)
}

impl PyNode {
    fn node(&self) -> &Arc<Node> {
        self.0.as_ref().expect("a finished object has its node")
    }
}

#[pymethods]
impl PyNode {
    #[new]
    fn new() -> PyResult<PyNode> {
        NEXT.take().map(|node| PyNode(Some(node))).ok_or_else(|| PyTypeError::new_err("only operations make nodes"))
    }

    /// The operation's name, such as `MulBackward0`.
    fn name(&self) -> &str {
        if self.node().name() == "AccumulateGrad" { "torch::autograd::AccumulateGrad" } else { self.node().name() }
    }

    /// For each input, the node that its gradient goes to, or `None`, and the number of that node's output.
    #[getter]
    fn next_functions<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let pair =
            |edge: Option<_>| edge.map_or(Ok((None, 0)), |(node, output)| Ok((Some(node_object(py, node)?), output)));
        PyTuple::new(py, self.node().next().map(pair).collect::<PyResult<Vec<_>>>()?)
    }

    /// Calls `hook(grad_inputs, grad_outputs)` after this node has run. It may return other `grad_inputs`.
    fn register_hook(&self, hook: &Object<'_>) -> PyResult<PyHookHandle> {
        Ok(PyHookHandle(self.node().register_hook(python_hook(hook, false)?, false)))
    }

    /// Calls `hook(grad_outputs)` before this node runs. It may return other `grad_outputs`.
    fn register_prehook(&self, hook: &Object<'_>) -> PyResult<PyHookHandle> {
        Ok(PyHookHandle(self.node().register_hook(python_hook(hook, false)?, true)))
    }

    fn _sequence_nr(&self) -> u64 {
        self.node().number()
    }

    /// Whether the graph from here goes back to a leaf, or to before node `first`, other than through nodes called `end`.
    fn _reaches_before(&self, first: u64, end: &str) -> bool {
        let (mut waiting, mut seen) = (vec![self.node().clone()], HashSet::new());
        while let Some(node) = waiting.pop() {
            if node.number() < first || node.name() == "AccumulateGrad" {
                return true;
            }
            if node.name() != end {
                waiting.extend(node.next().flatten().map(|(next, _)| next).filter(|next| seen.insert(next.number())));
            }
        }
        false
    }

    fn _result(&self, output: usize, value: &PyTensor) -> PyResult<PyTensor> {
        Ok(PyTensor::new(self.node().result(output, &value.load()?)))
    }

    /// An accumulator has its leaf as `variable`, and a custom function's node has the attributes of its context.
    fn __getattr__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
        let (py, node) = (name.py(), self.node());
        if let Some(leaf) = node.leaf().filter(|_| name == "variable") {
            return Fresh::new(leaf).into_bound_py_any(py);
        }
        match node.custom().and_then(|custom| (custom as &dyn Any).downcast_ref::<PythonFunction>()) {
            Some(function) if name != "saved_tensors" => function.context.bind(py).getattr(name),
            _ => Err(PyAttributeError::new_err(format!("{} has no attribute '{name}'", node.name()))),
        }
    }

    fn __repr__(this: &Bound<'_, Self>) -> String {
        format!("<{} object at {:#x}>", this.get().node().name(), this.as_ptr().addr())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        collector::traverse(self, &visit, |show| self.0.iter().for_each(|node| node.visit_owned(show)))
    }
}
