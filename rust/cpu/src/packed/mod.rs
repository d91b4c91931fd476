//! Linear layers and convolutions for inference, on weights that are laid out once.

mod epilogue;

pub use epilogue::{Activation, Epilogue, Output};
