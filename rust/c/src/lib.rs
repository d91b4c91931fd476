//! The C library's functions. `runtime/include/rushlight.h` documents each, and what it asks of its pointers.
//!
//! A pointer that may be null is an `Option` of a reference or of a `Box`, which C passes alike.

#![allow(clippy::missing_safety_doc, reason = "the header is the documentation")]

mod context;
mod model;
mod run;
mod status;
mod tensor;

use rushlight::Device;
use status::{Status, guard};
use std::ffi::c_char;
use std::mem::MaybeUninit;

/// Where C wants an answer.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn free<T>(handle: T) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_set_num_threads(count: usize) -> Status {
    guard(|| rushlight::set_num_threads(count).map_err(|error| Status::InvalidArgument.of(error)))
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_empty_cache() {
    guard(|| {
        rushlight::internal::backend(Device::Cpu).map_err(|error| Status::InternalError.of(error))?.empty_cache();
        Ok(())
    });
}
