//! Gradients through views, and through writes to them.
//!
//! A view knows its base. A write through it becomes part of the base's history, and every view takes a new edge
//! from the base when it sees that the version has moved.

use super::mode::Mode;
use super::node::{Action, Edge, Node};
use super::{Call, is_grad_enabled};
use crate::tensor::Handle;
use crate::{DType, Result, Tensor};
use rushlight_base::Layout;
use rushlight_base::primitive::Combine;
use smallvec::smallvec;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone)]
pub(crate) struct ViewLink {
    /// Never a view itself.
    pub base: Handle,
    /// The storage's version when the view's edge was made.
    version: u64,
    /// False if the view's history does not follow from the base's: it came from `no_grad` or a custom function.
    follows_base: bool,
}

impl Call<'_> {
    /// A result that shares `parent`'s storage.
    pub fn view_of(&self, parent: &Tensor, layout: Layout) -> Result<Tensor> {
        self.view_in(parent, layout, parent.dtype())
    }

    /// As `view_of`, where one of the two dtypes may be that of the other's parts.
    #[inline(always)]
    pub fn view_in(&self, parent: &Tensor, layout: Layout, dtype: DType) -> Result<Tensor> {
        let view = Tensor::from_storage(parent.strided_storage()?.clone(), layout, dtype, parent.device());
        if self.outer.0 != Mode::Internal {
            view.link_to(parent, self.outer.0 == Mode::Recording);
        }
        Ok(view)
    }
}

impl Tensor {
    pub(super) fn link_to(&self, parent: &Tensor, follows_parent: bool) {
        let (base, follows_base) = match parent.view_link() {
            Some(link) => (link.base, link.follows_base && follows_parent),
            None => (Handle(parent.identity.clone()), follows_parent),
        };
        self.identity.state.lock().history.view = Some(ViewLink { base, version: self.version(), follows_base });
        self.identity.is_view.store(true, Relaxed);
    }

    fn view_link(&self) -> Option<ViewLink> {
        self.identity.is_view.load(Relaxed).then(|| self.identity.state.lock().history.view.clone())?
    }

    /// The base, unless it has since been given other data, and whether this view follows its history.
    fn live_base(&self) -> Option<(Tensor, bool)> {
        let link = self.view_link()?;
        let base = link.base.load();
        (base.shares_storage(self) && base.dtype().to_real() == self.dtype().to_real())
            .then_some((base, link.follows_base))
    }

    #[doc(hidden)]
    pub fn base(&self) -> Option<Tensor> {
        Some(self.live_base()?.0)
    }

    pub(super) fn forget_base(&self) {
        self.identity.is_view.store(false, Relaxed);
        let link = self.identity.state.lock().history.take_view();
        drop(link);
    }

    pub(super) fn renew_view(&self) {
        let version = self.version();
        match &mut self.identity.state.lock().history.view {
            Some(link) if link.version != version => link.version = version,
            _ => return,
        }
        let Some((base, follows_base)) = self.live_base() else { return };
        let action = if follows_base {
            let (inner, outer) = (Extent::of(self, &base), Extent::of(&base, self));
            Action::derivative(
                move |b| grads![b; outer.joined(strided_gradient(&inner.parted(b.grad()?)?, &inner.layout, &outer.layout)?)?],
            )
        } else if self.identity.requires_grad.load(Relaxed) && !base.is_leaf() {
            Action::derivative(|_| {
                bail!(
                    Runtime,
                    "a custom Function returned a view, whose base was then modified by an inplace operation"
                )
            })
        } else {
            return;
        };
        if let Some(edge) = base.edge() {
            let node = Node::new("AsStridedBackward0", smallvec![Some(edge)], &[self], smallvec![], action);
            self.set_edge(Edge { node, output: 0 });
        }
    }

    /// A result that is a view of its operation's own scratch is no view to the user.
    #[inline]
    pub(crate) fn stand_alone_unless(&self, shares_with_an_argument: impl FnOnce() -> bool) {
        if self.identity.is_view.load(Relaxed) && !shares_with_an_argument() {
            self.renew_view();
            self.forget_base();
        }
    }

    /// Refuses a write that memory or the graph cannot take. `recorded` says whether any operand needs a gradient.
    pub(crate) fn check_writable(&self, grad_enabled: bool, recorded: bool) -> Result<()> {
        ensure!(
            self.is_writable(),
            Runtime,
            "the memory of this {} tensor is read-only: write to a clone",
            self.describe()
        );
        ensure!(
            !self.layout().may_overlap_itself(),
            Runtime,
            "several elements of this tensor (shape {:?}, strides {:?}) share one memory location: write to a clone",
            self.shape(),
            self.strides()
        );
        if !grad_enabled {
            return Ok(());
        }
        let is_trained_leaf = |tensor: &Tensor| tensor.requires_grad() && tensor.is_leaf();
        let advice = "cannot be changed by an in-place operation: do it under no_grad(), or to a clone";
        ensure!(!is_trained_leaf(self), Runtime, "a leaf tensor that requires grad {advice}");
        if let Some((base, follows_base)) = self.live_base() {
            ensure!(!is_trained_leaf(&base), Runtime, "a view of a leaf tensor that requires grad {advice}");
            let traceable = follows_base && !base.layout().may_overlap_itself();
            let harmless = !recorded && !base.requires_grad();
            ensure!(traceable || harmless, Runtime, "a view made under no_grad() or by a custom Function {advice}");
        }
        Ok(())
    }

