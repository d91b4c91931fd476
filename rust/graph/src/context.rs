//! State that lasts from one run of a model to the next.

use crate::Model;
use rushlight_tensor::{Device, Result, Tensor, no_grad};

/// A model together with buffers of its own, such as a language model's cache of keys and values.
///
/// A run updates in place the buffers that the model wrote to when it was traced. All other weights are shared with the
/// model and its other contexts.
pub struct Context {
    model: Model,
    state: Vec<Tensor>,
}

impl Context {
    pub(crate) fn new(model: Model) -> Result<Context> {
        Ok(Context { state: model.state_copy()?, model })
    }

    /// As [`Model::run`]. If a step fails, the writes of the steps before it stay, as they would in Python.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let device = self.state.iter().chain(inputs).next().map_or(Device::Cpu, Tensor::device);
        no_grad(|| self.model.run_with(inputs, Some(&self.state), device))
    }

    /// Gives the buffers the model's values again.
    pub fn reset(&mut self) -> Result<()> {
        let first = self.model.graph.weights.iter().zip(&self.model.weights).filter(|(weight, _)| weight.is_state);
        no_grad(|| self.state.iter().zip(first).try_for_each(|(own, (_, first))| own.copy_(first)))
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }
}
