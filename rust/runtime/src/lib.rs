//! The C library by itself, shared and static. Its functions are in a crate that the Python extension exports too.

pub use rushlight_c::*;
