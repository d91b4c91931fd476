//! The operations, by family. Each one's checks, type promotion, derivative and registry row stand together.

mod activation;
mod attention;
mod binary;
mod channels_last;
pub(crate) mod compare;
pub mod complex;
pub mod conv;
pub mod copy;
mod create;
mod ctc;
mod distance;
mod dropout;
pub mod foreach;
#[cfg(feature = "linalg")]
mod fourier;
mod gather;
mod grid;
pub mod index;
mod join;
#[cfg(feature = "linalg")]
mod linalg;
mod loss;
mod matmul;
mod norm;
pub mod optimizer;
mod polynomial;
mod pool;
mod quantized;
pub mod random;
mod rectify;
mod recurrent;
mod reduce;
mod resample;
mod reshape;
mod rows;
mod scan;
mod slice;
mod softmax;
mod sort;
pub(crate) mod sparse;
mod transfer;
mod unary;

pub(crate) static FAMILIES: &[&[crate::registry::Operation]] = &[
    activation::OPERATIONS,
    attention::OPERATIONS,
    binary::TABLE,
    binary::OPERATIONS,
    compare::OPERATIONS,
    complex::OPERATIONS,
    conv::TABLE,
    conv::OPERATIONS,
    copy::OPERATIONS,
    create::OPERATIONS,
    ctc::OPERATIONS,
    distance::OPERATIONS,
    dropout::OPERATIONS,
    #[cfg(feature = "linalg")]
    fourier::OPERATIONS,
    gather::OPERATIONS,
    grid::OPERATIONS,
    index::OPERATIONS,
    join::OPERATIONS,
    #[cfg(feature = "linalg")]
    linalg::OPERATIONS,
    loss::OPERATIONS,
    matmul::OPERATIONS,
    norm::OPERATIONS,
    polynomial::OPERATIONS,
    pool::TABLE,
    quantized::OPERATIONS,
    random::OPERATIONS,
    rectify::OPERATIONS,
    recurrent::OPERATIONS,
    reduce::OPERATIONS,
    resample::OPERATIONS,
    reshape::OPERATIONS,
    rows::OPERATIONS,
    scan::OPERATIONS,
    slice::OPERATIONS,
    softmax::OPERATIONS,
    sort::OPERATIONS,
    sparse::OPERATIONS,
    unary::TABLE,
    unary::OPERATIONS,
];
