//! Traced models: a list of operations by name with its weights, which runs without Python.
//!
//! ```text
//! file ─→ graph ─→ passes (`optimize`) ─→ packed weights (`fused`) ─→ for each set of sizes, a `plan`
//! ```
//!
//! A plain trace stops at the graph, and `replay` runs it step by step. `docs/model-format.md` describes what is stored.

#[macro_use]
extern crate rushlight_base;

mod calls;
mod check;
mod context;
mod engine;
mod file;
mod fused;
mod graph;
mod json;
mod model;
mod numbers;
mod operand;
mod optimize;
mod parse;
mod plan;
mod replay;
mod text;
mod write;

pub use calls::graph_operations;
pub use check::{Verdict, Verification};
pub use context::Context;
pub use graph::Port;
pub use model::Model;
pub use optimize::{Level, pass_names};

use graph::{Graph, Step, Weight};
