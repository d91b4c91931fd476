//! The small classes that describe tensors. They print as PyTorch's do, since scripts parse that text.

use pyo3::exceptions::{PyRuntimeError, PyUserWarning};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rushlight::DType;
use rushlight::internal::MemoryFormat;

static DTYPES: PyOnceLock<Vec<Py<PyDType>>> = PyOnceLock::new();

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add_class::<PyDType>()?;
    module.add_class::<PyLayout>()?;
    module.add_class::<PyMemoryFormat>()?;
    for &dtype in DType::ALL {
        module.add(dtype.name(), dtype_object(py, dtype)?)?;
    }
    rushlight::internal::on_dropped_imaginary_part(|| {
        let message = "converting complex numbers to a real dtype drops their imaginary part";
        crate::gil::call_back(|py| {
            py.import("rushlight._support.frames")?
                .call_method1("warn", (message, py.get_type::<PyUserWarning>()))
                .map(drop)
        })
    });
    for name in LAYOUT_NAMES {
        module.add(name, layout_object(py, name)?)?;
    }
    for (format, name) in [
        (MemoryFormat::Contiguous, "contiguous_format"),
        (MemoryFormat::Preserve, "preserve_format"),
        (MemoryFormat::ChannelsLast, "channels_last"),
        (MemoryFormat::ChannelsLast3d, "channels_last_3d"),
    ] {
        module.add(name, PyMemoryFormat(format, name))?;
    }
    let tuples = py.import("rushlight._support.tuples")?;
    ["Size", "named_result"].into_iter().try_for_each(|name| module.add(name, tuples.getattr(name)?))
}

pub fn dtype_object(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyDType>> {
    let all = DTYPES.get_or_try_init(py, || DType::ALL.iter().map(|&dtype| Py::new(py, PyDType(dtype))).collect())?;
    Ok(all[dtype as usize].bind(py).clone())
}

const LAYOUT_NAMES: [&str; 6] = ["strided", "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"];

pub fn layout_object<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static LAYOUTS: PyOnceLock<Vec<Py<PyLayout>>> = PyOnceLock::new();
    let all = LAYOUTS.get_or_try_init(py, || LAYOUT_NAMES.iter().map(|name| Py::new(py, PyLayout(name))).collect())?;
    Ok(all.iter().find(|layout| layout.get().0 == name).expect("it is one of the names").bind(py).clone().into_any())
}

/// The type of a tensor's elements.
#[pyclass(frozen, name = "dtype", module = "rushlight")]
pub struct PyDType(pub DType);

#[pymethods]
impl PyDType {
    #[getter]
    fn is_floating_point(&self) -> bool {
        self.0.is_float()
    }

    #[getter]
    fn is_complex(&self) -> bool {
        self.0.is_complex()
    }

    #[getter]
    fn is_signed(&self) -> bool {
        self.0.is_signed()
    }

    #[getter]
    fn itemsize(&self) -> usize {
        self.0.size()
    }

    /// The dtype of a complex dtype's parts. Any other is its own.
    fn to_real<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDType>> {
        dtype_object(py, self.0.to_real())
    }

    /// The complex dtype that goes with a floating-point one.
    fn to_complex<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDType>> {
        if !self.0.is_inexact() {
            return Err(PyRuntimeError::new_err(format!("there is no complex dtype for {}", self.0)));
        }
        dtype_object(py, self.0.to_complex())
    }

    /// The least and the greatest value of an integer type.
    fn _integer_range(&self) -> Option<(i128, i128)> {
        self.0.integer_range().filter(|_| self.0.is_integer())
    }

    /// The largest value of a floating-point type, the step above 1, and its smallest normal value.
    fn _float_limits(&self) -> Option<(f64, f64, f64)> {
        self.0.to_real().float_format().map(|format| (format.max(), format.epsilon(), format.smallest_normal()))
    }

    fn __repr__(&self) -> String {
        format!("torch.{}", self.__reduce__())
    }

    fn __reduce__(&self) -> &'static str {
        self.0.name()
    }
}

/// Whether a tensor stores every element, or only some with their indices.
#[pyclass(frozen, name = "layout", module = "rushlight")]
pub struct PyLayout(pub &'static str);

#[pymethods]
impl PyLayout {
    fn __repr__(&self) -> String {
        format!("torch.{}", self.0)
    }

    fn __reduce__(&self) -> &'static str {
        self.0
    }
}

/// An order of dimensions in memory.
#[pyclass(frozen, name = "memory_format", module = "rushlight")]
pub struct PyMemoryFormat(pub MemoryFormat, &'static str);

#[pymethods]
impl PyMemoryFormat {
    fn __repr__(&self) -> String {
        format!("torch.{}", self.1)
    }

    fn __reduce__(&self) -> &'static str {
        self.1
    }
}
