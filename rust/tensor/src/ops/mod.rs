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

/// The rows, each table with the name of its family. One batching rule of `vmap` can serve a whole family, so a row
/// belongs in a table whose other rows treat dimensions as it does.
pub(crate) static FAMILIES: &[(&str, &[crate::registry::Operation])] = &[
    ("elementwise", activation::OPERATIONS),
    ("attention", attention::OPERATIONS),
    ("elementwise", binary::TABLE),
    ("elementwise", binary::OPERATIONS),
    ("elementwise", compare::OPERATIONS),
    ("complex", complex::OPERATIONS),
    ("conv", conv::TABLE),
    ("conv", conv::OPERATIONS),
    ("copy", copy::OPERATIONS),
    ("create", create::OPERATIONS),
    ("ctc", ctc::OPERATIONS),
    ("distance", distance::OPERATIONS),
    ("dropout", dropout::OPERATIONS),
    #[cfg(feature = "linalg")]
    ("fourier", fourier::OPERATIONS),
    ("gather", gather::OPERATIONS),
    ("grid", grid::OPERATIONS),
    ("index", index::OPERATIONS),
    ("join", join::OPERATIONS),
    #[cfg(feature = "linalg")]
    ("linalg", linalg::OPERATIONS),
    ("loss", loss::OPERATIONS),
    ("matmul", matmul::OPERATIONS),
    ("norm", norm::OPERATIONS),
    ("polynomial", polynomial::OPERATIONS),
    ("pool", pool::TABLE),
    ("quantized", quantized::OPERATIONS),
    ("random", random::OPERATIONS),
    ("elementwise", rectify::OPERATIONS),
    ("recurrent", recurrent::OPERATIONS),
    ("reduce", reduce::OPERATIONS),
    ("resample", resample::OPERATIONS),
    ("reshape", reshape::OPERATIONS),
    ("rows", rows::OPERATIONS),
    ("along_dim", scan::OPERATIONS),
    ("slice", slice::OPERATIONS),
    ("along_dim", softmax::OPERATIONS),
    ("sort", sort::OPERATIONS),
    ("sparse", sparse::OPERATIONS),
    ("elementwise", unary::TABLE),
    ("elementwise", unary::OPERATIONS),
];
