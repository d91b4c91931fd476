//! Each thread's stack of modes, which see calls on their way to the operations.
//!
//! A mode's `handle(call)` may run the call, run something else, or open a composed call into its parts. Meanwhile the
//! mode is suspended, so it sees the outermost call only. The profiler is the lowest mode of every thread.

use super::bind::{Binding, Given};
use super::{Arguments, Entry, Object, PyOperation};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use rushlight::internal::Value;
use rushlight::profile::{self, Timer};
use std::cell::RefCell;
use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed};

/// How many modes there are, on all threads.
static ACTIVE: AtomicIsize = AtomicIsize::new(0);
/// How many of them are recorders.
static RECORDERS: AtomicIsize = AtomicIsize::new(0);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A `TorchFunctionMode`. These come before all others, as do the overrides of subclasses.
    Function,
    Operation,
    /// As `Operation`, and it also sees each use of a custom `autograd.Function`.
    Transform,
    /// As `Operation`, and `trace.rs` also tells it of each look at a size or a value.
    Recorder,
}

struct Mode {
    /// Higher for a mode that came later.
    serial: u64,
    kind: Kind,
    object: Py<PyAny>,
    is_suspended: bool,
}

thread_local! {
    static STACK: RefCell<Vec<Mode>> = const { RefCell::new(Vec::new()) };
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: swap_mode, function_modes, transforms);
    module.add_class::<Call>()
}

#[inline(always)]
pub fn any() -> bool {
    ACTIVE.load(Relaxed) > 0
}

#[inline(always)]
pub fn any_recorder() -> bool {
    RECORDERS.load(Relaxed) > 0
}

/// Counts a mode that is on no thread's stack, as the profiler is.
pub fn count(change: isize) {
    ACTIVE.fetch_add(change, Relaxed);
}

impl Drop for Mode {
    fn drop(&mut self) {
        count(-1);
        RECORDERS.fetch_sub((self.kind == Kind::Recorder).into(), Relaxed);
    }
}

/// For a `Switch`: pushes a mode, given with its kind, and answers its serial number; or removes the mode with a number.
#[pyfunction]
fn swap_mode(setting: &Object<'_>) -> PyResult<u64> {
    static SERIALS: AtomicU64 = AtomicU64::new(0);
    if let Ok(serial) = setting.extract() {
        drop(STACK.with_borrow_mut(|stack| Some(stack.remove(stack.iter().position(|mode| mode.serial == serial)?))));
        return Ok(serial);
    }
    let (object, kind): (Py<PyAny>, String) = setting.extract()?;
    let kind = match &*kind {
        "function" => Kind::Function,
        "operation" => Kind::Operation,
        "transform" => Kind::Transform,
        "recorder" => Kind::Recorder,
        _ => return Err(PyValueError::new_err(format!("there is no kind of mode called {kind:?}"))),
    };
    count(1);
    RECORDERS.fetch_add((kind == Kind::Recorder).into(), Relaxed);
    let serial = SERIALS.fetch_add(1, Relaxed);
    STACK.with_borrow_mut(|stack| stack.push(Mode { serial, kind, object, is_suspended: false }));
    Ok(serial)
}

/// This thread's `TorchFunctionMode`s that are not at work, the innermost last.
#[pyfunction]
fn function_modes(py: Python<'_>) -> Vec<Py<PyAny>> {
    waiting(py, Kind::Function)
}

/// This thread's function transforms that are not at work, the innermost last.
#[pyfunction]
fn transforms(py: Python<'_>) -> Vec<Py<PyAny>> {
    waiting(py, Kind::Transform)
}

#[inline]
pub fn has_transform(py: Python<'_>) -> bool {
    any() && !transforms(py).is_empty()
}

/// Tells the transforms that care of an alias that no operation made.
#[inline]
pub fn note_alias(view: &Object<'_>, original: &Object<'_>) -> PyResult<()> {
    let py = view.py();
    for transform in any().then(|| transforms(py)).into_iter().flatten() {
        if let Some(same) = transform.bind(py).getattr_opt(intern!(py, "same"))? {
            same.call1((view, original))?;
        }
    }
    Ok(())
}

