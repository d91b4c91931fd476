//! The extension module `rushlight._C`. It converts arguments and errors, and holds no logic of its own.

#![allow(non_snake_case, reason = "the crate is named after the Python module")]

mod arguments;
mod autograd;
mod construct;
mod dlpack;
mod entry;
mod errors;
mod export;
mod numpy;
mod optimizer;
mod settings;
mod tensor;
mod types;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _C(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<tensor::PyTensor>()?;
    errors::register(module)?;
    types::register(module)?;
    settings::register(module)?;
    autograd::register(module)?;
    module.add_function(wrap_pyfunction!(construct::tensor, module)?)?;
    module.add_function(wrap_pyfunction!(construct::as_tensor, module)?)?;
    module.add_function(wrap_pyfunction!(numpy::from_numpy, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::to_capsule, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::from_capsule, module)?)?;
    module.add_function(wrap_pyfunction!(optimizer::optimizer_step, module)?)?;
    export::register(module)
}
