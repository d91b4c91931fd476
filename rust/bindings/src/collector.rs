//! Showing Python's cycle collector the Python objects that tensors and graphs hold.
//!
//! An object can report what it alone keeps alive, which covers a hook that holds its own tensor. But a graph is
//! usually shared, say by an activation and the loss. So for each full collection the graph is mirrored by Python
//! objects, which report the hooks and custom functions in place of the nodes.

use crate::autograd::{PythonFunction, PythonHook};
use crate::node::PyNode;
use crate::tensor::PyTensor;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use pyo3::{PyTraverseError, PyVisit};
use rushlight::internal::{Holder, Ownership, Wrapper};
use std::any::Any;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How many hooks and custom functions there are.
static CALLBACKS: AtomicUsize = AtomicUsize::new(0);
/// During a full collection, the mirror of each tensor and node object, by its address. The object counts as its owner.
static MIRRORS: Mutex<BTreeMap<usize, Py<Mirror>>> = Mutex::new(BTreeMap::new());

/// Counts a hook or a custom function while it lives.
pub struct Counted(());

impl Counted {
    pub fn new(py: Python<'_>) -> PyResult<Counted> {
        static INSTALLED: PyOnceLock<()> = PyOnceLock::new();
        let install =
            || py.import("gc")?.getattr("callbacks")?.call_method1("append", (wrap_pyfunction!(on_collection, py)?,));
        INSTALLED.get_or_try_init(py, || install().map(drop))?;
        CALLBACKS.fetch_add(1, Relaxed);
        Ok(Counted(()))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        CALLBACKS.fetch_sub(1, Relaxed);
    }
}

/// Reports all that `list` shows.
fn report(visit: &PyVisit<'_>, list: impl FnOnce(&mut dyn FnMut(&dyn Any))) -> Result<(), PyTraverseError> {
    let mut outcome = Ok(());
    list(&mut |held| {
        // SAFETY: a wrapper is a reference to a Python object. The copy is never dropped, and the collector's thread is
        // attached.
        let borrow = |wrapper: &Wrapper| unsafe {
            ManuallyDrop::new(Bound::from_owned_ptr(Python::assume_attached(), wrapper.as_ptr().cast()).unbind())
        };
        let wrapper = held.downcast_ref().map(borrow);
        let hook = held.downcast_ref().map(|hook: &PythonHook| &hook.callable);
        let context = held.downcast_ref().map(|function: &PythonFunction| &function.context);
        if outcome.is_ok() {
            outcome = visit.call(wrapper.as_deref().or(hook).or(context));
        }
    });
    outcome
}

/// The `__traverse__` of a tensor or a node. `owned` shows what it alone keeps alive.
pub fn traverse<T>(
    this: &T,
    visit: &PyVisit<'_>,
    owned: impl FnOnce(&mut dyn FnMut(&dyn Any)),
) -> Result<(), PyTraverseError> {
    if let Some(mirrors) = MIRRORS.try_lock() {
        visit.call(mirrors.get(&std::ptr::from_ref(this).addr()))?;
    }
    report(visit, owned)
}

/// A tensor or a node that only Python objects lead to.
#[pyclass(frozen, module = "rushlight._C")]
struct Mirror(Mutex<Option<Box<Reflection>>>);

struct Reflection {
    holder: Holder,
    /// Its count when the graph was mirrored. With any other, it has a user that the mirrors do not show.
    references: usize,
    held: Vec<Py<Mirror>>,
}

#[pymethods]
impl Mirror {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Some(guard) = self.0.try_lock() else { return Ok(()) };
        let Some(own) = guard.as_ref().filter(|own| own.holder.references() == own.references) else { return Ok(()) };
        own.held.iter().try_for_each(|mirror| visit.call(mirror))?;
        report(&visit, |show| own.holder.visit(show))
    }
}

fn build_mirrors(py: Python<'_>) -> PyResult<()> {
    let (mut addresses, mut roots) = (Vec::new(), Vec::new());
    for object in py.import("gc")?.call_method0("get_objects")?.try_iter()? {
        let object = object?;
        let root = match (object.cast::<PyTensor>().map(Bound::get), object.cast::<PyNode>().map(Bound::get)) {
            (Ok(tensor), _) => {
                tensor.handle().map(|handle| (std::ptr::from_ref(tensor).addr(), Holder::Tensor(handle)))
            }
            (_, Ok(node)) => node.0.clone().map(|own| (std::ptr::from_ref(node).addr(), Holder::Node(own))),
            _ => None,
        };
        addresses.extend(root.as_ref().map(|(address, _)| *address));
        roots.extend(root.map(|(_, holder)| holder));
    }
    let Some(graph) = crate::gil::alone(py, || Ownership::under(roots)) else { return Ok(()) };
    let blank = |elsewhere: &bool| (!elsewhere).then(|| Py::new(py, Mirror(Mutex::new(None)))).transpose();
    let mirrors = graph.is_held_elsewhere.iter().map(blank).collect::<PyResult<Vec<_>>>()?;
    let mirror_at = |place: &usize| Some(mirrors[*place].as_ref()?.clone_ref(py));
    for ((holder, edges), mirror) in graph.holders.into_iter().zip(&graph.edges).zip(&mirrors) {
        if let Some(mirror) = mirror {
            let (references, held) = (holder.references(), edges.iter().filter_map(mirror_at).collect());
            *mirror.get().0.lock() = Some(Box::new(Reflection { holder, references, held }));
        }
    }
    let owned =
        addresses.into_iter().zip(&graph.roots).filter_map(|(address, place)| Some((address, mirror_at(place)?)));
    MIRRORS.lock().extend(owned);
    Ok(())
}

/// A loop, since recursion would overflow the stack on a long graph.
fn drop_mirrors() {
    let mut pending: Vec<_> = std::mem::take(&mut *MIRRORS.lock()).into_values().collect();
    while let Some(mirror) = pending.pop() {
        let reflection = mirror.get().0.lock().take();
        pending.extend(reflection.into_iter().flat_map(|own| own.held));
    }
}

#[pyfunction]
fn on_collection(phase: &str, details: &Bound<'_, PyDict>) -> PyResult<()> {
    const OLDEST_GENERATION: u8 = 2;
    if phase != "start" {
        drop_mirrors();
    } else if CALLBACKS.load(Relaxed) > 0 && details.as_any().get_item("generation")?.eq(OLDEST_GENERATION)? {
        build_mirrors(details.py())?;
    }
    Ok(())
}
