//! `rushlight model`.

use pyo3::prelude::*;
use std::ffi::OsString;

/// Runs `rushlight-model` on the process's standard streams, and returns the exit status.
#[pyfunction]
pub fn model_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    crate::gil::release(py, || rushlight_model::main("rushlight model", arguments))
}