fn waiting(py: Python<'_>, kind: Kind) -> Vec<Py<PyAny>> {
    let is_listed = |mode: &&Mode| mode.kind == kind && !mode.is_suspended;
    STACK.with_borrow(|stack| stack.iter().filter(is_listed).map(|mode| mode.object.clone_ref(py)).collect())
}

/// The innermost mode below the serial number `below` that is of one of `kinds` and not suspended.
pub fn next<'py>(py: Python<'py>, kinds: &[Kind], below: u64) -> Option<(u64, Object<'py>)> {
    STACK.with_borrow(|stack| {
        let mode =
            stack.iter().rfind(|mode| mode.serial < below && !mode.is_suspended && kinds.contains(&mode.kind))?;
        Some((mode.serial, mode.object.bind(py).clone()))
    })
}

/// The serial number of this thread's innermost recorder, and whether that is suspended.
pub fn innermost_recorder() -> Option<(u64, bool)> {
    STACK.with_borrow(|stack| {
        stack.iter().rfind(|mode| mode.kind == Kind::Recorder).map(|mode| (mode.serial, mode.is_suspended))
    })
}

/// Answers whether the mode was suspended.
pub fn set_suspended(serial: u64, is_suspended: bool) -> bool {
    STACK.with_borrow_mut(|stack| {
        stack
            .iter_mut()
            .find(|mode| mode.serial == serial)
            .is_some_and(|mode| std::mem::replace(&mut mode.is_suspended, is_suspended))
    })
}

/// Suspends or resumes a mode until it is dropped.
pub struct Suspension(u64, bool);

impl Suspension {
    pub fn new(serial: u64, is_suspended: bool) -> Suspension {
        Suspension(serial, set_suspended(serial, is_suspended))
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        set_suspended(self.0, self.1);
    }
}

const SEE_CALLS: &[Kind] = &[Kind::Operation, Kind::Transform, Kind::Recorder];

/// Binds the call, and passes it down this thread's modes.
pub(super) fn dispatch<'py>(entry: &'static Entry, arguments: Arguments<'_, 'py>) -> PyResult<Object<'py>> {
    let (py, mut binding, mut given) = (arguments.py, Binding::default(), Vec::new());
    let (has_modes, mut overload) = (next(py, SEE_CALLS, u64::MAX).is_some(), 0);
    if entry.body.is_none() {
        // Reading a traced size here must not fix it.
        let _unseen = innermost_recorder().map(|(serial, _)| Suspension::new(serial, true));
        match entry.bind(&arguments, &mut binding.values, &mut binding.extras, |argument| given.push(argument))? {
            Ok(found) => overload = entry.overloads.iter().position(|own| std::ptr::eq(own, found)).unwrap_or(0),
            Err(refusal) => return Ok(refusal),
        }
    }
    if !has_modes {
        return run(entry, overload, binding, arguments);
    }
    let (named, (args, kwargs)) = (PyDict::new(py), arguments.pack()?);
    // Overloads that did not fit have left their arguments before this one's.
    let parameters = entry.overloads[overload].operation.parameters;
    for (parameter, given) in parameters.iter().zip(&given[given.len().saturating_sub(parameters.len())..]) {
        let object = match *given {
            Given::One(object) => object.to_owned(),
            Given::Spread(sizes) => PyTuple::new(py, sizes)?.into_any(),
            Given::Default(Value::Scalar(number)) => crate::tensor::scalar_object(py, *number)?,
            Given::Default(Value::Text(text)) => (&**text).into_bound_py_any(py)?,
            Given::Default(Value::Ints(numbers)) => PyTuple::new(py, numbers)?.into_any(),
            Given::Default(_) => py.None().into_bound(py),
        };
        named.set_item(parameter.keyword(), object)?;
    }
    let (args, kwargs, named) = (args.unbind(), kwargs.unbind(), named.unbind());
    let progress = Mutex::new((u64::MAX, Vec::new()));
    Call::pass_on(&Bound::new(py, Call { entry, overload, binding, args, kwargs, named, progress })?, false, true)
}

