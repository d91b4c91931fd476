//! The user's code that runs when a gradient arrives.

use super::engine::for_the_user;
use super::node::{Action, Edge, Meta, Node};
use crate::tensor::{Handle, TensorImpl};
use crate::{Result, Tensor};
use parking_lot::Mutex;
use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

static ACCUMULATION_IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// Whether any leaf has been given a hook that runs after accumulation.
pub(super) fn accumulation_is_watched() -> bool {
    ACCUMULATION_IS_WATCHED.load(Relaxed)
}

static HOOKS_WERE_SET: AtomicBool = AtomicBool::new(false);

/// Until some tensor or node has had a hook, or has retained its gradient, backward need not look for any.
#[inline]
pub(super) fn may_exist() -> bool {
    HOOKS_WERE_SET.load(Relaxed)
}

/// A callback on a tensor's gradient, or on a node.
pub trait Hook: Any + Send + Sync {
    /// Gets the gradient and may answer another. After accumulation it gets the leaf itself.
    fn call(&self, tensor: Tensor) -> Result<Option<Tensor>>;

    /// Gets lists of a node's gradients, and may answer one to use in place of the first. Before the node that is
    /// the gradients of its results. After it, it is those of its inputs, and those of its results come second.
    fn call_on_node(&self, lists: &[&[Option<Tensor>]]) -> Result<Option<Vec<Option<Tensor>>>>;
}

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    entries: Vec<Entry>,
    /// Tensors that keep the gradient of an output.
    retainers: Vec<(usize, Weak<TensorImpl>)>,
}

/// Empty once the hook has been removed.
type HookCell = Mutex<Option<Arc<dyn Hook>>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    /// When the gradient of this output has arrived.
    Gradient(usize),
    Accumulated,
    BeforeNode,
    AfterNode,
}

#[derive(Clone)]
struct Entry {
    moment: Moment,
    cell: Arc<HookCell>,
}

/// Removes a hook, without keeping it or its tensor alive.
pub struct HookHandle(Weak<HookCell>);

impl HookHandle {
    /// Removes the hook, if it is still there.
    pub fn remove(&self) {
        drop(self.0.upgrade().and_then(|cell| cell.lock().take()));
    }
}

impl Hooks {
    fn add(&mut self, moment: Moment, hook: Arc<dyn Hook>) -> HookHandle {
        HOOKS_WERE_SET.store(true, Relaxed);
        let cell = Arc::new(Mutex::new(Some(hook)));
        let handle = HookHandle(Arc::downgrade(&cell));
        self.entries.retain(|entry| entry.cell.lock().is_some());
        self.entries.push(Entry { moment, cell });
        handle
    }

    fn on(&self, moment: Moment) -> impl Iterator<Item = Arc<dyn Hook>> {
        self.entries.iter().filter(move |entry| entry.moment == moment).filter_map(|entry| entry.cell.lock().clone())
    }

    /// Shows a cycle collector the hooks, except those that a backward pass is using.
    pub(super) fn visit(&self, visit: &mut dyn FnMut(&dyn Any)) {
        for entry in self.entries.iter().filter(|entry| Arc::strong_count(&entry.cell) == 1) {
            if let Some(Some(hook)) = entry.cell.try_lock().as_deref() {
                visit(&**hook);
            }
        }
    }

    /// Lets a node's hooks replace `grads`. After the node, `incoming` is what it was given.
    pub(super) fn on_node(&self, grads: &mut [Option<Tensor>], incoming: Option<&[Option<Tensor>]>) -> Result<()> {
        for grad in grads.iter_mut() {
            *grad = grad.take().map(for_the_user).transpose()?;
        }
        for hook in self.on(if incoming.is_some() { Moment::AfterNode } else { Moment::BeforeNode }) {
            let lists: Vec<_> = [Some(&*grads), incoming].into_iter().flatten().collect();
            let Some(new) = hook.call_on_node(&lists)? else { continue };
            ensure!(new.len() == grads.len(), Runtime, "a hook returned {} gradients for {}", new.len(), grads.len());
            for (grad, new) in grads.iter_mut().zip(new) {
                let fits = new.as_ref().is_none_or(|new| grad.as_ref().is_some_and(|old| Meta::of(old).fits(new)));
                ensure!(fits, Runtime, "a hook was given the gradient {grad:?} and returned {new:?}");
                *grad = new;
            }
        }
        Ok(())
    }

