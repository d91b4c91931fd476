//! The allocator's figures and limit, and the facts behind the leak tools.

use crate::device::PyDevice;
use crate::errors::OrRaise;
use crate::gil;
use crate::tensor::PyTensor;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use rushlight::internal::{self, Holding, backend, ledger};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: memory_stats, reset_peak, empty_cache, set_limit);
    add_functions!(module: open_ledger, close_ledger, next_serial, survivors, holdings);
    internal::on_chain(|steps| {
        gil::call_back(|py| py.import("rushlight.memory._warnings")?.call_method1("warn_of_chain", (steps,)).map(drop))
    });
    Ok(())
}

#[pyfunction]
#[pyo3(signature = (device = None))]
fn memory_stats<'py>(py: Python<'py>, device: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyDict>> {
    let device = PyDevice::or_cpu(device)?;
    let stats = backend(device).or_raise()?.memory_stats();
    [
        ("live_bytes", stats.live_bytes),
        ("peak_bytes", stats.peak_bytes),
        ("cached_bytes", stats.cached_bytes),
        ("live_tensors", internal::live_storages(device)),
    ]
    .into_py_dict(py)
}

#[pyfunction]
#[pyo3(signature = (device = None))]
fn reset_peak(device: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    backend(PyDevice::or_cpu(device)?).map(|backend| backend.reset_peak()).or_raise()
}

#[pyfunction]
#[pyo3(signature = (device = None))]
fn empty_cache(device: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    backend(PyDevice::or_cpu(device)?).map(|backend| backend.empty_cache()).or_raise()
}

#[pyfunction]
fn set_limit(bytes: Option<usize>, device: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    backend(PyDevice::or_cpu(device)?).map(|backend| backend.set_limit(bytes)).or_raise()
}

/// The storage's number, its bytes, and a description.
type Allocation = (usize, usize, String);

fn allocation(Holding { storage, bytes, shape, dtype, device }: Holding) -> Allocation {
    (storage, bytes, format!("{dtype}{shape:?} on {device}"))
}

#[pyfunction]
fn open_ledger() {
    ledger::open(|| {
        let locate = |py: Python<'_>| py.import("rushlight._support.frames")?.call_method0("origin")?.extract();
        gil::call_back(locate).map(|(line, caller)| ledger::Origin { line, caller }).unwrap_or_default()
    });
}

#[pyfunction]
fn close_ledger() {
    ledger::close();
}

#[pyfunction]
fn next_serial() -> u64 {
    ledger::next_serial()
}

/// The recorded allocations that are alive, each with its serial number, line and caller.
#[pyfunction]
fn survivors(first: u64) -> Vec<(Allocation, u64, String, u64)> {
    let row = |(serial, holding, ledger::Origin { line, caller })| (allocation(holding), serial, line, caller);
    ledger::survivors(first).into_iter().map(row).collect()
}

/// What the open ones of `roots` keep alive: each allocation, the place of its root, and the node that saved it.
#[pyfunction]
fn holdings(roots: Vec<Bound<'_, PyTensor>>) -> Vec<(Allocation, usize, Option<String>)> {
    let open = roots.iter().enumerate().filter_map(|(place, root)| Some((place, root.get().load().ok()?)));
    let (places, tensors): (Vec<_>, Vec<_>) = open.unzip();
    internal::holdings(&tensors)
        .into_iter()
        .map(|(holding, root, node)| (allocation(holding), places[root], node))
        .collect()
}