/// Runs a call that all modes have seen.
fn run<'py>(
    entry: &Entry,
    overload: usize,
    mut binding: Binding,
    arguments: Arguments<'_, 'py>,
) -> PyResult<Object<'py>> {
    if entry.body.is_some() {
        return entry.run_composed(arguments);
    }
    let (overload, tensors) = (&entry.overloads[overload], binding.values.iter().flat_map(Value::tensors));
    let _timer = profile::is_on().then(|| Timer::start(overload.operation.name, None, tensors));
    entry.run_native(overload, &mut binding.values, &binding.extras, &arguments)
}

/// One call of an operation, as a mode sees it.
#[pyclass(frozen, module = "rushlight._C")]
pub struct Call {
    entry: &'static Entry,
    overload: usize,
    binding: Binding,
    /// The positional arguments, as they were given.
    #[pyo3(get)]
    args: Py<PyTuple>,
    /// The keyword arguments, as they were given.
    #[pyo3(get)]
    kwargs: Py<PyDict>,
    named: Py<PyDict>,
    /// The mode that has the call now, and those above it that have opened it.
    progress: Mutex<(u64, Vec<u64>)>,
}

impl Call {
    fn pass_on<'py>(this: &Bound<'py, Self>, is_opened: bool, is_shown: bool) -> PyResult<Object<'py>> {
        let (py, call) = (this.py(), this.get());
        let before = call.progress.lock().clone();
        let opened: Vec<_> = before.1.iter().copied().chain(is_opened.then_some(before.0)).collect();
        let Some((serial, mode)) = next(py, SEE_CALLS, before.0).filter(|_| is_shown) else {
            let _resumed: Vec<_> = opened.into_iter().map(|serial| Suspension::new(serial, false)).collect();
            let finish =
                |arguments: Arguments<'_, 'py>| run(call.entry, call.overload, call.binding.clone(), arguments);
            return Arguments::unpack(call.args.bind(py), Some(call.kwargs.bind(py)), finish);
        };
        let _suspended = Suspension::new(serial, true);
        *call.progress.lock() = (serial, opened);
        let outcome = mode.call_method1(intern!(py, "handle"), (this,));
        *call.progress.lock() = before;
        outcome
    }
}

#[pymethods]
impl Call {
    /// The operation's record.
    #[getter]
    fn operation(&self) -> PyOperation {
        PyOperation::of_entry(self.entry, self.overload)
    }

    /// What each parameter gets, defaults included. `out` is not among them.
    #[getter]
    fn arguments<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let named = self.named.bind(py);
        if let Some(body) = self.entry.body.as_ref().filter(|_| named.is_empty()) {
            let (args, signature) = (self.args.bind(py), py.import("inspect")?.call_method1("signature", (body,))?);
            let (kwargs, _) =
                Arguments::unpack(args, Some(self.kwargs.bind(py)), |given| self.entry.keywords_for_body(&given))?;
            let bound = signature.call_method("bind", args, Some(&kwargs))?;
            bound.call_method0("apply_defaults")?;
            named.call_method1("update", (bound.getattr("arguments")?,))?;
        }
        Ok(named.clone())
    }

    /// Passes the call to the modes below, and then to the operation. Answers its result.
    fn run<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        Call::pass_on(this, false, true)
    }

    /// As `run`, and this mode then sees the parts of a composed operation.
    fn open<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        Call::pass_on(this, this.get().entry.body.is_some(), true)
    }

    /// As `open`, but the modes below do not see a composed call itself. It is for arguments that mean nothing to them.
    fn expand<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        let is_composed = this.get().entry.body.is_some();
        Call::pass_on(this, is_composed, !is_composed)
    }

    /// Whether a mode above has opened it, and would miss its parts if this one called something else.
    #[getter]
    fn is_opened(&self) -> bool {
        !self.progress.lock().1.is_empty()
    }
}