    pub(super) fn apply(&self, output: usize, mut grad: Tensor) -> Result<Tensor> {
        for hook in self.on(Moment::Gradient(output)) {
            // A hook that returns nothing may still have replaced the gradient's data.
            let new = hook.call(grad.clone())?.unwrap_or_else(|| Handle::from(grad.clone()).load());
            ensure!(Meta::of(&grad).fits(&new), Runtime, "a hook was given the gradient {grad:?} and returned {new:?}");
            grad = new;
        }
        for (_, retainer) in self.retainers.iter().filter(|(retained, _)| *retained == output) {
            if let Some(retainer) = retainer.upgrade() {
                Handle(retainer).load().accumulate_grad(grad.clone())?;
            }
        }
        Ok(grad)
    }

    pub(super) fn after_accumulation(&self, leaf: &Tensor) -> Result<()> {
        self.on(Moment::Accumulated).try_for_each(|hook| hook.call(leaf.clone()).map(drop))
    }
}

impl Tensor {
    /// Lets `access` at the list that holds this tensor's hooks: a leaf's own, or else its node's.
    fn with_hooks<T>(&self, after_accumulation: bool, access: impl FnOnce(&mut Hooks, Moment) -> T) -> Result<T> {
        let Some(Edge { node, output }) = self.edge() else {
            bail!(Runtime, "a hook cannot be registered on a tensor that does not require grad");
        };
        let moment = if after_accumulation { Moment::Accumulated } else { Moment::Gradient(output) };
        let is_leaf = matches!(node.action, Action::Accumulate(_));
        ensure!(is_leaf || !after_accumulation, Runtime, "only a leaf tensor accumulates its gradient");
        Ok(match node.leaf() {
            Some(leaf) => access(leaf.0.state.lock().history.hooks.get_or_insert_default(), moment),
            None => access(node.state.lock().hooks.get_or_insert_default(), moment),
        })
    }

    #[doc(hidden)]
    pub fn register_hook(&self, hook: Arc<dyn Hook>, after_accumulation: bool) -> Result<HookHandle> {
        ACCUMULATION_IS_WATCHED.fetch_or(after_accumulation, Relaxed);
        self.with_hooks(after_accumulation, |hooks, moment| hooks.add(moment, hook))
    }

    /// The registered hooks, each with a way to remove it.
    #[doc(hidden)]
    pub fn hooks(&self, after_accumulation: bool) -> Vec<(Arc<dyn Hook>, HookHandle)> {
        let listed = |hooks: &mut Hooks, moment| {
            let entries = hooks.entries.iter().filter(|entry| entry.moment == moment);
            entries
                .filter_map(|Entry { cell, .. }| Some((cell.lock().clone()?, HookHandle(Arc::downgrade(cell)))))
                .collect()
        };
        self.with_hooks(after_accumulation, listed).unwrap_or_default()
    }

    #[doc(hidden)]
    pub fn retain_grad(&self) -> Result<()> {
        let Some(edge) = self.edge() else { bail!(Runtime, "retain_grad needs a tensor that requires grad") };
        if !self.is_leaf() && !std::mem::replace(&mut self.identity.state.lock().history.retains_grad, true) {
            self.move_retention(None, &edge);
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn retains_grad(&self) -> bool {
        self.identity.state.lock().history.retains_grad
    }

    /// A retained gradient is that of the tensor's latest value.
    pub(super) fn move_retention(&self, old: Option<&Edge>, new: &Edge) {
        HOOKS_WERE_SET.store(true, Relaxed);
        let this = Arc::downgrade(&self.identity);
        if let Some(old) = old
            && let Some(hooks) = &mut old.node.state.lock().hooks
        {
            hooks.retainers.retain(|(_, retainer)| !retainer.ptr_eq(&this));
        }
        new.node.state.lock().hooks.get_or_insert_default().retainers.push((new.output, this));
    }
}

impl Node {
    /// Adds a hook that runs before or after this node.
    pub fn register_hook(&self, hook: Arc<dyn Hook>, before: bool) -> HookHandle {
        let moment = if before { Moment::BeforeNode } else { Moment::AfterNode };
        self.state.lock().own_hooks.get_or_insert_default().add(moment, hook)
    }

    #[inline]
    pub(super) fn own_hooks(&self) -> Option<Box<Hooks>> {
        may_exist().then(|| self.state.lock().own_hooks.clone())?
    }
}
