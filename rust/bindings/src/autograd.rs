//! The graph and the backward pass, and Python code that runs within it.

use crate::arguments;
use crate::errors::{OrRaise, type_name};
use crate::gil::{self, call_back};
use crate::handle::Fresh;
use crate::tensor::PyTensor;
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyWeakrefReference};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit, intern};
use rushlight::internal::{
    self, Custom, CustomCall, GradOptions, Handle, Hook, HookHandle, Node, Pack, Unpack, anomaly,
};
use rushlight::{Error, Tensor};
use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: is_grad_enabled, set_grad_enabled, backward, gradients, record_function);
    add_functions!(module: set_saved_hooks, get_anomaly, set_anomaly, after_backward);
    module.add_class::<PyNode>()?;
    module.add_class::<PyHookHandle>()
}

type Optional<'py> = Vec<Option<Bound<'py, PyTensor>>>;

fn load_optional(tensors: &Optional<'_>) -> PyResult<Vec<Option<Tensor>>> {
    tensors.iter().map(|tensor| tensor.as_ref().map(|tensor| tensor.get().load()).transpose()).collect()
}

fn wrap_optional(tensors: Vec<Option<Tensor>>) -> Vec<Option<Fresh>> {
    tensors.into_iter().map(|tensor| tensor.map(Fresh::new)).collect()
}

/// One tensor, or an iterable of them.
pub fn load_all(tensors: &Bound<'_, PyAny>) -> PyResult<Vec<Tensor>> {
    match arguments::tensor(tensors)? {
        Some(single) => Ok(vec![single]),
        None => tensors.try_iter()?.map(|tensor| tensor?.cast::<PyTensor>()?.get().load()).collect(),
    }
}

/// Whether operations on this thread are recorded for backward.
#[pyfunction]
fn is_grad_enabled() -> bool {
    rushlight::is_grad_enabled()
}

#[pyfunction]
fn set_grad_enabled(mode: bool) {
    internal::set_grad_enabled(mode);
}

/// Runs a backward pass without the GIL, taking it now and then to see whether Ctrl-C was pressed.
fn run_pass<T: Send>(
    py: Python<'_>,
    retain_graph: Option<bool>,
    create_graph: bool,
    pass: impl FnOnce(&GradOptions) -> rushlight::Result<T> + Send,
) -> PyResult<T> {
    crate::trace::tell(py, "refuse", ("a backward pass",))?;
    const PATIENCE: Duration = Duration::from_millis(100);
    let last_look = Mutex::new(Instant::now());
    let interrupt = || {
        let mut last_look = last_look.lock();
        if last_look.elapsed() < PATIENCE {
            return Ok(());
        }
        *last_look = Instant::now();
        call_back(|py| py.check_signals())
    };
    let options =
        GradOptions { retain_graph: retain_graph.unwrap_or(create_graph), create_graph, interrupt: Some(&interrupt) };
    gil::release(py, || pass(&options)).or_raise()
}

pub fn accumulate(
    py: Python<'_>,
    outputs: &[Tensor],
    grads: &[Option<Tensor>],
    inputs: Option<&Bound<'_, PyAny>>,
    retain_graph: Option<bool>,
    create_graph: bool,
) -> PyResult<()> {
    let inputs = inputs.map(load_all).transpose()?;
    if inputs.as_ref().is_some_and(Vec::is_empty) {
        return Err(PyRuntimeError::new_err("backward: inputs cannot be empty"));
    }
    let is_outermost = AFTER_BACKWARD.with_borrow_mut(|list| list.is_none() && list.replace(Vec::new()).is_none());
    let pass = |options: &GradOptions| internal::backward(outputs, grads, inputs.as_deref(), options);
    let outcome = run_pass(py, retain_graph, create_graph, pass);
    let callbacks = if is_outermost { AFTER_BACKWARD.take().unwrap_or_default() } else { Vec::new() };
    callbacks.into_iter().fold(outcome, |outcome, callback| {
        let called = callback.call1(py, (outcome.is_ok(),));
        outcome.and(called.map(drop))
    })
}

