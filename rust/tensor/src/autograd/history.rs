//! A tensor's place in the graph, and its gradient.

use super::hooks::Hooks;
use super::node::{Action, Edge, Node};
use super::views::ViewLink;
use super::{GradOptions, backward, is_grad_enabled};
use crate::ops::copy::MemoryFormat;
use crate::tensor::Handle;
use crate::wrapper::Wrapper;
use crate::{Result, Tensor};
use smallvec::smallvec;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

#[derive(Default)]
pub(crate) struct History {
    /// The node that made the tensor. A leaf has none.
    pub(super) edge: Option<Edge>,
    /// The graphs that use a leaf own its accumulator.
    pub(super) accumulator: Weak<Node>,
    pub grad: Option<Gradient>,
    pub view: Option<ViewLink>,
    pub base_wrapper: Option<Wrapper>,
    /// A leaf's hooks. Those of other tensors are in their node.
    pub(super) hooks: Option<Box<Hooks>>,
    pub(super) retains_grad: bool,
}

pub(crate) struct Gradient {
    pub handle: Handle,
    pub wrapper: Option<Wrapper>,
}

impl From<Tensor> for Gradient {
    fn from(tensor: Tensor) -> Gradient {
        Gradient { handle: tensor.into(), wrapper: None }
    }
}

impl History {
    /// What tied a view to its base, for the caller to drop outside the lock.
    pub fn take_view(&mut self) -> Option<(ViewLink, Option<Wrapper>)> {
        Some((self.view.take()?, self.base_wrapper.take()))
    }

    /// Whether a graph can still reach this leaf's hooks.
    pub(super) fn is_in_a_graph(&self) -> bool {
        self.accumulator.strong_count() > 0
    }
}

impl Drop for History {
    /// A graph calls a leaf's hooks even if the leaf itself has gone.
    #[inline]
    fn drop(&mut self) {
        if let Some(hooks) = self.hooks.take()
            && let Some(accumulator) = self.accumulator.upgrade()
        {
            accumulator.state.lock().hooks = Some(hooks);
        }
    }
}

impl Tensor {
    /// Whether gradients flow to this tensor.
    #[inline]
    pub fn requires_grad(&self) -> bool {
        if self.identity.is_view.load(Relaxed) {
            self.renew_view();
        }
        self.identity.requires_grad.load(Relaxed)
    }

    /// Sets whether [`Tensor::backward`] computes this tensor's gradient. It must not be a recorded result.
    pub fn set_requires_grad(&self, requires_grad: bool) -> Result<()> {
        if !self.is_leaf() {
            ensure!(requires_grad, Runtime, "requires_grad can be turned off on a leaf tensor only: use detach()");
            return Ok(());
        }
        let dtype = self.dtype();
        ensure!(
            dtype.is_differentiable() || !requires_grad,
            Runtime,
            "only floating-point and complex tensors can require grad, not {dtype}"
        );
        if requires_grad {
            self.forget_base();
        }
        self.identity.requires_grad.store(requires_grad, Relaxed);
        Ok(())
    }

    /// The same elements, outside the graph.
    #[inline]
    pub fn detach(&self) -> Tensor {
        Tensor::from_data(self.data.clone())
    }

    /// Adds the gradient of this single number to the [`grad`](Tensor::grad) of each tensor that it depends on and
    /// that requires one, and frees what the graph had saved.
    pub fn backward(&self) -> Result<()> {
        backward(std::slice::from_ref(self), &[None], None, &GradOptions::default())
    }

    /// The gradient that backward passes have added up.
    pub fn grad(&self) -> Option<Tensor> {
        self.grad_handle().map(|grad| grad.load())
    }

    /// Replaces or clears the gradient.
    pub fn set_grad(&self, grad: Option<Tensor>) -> Result<()> {
        if let Some(grad) = &grad {
            let fits = grad.shape() == self.shape() && grad.dtype() == self.dtype() && grad.device() == self.device();
            ensure!(fits, Runtime, "{grad:?} cannot be the gradient of {self:?}");
            // A gradient that leads back to its tensor would keep both alive for ever.
            let mut next = Some(grad.clone());
            while let Some(tensor) = next {
                ensure!(!Arc::ptr_eq(&tensor.identity, &self.identity), Runtime, "a tensor cannot be its own gradient");
                next = tensor.grad();
            }
            if grad.base().is_some_and(|base| Arc::ptr_eq(&base.identity, &self.identity)) {
                grad.forget_base();
            }
        }
        self.replace_grad(grad.map(Gradient::from));
        Ok(())
    }

    #[doc(hidden)]
    pub fn grad_handle(&self) -> Option<Handle> {
        self.identity.state.lock().history.grad.as_ref().map(|grad| grad.handle.clone())
    }

    fn replace_grad(&self, grad: Option<Gradient>) -> Option<Gradient> {
        std::mem::replace(&mut self.identity.state.lock().history.grad, grad)
    }

    #[doc(hidden)]
    pub fn is_leaf(&self) -> bool {
        self.grad_fn().is_none()
    }

