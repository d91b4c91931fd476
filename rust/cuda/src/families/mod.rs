//! The host's half of each kernel family: it chooses a method and a grid. The device's half is in `kernels/`.

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod copy;
pub(crate) mod ctc;
pub(crate) mod distance;
pub(crate) mod elementwise;
pub(crate) mod float8;
pub(crate) mod forbid;
pub(crate) mod foreach;
pub(crate) mod grid;
pub(crate) mod indexing;
pub(crate) mod loss;
pub(crate) mod masks;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod polynomial;
pub(crate) mod pool;
pub(crate) mod quantized;
pub(crate) mod random;
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod scan;
pub(crate) mod scatter;
pub(crate) mod softmax;
pub(crate) mod sort;
pub(crate) mod sparse;
pub(crate) mod update;

use crate::{Kernel, Source};
use rushlight_base::primitive::{BinaryOp, UnaryOp};

/// Every kernel, for the check that compiles them all.
pub static ALL: &[&[&Kernel]] = &[
    // Element-wise, reductions and indexing.
    activation::KERNELS,
    copy::KERNELS,
    elementwise::KERNELS,
    float8::KERNELS,
    forbid::KERNELS,
    foreach::KERNELS,
    indexing::KERNELS,
    masks::KERNELS,
    polynomial::KERNELS,
    random::KERNELS,
    reduce::KERNELS,
    scan::KERNELS,
    scatter::KERNELS,
    sort::KERNELS,
    sparse::KERNELS,
    update::KERNELS,
    // GEMMs and layers.
    crate::gemm::KERNELS,
    crate::teams::KERNELS,
    attention::KERNELS,
    conv::KERNELS,
    ctc::KERNELS,
    distance::KERNELS,
    grid::KERNELS,
    loss::KERNELS,
    norm::KERNELS,
    pool::KERNELS,
    quantized::KERNELS,
    recurrent::KERNELS,
    softmax::KERNELS,
];

/// The files that a kernel file may include.
pub static HEADERS: &[Source] = &[
    header!("common"),
    header!("divisor"),
    header!("functions"),
    header!("mask_spec"),
    header!("numbers"),
    header!("size"),
    header!("spatial"),
    header!("teams"),
    header!("walk"),
    Source { name: "unary_rows.cuh", text: UnaryOp::ROWS },
    Source { name: "binary_rows.cuh", text: BinaryOp::ROWS },
];
