//! What tensors and back ends share: element types, layouts, errors, and the primitives' descriptions.

mod backend;
mod device;
mod dtype;
mod element;
mod error;
mod float_format;
mod generator;
pub mod layout;
pub mod primitive;
mod scalar;

pub use backend::{Backend, Buffer, Buffers, MemoryStats};
pub use device::Device;
pub use dtype::{Category, DType};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use float_format::{FloatFormat, Specials};
pub use generator::GeneratorState;
pub use layout::{Dims, Layout};
pub use primitive::Primitive;
pub use scalar::Scalar;
