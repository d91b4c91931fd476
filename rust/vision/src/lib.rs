//! Images on their way from files to batches: decoding, transforms with Pillow's bits, archives, and loader threads.
//!
//! It knows neither tensors nor Python: the caller supplies random words and the batches' memory. It serves the
//! bindings, and may change in any release.
//!
//! Errors are `io::Error`s: `InvalidData` for a damaged file, and `InvalidInput` for a transform that does not fit.

/// Defines a function that is compiled for AVX2 too, and picks at run time. Both give the same bits.
macro_rules! vectorised {
    ($(#[$meta:meta])* fn $name:ident$(<const $n:ident: usize>)?($($argument:ident: $type:ty),*) $body:block) => {
        $(#[$meta])*
        fn $name$(<const $n: usize>)?($($argument: $type),*) {
            #[inline(always)]
            fn portable$(<const $n: usize>)?($($argument: $type),*) $body

            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") {
                #[target_feature(enable = "avx2")]
                fn avx2$(<const $n: usize>)?($($argument: $type),*) {
                    portable$(::<$n>)?($($argument),*)
                }
                // SAFETY: the processor has the feature.
                return unsafe { avx2$(::<$n>)?($($argument),*) };
            }
            portable$(::<$n>)?($($argument),*)
        }
    };
}

pub mod archive;
mod colour;
pub mod decode;
mod geometry;
mod image;
mod output;
mod pipeline;
mod resize;
mod rotate;
mod workers;

pub use geometry::Border;
pub use image::{Image, MAX_PIXELS, Size};
pub use output::{Batch, Output};
pub use pipeline::{Fallback, Item, Pipeline, Step, Target};
pub use resize::{Filter, PassOrder};
pub use workers::{Job, Loaded, Workers};

use std::fmt::Display;
use std::io::{Error, ErrorKind};

/// A generator's next 32 bits.
pub type Words = dyn FnMut() -> u32 + Send;

fn damaged(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidData, message.to_string())
}

fn unfit(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// Puts a file's name before an error. An interruption is no fault of the file's.
fn named(name: impl Display, error: Error) -> Error {
    if error.kind() == ErrorKind::Interrupted { error } else { Error::new(error.kind(), format!("{name}: {error}")) }
}

/// One of `count` numbers, as `randint` draws it.
fn below(words: &mut Words, count: usize) -> usize {
    let wide = if count < 1 << 28 { words().into() } else { (u64::from(words()) << 32) | u64::from(words()) };
    (wide % count as u64) as usize
}
