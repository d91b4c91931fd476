//! The extension module `rushlight._C`. It converts arguments and errors, and holds no logic of its own.

#![allow(non_snake_case, reason = "the crate is named after the Python module")]

macro_rules! add_functions {
    ($module:ident: $($function:path),*) => { $($module.add_function(wrap_pyfunction!($function, $module)?)?;)* };
}

mod arguments;
mod autograd;
mod collector;
mod construct;
mod cuda;
mod device;
mod dlpack;
mod entry;
mod errors;
mod foreach;
mod generator;
mod gil;
mod handle;
mod memory;
mod model;
mod module;
mod nccl;
mod node;
mod numpy;
mod optimizer;
mod profile;
mod runtime;
mod settings;
mod shared;
mod size;
mod storage;
mod switch;
mod tensor;
mod trace;
mod types;
mod vision;
mod watch;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _C(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<tensor::PyTensor>()?;
    module.add_class::<node::PyNode>()?;
    handle::register(module)?;
    storage::register(module)?;
    switch::register(module)?;
    errors::register(module)?;
    device::register(module)?;
    generator::register(module)?;
    types::register(module)?;
    settings::register(module)?;
    autograd::register(module)?;
    cuda::register(module)?;
    nccl::register(module)?;
    gil::register(module)?;
    memory::register(module)?;
    module::register(module)?;
    profile::register(module)?;
    shared::register(module)?;
    size::register(module)?;
    vision::register(module)?;
    trace::register(module)?;
    watch::register(module)?;
    add_functions!(module: foreach::foreach, foreach::foreach_norm);
    add_functions!(module: runtime::model_command, runtime::runtime_files);
    add_functions!(module: construct::tensor, construct::as_tensor, numpy::from_numpy);
    add_functions!(module: dlpack::to_capsule, dlpack::from_capsule, optimizer::optimizer_step, optimizer::next_counts);
    entry::register(module)
}
