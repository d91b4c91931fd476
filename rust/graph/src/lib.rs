//! Traced models: a list of operations by name with its weights, which runs without Python.
//!
//! `docs/model-format.md` describes what is stored.

#[macro_use]
extern crate rushlight_base;

mod check;
mod file;
mod json;
mod numbers;
mod operand;
mod parse;
mod replay;
mod text;

pub use check::{Verdict, Verification};
pub use numbers::graph_operations;

use check::SelfCheck;
use operand::Operand;
use rushlight_tensor::internal::Operation;
use rushlight_tensor::{DType, Device, Result, Tensor, no_grad};
use std::path::Path;
use std::sync::Arc;

/// A model that `rushlight.jit.trace` recorded in Python.
///
/// It runs the kernels that Python ran, so on one processor it gives the same bits. Several threads may run it at once.
#[derive(Clone)]
pub struct Model {
    graph: Arc<Graph>,
    weights: Vec<Tensor>,
    check: Option<SelfCheck>,
}

/// An input or an output of a [`Model`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// An input is named after its Python argument, and an output after its place in the result.
    pub name: String,
    /// The type of the elements.
    pub dtype: DType,
    /// The shape that it had when it was traced.
    pub shape: Vec<usize>,
    /// For each size of an input, whether the traced code made a plain number of it, so that no other is accepted.
    /// The operations may refuse others too, as a linear layer does.
    pub fixed: Vec<bool>,
}

/// Values are numbered: the inputs, then the weights, then the results of each step.
struct Graph {
    /// The JSON that it was read from.
    source: String,
    default_dtype: DType,
    inputs: Vec<Port>,
    weights: Vec<Weight>,
    steps: Vec<Step>,
    outputs: Vec<Port>,
    output_values: Vec<usize>,
}

struct Weight {
    port: Port,
    /// A step writes to it, so each run works on a copy.
    written: bool,
}

struct Step {
    operation: &'static Operation,
    /// One for each parameter.
    arguments: Vec<Operand>,
    out: Vec<usize>,
    copy_back: bool,
    autocast: Option<DType>,
    no_grad: bool,
    /// As traced. `None` stands for a number.
    results: Vec<Option<(DType, Vec<usize>)>>,
    line: String,
    /// The values that no later step needs.
    last_uses: Vec<usize>,
}

impl Model {
    /// Reads the file that `save` wrote. The error says whether a bad file is truncated, damaged or newer.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        let unreadable = |cause| error!(Runtime, "cannot read {}: {cause}", path.display());
        let file = std::fs::File::open(path).map_err(unreadable)?;
        let length = file.metadata().map_err(unreadable)?.len();
        file::read(&mut std::io::BufReader::new(file), length)
    }

    /// [`Model::load`] for a file's contents, which it copies.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Model> {
        let length = bytes.len() as u64;
        file::read(&mut bytes, length)
    }

    /// What [`Model::run`] takes.
    pub fn inputs(&self) -> &[Port] {
        &self.graph.inputs
    }

    /// What [`Model::run`] gives.
    pub fn outputs(&self) -> &[Port] {
        &self.graph.outputs
    }

    /// The parameters and buffers under their Python names, and the constants that the trace met.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.graph.weights.iter().map(|weight| &*weight.port.name).zip(&self.weights)
    }

    /// The weight with this name.
    pub fn weight(&self, name: &str) -> Option<&Tensor> {
        self.weights().find(|(own, _)| *own == name).map(|(_, tensor)| tensor)
    }

    /// Computes the outputs, without gradients, and frees each value after its last use.
    ///
    /// Sizes may differ from the traced ones. Where the trace depends on one, the error names it. A model that
    /// changed an input in place in Python does so here too.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        no_grad(|| self.graph.run(inputs, &self.weights, Device::Cpu, None))
    }

    /// Whether the file holds what [`Model::verify`] needs.
    pub fn has_self_check(&self) -> bool {
        self.check.is_some()
    }

    /// Runs the stored input, and compares the result of each operation with what it was when the model was saved.
    pub fn verify(&self) -> Result<Verification> {
        let Some(check) = &self.check else { bail!(Value, "the model was saved without a self-check") };
        check.verify(&self.graph, &self.weights)
    }
}

/// For the bindings, whose modules own the weights. A model without them must get them before it runs.
#[doc(hidden)]
impl Model {
    /// Each step's operation, and whether it is the form that copies back.
    pub fn operations(&self) -> impl Iterator<Item = (&'static Operation, bool)> {
        self.graph.steps.iter().map(|step| (step.operation, step.copy_back))
    }

    pub fn from_graph(source: String) -> Result<Model> {
        Ok(Model { graph: Arc::new(Graph::parse(source)?), weights: Vec::new(), check: None })
    }

    pub fn without_weights(self) -> Model {
        Model { weights: Vec::new(), ..self }
    }

    pub fn source(&self) -> &str {
        &self.graph.source
    }

    pub fn with_weights(&self, weights: Vec<Tensor>) -> Result<Model> {
        let wanted = &self.graph.weights;
        ensure!(weights.len() == wanted.len(), Value, "the graph has {} weights, not {}", wanted.len(), weights.len());
        for (Weight { port, .. }, given) in wanted.iter().zip(&weights) {
            let Port { name, dtype, shape, .. } = port;
            let fits = given.dtype() == *dtype && given.shape() == shape && !given.is_sparse();
            ensure!(fits, Value, "the weight '{name}' was traced as {dtype}{shape:?}, and is {}", given.describe());
        }
        Ok(Model { graph: self.graph.clone(), weights, check: self.check.clone() })
    }

    /// With a self-check made now from `inputs`, or with none.
    pub fn with_self_check(&self, inputs: Option<&[Tensor]>) -> Result<Model> {
        let check = inputs.map(|inputs| SelfCheck::record(&self.graph, &self.weights, inputs)).transpose()?;
        Ok(Model { check, ..self.clone() })
    }

    pub fn self_check_inputs(&self) -> Option<&[Tensor]> {
        self.check.as_ref().map(|check| &*check.inputs)
    }

    /// `run` on any device, which records gradients if this thread does.
    pub fn run_on(&self, inputs: &[Tensor], device: Device) -> Result<Vec<Tensor>> {
        self.graph.run(inputs, &self.weights, device, None)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        no_grad(|| file::write(self))
    }
}
