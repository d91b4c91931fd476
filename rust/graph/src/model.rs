//! A graph with its weights: what a program loads and runs.

use crate::check::SelfCheck;
use crate::engine::Engine;
use crate::optimize::{self, Level};
use crate::replay::Bound;
use crate::{Context, Graph, Port, Verdict, Verification, Weight, file};
use rushlight_tensor::internal::{MemoryFormat, Operation};
use rushlight_tensor::{Device, Result, Tensor, no_grad};
use std::path::Path;
use std::sync::Arc;

/// A model that `rushlight.jit.trace` recorded in Python.
///
/// It runs the kernels that Python ran, so on one processor it gives the same bits, unless it is [optimised](Model::optimize).
/// Several threads may run it at once.
#[derive(Clone)]
pub struct Model {
    pub(crate) graph: Arc<Graph>,
    /// One that the engine has packed is here only as a shape, on the meta device.
    pub(crate) weights: Vec<Tensor>,
    pub(crate) check: Option<SelfCheck>,
    /// For an optimised model.
    pub(crate) engine: Option<Arc<Engine>>,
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
    ///
    /// An optimised model unpacks each weight that is asked for, and keeps that copy.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.graph.weights.iter().enumerate().map(|(place, weight)| (&*weight.port.name, self.weight_at(place)))
    }

    fn weight_at(&self, place: usize) -> &Tensor {
        self.engine.as_ref().and_then(|engine| engine.shown(place)).unwrap_or(&self.weights[place])
    }

    /// A weight's values, in a copy of the caller's own if it is packed.
    pub(crate) fn unpacked_weight(&self, place: usize) -> Result<Tensor> {
        self.engine.as_ref().and_then(|engine| engine.unpack(place)).unwrap_or_else(|| Ok(self.weights[place].clone()))
    }

    /// The weight with this name.
    pub fn weight(&self, name: &str) -> Option<&Tensor> {
        self.graph.weights.iter().position(|weight| weight.port.name == name).map(|place| self.weight_at(place))
    }

    /// Computes the outputs, without gradients, and frees each value after its last use.
    ///
    /// Sizes may differ from the traced ones. Where the trace depends on one, the error names it. A model that
    /// changed an input in place in Python does so here too.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        no_grad(|| self.run_with(inputs, None, Device::Cpu))
    }

    /// Writes to `state` in place, or without it to copies of the weights.
    pub(crate) fn run_with(&self, inputs: &[Tensor], state: Option<&[Tensor]>, device: Device) -> Result<Vec<Tensor>> {
        let bound = Bound { graph: &self.graph, weights: &self.weights, layers: &[], device };
        match (&self.engine, state) {
            (Some(engine), Some(state)) => no_grad(|| engine.run(bound, inputs, state)),
            (Some(engine), None) => no_grad(|| engine.run(bound, inputs, &self.state_copy()?)),
            (None, _) => bound.run(inputs, state, None),
        }
    }

    /// A new context, whose runs keep what the model writes to its buffers.
    pub fn context(&self) -> Result<Context> {
        Context::new(self.clone())
    }

    /// A faster model for the CPU, with fused layers on packed copies of the weights. Its results differ by rounding.
    ///
    /// If this model has a self-check, the new one is held to this one's outputs, now and by every later
    /// [`Model::verify`].
    pub fn optimize(&self) -> Result<Model> {
        self.optimized(Level::Packed, self.self_check_inputs(), &[])
    }

    /// Whether it came from [`Model::optimize`].
    pub fn is_optimized(&self) -> bool {
        self.engine.is_some()
    }

    /// The contents of its file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        no_grad(|| file::write(self))
    }

    /// Whether the file holds what [`Model::verify`] needs.
    pub fn has_self_check(&self) -> bool {
        self.check.is_some()
    }

    /// Runs the stored input, and compares the result of each operation with what it was when the model was saved.
    pub fn verify(&self) -> Result<Verification> {
        let Some(check) = &self.check else { bail!(Value, "the model was saved without a self-check") };
        check.verify(self)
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
        Ok(Model { graph: Arc::new(Graph::parse(source)?), weights: Vec::new(), check: None, engine: None })
    }

    /// The weights that a module owns: all, or of an optimised model only its state.
    fn own_places(&self) -> impl Iterator<Item = usize> {
        (0..self.graph.weights.len()).filter(|&place| self.engine.is_none() || self.graph.weights[place].is_state)
    }

    /// Gives up the weights that a module owns.
    pub fn split(mut self) -> Result<(Model, Vec<Tensor>)> {
        let own = match self.engine {
            Some(_) => self.state_copy()?,
            // A blank weight is one zero until somebody needs memory to write to.
            None => {
                let whole = |own: Tensor| if own.layout().is_broadcast() { own.contiguous() } else { Ok(own) };
                std::mem::take(&mut self.weights).into_iter().map(whole).collect::<Result<_>>()?
            }
        };
        Ok((self, own))
    }

    pub(crate) fn state_copy(&self) -> Result<Vec<Tensor>> {
        let state = self.graph.weights.iter().zip(&self.weights).filter(|(weight, _)| weight.is_state);
        state.map(|(_, tensor)| tensor.detach().duplicate(MemoryFormat::Preserve)).collect()
    }

    /// The same graph as an ordinary model, which runs its fused steps by their parts on any device.
    pub fn unpacked(&self) -> Result<Model> {
        let weights = (0..self.weights.len()).map(|place| self.unpacked_weight(place)).collect::<Result<_>>()?;
        Ok(Model {
            graph: Arc::new(self.graph.with("optimized", "false")?),
            weights,
            check: self.check.clone(),
            engine: None,
        })
    }

    /// [`Model::optimize`] up to `level`, checked on `examples`, and `without` the passes of these names.
    pub fn optimized(&self, level: Level, examples: Option<&[Tensor]>, without: &[String]) -> Result<Model> {
        if self.engine.is_some() {
            return Ok(self.clone());
        }
        let on_host = self.weights.iter().all(|weight| weight.device().is_host());
        let level = if on_host { level } else { Level::Frozen };
        let check = examples.filter(|_| on_host).map(|inputs| SelfCheck::of_outputs(self, inputs)).transpose()?;
        let (graph, weights) = no_grad(|| optimize::run(&self.graph, &self.weights, level, without))?;
        let mut model = Model { graph: Arc::new(graph), weights, check, engine: None }.loaded()?;
        // Whoever owns the old weights may go on changing them.
        let old: std::collections::HashSet<_> = self.weights.iter().map(Tensor::storage_identity).collect();
        for weight in model.weights.iter_mut().filter(|weight| old.contains(&weight.storage_identity())) {
            *weight = weight.detach().duplicate(MemoryFormat::Preserve)?;
        }
        if model.has_self_check() {
            let found = model.verify()?;
            ensure!(found.verdict != Verdict::Failed, Runtime, "the optimised model's self-check {found}");
        }
        Ok(model)
    }

    /// Packs the weights, if the graph asks for that.
    pub(crate) fn loaded(mut self) -> Result<Model> {
        if self.graph.is_optimized {
            self.engine = Some(Arc::new(Engine::new(&self.graph, &mut self.weights)?));
        }
        Ok(self)
    }

    /// A line about the plan that ran last, if there is one.
    pub fn describe_plan(&self) -> Option<String> {
        self.engine.as_ref()?.describe_plan()
    }

    pub fn source(&self) -> &str {
        &self.graph.source
    }

    fn check_own(&self, given: &[Tensor]) -> Result<()> {
        let wanted = self.own_places().count();
        ensure!(given.len() == wanted, Value, "the graph has {wanted} weights, not {}", given.len());
        for (place, given) in self.own_places().zip(given) {
            let Weight { port: Port { name, dtype, shape, .. }, .. } = &self.graph.weights[place];
            let fits = given.dtype() == *dtype && given.shape() == shape && !given.is_sparse();
            ensure!(fits, Value, "the weight '{name}' was traced as {dtype}{shape:?}, and is {}", given.describe());
        }
        Ok(())
    }

    /// Takes back what [`Model::split`] gave up.
    pub fn with_weights(&self, given: Vec<Tensor>) -> Result<Model> {
        self.check_own(&given)?;
        let mut model = self.clone();
        match self.engine {
            Some(_) => self.own_places().zip(given).for_each(|(place, tensor)| model.weights[place] = tensor),
            None => model.weights = given,
        }
        Ok(model)
    }

    /// With these notes for Python, which are JSON.
    pub fn with_notes(&self, notes: &str) -> Result<Model> {
        Ok(Model { graph: Arc::new(self.graph.with("notes", notes)?), ..self.clone() })
    }

    /// With a self-check made now from `inputs`, or with none. An optimised model keeps the one that it has, if it can.
    pub fn with_self_check(&self, inputs: Option<&[Tensor]>) -> Result<Model> {
        let check = match inputs {
            None => None,
            Some(inputs) if self.engine.is_none() => Some(SelfCheck::record(self, inputs)?),
            // Its state may have moved on, and the outputs with it.
            Some(inputs) if self.own_places().count() > 0 => Some(SelfCheck::of_outputs(&self.unpacked()?, inputs)?),
            Some(_) => self.check.clone(),
        };
        Ok(Model { check, ..self.clone() })
    }

    pub fn self_check_inputs(&self) -> Option<&[Tensor]> {
        self.check.as_ref().map(|check| &*check.inputs)
    }

    /// `run` on any device, which records gradients if this thread does.
    pub fn run_on(&self, inputs: &[Tensor], device: Device) -> Result<Vec<Tensor>> {
        self.run_with(inputs, None, device)
    }

    /// `run`, which updates the weights that are state in place.
    pub fn run_in_place(&self, inputs: &[Tensor], state: &[Tensor]) -> Result<Vec<Tensor>> {
        self.check_own(state)?;
        no_grad(|| self.run_with(inputs, Some(state), Device::Cpu))
    }
}