thread_local! {
    /// `None` unless this thread is in a pass that fills `.grad`.
    static AFTER_BACKWARD: RefCell<Option<Vec<Py<PyAny>>>> = const { RefCell::new(None) };
}

/// Has `callback(succeeded)` called when this thread's outermost `backward` ends. False if none is under way.
#[pyfunction]
fn after_backward(callback: Py<PyAny>) -> bool {
    AFTER_BACKWARD.with_borrow_mut(|list| list.as_mut().map(|list| list.push(callback)).is_some())
}

#[pyfunction]
fn backward(
    outputs: &Bound<'_, PyAny>,
    grads: Optional<'_>,
    inputs: Option<&Bound<'_, PyAny>>,
    retain_graph: Option<bool>,
    create_graph: bool,
) -> PyResult<()> {
    accumulate(outputs.py(), &load_all(outputs)?, &load_optional(&grads)?, inputs, retain_graph, create_graph)
}

#[pyfunction]
fn gradients(
    outputs: &Bound<'_, PyAny>,
    grads: Optional<'_>,
    inputs: &Bound<'_, PyAny>,
    retain_graph: Option<bool>,
    create_graph: bool,
) -> PyResult<Vec<Option<Fresh>>> {
    let (py, outputs, grads, inputs) = (outputs.py(), load_all(outputs)?, load_optional(&grads)?, load_all(inputs)?);
    run_pass(py, retain_graph, create_graph, |options| internal::gradients(&outputs, &grads, &inputs, options))
        .map(wrap_optional)
}

/// A recorded operation.
#[pyclass(frozen, name = "Node", module = "rushlight._C")]
pub struct PyNode(pub Arc<Node>);

#[pymethods]
impl PyNode {
    /// The operation's name, such as `MulBackward0`.
    fn name(&self) -> &str {
        self.0.name()
    }

