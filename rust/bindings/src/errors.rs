//! Rust errors as Python exceptions.

use pyo3::exceptions::{PyIndexError, PyNotImplementedError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use rushlight::{Error, ErrorKind};

pyo3::create_exception!(rushlight, OutOfMemoryError, PyRuntimeError, "An allocation could not be met.");
pyo3::create_exception!(rushlight._C, LinAlgError, PyRuntimeError, "A matrix could not be factorised.");
pyo3::create_exception!(rushlight, ClosedTensorError, PyRuntimeError, "A tensor was used after it was closed.");

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("ClosedTensorError", module.py().get_type::<ClosedTensorError>())?;
    module.add("OutOfMemoryError", module.py().get_type::<OutOfMemoryError>())?;
    module.add("LinAlgError", module.py().get_type::<LinAlgError>())
}

#[cold]
pub fn exception(error: Error) -> PyErr {
    let error = match error.into_source() {
        Ok(source) => {
            return source.downcast().map_or_else(|other| PyRuntimeError::new_err(other.to_string()), |raised| *raised);
        }
        Err(error) => error,
    };
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Index => PyIndexError::new_err(message),
        ErrorKind::Value => PyValueError::new_err(message),
        ErrorKind::Type => PyTypeError::new_err(message),
        ErrorKind::NotImplemented => PyNotImplementedError::new_err(message),
        ErrorKind::OutOfMemory => {
            let largest = |py: Python<'_>| {
                py.import("rushlight.memory._survey")?.call_method0("largest_tensors")?.extract::<String>()
            };
            OutOfMemoryError::new_err(message + &crate::gil::call_back(largest).unwrap_or_default())
        }
        ErrorKind::LinAlg => LinAlgError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for rushlight::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

pub fn type_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().name().map_or_else(|_| "object".into(), |name| name.to_string())
}
