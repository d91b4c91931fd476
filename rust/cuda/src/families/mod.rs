//! The host's half of each kernel family: it chooses a method and a grid. The device's half is in `kernels/`.

use crate::Kernel;

/// Every kernel, for the check that compiles them all.
pub static ALL: &[&[&Kernel]] = &[
    // Element-wise, reductions and indexing.

    // Products and layers.
];

/// The files that a kernel file may include.
pub static HEADERS: &[crate::Source] = &[header!("common")];