    /// For each input, the node that its gradient goes to, or `None`, and the number of that node's output.
    #[getter]
    fn next_functions<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let pairs = self.0.next().map(|edge| edge.map_or((None, 0), |(node, output)| (Some(PyNode(node)), output)));
        PyTuple::new(py, pairs.collect::<Vec<_>>())
    }

    fn _result(&self, output: usize, value: &PyTensor) -> PyResult<PyTensor> {
        Ok(PyTensor::new(self.0.result(output, &value.load()?)))
    }

    fn __repr__(&self) -> String {
        format!("<{} object at {:#x}>", self.0.name(), self.__hash__())
    }

    fn __eq__(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn __hash__(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

struct PythonHook {
    callable: Py<PyAny>,
    /// After accumulation the hook gets the very object that it was registered on, which may be a dictionary's key.
    leaf: Option<Py<PyWeakrefReference>>,
}

impl Hook for PythonHook {
    fn call(&self, tensor: Tensor) -> rushlight::Result<Option<Tensor>> {
        call_back(|py| {
            let leaf = self.leaf.as_ref().and_then(|leaf| leaf.bind(py).upgrade());
            let answer =
                self.callable.bind(py).call1((leaf.map_or_else(|| Fresh::new(tensor).into_bound_py_any(py), Ok)?,))?;
            match arguments::tensor(&answer)? {
                None if !answer.is_none() => Err(PyTypeError::new_err(format!(
                    "a hook must return a tensor or None, not {}",
                    type_name(&answer)
                ))),
                tensor => Ok(tensor),
            }
        })
    }
}

/// Removes a tensor's hook, by `remove()` or at the end of a `with` block.
#[pyclass(frozen, name = "HookHandle", module = "rushlight._C")]
pub struct PyHookHandle(HookHandle);

#[pymethods]
impl PyHookHandle {
    fn remove(&self) {
        self.0.remove();
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.remove();
    }
}

pub fn add_hook(
    tensor: &Tensor,
    hook: &Bound<'_, PyAny>,
    leaf: Option<Py<PyWeakrefReference>>,
) -> PyResult<PyHookHandle> {
    if !hook.is_callable() {
        return Err(PyTypeError::new_err(format!("a hook must be callable, not {}", type_name(hook))));
    }
    let after_accumulation = leaf.is_some();
    tensor
        .register_hook(Arc::new(PythonHook { callable: hook.clone().unbind(), leaf }), after_accumulation)
        .map(PyHookHandle)
        .or_raise()
}

/// The backward half of an `autograd.Function`.
struct PythonFunction {
    context: Py<PyAny>,
    name: String,
    wants_zeros: bool,
}

impl Custom for PythonFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn wants_zeros(&self) -> bool {
        self.wants_zeros
    }

    fn backward(
        &self,
        node: &Arc<Node>,
        grads: Vec<Option<Tensor>>,
        saved: Vec<Option<Tensor>>,
    ) -> rushlight::Result<Vec<Option<Tensor>>> {
        call_back(|py| {
            let results = self.context.bind(py).call_method1(
                intern!(py, "_run_backward"),
                (PyNode(node.clone()), wrap_optional(grads), wrap_optional(saved)),
            )?;
            load_optional(&results.extract()?)
        })
    }
}

#[pyfunction]
fn record_function(
    context: Py<PyAny>,
    name: String,
    wants_zeros: bool,
    inputs: Optional<'_>,
    outputs: &Bound<'_, PyAny>,
    dirty: &Bound<'_, PyAny>,
    constant: &Bound<'_, PyAny>,
    saved: Optional<'_>,
) -> PyResult<Vec<Fresh>> {
    let (inputs, saved) = (load_optional(&inputs)?, load_optional(&saved)?);
    let call = CustomCall {
        inputs,
        outputs: load_all(outputs)?,
        dirty: load_all(dirty)?,
        constant: load_all(constant)?,
        saved,
    };
    let results = call.record(Box::new(PythonFunction { context, name, wants_zeros })).or_raise()?;
    Ok(results.into_iter().map(Fresh::new).collect())
}

pub fn traverse(handle: &Handle, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
    let mut outcome = Ok(());
    handle.visit_owned(&mut |owned| {
        let hook = owned.downcast_ref().map(|hook: &PythonHook| &hook.callable);
        if outcome.is_ok() {
            outcome =
                visit.call(hook.or_else(|| owned.downcast_ref().map(|function: &PythonFunction| &function.context)));
        }
    });
    outcome
}

/// What a pack hook returns belongs to the graph, so no scope may close it.
fn keep_for_graph(py: Python<'_>, pack: &Py<PyAny>, tensor: Tensor) -> PyResult<Py<PyAny>> {
    let packed = pack.call1(py, (Fresh::new(tensor),))?;
    crate::handle::tell_scope("disown", packed.bind(py), None).map(|()| packed)
}

/// Sets this thread's `(pack, unpack)` pair for saved tensors, or `None`.
#[pyfunction]
fn set_saved_hooks(hooks: Option<(Py<PyAny>, Py<PyAny>)>) {
    internal::set_pack_hook(hooks.map(|(pack, unpack)| -> Pack {
        let unpack = Arc::new(unpack);
        Arc::new(move |tensor| -> Result<Unpack, Error> {
            let (packed, unpack) = (call_back(|py| keep_for_graph(py, &pack, tensor))?, unpack.clone());
            Ok(Arc::new(move || call_back(|py| unpack.bind(py).call1((&packed,))?.cast::<PyTensor>()?.get().load())))
        })
    }));
}

#[pyfunction]
fn get_anomaly() -> (bool, bool) {
    anomaly::get()
}

#[pyfunction]
fn set_anomaly(enabled: bool, check_nan: bool) {
    anomaly::set(enabled, check_nan, || {
        let describe = |py: Python<'_>| py.import("rushlight._frames")?.call_method0("user_stack")?.extract();
        call_back(describe).unwrap_or_default()
    });
}
