//! The kernels against naive loops.

mod elementwise;
mod functions;
mod indexing;
mod layers;
mod linalg;
mod random;
mod reductions;
mod update;
