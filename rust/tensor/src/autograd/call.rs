//! How an operation records its derivative.

use super::engine::Backward;
use super::mode::{Mode, ModeGuard};
use super::node::{Action, Edge, Edges, Grads, Node, SavedValues};
use super::saved::{Saved, Source};
use crate::ops::copy::MemoryFormat;
use crate::{Result, Tensor, watch};
use smallvec::SmallVec;
use std::mem::take;
use std::panic::Location;

/// One differentiable operation in progress. Until it is finished, nothing else is recorded.
///
/// ```text
/// let mut call = Call::begin(&[x]);
/// let y = ...;
/// call.save_output(0);
/// call.finish("ExpBackward0", y, |b| grads![b; b.grad()?.mul(b.saved(0)?)?])
/// ```
pub(crate) struct Call<'a> {
    /// Empty unless some input needs a gradient.
    pub(super) edges: Edges,
    pub(super) saved: SavedValues,
    /// Pairs of a slot in `saved` and the output that will fill it.
    saved_outputs: SmallVec<[(usize, usize); 1]>,
    /// The tensor being changed in place.
    target: Option<&'a Tensor>,
    pub(super) outer: ModeGuard,
}

/// Runs a composite, whose result's node then has `name`.
#[inline]
pub(crate) fn named(name: &'static str, composite: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    let first = super::next_node_number();
    composite().inspect(|result| result.name_node(name, first))
}

/// Leaves `edges` empty unless some input needs a gradient.
#[inline(never)]
fn add_edges<'t>(edges: &mut Edges, inputs: impl IntoIterator<Item = Option<&'t Tensor>>) {
    for input in inputs {
        edges.push(input.and_then(Tensor::edge));
    }
    if edges.iter().all(Option::is_none) {
        edges.clear();
    }
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn begin(inputs: &[&Tensor]) -> Self {
        Call::begin_with(inputs.iter().map(|&input| Some(input)))
    }

    /// As `begin`, where some inputs may be absent.
    #[inline(always)]
    pub fn begin_with<'t>(inputs: impl IntoIterator<Item = Option<&'t Tensor>>) -> Self {
        let outer = ModeGuard::enter(Mode::Internal);
        // Filled in place: the lists are large, and moving them would copy even their unused room.
        let mut call = Call {
            edges: Edges::new(),
            saved: SavedValues::new(),
            saved_outputs: SmallVec::new(),
            target: None,
            outer,
        };
        if call.outer.0 == Mode::Recording {
            add_edges(&mut call.edges, inputs);
        }
        call
    }

    /// Begins an operation that overwrites its first input, if that is allowed. Save before writing.
    pub fn begin_in_place(inputs: &[&'a Tensor]) -> Result<Self> {
        let mut call = Call::begin(inputs);
        inputs[0].check_writable(call.outer.0 == Mode::Recording, call.is_recording())?;
        call.target = Some(inputs[0]);
        Ok(call)
    }

    #[inline]
    pub fn is_recording(&self) -> bool {
        !self.edges.is_empty()
    }

    #[inline]
    pub fn needs(&self, input: usize) -> bool {
        self.edges.get(input).is_some_and(Option::is_some)
    }

    /// Fills the next slot of `Backward::saved`.
    #[inline]
    pub fn save<'t>(&mut self, tensor: impl Into<Option<&'t Tensor>>) -> Result<()> {
        if self.is_recording() {
            let saved = tensor.into().map(|tensor| self.keep(tensor)).transpose()?;
            self.saved.push(saved);
        }
        Ok(())
    }

    /// Fills the next slot, with nothing unless the gradient of `input` is wanted.
    #[inline]
    pub fn save_for(&mut self, input: usize, tensor: &Tensor) -> Result<()> {
        self.save(self.needs(input).then_some(tensor))
    }

    /// Fills the next slot with one of the results.
    #[inline]
    pub fn save_output(&mut self, output: usize) {
        if self.is_recording() {
            self.saved_outputs.push((self.saved.len(), output));
            self.saved.push(None);
        }
    }

    fn keep(&self, tensor: &Tensor) -> Result<Saved> {
        let source = tensor.edge().map_or(Source::Constant, Source::Input);
        if self.target.is_some_and(|target| target.shares_storage(tensor)) {
            return Saved::new(&tensor.duplicate(MemoryFormat::Preserve)?, source);
        }
        Saved::new(tensor, source)
    }

    /// `output` is a new tensor, or the one changed in place.
    #[inline(always)]
    #[track_caller]
    pub fn finish<F>(mut self, name: &'static str, output: Tensor, derivative: F) -> Result<Tensor>
    where
        F: Fn(&mut Backward) -> Result<Grads> + Send + Sync + 'static,
    {
        self.conclude(name, &[&output], derivative)?;
        Ok(output)
    }

    #[inline(always)]
    #[track_caller]
    pub fn finish_many<F>(mut self, name: &'static str, outputs: &[&Tensor], derivative: F) -> Result<()>
    where
        F: Fn(&mut Backward) -> Result<Grads> + Send + Sync + 'static,
    {
        self.conclude(name, outputs, derivative)
    }

    /// It borrows the call, since passing one on would copy its large lists.
    #[inline]
    #[track_caller]
    fn conclude<F>(&mut self, name: &'static str, outputs: &[&Tensor], derivative: F) -> Result<()>
    where
        F: Fn(&mut Backward) -> Result<Grads> + Send + Sync + 'static,
    {
        if let Some(target) = self.target {
            target.data.storage().bump_version();
        }
        if self.is_recording() { self.record(name, outputs, Action::derivative(derivative)) } else { Ok(()) }
    }

    #[track_caller]
    fn record(&mut self, name: &'static str, outputs: &[&Tensor], action: Action) -> Result<()> {
        if !outputs.iter().any(|output| output.dtype().is_differentiable()) {
            return Ok(());
        }
        for &(slot, output) in &self.saved_outputs {
            self.saved[slot] = Some(Saved::new(outputs[output], Source::Output(output))?);
        }
        if watch::any() {
            watch::made_node(name, Location::caller());
        }
        let node = Node::new(name, take(&mut self.edges), outputs, take(&mut self.saved), action);
        for (output, tensor) in outputs.iter().enumerate() {
            let edge = Edge { node: node.clone(), output };
            if self.target.is_some() { tensor.rewrite_history(edge) } else { tensor.set_edge(edge) }
        }
        super::chain::check(&node)
    }
}
