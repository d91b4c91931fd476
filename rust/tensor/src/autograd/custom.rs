//! Operations whose derivative the user supplies.

use super::engine::{Backward, for_the_user};
use super::mode::{Mode, mode};
use super::node::{Action, Edge, Edges, Grads, Node, SavedValues};
use super::saved::{Saved, Source};
use crate::{Result, Tensor};
use std::any::Any;
use std::sync::Arc;

/// The backward half of a custom function.
pub trait Custom: Any + Send + Sync {
    /// The name that a result's `grad_fn` shows.
    fn name(&self) -> &str;

    /// Whether an output that got no gradient is given zeros.
    fn wants_zeros(&self) -> bool;

    /// Turns the gradients of the tensor outputs into one for each input.
    fn backward(
        &self,
        node: &Arc<Node>,
        grads: Vec<Option<Tensor>>,
        saved: Vec<Option<Tensor>>,
    ) -> Result<Vec<Option<Tensor>>>;
}

/// A custom function whose forward half has run without recording.
pub struct CustomCall {
    /// `None` for an argument that is no tensor.
    pub inputs: Vec<Option<Tensor>>,
    /// The tensors that it returned.
    pub outputs: Vec<Tensor>,
    /// Inputs that it changed in place, and returned.
    pub dirty: Vec<Tensor>,
    /// Outputs that take no gradient.
    pub constant: Vec<Tensor>,
    /// What its backward half needs.
    pub saved: Vec<Option<Tensor>>,
}

fn position(tensors: &[Tensor], wanted: &Tensor) -> Option<usize> {
    tensors.iter().position(|tensor| Arc::ptr_eq(&tensor.identity, &wanted.identity))
}

impl CustomCall {
    /// Puts the call into the graph, and answers the outputs to hand to the user.
    pub fn record(self, custom: Box<dyn Custom>) -> Result<Vec<Tensor>> {
        let CustomCall { inputs, outputs, dirty, constant, saved } = self;
        let edges: Edges = inputs.iter().map(|input| input.as_ref()?.edge()).collect();
        let recording = mode() == Mode::Recording && edges.iter().any(Option::is_some);
        let inputs: Vec<Tensor> = inputs.into_iter().flatten().collect();
        for tensor in &dirty {
            let passed_through = position(&inputs, tensor).and(position(&outputs, tensor)).is_some();
            ensure!(passed_through, Runtime, "{} must return each input that it marks dirty", custom.name());
            tensor.check_writable(recording, recording)?;
            tensor.data.storage().bump_version();
        }
        let is_dirty = |tensor: &Tensor| position(&dirty, tensor).is_some();
        if !recording {
            return outputs
                .iter()
                .map(|tensor| {
                    if position(&inputs, tensor).is_some() && !is_dirty(tensor) {
                        tensor.alias()
                    } else {
                        Ok(tensor.clone())
                    }
                })
                .collect();
        }

        let is_differentiable =
            |tensor: &Tensor| tensor.dtype().is_differentiable() && position(&constant, tensor).is_none();
        let keep = |tensor: &Tensor| {
            let is_input = position(&inputs, tensor).is_some() && !is_dirty(tensor);
            let source = match position(&outputs, tensor).filter(|_| !is_input && is_differentiable(tensor)) {
                Some(output) => Source::Output(output),
                None => tensor.edge().map_or(Source::Constant, Source::Input),
            };
            Saved::new(tensor, source)
        };
        let saved =
            saved.iter().map(|tensor| tensor.as_ref().map(keep).transpose()).collect::<Result<SavedValues>>()?;
        let node = Node::new("", edges, &outputs.iter().collect::<Vec<_>>(), saved, Action::Custom(custom));

        let connect = |(output, tensor): (usize, &Tensor)| {
            let edge = Edge { node: node.clone(), output };
            if is_dirty(tensor) {
                if is_differentiable(tensor) {
                    tensor.rewrite_history(edge);
                }
                return tensor.clone();
            }
            // A new identity, so that the function's context cannot close a cycle by holding its own output.
            let result = tensor.detach();
            let is_other_alias =
                |other: &&Tensor| other.shares_storage(tensor) && !Arc::ptr_eq(&other.identity, &tensor.identity);
            if let Some(input) =
                inputs.iter().find(|input| input.shares_storage(tensor)).or_else(|| outputs.iter().find(is_other_alias))
            {
                result.link_to(input, false);
            }
            if is_differentiable(tensor) {
                result.set_edge(edge);
            }
            result
        };
        Ok(outputs.iter().enumerate().map(connect).collect())
    }
}

impl Node {
    /// The elements of `value` as this node's result number `output`, if it has so many.
    pub fn result(self: &Arc<Node>, output: usize, value: &Tensor) -> Tensor {
        let result = value.detach();
        if output < self.outputs.len() && result.dtype().is_differentiable() {
            result.set_edge(Edge { node: self.clone(), output });
        }
        result
    }
}

impl Backward<'_> {
    pub(super) fn run_custom(&mut self, custom: &dyn Custom) -> Result<Grads> {
        let mut grads = Vec::new();
        for output in 0..self.grads.len() {
            let grad = if custom.wants_zeros() { Some(self.grad_or_zeros(output)?) } else { self.grad_at(output) };
            grads.push(grad.map(for_the_user).transpose()?);
        }
        let saved =
            self.saved.iter().map(|saved| saved.as_ref().map(|saved| saved.restore(self.node, true)).transpose());
        let results = custom.backward(self.node, grads, saved.collect::<Result<_>>()?)?;
        let (got, inputs) = (results.len(), self.node.inputs.len());
        let complete = got >= inputs && results[inputs..].iter().all(Option::is_none);
        ensure!(complete, Runtime, "{} returned {got} gradients for {inputs} inputs", custom.name());
        Ok(results.into())
    }
}
