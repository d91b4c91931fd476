//! The graph and the backward pass, and Python code that runs within it.

use crate::arguments;
use crate::collector::Counted;
use crate::errors::{OrRaise, type_name};
use crate::gil::{self, call_back};
use crate::handle::Fresh;
use crate::node::node_object;
use crate::tensor::PyTensor;
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rushlight::internal::{self, Custom, CustomCall, GradOptions, Hook, HookHandle, Node, Pack, Unpack, anomaly};
use rushlight::{Error, Tensor};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: backward, gradients, record_function);
    add_functions!(module: saved_hooks, swap_saved_hooks, get_anomaly, swap_anomaly, after_backward, is_partial_pass, hooks_of);
    module.add_class::<PyHookHandle>()
}

type Optional<'py> = Vec<Option<Bound<'py, PyTensor>>>;

fn load_optional(tensors: &Optional<'_>) -> PyResult<Vec<Option<Tensor>>> {
    tensors.iter().map(|tensor| tensor.as_ref().map(PyTensor::load_argument).transpose()).collect()
}

fn wrap_optional(tensors: Vec<Option<Tensor>>) -> Vec<Option<Fresh>> {
    tensors.into_iter().map(|tensor| tensor.map(Fresh::new)).collect()
}

/// One tensor, or an iterable of them.
pub fn load_all(tensors: &Bound<'_, PyAny>) -> PyResult<Vec<Tensor>> {
    match arguments::tensor(tensors)? {
        Some(single) => Ok(vec![single]),
        None => tensors.try_iter()?.map(|tensor| PyTensor::load_argument(tensor?.cast()?)).collect(),
    }
}

/// Runs a backward pass without the GIL, taking it now and then to see whether Ctrl-C was pressed.
fn run_pass<T: Send>(
    py: Python<'_>,
    retain_graph: Option<bool>,
    create_graph: bool,
    is_partial: bool,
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
    let was_partial = IS_PARTIAL.replace(is_partial);
    let outcome = gil::release(py, || pass(&options));
    IS_PARTIAL.set(was_partial);
    outcome.or_raise()
}

/// Whether this thread's innermost backward pass wants the gradients of some tensors only.
#[pyfunction]
fn is_partial_pass() -> bool {
    IS_PARTIAL.get()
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
    let outcome = run_pass(py, retain_graph, create_graph, inputs.is_some(), pass);
    let callbacks = if is_outermost { AFTER_BACKWARD.take().unwrap_or_default() } else { Vec::new() };
    callbacks.into_iter().fold(outcome, |outcome, callback| {
        let called = callback.call1(py, (outcome.is_ok(),));
        outcome.and(called.map(drop))
    })
}

thread_local! {
    static IS_PARTIAL: Cell<bool> = const { Cell::new(false) };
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
    run_pass(py, retain_graph, create_graph, true, |options| internal::gradients(&outputs, &grads, &inputs, options))
        .map(wrap_optional)
}

pub struct PythonHook {
    pub callable: Py<PyAny>,
    after_accumulation: bool,
    _counted: Counted,
}

pub fn python_hook(hook: &Bound<'_, PyAny>, after_accumulation: bool) -> PyResult<Arc<dyn Hook>> {
    if !hook.is_callable() {
        return Err(PyTypeError::new_err(format!("a hook must be callable, not {}", type_name(hook))));
    }
    Ok(Arc::new(PythonHook { callable: hook.clone().unbind(), after_accumulation, _counted: Counted::new(hook.py())? }))
}

impl Hook for PythonHook {
    fn call(&self, tensor: Tensor) -> rushlight::Result<Option<Tensor>> {
        call_back(|py| {
            let answer = self.callable.bind(py).call1((Fresh::new(tensor),))?;
            match arguments::tensor(&answer)? {
                _ if answer.is_none() => Ok(None),
                _ if self.after_accumulation => Err(PyRuntimeError::new_err(
                    "a hook that runs after accumulation must return None: to change the gradient, set the tensor's .grad",
                )),
                None => Err(PyTypeError::new_err(format!(
                    "a hook must return a tensor or None, not {}",
                    type_name(&answer)
                ))),
                tensor => Ok(tensor),
            }
        })
    }

