//! Tensors, autograd, and the operations with their registry. The crate `rushlight` exports all that is here.

#![warn(missing_docs)]

#[macro_use]
extern crate rushlight_base;

#[macro_use]
mod dispatch;
#[macro_use]
mod registry;
#[macro_use]
mod autograd;
#[doc(hidden)]
pub mod capture;
mod complex;
mod gpu;
mod host;
mod memory;
mod meta;
mod ops;
#[doc(hidden)]
pub mod profile;
mod promotion;
mod shared;
mod storage;
mod storage_dtypes;
mod tensor;
#[cfg(feature = "linalg")]
mod through_host;
mod untyped;
#[doc(hidden)]
pub mod watch;
mod wrapper;

pub use autograd::{is_grad_enabled, no_grad};
pub use ops::conv::ConvOptions;
pub use ops::random::manual_seed;
pub use promotion::Operand;
pub use rushlight_base::primitive::Reduction;
pub use rushlight_base::{DType, Device, Element, Error, ErrorKind, Result, Scalar};
pub use tensor::Tensor;

/// Sets how many threads, the caller's included, one CPU operation may use.
pub fn set_num_threads(count: usize) -> Result<()> {
    const MOST: usize = 1024;
    ensure!((1..=MOST).contains(&count), Runtime, "the number of threads must be from 1 to {MOST}, not {count}");
    rushlight_cpu::set_num_threads(count);
    Ok(())
}

/// How many threads one CPU operation may use.
pub fn num_threads() -> usize {
    rushlight_cpu::num_threads()
}

/// What the bindings need beyond the stable API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::autograd::next_node_number;
    pub use crate::autograd::{
        Custom, CustomCall, GradOptions, Holder, Hook, HookHandle, Node, Ownership, Pack, Unpack, anomaly, backward,
        gradients, on_chain, set_grad_enabled, set_pack_hook,
    };
    pub use crate::dispatch::backend;
    pub use crate::host::ForeignArray;
    pub use crate::memory::{Holding, ensure_room, holdings, ledger, live_storages};
    pub use crate::ops::complex::on_dropped_imaginary_part;
    pub use crate::ops::copy::MemoryFormat;
    pub use crate::ops::foreach::{Lists, foreach, foreach_norm};
    pub use crate::ops::index::Index;
    pub use crate::ops::optimizer::{ParameterStep, optimizer_step};
    pub use crate::ops::random::Generator;
    pub use crate::promotion::{checked_scalar, default_dtype, set_default_dtype, with_default_dtype};
    pub use crate::registry::{
        Effects, Extras, FromValue, Kind, Operation, Parameter, Value, autocast, flags, mismatch, operations,
    };
    pub use crate::shared::SharedBlock;
    pub use crate::storage::Loan;
    pub use crate::tensor::Handle;
    pub use crate::wrapper::Wrapper;
    pub use rushlight_base::layout::MAX_DIMS;
    pub use rushlight_base::primitive::{Rule, Update};
    pub use rushlight_base::{Dims, bail, ensure, error};
    pub use rushlight_cpu::{peak::multiply_adds, simd_level};

    /// The files with the element-wise functions' rows: for the CPU, and for CUDA.
    pub const ELEMENTWISE_FILES: [&str; 2] =
        [rushlight_cpu::ELEMENTWISE_FILE, rushlight_base::primitive::UnaryOp::FILE];
}
