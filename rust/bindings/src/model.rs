//! Traced models, for `rushlight.jit`. The Python module owns the weights, and passes them to each call.

use crate::autograd::load_all;
use crate::entry::PyOperation;
use crate::errors::OrRaise;
use crate::gil::release;
use crate::handle::Fresh;
use crate::types::PyDevice;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rushlight::{Model, Tensor, Verdict};

type Object<'py> = Bound<'py, PyAny>;
/// The verdict, the tolerance, the error, the first difference and the report.
type Report = (&'static str, f64, f64, Option<String>, String);

fn fresh<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Vec<Fresh> {
    tensors.into_iter().map(|tensor| Fresh::new(tensor.clone())).collect()
}

/// A graph, and perhaps its self-check.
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

    /// The model in a file's contents, its weights, and the inputs of its self-check.
    #[staticmethod]
    fn from_bytes(py: Python<'_>, contents: &[u8]) -> PyResult<(PyModel, Vec<Fresh>, Option<Vec<Fresh>>)> {
        let model = release(py, || Model::from_bytes(contents)).or_raise()?;
        let weights = fresh(model.weights().map(|(_, tensor)| tensor));
        let inputs = model.self_check_inputs().map(fresh);
        Ok((PyModel(model.without_weights()), weights, inputs))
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

    fn run(&self, weights: &Object<'_>, inputs: &Object<'_>, device: &Object<'_>) -> PyResult<Vec<Fresh>> {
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