    /// Makes `edge` the source of this tensor's new contents.
    pub(super) fn rewrite_history(&self, edge: Edge) {
        let Some((base, _)) = self.live_base() else { return self.set_edge(edge) };
        let (inner, outer) = (Extent::of(self, &base), Extent::of(&base, self));
        let action = Action::derivative(move |b| {
            let [rest, written] = split_at_view(outer.parted(b.grad()?)?, &inner.layout, &outer.layout)?;
            Ok(smallvec![Some(outer.joined(rest)?), Some(inner.joined(written)?)])
        });
        let node = Node::new("CopySlices", smallvec![base.edge(), Some(edge)], &[&base], smallvec![], action);
        base.set_edge(Edge { node, output: 0 });
    }

    /// Gives this very tensor the layout of one of its views, as `unsqueeze_` does.
    pub(crate) fn become_view(&self, view: &Tensor) -> Result<()> {
        let edge = view.edge();
        ensure!(
            edge.is_none() || !self.is_leaf(),
            Runtime,
            "a leaf tensor that requires grad cannot be reshaped by an in-place operation"
        );
        let detached = edge.is_none() && !self.is_leaf();
        ensure!(!detached, Runtime, "a recorded result cannot be reshaped in place under no_grad()");
        self.set_data(view)?;
        if let Some(edge) = edge {
            self.set_edge(edge);
        }
        Ok(())
    }
}

/// Where a view or its base lies in their storage. If only one of them is complex, it is described by its parts.
struct Extent {
    layout: Layout,
    is_parted: bool,
}

impl Extent {
    fn of(tensor: &Tensor, other: &Tensor) -> Extent {
        let is_parted = tensor.dtype().is_complex() && !other.dtype().is_complex();
        let layout = if is_parted { crate::complex::layout_of_pairs(tensor.layout()) } else { tensor.layout().clone() };
        Extent { layout, is_parted }
    }

    fn parted(&self, grad: Tensor) -> Result<Tensor> {
        if self.is_parted { grad.view_as_real() } else { Ok(grad) }
    }

    fn joined(&self, grad: Tensor) -> Result<Tensor> {
        if self.is_parted { grad.pairs_to_complex() } else { Ok(grad) }
    }
}

/// A zeroed buffer that covers two layouts over one storage, and those layouts moved into it.
fn common_buffer(like: &Tensor, a: &Layout, b: &Layout) -> Result<(Tensor, Layout, Layout)> {
    let start = a.offset.min(b.offset);
    let [a, b] = [a, b].map(|layout| Layout { offset: layout.offset - start, ..layout.clone() });
    Ok((like.new_zeros(&[(a.offset + a.span()).max(b.offset + b.span())])?, a, b))
}

fn add_through(buffer: &Tensor, layout: &Layout, values: &Tensor) -> Result<()> {
    if !layout.may_overlap_itself() {
        return buffer.as_strided(layout.clone())?.copy_(values);
    }
    let places = Tensor::positions(buffer.numel(), buffer.device())?.with_layout(layout.clone())?;
    buffer.scatter_(0, &places.reshape(&[-1])?, &values.reshape(&[-1])?, Some(Combine::Sum))
}

/// Carries the gradient of the elements at `view` to those at `base`, both in one storage. Elements of `base` that
/// share an address share its gradient equally.
pub(crate) fn strided_gradient(grad: &Tensor, view: &Layout, base: &Layout) -> Result<Tensor> {
    if view.numel() == 0 || base.numel() == 0 {
        return grad.new_zeros(&base.shape);
    }
    let (mut buffer, view, base) = common_buffer(grad, view, base)?;
    add_through(&buffer, &view, grad)?;
    if base.may_overlap_itself() {
        let counts = Tensor::zeros(buffer.shape(), DType::I64, buffer.device())?;
        add_through(&counts, &base, &Tensor::full(&base.shape, 1, DType::I64, buffer.device())?)?;
        buffer = buffer.div(counts.maximum(1)?)?;
    }
    buffer.as_strided(base)
}

/// Divides a base's gradient between its old contents and what was written through a view.
fn split_at_view(grad: Tensor, view: &Layout, base: &Layout) -> Result<[Tensor; 2]> {
    if view.numel() == 0 {
        return Ok([grad.clone(), grad.new_zeros(&view.shape)?]);
    }
    let within = view.offset >= base.offset && view.offset + view.span() <= base.offset + base.span();
    let (rest, window) = if within && !is_grad_enabled() && grad.is_sole_owner() && *grad.strides() == base.strides[..]
    {
        let window = grad.with_layout(Layout { offset: view.offset - base.offset, ..view.clone() })?;
        (grad, window)
    } else {
        let (buffer, view, base) = common_buffer(&grad, view, base)?;
        let rest = buffer.as_strided(base)?;
        rest.copy_(&grad)?;
        (rest, buffer.as_strided(view)?)
    };
    let written = window.copy_to_layout(Layout::contiguous(window.shape()), window.dtype(), window.device())?;
    window.fill_(0)?;
    Ok([rest, written])
}
