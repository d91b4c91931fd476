//! Each primitive on a GPU, or on the simulator, beside the CPU back end. Without a device the tests say so and pass.
//!
//! `RUSHLIGHT_TEST_EVERY_DTYPE=1` widens them from a few dtypes an operation to all, which compiles every kernel.

#[macro_use]
mod support;

// Element-wise, reductions and indexing.
mod elementwise;
mod foreach;
mod indexing;
mod quantized;
mod random;
mod reductions;
mod sampling;
mod sparse;
mod update;

// GEMMs and layers.
mod attention;
mod convolution;
mod matmul;
mod norms;
mod pooling;
mod recurrent;
mod softmax;
