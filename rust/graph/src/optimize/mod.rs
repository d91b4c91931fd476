//! The optimiser: passes that rewrite a graph into one that computes the same, up to rounding, in less time.
//!
//! A pass sees dtypes and ranks, but may not rely on sizes, which stay free. Steps that touch memory that is written
//! in place are left as they are.

mod analysis;
mod draft;
mod passes;
mod store;

use crate::Graph;
use draft::Draft;
use rushlight_tensor::internal::with_default_dtype;
use rushlight_tensor::{Result, Tensor};

/// How far to go.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    /// The result has only the operations that a trace has, and suits any device.
    Frozen,
    /// The result has fused steps, and asks for packed weights.
    Packed,
}

type Pass = fn(&mut Draft) -> Result<()>;

/// In order. A pass that comes twice tidies up after those between.
const PASSES: &[(&str, Level, Pass)] = {
    use Level::*;
    use passes::*;
    &[
        ("writes", Frozen, writes::run),
        ("autocast", Frozen, autocast::run),
        ("views", Frozen, views::run),
        ("repeats", Frozen, repeats::run),
        ("constants", Frozen, constants::run),
        ("products", Frozen, products::run),
        ("activations", Frozen, activations::run),
        ("norms", Frozen, norms::run),
        ("norms", Frozen, norms::absorb),
        ("attention", Frozen, attention::run),
        ("affine", Frozen, affine::run),
        ("layers", Packed, layers::run),
        ("quantized", Packed, quantized::run),
        ("epilogues", Packed, epilogues::run),
        ("bytes", Packed, bytes::run),
        ("siblings", Packed, siblings::run),
    ]
};

/// The names that a pass can be left out by.
pub fn pass_names() -> impl Iterator<Item = &'static str> {
    PASSES.iter().map(|(name, ..)| *name)
}

/// The new graph, and its weights, some of which may share memory with the old ones.
pub fn run(graph: &Graph, weights: &[Tensor], level: Level, without: &[String]) -> Result<(Graph, Vec<Tensor>)> {
    if let Some(unknown) = without.iter().find(|name| pass_names().all(|own| own != *name)) {
        bail!(Value, "there is no pass named {unknown:?}");
    }
    ensure!(weights.len() == graph.weights.len(), Runtime, "the model has no weights");
    with_default_dtype(graph.default_dtype, || {
        let mut draft = Draft::of(graph, weights)?;
        for (_, _, pass) in
            PASSES.iter().filter(|(name, least, _)| *least <= level && !without.iter().any(|own| own == name))
        {
            draft.analyse();
            pass(&mut draft)?;
        }
        draft.finish(graph, level)
    })
}
