//! Tensors with automatic differentiation: the core of rushlight, with no Python in it.
//!
//! ```
//! use rushlight::Tensor;
//!
//! let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0], &[3])?;
//! x.set_requires_grad(true)?;
//! x.mul(&x)?.sum_all()?.backward()?;
//! assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), rushlight::Error>(())
//! ```
//!
//! A [`Model`] is one that was traced in Python:
//!
//! ```
//! use rushlight::{Model, Tensor, Verdict};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/model-0.1.rlm");
//! let model = Model::load(path)?;
//! assert_ne!(model.verify()?.verdict, Verdict::Failed);
//!
//! let words = Tensor::from_slice(&[3i64, 1, 4, 1, 5, 9], &[2, 3])?;
//! let scores = &model.run(&[words])?[0];
//! assert_eq!(scores.shape(), [2, 4]);
//! println!("{:?}", scores.to_vec::<f32>()?);
//! # Ok::<(), rushlight::Error>(())
//! ```
//!
//! Operations behave as their PyTorch namesakes do. Memory is released when its last tensor is dropped.
//! `Device::Cuda` needs the crate's `cuda` feature.
//! The documented items are the stable API; those hidden from the documentation serve the Python bindings.

pub use rushlight_graph::{Context, Model, Port, Verdict, Verification};
pub use rushlight_tensor::*;

/// What the bindings need beyond the stable API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use rushlight_graph::{Level, graph_operations, pass_names};
    pub use rushlight_tensor::internal::*;
}
