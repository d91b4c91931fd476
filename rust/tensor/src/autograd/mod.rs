//! Recording operations as a graph, and running it backwards.
//!
//! Edges point from results to inputs only, and a node never holds a tensor's identity. So there are no cycles,
//! and dropping the last result frees the graph.

/// A derivative's answer: one expression per input, evaluated only if that input's gradient is wanted.
macro_rules! grads {
    ($backward:expr; $($gradient:expr),*) => {{
        let mut gradients = $crate::autograd::Grads::new();
        $(gradients.push(if $backward.needs(gradients.len()) { Option::from($gradient) } else { None });)*
        Ok(gradients)
    }};
}

pub mod anomaly;
mod call;
mod chain;
mod custom;
mod engine;
mod history;
mod hooks;
mod mode;
mod node;
mod ownership;
mod pending;
mod saved;
mod views;

pub(crate) use call::{Call, named};
pub use chain::on_chain;
pub use custom::{Custom, CustomCall};
pub(crate) use engine::Backward;
pub use engine::{GradOptions, backward, gradients};
pub(crate) use history::History;
pub use hooks::{Hook, HookHandle};
pub(crate) use mode::without_derivative;
pub use mode::{is_grad_enabled, no_grad, set_grad_enabled};
pub(crate) use node::Grads;
pub use node::{Node, next_node_number};
pub use ownership::{Holder, Ownership};
pub use saved::{Pack, Unpack, set_pack_hook};
pub(crate) use views::strided_gradient;
