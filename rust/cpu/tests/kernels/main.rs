//! Every kernel against naive loops, at each SIMD level and on several thread counts.

mod attention;
mod conv;
mod matmul;
mod pool;
mod recurrent;
mod support;
mod threads;
