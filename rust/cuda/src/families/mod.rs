//! The host's half of each kernel family: it chooses a method and a grid. The device's half is in `kernels/`.

pub(crate) mod copy;
pub(crate) mod elementwise;
pub(crate) mod forbid;
pub(crate) mod indexing;
pub(crate) mod masks;
pub(crate) mod random;
pub(crate) mod reduce;
pub(crate) mod scan;
pub(crate) mod scatter;
pub(crate) mod sort;
pub(crate) mod update;

use crate::Kernel;

/// Every kernel, for the check that compiles them all.
pub static ALL: &[&[&Kernel]] = &[
    // Element-wise, reductions and indexing.
    copy::KERNELS,
    elementwise::KERNELS,
    forbid::KERNELS,
    indexing::KERNELS,
    masks::KERNELS,
    random::KERNELS,
    reduce::KERNELS,
    scan::KERNELS,
    scatter::KERNELS,
    sort::KERNELS,
    update::KERNELS,
    // Products and layers.
];

/// The files that a kernel file may include.
pub static HEADERS: &[crate::Source] = &[
    header!("common"),
    header!("divisor"),
    header!("functions"),
    header!("mask_spec"),
    header!("numbers"),
    header!("walk"),
];