    fn call_on_node(&self, lists: &[&[Option<Tensor>]]) -> rushlight::Result<Option<Vec<Option<Tensor>>>> {
        call_back(|py| {
            let tuples = lists.iter().map(|grads| PyTuple::new(py, wrap_optional(grads.to_vec())));
            let answer = self.callable.bind(py).call1(PyTuple::new(py, tuples.collect::<PyResult<Vec<_>>>()?)?)?;
            if !answer.is_none() && !answer.is_instance_of::<PyTuple>() {
                return Err(PyTypeError::new_err(format!(
                    "a node's hook must return a tuple or None, not {}",
                    type_name(&answer)
                )));
            }
            answer.extract::<Option<Optional>>()?.as_ref().map(load_optional).transpose()
        })
    }
}

/// A tensor's hooks, each with its handle.
#[pyfunction]
fn hooks_of(py: Python<'_>, tensor: &PyTensor, after_accumulation: bool) -> PyResult<Vec<(Py<PyAny>, PyHookHandle)>> {
    let row = |(hook, handle): (Arc<dyn Hook>, _)| {
        Some(((&*hook as &dyn Any).downcast_ref::<PythonHook>()?.callable.clone_ref(py), PyHookHandle(handle)))
    };
    Ok(tensor.load()?.hooks(after_accumulation).into_iter().filter_map(row).collect())
}

/// Removes a hook, by `remove()` or at the end of a `with` block.
#[pyclass(frozen, name = "HookHandle", module = "rushlight._C")]
pub struct PyHookHandle(pub HookHandle);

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

/// The backward half of an `autograd.Function`.
pub struct PythonFunction {
    pub context: Py<PyAny>,
    name: String,
    wants_zeros: bool,
    _counted: Counted,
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
            // Only a second derivative needs the node.
            let node = rushlight::is_grad_enabled().then(|| node_object(py, node.clone())).transpose()?;
            let results = self
                .context
                .bind(py)
                .call_method1(intern!(py, "_run_backward"), (node, wrap_optional(grads), wrap_optional(saved)))?;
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
    let function = PythonFunction { context, name, wants_zeros, _counted: Counted::new(outputs.py())? };
    let results = call.record(Box::new(function)).or_raise()?;
    Ok(results.into_iter().map(Fresh::new).collect())
}

/// What a pack hook returns belongs to the graph, so no scope may close it.
fn keep_for_graph(py: Python<'_>, pack: &Py<PyAny>, tensor: Tensor) -> PyResult<Py<PyAny>> {
    let packed = pack.call1(py, (Fresh::new(tensor),))?;
    crate::handle::tell_scope("disown", packed.bind(py), None).map(|()| packed)
}

/// A pack hook and an unpack hook.
type SavedHooks = (Py<PyAny>, Py<PyAny>);

thread_local! {
    static SAVED_HOOKS: RefCell<Option<SavedHooks>> = const { RefCell::new(None) };
}

/// This thread's hooks for saved tensors.
#[pyfunction]
fn saved_hooks(py: Python<'_>) -> Option<SavedHooks> {
    SAVED_HOOKS.with_borrow(|hooks| hooks.as_ref().map(|(pack, unpack)| (pack.clone_ref(py), unpack.clone_ref(py))))
}

/// Sets them, and answers the ones before.
#[pyfunction]
fn swap_saved_hooks(py: Python<'_>, hooks: Option<SavedHooks>) -> Option<SavedHooks> {
    let before = SAVED_HOOKS.replace(hooks);
    internal::set_pack_hook(saved_hooks(py).map(|(pack, unpack)| -> Pack {
        let unpack = Arc::new(unpack);
        Arc::new(move |tensor| -> Result<Unpack, Error> {
            let (packed, unpack) = (call_back(|py| keep_for_graph(py, &pack, tensor))?, unpack.clone());
            Ok(Arc::new(move || call_back(|py| unpack.bind(py).call1((&packed,))?.cast::<PyTensor>()?.get().load())))
        })
    }));
    before
}

#[pyfunction]
fn get_anomaly() -> (bool, bool) {
    anomaly::get()
}

#[pyfunction]
fn swap_anomaly(setting: (bool, bool)) -> (bool, bool) {
    let before = anomaly::get();
    anomaly::set(setting.0, setting.1, || {
        let describe = |py: Python<'_>| py.import("rushlight._support.frames")?.call_method0("user_stack")?.extract();
        call_back(describe).unwrap_or_default()
    });
    before
}
