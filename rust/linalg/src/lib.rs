//! Matrix factorisations and Fourier transforms on host memory. This crate has never heard of tensors or gradients.
//!
//! Results have the same bits on any number of threads: work is cut into tasks by shapes alone.
