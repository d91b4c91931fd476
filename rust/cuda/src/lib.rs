//! The CUDA back end: library loading, allocators, streams, and kernels that NVRTC compiles on first use.
//!
//! Nothing here touches the driver until a device is asked for, so a machine without one pays nothing.

#[macro_use]
extern crate rushlight_base;

#[macro_use]
mod foreign;
#[macro_use]
mod kernel;

#[cfg(target_os = "linux")]
mod alias;
mod allocator;
mod blas;
mod blas_lt;
mod cache;
pub mod compile;
mod deadlines;
mod driver;
pub mod families;
mod faults;
mod gemm;
mod gpu;
mod heap;
pub mod libraries;
pub mod nccl;
mod pinned;
mod relay;
mod run;
pub mod settings;
mod spatial;
mod stream;
mod teams;
mod transfer;
mod walk;

pub use allocator::Workspace;
pub use blas::Blas;
pub use cache::cache_folder;
pub use driver::{Properties, device_count, driver_version, is_forked, properties};
pub use gpu::{Gpu, current_device, gpu, set_current_device, started_gpus};
pub use kernel::{Grid, Kernel, Source};
pub use pinned::{Pinned, is_pinned};
pub use relay::Relay;
pub use run::launcher;
pub use settings::warn;
pub use stream::{Event, Stream, current_stream_handle};
