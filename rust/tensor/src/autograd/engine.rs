//! The backward pass.

use super::hooks::Hooks;
use super::mode::{Mode, ModeGuard};
use super::node::{Action, Edge, Grads, Node, SavedValues, gpu_of};
use super::pending::{Outputs, Pending, fitted};
use super::{anomaly, is_grad_enabled};
use crate::gpu::{Relay, take_turn};
use crate::profile::{self, Timer};
use crate::watch::Running;
use crate::{Result, Tensor};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

/// How a backward pass runs.
#[derive(Clone, Copy, Default)]
pub struct GradOptions<'a> {
    /// Keeps the saved values for another pass.
    pub retain_graph: bool,
    /// Records the pass itself, for higher derivatives.
    pub create_graph: bool,
    /// Called between nodes, at least at every sixteenth; an error from it stops the pass.
    pub interrupt: Option<&'a (dyn Fn() -> Result<()> + Sync)>,
}

/// What a derivative can ask for.
pub(crate) struct Backward<'a> {
    pub(super) node: &'a Arc<Node>,
    pub(super) grads: Outputs,
    pub(super) saved: SavedValues,
    wanted: Option<&'a Wanted>,
}

/// How many elements of gradient pass between two calls of the interrupt, which costs as much as a tenth of a small node.
const UNWATCHED_ELEMENTS: usize = 4096;

impl Backward<'_> {
    /// Takes the gradient of the only output.
    pub fn grad(&mut self) -> Result<Tensor> {
        let grad = self.grad_or_zeros(0)?;
        if grad.is_sparse() { grad.to_dense() } else { Ok(grad) }
    }

    /// Takes the gradient of an output, dense or sparse, if it got one.
    pub fn grad_at(&mut self, output: usize) -> Option<Tensor> {
        self.grads[output].take()
    }

    pub fn grad_or_zeros(&mut self, output: usize) -> Result<Tensor> {
        let meta = &self.node.outputs[output];
        self.grad_at(output).map_or_else(|| Tensor::zeros(&meta.shape, meta.dtype, meta.device), Ok)
    }

    #[inline]
    pub fn needs(&self, input: usize) -> bool {
        let edge = self.node.inputs.get(input).and_then(Option::as_ref);
        edge.is_some_and(|edge| self.wanted.is_none_or(|wanted| wanted.includes(edge)))
    }

    /// The shape of an input whose gradient is wanted.
    pub fn input_shape(&self, input: usize) -> &[usize] {
        self.node.inputs[input].as_ref().map_or(&[], |edge| &edge.meta().shape)
    }

    /// A saved value. A complex one comes conjugated, which makes a formula for real numbers right for complex ones
    /// wherever the operation is holomorphic.
    pub fn saved(&self, slot: usize) -> Result<Tensor> {
        let mut value = self.saved_unconjugated(slot);
        if let Ok(tensor) = &value
            && tensor.dtype().is_complex()
        {
            value = tensor.conj();
        }
        value
    }

    pub fn saved_optional(&self, slot: usize) -> Result<Option<Tensor>> {
        self.saved[slot].as_ref().map(|_| self.saved(slot)).transpose()
    }

    /// A saved value as it was, for a formula that is written for complex numbers.
    #[inline]
    pub fn saved_unconjugated(&self, slot: usize) -> Result<Tensor> {
        match &self.saved[slot] {
            Some(saved) => saved.restore(self.node, is_grad_enabled()),
            None => Err(error!(Runtime, "{} did not save a value that it needs", self.node.name)),
        }
    }

    /// Differentiates a fused operation by running its composite fallback on the inputs, which fill the first slots.
    pub fn through_fallback(
        &mut self,
        fallback: impl FnOnce(&[Option<Tensor>]) -> Result<Vec<Tensor>>,
    ) -> Result<Grads> {
        // Each input gets a node of its own, so that one that feeds another is not counted twice.
        let restore = |slot| self.saved_optional(slot)?.map(|input| input.alias()).transpose();
        let inputs = (0..self.node.inputs.len()).map(restore).collect::<Result<Vec<_>>>()?;
        let results = fallback(&inputs)?.into_iter().zip(self.grads.drain(..));
        let (outputs, grads): (Vec<_>, Vec<_>) =
            results.filter(|(y, grad)| y.requires_grad() && grad.is_some()).unzip();
        let wanted: Vec<_> = (0..inputs.len()).filter(|&i| self.needs(i)).filter_map(|i| inputs[i].clone()).collect();
        let options = GradOptions { retain_graph: true, create_graph: true, interrupt: None };
        let mut found = gradients(&outputs, &grads, &wanted, &options)?.into_iter();
        Ok((0..inputs.len()).map(|input| self.needs(input).then(|| found.next()?)?).collect())
    }
}

/// The part of the graph between the roots and the tensors whose gradients were asked for.
struct Wanted {
    /// By node: each asked-for output, with its place in the answer.
    targets: HashMap<u64, Vec<(usize, usize)>>,
    /// The nodes that lead to a target.
    on_the_way: HashSet<u64>,
}