    #[doc(hidden)]
    pub fn grad_fn(&self) -> Option<Arc<Node>> {
        self.requires_grad().then(|| Some(self.identity.state.lock().history.edge.as_ref()?.node.clone()))?
    }

    /// Names the last node of a composite after the whole. A node from before the number `first` is another call's.
    #[doc(hidden)]
    pub fn name_node(&self, name: &'static str, first: u64) {
        if self.identity.requires_grad.load(Relaxed)
            && let Some(edge) = &mut self.identity.state.lock().history.edge
            && let Some(node) = Arc::get_mut(&mut edge.node).filter(|node| node.sequence >= first)
        {
            node.name = name;
        }
    }

    /// Which of its node's results this tensor is.
    #[doc(hidden)]
    pub fn output_number(&self) -> usize {
        self.requires_grad()
            .then(|| Some(self.identity.state.lock().history.edge.as_ref()?.output))
            .flatten()
            .unwrap_or(0)
    }

    /// Cuts this very tensor out of the graph.
    pub(crate) fn detach_in_place(&self) -> Result<()> {
        ensure!(self.base().is_none(), Runtime, "a view cannot be detached in place: use detach()");
        self.identity.requires_grad.store(false, Relaxed);
        let mut state = self.identity.state.lock();
        state.history.retains_grad = false;
        let edge = state.history.edge.take();
        drop(state);
        drop(edge);
        Ok(())
    }

    /// Where this tensor's gradient goes, if it needs one.
    #[inline]
    pub(super) fn edge(&self) -> Option<Edge> {
        if !self.requires_grad() {
            return None;
        }
        let mut state = self.identity.state.lock();
        let history = &mut state.history;
        if let Some(edge) = history.edge.clone() {
            drop(state);
            return Some(if edge.meta().fits(self) { edge } else { self.adapted(edge) });
        }
        let node = history.accumulator.upgrade().filter(|node| node.outputs[0].fits(self)).unwrap_or_else(|| {
            let action = Action::Accumulate(Arc::downgrade(&self.identity));
            let node = Node::new("AccumulateGrad", Default::default(), &[self], Default::default(), action);
            history.accumulator = Arc::downgrade(&node);
            node
        });
        Some(Edge { node, output: 0 })
    }

    /// Derivatives size their buffers by an edge, so it must describe the tensor even after its data was replaced.
    #[cold]
    fn adapted(&self, edge: Edge) -> Edge {
        let action = Action::derivative(|b| grads![b; b.grad_at(0)]);
        Edge {
            node: Node::new("ReplacedDataBackward0", smallvec![Some(edge)], &[self], smallvec![], action),
            output: 0,
        }
    }

    pub(super) fn set_edge(&self, edge: Edge) {
        let mut state = self.identity.state.lock();
        let moved = state.history.retains_grad.then(|| edge.clone());
        let old = state.history.edge.replace(edge);
        drop(state);
        self.identity.requires_grad.store(true, Relaxed);
        if let Some(new) = moved {
            self.move_retention(old.as_ref(), &new);
        }
    }

    pub(super) fn accumulate_grad(&self, grad: Tensor) -> Result<()> {
        let mismatch = grad.shape() != self.shape();
        ensure!(!mismatch, Runtime, "the gradient {grad:?} no longer fits {self:?}, whose data was replaced");
        // The argument must not stay behind as a second owner.
        let mut grad = { grad }.to(self.device(), self.dtype())?;
        let Some(total) = self.grad() else {
            // Optimizers want the gradient laid out as its parameter is, and nobody else may see it change.
            if grad.is_sparse() || self.is_sparse() {
                grad = grad.duplicate(MemoryFormat::Preserve)?;
            } else {
                let layout = MemoryFormat::Preserve.layout_for(self)?;
                let alike = layout.strides[..] == *grad.strides() || (layout.is_contiguous() && grad.is_contiguous());
                if is_grad_enabled() || !alike || !grad.is_sole_owner() || grad.requires_grad() {
                    grad = grad.copy_to_layout(layout, grad.dtype(), grad.device())?;
                }
            }
            // Another thread's backward pass may have got there first.
            return self
                .replace_grad(Some(grad.into()))
                .map_or(Ok(()), |other| self.accumulate_grad(other.handle.load()));
        };
        drop(total);
        // Taking the total out makes this thread its only writer.
        let Some(kept) = self.replace_grad(None) else { return self.accumulate_grad(grad) };
        let total = kept.handle.load();
        let in_place = !is_grad_enabled() && !total.is_sparse() && !total.layout().may_overlap_itself();
        let (latest, outcome) = if in_place && total.is_writable() {
            (kept, total.add_(&grad))
        } else {
            total.add(&grad).map_or_else(|error| (kept, Err(error)), |sum| (sum.into(), Ok(())))
        };
        let meanwhile = self.replace_grad(Some(latest));
        outcome?;
        meanwhile.map_or(Ok(()), |other| self.accumulate_grad(other.handle.load()))
    }
}
