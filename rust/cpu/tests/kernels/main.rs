//! Every kernel against naive loops, at each SIMD level and on several thread counts.

mod conv;
mod matmul;
mod pool;
mod support;
