//! Traced models, for `rushlight.jit`. The Python module owns the weights, and passes them to each call.

use crate::autograd::load_all;
use crate::device::PyDevice;
use crate::entry::PyOperation;
use crate::errors::OrRaise;
use crate::gil::release;
use crate::handle::Fresh;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rushlight::internal::{Level, pass_names};
use rushlight::{Context, Model, Tensor, Verdict};
use std::path::PathBuf;

type Object<'py> = Bound<'py, PyAny>;
/// The verdict, the tolerance, the error, the first difference and the report.
type Report = (&'static str, f64, f64, Option<String>, String);

fn fresh<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Vec<Fresh> {
    tensors.into_iter().map(|tensor| Fresh::new(tensor.clone())).collect()
}

/// A model, the weights that its module is to own, and the inputs of its self-check.
type Parts = (PyModel, Vec<Fresh>, Option<Vec<Fresh>>);

fn parts(model: rushlight::Result<Model>) -> PyResult<Parts> {
    let (model, weights) = model.and_then(Model::split).or_raise()?;
    let inputs = model.self_check_inputs().map(fresh);
    Ok((PyModel(model), fresh(&weights), inputs))
}

/// A graph, perhaps its self-check, and if it is optimised, its weights.
#[pyclass(frozen, name = "Model", module = "rushlight._C")]
pub struct PyModel(Model);

impl PyModel {
    fn with(&self, weights: &Object<'_>) -> PyResult<Model> {
        self.0.with_weights(load_all(weights)?).or_raise()
    }
}

#[pymethods]
impl PyModel {
    #[new]
    fn new(source: String) -> PyResult<PyModel> {
        Model::from_graph(source).map(PyModel).or_raise()
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, contents: &[u8]) -> PyResult<Parts> {
        parts(release(py, || Model::from_bytes(contents)))
    }

    /// `from_bytes`, without holding the file's contents beside the weights.
    #[staticmethod]
    fn from_file(py: Python<'_>, path: PathBuf) -> PyResult<Parts> {
        parts(release(py, || Model::load(path)))
    }

    /// The model after the optimiser's passes, but for those named in `without`. It is checked on `examples`.
    fn optimized(
        &self,
        weights: &Object<'_>,
        packed: bool,
        examples: Option<&Object<'_>>,
        without: Vec<String>,
    ) -> PyResult<Parts> {
        let (model, examples) = (self.with(weights)?, examples.map(load_all).transpose()?);
        let level = if packed { Level::Packed } else { Level::Frozen };
        parts(release(weights.py(), || model.optimized(level, examples.as_deref(), &without)))
    }

    /// An optimised model as an ordinary one.
    fn unpacked(&self, weights: &Object<'_>) -> PyResult<Parts> {
        let model = self.with(weights)?;
        parts(release(weights.py(), || model.unpacked()))
    }

    fn with_notes(&self, notes: &str) -> PyResult<PyModel> {
        self.0.with_notes(notes).map(PyModel).or_raise()
    }

    fn context(&self, weights: &Object<'_>) -> PyResult<PyContext> {
        let model = self.with(weights)?;
        release(weights.py(), || model.context()).map(|context| PyContext(Mutex::new(context))).or_raise()
    }

    #[getter]
    fn is_optimized(&self) -> bool {
        self.0.is_optimized()
    }

    #[getter]
    fn plan(&self) -> Option<String> {
        self.0.describe_plan()
    }

    #[staticmethod]
    fn pass_names() -> Vec<&'static str> {
        pass_names().collect()
    }

    /// A file's contents, with a self-check made now if there are `inputs`.
    fn to_bytes<'py>(&self, weights: &Object<'py>, inputs: Option<&Object<'py>>) -> PyResult<Bound<'py, PyBytes>> {
        let (py, model, inputs) = (weights.py(), self.with(weights)?, inputs.map(load_all).transpose()?);
        let contents = release(py, || model.with_self_check(inputs.as_deref())?.to_bytes()).or_raise()?;
        Ok(PyBytes::new(py, &contents))
    }

    #[getter]
    fn source(&self) -> &str {
        self.0.source()
    }

    /// The record of each step's operation.
    fn operations(&self) -> Vec<PyOperation> {
        self.0.operations().map(|(operation, copy_back)| PyOperation::of_step(operation, copy_back)).collect()
    }

    #[getter]
    fn has_self_check(&self) -> bool {
        self.0.has_self_check()
    }

    /// An optimised model is given only its state, which it updates.
    fn run(&self, weights: &Object<'_>, inputs: &Object<'_>, device: &Object<'_>) -> PyResult<Vec<Fresh>> {
        if self.0.is_optimized() {
            let (state, inputs) = (load_all(weights)?, load_all(inputs)?);
            return Ok(fresh(&release(weights.py(), || self.0.run_in_place(&inputs, &state)).or_raise()?));
        }
        let (py, model, inputs) = (weights.py(), self.with(weights)?, load_all(inputs)?);
        let device = PyDevice::or_cpu(Some(device))?;
        Ok(fresh(&release(py, || model.run_on(&inputs, device)).or_raise()?))
    }

    fn verify(&self, weights: &Object<'_>) -> PyResult<Report> {
        let model = self.with(weights)?;
        let found = release(weights.py(), || model.verify()).or_raise()?;
        let verdict = match found.verdict {
            Verdict::Identical => "identical",
            Verdict::WithinTolerance => "within tolerance",
            _ => "failed",
        };
        Ok((verdict, found.tolerance, found.error, found.first_difference.clone(), found.to_string()))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

/// Calls from several threads take turns.
#[pyclass(frozen, name = "Context", module = "rushlight._C")]
pub struct PyContext(Mutex<Context>);

#[pymethods]
impl PyContext {
    fn run(&self, inputs: &Object<'_>) -> PyResult<Vec<Fresh>> {
        let (py, inputs) = (inputs.py(), load_all(inputs)?);
        Ok(fresh(&release(py, || self.0.lock().run(&inputs)).or_raise()?))
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        release(py, || self.0.lock().reset()).or_raise()
    }
}