impl Wanted {
    fn find(roots: &[(Edge, Tensor)], targets: &[Edge]) -> Wanted {
        let mut wanted = Wanted { targets: HashMap::new(), on_the_way: HashSet::new() };
        for (place, edge) in targets.iter().enumerate() {
            wanted.targets.entry(edge.node.sequence).or_default().push((edge.output, place));
        }
        let oldest = wanted.targets.keys().copied().min().unwrap_or(u64::MAX);
        let mut reachable = BTreeMap::new();
        let mut stack: Vec<&Node> = roots.iter().map(|(edge, _)| &*edge.node).collect();
        while let Some(node) = stack.pop() {
            if node.sequence > oldest && reachable.insert(node.sequence, node).is_none() {
                stack.extend(node.inputs.iter().flatten().map(|edge| &*edge.node));
            }
        }
        for (sequence, node) in reachable {
            if node.inputs.iter().flatten().any(|edge| wanted.includes(edge)) {
                wanted.on_the_way.insert(sequence);
            }
        }
        wanted
    }

    fn includes(&self, edge: &Edge) -> bool {
        self.on_the_way.contains(&edge.node.sequence) || self.targets.contains_key(&edge.node.sequence)
    }
}

/// Adds the gradients of `outputs` to the `.grad` of `inputs`, or else of every leaf.
pub fn backward(
    outputs: &[Tensor],
    grads: &[Option<Tensor>],
    inputs: Option<&[Tensor]>,
    options: &GradOptions,
) -> Result<()> {
    let Some(inputs) = inputs else { return run(roots(outputs, grads)?, None, options).map(drop) };
    let found = gradients(outputs, grads, inputs, options)?;
    let _mode = enter(options);
    let mut seen = HashSet::new();
    for (input, grad) in inputs.iter().zip(found) {
        if let Some(grad) = grad.filter(|_| !input.retains_grad() && seen.insert(Arc::as_ptr(&input.identity))) {
            accumulate(input, grad)?;
        }
    }
    Ok(())
}

/// The gradients of `outputs` with respect to `inputs`; `None` for an input that they do not depend on.
pub fn gradients(
    outputs: &[Tensor],
    grads: &[Option<Tensor>],
    inputs: &[Tensor],
    options: &GradOptions,
) -> Result<Vec<Option<Tensor>>> {
    let roots = roots(outputs, grads)?;
    let edge = |(place, input): (usize, &Tensor)| {
        input.edge().ok_or_else(|| error!(Runtime, "input {place} ({}) does not require grad", input.describe()))
    };
    let targets = inputs.iter().enumerate().map(edge).collect::<Result<Vec<_>>>()?;
    let wanted = Wanted::find(&roots, &targets);
    run(roots, Some(&wanted), options)
}

fn roots(outputs: &[Tensor], grads: &[Option<Tensor>]) -> Result<Vec<(Edge, Tensor)>> {
    ensure!(outputs.len() == grads.len(), Runtime, "got {} gradients for {} outputs", grads.len(), outputs.len());
    let root = |(place, (output, grad)): (usize, (&Tensor, &Option<Tensor>))| {
        let Some(edge) = output.edge() else {
            bail!(
                Runtime,
                "output {place} does not require grad and has no grad_fn: nothing it came from requires grad"
            );
        };
        let Some(grad) = grad else {
            let shape = output.shape();
            ensure!(output.numel() == 1, Runtime, "an output of shape {shape:?} is not a scalar, so pass its gradient");
            let is_real = !output.dtype().is_complex();
            ensure!(is_real, Runtime, "only a real output has a gradient by default, not {}", output.describe());
            return Ok((edge, Tensor::full(shape, 1, output.dtype(), output.device())?));
        };
        let fits = grad.shape() == output.shape() && grad.dtype().is_complex() == output.dtype().is_complex();
        ensure!(fits, Runtime, "{grad:?} cannot be the gradient of {output:?}");
        Ok((edge, grad.clone()))
    };
    outputs.iter().zip(grads).enumerate().map(root).collect()
}

fn enter(options: &GradOptions) -> ModeGuard {
    ModeGuard::enter(if options.create_graph { Mode::Recording } else { Mode::Internal })
}

/// Derivatives pass on repeated values without copying them, but the user's code expects to view or change a gradient.
pub(super) fn for_the_user(grad: Tensor) -> Result<Tensor> {
    if grad.layout().is_broadcast() { grad.contiguous() } else { Ok(grad) }
}

fn accumulate(leaf: &Tensor, grad: Tensor) -> Result<()> {
    leaf.accumulate_grad(grad)?;
    let hooks = leaf.identity.state.lock().history.hooks.clone();
    hooks.map_or(Ok(()), |hooks| hooks.after_accumulation(leaf))
}

