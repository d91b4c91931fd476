//! The user's code that runs when a gradient arrives.

use super::node::{Action, Edge, Meta};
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

/// A callback on a tensor's gradient.
pub trait Hook: Any + Send + Sync {
    /// Gets the gradient and may answer another. After accumulation it gets the leaf itself.
    fn call(&self, tensor: Tensor) -> Result<Option<Tensor>>;
}

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    entries: Vec<Entry>,
    /// Tensors that keep the gradient of an output.
    retainers: Vec<(usize, Weak<TensorImpl>)>,
}

/// Empty once the hook has been removed.
type HookCell = Mutex<Option<Arc<dyn Hook>>>;

#[derive(Clone)]
struct Entry {
    /// `None` runs after accumulation.
    output: Option<usize>,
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
    fn add(&mut self, entry: Entry) {
        self.entries.retain(|entry| entry.cell.lock().is_some());
        self.entries.push(entry);
    }

    fn on(&self, output: Option<usize>) -> impl Iterator<Item = Arc<dyn Hook>> {
        self.entries.iter().filter(move |entry| entry.output == output).filter_map(|entry| entry.cell.lock().clone())
    }

    pub(super) fn apply(&self, output: usize, mut grad: Tensor) -> Result<Tensor> {
        for hook in self.on(Some(output)) {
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
        self.on(None).try_for_each(|hook| hook.call(leaf.clone()).map(drop))
    }
}

impl Tensor {
    #[doc(hidden)]
    pub fn register_hook(&self, hook: Arc<dyn Hook>, after_accumulation: bool) -> Result<HookHandle> {
        let Some(Edge { node, output }) = self.edge() else {
            bail!(Runtime, "a hook cannot be registered on a tensor that does not require grad");
        };
        let entry = Entry { output: (!after_accumulation).then_some(output), cell: Arc::new(Mutex::new(Some(hook))) };
        let handle = HookHandle(Arc::downgrade(&entry.cell));
        let leaf = if let Action::Accumulate(leaf) = &node.action { leaf.upgrade() } else { None };
        ensure!(leaf.is_some() || !after_accumulation, Runtime, "only a leaf tensor accumulates its gradient");
        ACCUMULATION_IS_WATCHED.fetch_or(after_accumulation, Relaxed);
        match leaf {
            Some(leaf) => leaf.state.lock().history.hooks.get_or_insert_default().add(entry),
            None => node.state.lock().hooks.get_or_insert_default().add(entry),
        }
        Ok(handle)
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
        let this = Arc::downgrade(&self.identity);
        if let Some(old) = old
            && let Some(hooks) = &mut old.node.state.lock().hooks
        {
            hooks.retainers.retain(|(_, retainer)| !retainer.ptr_eq(&this));
        }
        new.node.state.lock().hooks.get_or_insert_default().retainers.push((new.output, this));
    }
}

impl Handle {
    /// Shows a cycle collector the hooks and the custom function that only this handle keeps alive.
    pub fn visit_owned(&self, visit: &mut dyn FnMut(&dyn Any)) {
        let Some(state) = self.0.state.try_lock().filter(|_| Arc::strong_count(&self.0) == 1) else { return };
        let mut visit_hooks = |hooks: &Option<Box<Hooks>>| {
            let entries = hooks.iter().flat_map(|hooks| &hooks.entries);
            for entry in entries.filter(|entry| Arc::strong_count(&entry.cell) == 1) {
                if let Some(Some(hook)) = entry.cell.try_lock().as_deref() {
                    visit(&**hook);
                }
            }
        };
        if !state.history.is_in_a_graph() {
            visit_hooks(&state.history.hooks);
        }
        if let Some(Edge { node, .. }) = state.history.edge.as_ref().filter(|edge| Arc::strong_count(&edge.node) == 1) {
            if let Some(state) = node.state.try_lock() {
                visit_hooks(&state.hooks);
            }
            if let Action::Custom(custom) = &node.action {
                visit(&**custom);
            }
        }
    }
}
