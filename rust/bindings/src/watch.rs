//! The log of launches and nodes behind `rushlight source` and the FLOP counter.

use pyo3::prelude::*;
use rushlight::internal::{ELEMENTWISE_FILES, next_node_number};
use rushlight::watch::{Event, Watch};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("ELEMENTWISE_FILES", ELEMENTWISE_FILES)?;
    module.add_class::<PyWatch>()
}

/// Logs what this thread launches and which nodes it makes, until it is stopped.
#[pyclass(name = "Watch", module = "rushlight._C")]
struct PyWatch(Option<Watch>);

#[pymethods]
impl PyWatch {
    #[new]
    fn new() -> PyWatch {
        PyWatch(Some(Watch::start()))
    }

    /// The events since the last call.
    fn take(&self) -> Vec<PyEvent> {
        self.0.iter().flat_map(Watch::take).map(PyEvent::from).collect()
    }

    fn stop(&mut self) {
        self.0 = None;
    }

    /// The number that the next backward node will get.
    #[staticmethod]
    fn next_node() -> u64 {
        next_node_number()
    }
}

/// `rushlight::watch::Event` describes the fields. A node has no kernels.
#[pyclass(frozen, get_all, name = "WatchEvent", module = "rushlight._C")]
#[derive(Default)]
struct PyEvent {
    name: String,
    file: &'static str,
    line: u32,
    within: Option<u64>,
    function: Option<&'static str>,
    inputs: Vec<Option<Vec<usize>>>,
    outputs: Vec<Option<Vec<usize>>>,
    on_cpu: Option<&'static str>,
    on_cuda: Option<(&'static str, Vec<(&'static str, &'static str)>)>,
}

impl From<Event> for PyEvent {
    fn from(Event { name, place, within, launch }: Event) -> PyEvent {
        let common = PyEvent { name, file: place.file(), line: place.line(), within, ..Default::default() };
        let Some(launch) = launch else { return common };
        let ([inputs, outputs], on_cpu) = (launch.shapes, Some(launch.on_cpu));
        PyEvent { function: launch.function, inputs, outputs, on_cpu, on_cuda: launch.on_cuda, ..common }
    }
}
