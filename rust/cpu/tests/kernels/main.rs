//! Every kernel against naive loops, at each SIMD level and on several thread counts.

mod attention;
mod conv;
mod distances;
mod elementwise;
mod foreach;
mod functions;
mod indexing;
mod layers;
mod matmul;
mod packed;
mod pool;
mod random;
mod recurrent;
mod reductions;
mod sampling;
mod series;
mod sparse;
mod support;
mod threads;
mod update;