fn run(roots: Vec<(Edge, Tensor)>, wanted: Option<&Wanted>, options: &GradOptions) -> Result<Vec<Option<Tensor>>> {
    let _mode = enter(options);
    let mut found = vec![None; wanted.map_or(0, |wanted| wanted.targets.values().map(Vec::len).sum())];
    let (mut unwatched, mut relay) = (0, Relay::default());
    let prompt = wanted.is_none() && super::hooks::accumulation_is_watched();
    let mut pending = if prompt { Pending::with_prompt_accumulators(&roots) } else { Pending::default() };
    super::chain::count_pass();
    for (edge, grad) in roots {
        pending.deliver(&edge, grad)?;
    }
    while let Some((node, mut grads)) = pending.take_next() {
        let sequence = node.sequence;
        unwatched += UNWATCHED_ELEMENTS / 16 + grads.iter().flatten().map(Tensor::numel).max().unwrap_or(0);
        if unwatched >= UNWATCHED_ELEMENTS {
            unwatched = 0;
            options.interrupt.map_or(Ok(()), |interrupt| interrupt())?;
        }
        // Each node runs on the stream of its forward pass, and so after what that wrote.
        if let Some(gpu) = gpu_of(&node.outputs) {
            take_turn(&mut relay, gpu, node.stream, grads.iter().flatten())?;
        }
        let leaf = node.leaf();
        let hooks = match &leaf {
            _ if !super::hooks::may_exist() => None,
            Some(leaf) => leaf.0.state.lock().history.hooks.clone(),
            None => node.state.lock().hooks.clone(),
        };
        if let Some(hooks) = hooks {
            for (output, slot) in grads.iter_mut().enumerate() {
                *slot = slot.take().map(|grad| hooks.apply(output, for_the_user(grad)?)).transpose()?;
            }
        }
        if let Some(wanted) = wanted {
            for &(output, place) in wanted.targets.get(&sequence).into_iter().flatten() {
                found[place] = grads[output].clone().map(for_the_user).transpose()?;
            }
            if !wanted.on_the_way.contains(&sequence) {
                continue;
            }
        }
        let _timer = profile::is_on().then(|| Timer::start(node.name, Some(sequence), std::iter::empty()));
        let _running = crate::watch::any().then(|| Running::node(sequence));
        let watch = node.own_hooks().map(|hooks| Watch::begin(hooks, &mut grads)).transpose()?;
        let Some(leaf) = leaf.map(|leaf| leaf.load()) else {
            step(&node, grads, watch, wanted, options, &mut pending).map_err(|error| anomaly::explain(error, &node))?;
            continue;
        };
        if leaf.requires_grad() {
            grads[0].take().map_or(Ok(()), |grad| accumulate(&leaf, grad))?;
        }
        watch.map_or(Ok(()), |watch| watch.end(&node, &mut Grads::new()))?;
    }
    Ok(found)
}

/// A node's own hooks while it runs, and the gradients that it was given.
struct Watch(Box<Hooks>, Outputs);

impl Watch {
    #[cold]
    fn begin(hooks: Box<Hooks>, grads: &mut Outputs) -> Result<Box<Watch>> {
        hooks.on_node(grads, None)?;
        Ok(Box::new(Watch(hooks, grads.clone())))
    }

    #[cold]
    fn end(self, node: &Node, results: &mut Grads) -> Result<()> {
        results.resize(node.inputs.len(), None);
        for (edge, grad) in node.inputs.iter().zip(results.iter_mut()) {
            *grad = grad.take().zip(edge.as_ref()).map(|(grad, edge)| fitted(grad, edge.meta())).transpose()?;
        }
        self.0.on_node(results, Some(&self.1))
    }
}

/// Runs one node's derivative and passes on its results.
fn step(
    node: &Arc<Node>,
    grads: Outputs,
    watch: Option<Box<Watch>>,
    wanted: Option<&Wanted>,
    options: &GradOptions,
    pending: &mut Pending,
) -> Result<()> {
    let saved = match &mut node.state.lock().saved {
        Some(saved) if saved.is_empty() => Some(SavedValues::new()),
        saved if options.retain_graph => saved.clone(),
        saved => saved.take(),
    };
    let Some(saved) = saved else {
        bail!(
            Runtime,
            "cannot go backward through the graph a second time: the first pass freed what {} had saved. \
             Pass retain_graph=True to the first one, or detach() what carries over from an earlier step",
            node.name()
        );
    };
    // A pass that is itself recorded is meant to be followed by another.
    node.age.has_run.store(!options.create_graph, std::sync::atomic::Ordering::Relaxed);
    let mut backward = Backward { node, grads, saved, wanted };
    let mut results = match &node.action {
        Action::Derivative(derivative) => derivative(&mut backward)?,
        Action::Custom(custom) => backward.run_custom(&**custom)?,
        Action::Accumulate(_) => return Ok(()),
    };
    drop(backward);
    watch.map_or(Ok(()), |watch| watch.end(node, &mut results))?;
    for (input, (edge, grad)) in node.inputs.iter().zip(&mut results).enumerate() {
        if let (Some(edge), Some(grad)) = (edge, grad.take())
            && wanted.is_none_or(|wanted| wanted.includes(edge))
        {
            anomaly::check(node, input, &grad)?;
            pending.deliver(edge, grad)?;
        }
    }
    Ok(())
}
