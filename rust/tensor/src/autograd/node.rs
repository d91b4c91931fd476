//! The graph.

use super::chain::Age;
use super::engine::Backward;
use super::hooks::Hooks;
use super::saved::Saved;
use super::{Custom, anomaly};
use crate::tensor::{Data, Handle, TensorImpl};
use crate::{DType, Device, Result, Tensor};
use parking_lot::Mutex;
use rushlight_base::Dims;
use rushlight_base::layout::{dims, same_dims};
use smallbox::{SmallBox, smallbox, space::S4};
use smallvec::SmallVec;
use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// One optional gradient for each input or output of a node. `None` means zero.
pub(crate) type Grads = SmallVec<[Option<Tensor>; 3]>;
pub(super) type Edges = SmallVec<[Option<Edge>; 3]>;
pub(super) type SavedValues = SmallVec<[Option<Saved>; 2]>;

/// Where a tensor's gradient goes: to one output of a node.
#[derive(Clone)]
pub(crate) struct Edge {
    pub(super) node: Arc<Node>,
    pub(super) output: usize,
}

/// What a gradient must look like.
#[derive(PartialEq)]
pub(super) struct Meta {
    pub shape: Dims,
    pub dtype: DType,
    pub device: Device,
}

type Formula = dyn Fn(&mut Backward) -> Result<Grads> + Send + Sync;

pub(super) enum Action {
    /// It captures plain data only. Tensors go through `Call::save`.
    /// Most formulas capture so little that they need no allocation.
    Derivative(SmallBox<Formula, S4>),
    Custom(Box<dyn Custom>),
    /// Adds to a leaf's `.grad`.
    Accumulate(Weak<TensorImpl>),
}

/// One recorded operation.
pub struct Node {
    /// Higher than that of every node it leads to, so descending order is a valid order for backward.
    pub(super) sequence: u64,
    pub(super) name: &'static str,
    pub(super) inputs: Edges,
    pub(super) outputs: SmallVec<[Meta; 1]>,
    pub(super) action: Action,
    /// The user's code that made it, under anomaly detection.
    pub(super) origin: Option<Box<str>>,
    pub(super) age: Age,
    /// If it has an output on a GPU, the stream that was current there when it was made.
    pub(super) stream: usize,
    pub(super) state: Mutex<NodeState>,
}

pub(super) struct NodeState {
    /// `None` once a backward pass has freed them.
    pub saved: Option<SavedValues>,
    /// Those of the tensors that it made.
    pub hooks: Option<Box<Hooks>>,
    /// Those that run before and after the node itself.
    pub own_hooks: Option<Box<Hooks>>,
}

impl Action {
    #[inline]
    pub(super) fn derivative(formula: impl Fn(&mut Backward) -> Result<Grads> + Send + Sync + 'static) -> Action {
        Action::Derivative(smallbox!(formula))
    }
}

impl Edge {
    pub(super) fn meta(&self) -> &Meta {
        &self.node.outputs[self.output]
    }
}

impl Meta {
    #[inline]
    pub fn of(tensor: &Tensor) -> Meta {
        Meta { shape: dims(tensor.shape()), dtype: tensor.dtype(), device: tensor.device() }
    }

    #[inline]
    pub fn fits(&self, tensor: &Tensor) -> bool {
        same_dims(&self.shape, tensor.shape()) && self.dtype == tensor.dtype() && self.device == tensor.device()
    }
}

/// The first GPU that holds one of a node's outputs.
#[inline]
pub(super) fn gpu_of(outputs: &[Meta]) -> Option<u16> {
    outputs.iter().find_map(|output| if let Device::Cuda(index) = output.device { Some(index) } else { None })
}

static NEXT: AtomicU64 = AtomicU64::new(0);

/// The number that the next node will get.
pub fn next_node_number() -> u64 {
    NEXT.load(Relaxed)
}

impl Node {
    #[inline]
    pub(super) fn new(
        name: &'static str,
        inputs: Edges,
        outputs: &[&Tensor],
        saved: SavedValues,
        action: Action,
    ) -> Arc<Node> {
        let origin = if matches!(action, Action::Accumulate(_)) { None } else { anomaly::origin() };
        let outputs: SmallVec<[Meta; 1]> = match outputs {
            [only] => SmallVec::from_buf([Meta::of(only)]),
            _ => outputs.iter().map(|output| Meta::of(output)).collect(),
        };
        let state = Mutex::new(NodeState { saved: Some(saved), hooks: None, own_hooks: None });
        Arc::new(Node {
            sequence: NEXT.fetch_add(1, Relaxed),
            name,
            age: Age::after(&inputs),
            stream: gpu_of(&outputs).map_or(0, crate::gpu::current_stream_handle),
            inputs,
            outputs,
            action,
            origin,
            state,
        })
    }

    /// The name that a result's `grad_fn` shows.
    pub fn name(&self) -> &str {
        match &self.action {
            Action::Custom(custom) if self.name.is_empty() => custom.name(),
            _ => self.name,
        }
    }

    /// For each input, the node and output that its gradient goes to.
    pub fn next(&self) -> impl Iterator<Item = Option<(Arc<Node>, usize)>> {
        self.inputs.iter().map(|edge| edge.as_ref().map(|edge| (edge.node.clone(), edge.output)))
    }

    /// Nodes are numbered in the order in which they are made.
    pub fn number(&self) -> u64 {
        self.sequence
    }

    /// The leaf whose gradient it accumulates.
    pub fn leaf(&self) -> Option<Handle> {
        if let Action::Accumulate(leaf) = &self.action { leaf.upgrade().map(Handle) } else { None }
    }

    /// The user's function, if it is one.
    pub fn custom(&self) -> Option<&dyn Custom> {
        if let Action::Custom(custom) = &self.action { Some(&**custom) } else { None }
    }

    /// Visits this node and all that it leads to, except those in `seen`.
    pub(crate) fn walk(&self, seen: &mut HashSet<u64>, visit: &mut dyn FnMut(&Node)) {
        let mut pending = vec![self];
        while let Some(node) = pending.pop() {
            if seen.insert(node.sequence) {
                visit(node);
                pending.extend(node.inputs.iter().flatten().map(|edge| &*edge.node));
            }
        }
    }

    pub(crate) fn saved_data(&self) -> Vec<Arc<Data>> {
        self.state.lock().saved.iter().flatten().flatten().filter_map(Saved::data).collect()
    }

    /// Moves out every reference to another node.
    fn unlink(&mut self, into: &mut SmallVec<[Arc<Node>; 8]>) {
        while let Some(input) = self.inputs.pop() {
            if let Some(edge) = input {
                into.push(edge.node);
            }
        }
        while let Some(saved) = self.state.get_mut().saved.as_mut().and_then(SmallVec::pop) {
            if let Some(node) = saved.and_then(Saved::into_node) {
                into.push(node);
            }
        }
    }
}

impl Drop for Node {
    /// A loop, since recursion would overflow the stack on a long chain.
    fn drop(&mut self) {
        let mut orphans = SmallVec::new();
        self.unlink(&mut orphans);
        while let Some(mut node) = orphans.pop() {
            // The second way covers the first, but moves the whole node.
            if let Some(node) = Arc::get_mut(&mut node) {
                node.unlink(&mut orphans);
            } else if let Some(mut node) = Arc::into_inner(node) {
                node.unlink(&mut orphans);
            }
        }
    }
}
