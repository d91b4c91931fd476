//! Linear layers and convolutions for inference, on weights that are laid out once.
//!
//! Images are channels-last, so a pixel is a row of a matrix, and every layer but a depthwise one is a product of such
//! rows with panels of weights (`product.rs`, `tile.rs`). Winograd's method runs on the same panels and tiles.
//!
//! The method and the order of the sums follow from the weights and the size of one image. So a result's bits depend
//! neither on the number of threads, nor on the rest of the batch.

mod bands;
mod conv;
mod depthwise;
mod epilogue;
mod images;
mod linear;
mod panels;
mod product;
mod tile;
mod winograd;

pub use bands::{Stage, run_in_bands};
pub use conv::Conv;
pub use epilogue::{Activation, Epilogue, Output};
pub use linear::Linear;
