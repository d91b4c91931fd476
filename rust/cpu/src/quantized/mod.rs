//! Layers whose weights are integers of 8 or 4 bits.
//!
//! A linear layer rounds its input as it runs, by blocks. A convolution rounds it with one calibrated scale, so in an
//! optimised model it can hand bytes to the next one. All integer sums are exact, and the same at every level.

mod blocks;
mod conv;
mod depthwise;
mod dot;
mod finish;
mod images;
mod linear;
mod matrix;
#[cfg(target_arch = "aarch64")]
mod neon;
mod panels;
mod schedule;
#[cfg(test)]
mod tests;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use conv::Convolution;
pub(crate) use conv::conv;
pub use finish::{Finish, Fusion};
pub use images::{Quantizer, max_pool, quantize_images};
pub use linear::linear;
pub(crate) use matrix::dequantize;
