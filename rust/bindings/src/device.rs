//! The `device` class, and each thread's default device.

use crate::errors::type_name;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyString, PyTuple};
use rushlight::Device;
use std::cell::RefCell;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: set_default_device, get_default_device);
    module.add_class::<PyDevice>()
}

thread_local! {
    /// What `set_default_device` chose, then the open `with device` blocks.
    static DEFAULT_DEVICES: RefCell<Vec<Option<PyDevice>>> = RefCell::new(vec![None]);
}

/// Where this thread makes tensors that are given no device, if that has been chosen.
#[inline]
pub fn default_device() -> PyResult<Option<Device>> {
    DEFAULT_DEVICES.with_borrow(|stack| stack[stack.len() - 1]).map(PyDevice::resolve).transpose()
}

/// Chooses where this thread makes tensors that are given no device. `None` is the CPU.
#[pyfunction]
fn set_default_device(device: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    let device = device.map(PyDevice::required).transpose()?;
    device.map(PyDevice::resolve).transpose()?;
    DEFAULT_DEVICES.with_borrow_mut(|stack| stack[0] = device);
    Ok(())
}

/// Where this thread makes tensors that are given no device.
#[pyfunction]
fn get_default_device() -> PyResult<PyDevice> {
    Ok(PyDevice::of(default_device()?.unwrap_or_default()))
}

/// Where a tensor lives: `device("cpu")`, `device("cuda:1")` or `device("cuda", 1)`.
#[pyclass(frozen, eq, hash, name = "device", module = "rushlight")]
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct PyDevice {
    kind: &'static str,
    index: Option<u16>,
}

impl PyDevice {
    /// Kinds without a back end, which scripts name before they ask whether they are available.
    const ABSENT: [&str; 2] = ["mps", "xpu"];

    pub fn of(device: Device) -> PyDevice {
        PyDevice { kind: device.name(), index: device.index() }
    }

    /// `None` if the object is of no type that names a device.
    pub fn parse(object: &Bound<'_, PyAny>) -> PyResult<Option<PyDevice>> {
        if let Ok(device) = object.cast::<PyDevice>() {
            return Ok(Some(*device.get()));
        }
        // Not through `Display`, whose call of `str()` would swallow a pending Ctrl-C.
        let text = match object.cast::<PyString>() {
            Ok(text) => text.to_cow()?.into_owned(),
            Err(_) if object.is_instance_of::<PyInt>() && !object.is_instance_of::<PyBool>() => {
                format!("cuda:{}", object.extract::<i64>()?)
            }
            Err(_) => return Ok(None),
        };
        let (kind, index) =
            text.split_once(':').map_or((&*text, Ok(None)), |(kind, index)| (kind, index.parse().map(Some)));
        match (Device::KINDS.into_iter().map(Device::name).chain(Self::ABSENT).find(|known| *known == kind), index) {
            (Some(kind), Ok(index)) => Ok(Some(PyDevice { kind, index })),
            _ => Err(PyRuntimeError::new_err(format!(
                "{text:?} is not a device: expected one such as \"cpu\" or \"cuda:0\""
            ))),
        }
    }

    pub fn resolve(self) -> PyResult<Device> {
        Device::named(self.kind, || self.index.unwrap_or_else(rushlight_cuda::current_device))
            .ok_or_else(|| PyRuntimeError::new_err(format!("rushlight has no back end for {} devices", self.kind)))
    }

    pub fn or_cpu(object: Option<&Bound<'_, PyAny>>) -> PyResult<Device> {
        object.map_or(Ok(Device::Cpu), |object| PyDevice::required(object)?.resolve())
    }

    pub fn required(object: &Bound<'_, PyAny>) -> PyResult<PyDevice> {
        Self::parse(object)?
            .ok_or_else(|| PyTypeError::new_err(format!("expected a device or its name, not {}", type_name(object))))
    }
}

#[pymethods]
impl PyDevice {
    #[new]
    #[pyo3(signature = (r#type, index = None))]
    fn new(r#type: &Bound<'_, PyAny>, index: Option<i64>) -> PyResult<PyDevice> {
        let device = PyDevice::required(r#type)?;
        match index.map(u16::try_from) {
            None => Ok(device),
            Some(Ok(index)) if device.index.is_none() => Ok(PyDevice { index: Some(index), ..device }),
            _ => Err(PyRuntimeError::new_err(format!(
                "{} cannot have the index {}",
                device.__str__(),
                index.unwrap_or(0)
            ))),
        }
    }

    #[getter]
    fn r#type(&self) -> &'static str {
        self.kind
    }

    #[getter]
    fn index(&self) -> Option<u16> {
        self.index
    }

    fn __str__(&self) -> String {
        self.index.map_or_else(|| self.kind.into(), |index| format!("{}:{index}", self.kind))
    }

    fn __repr__(&self) -> String {
        format!(
            "device(type='{}'{})",
            self.kind,
            self.index.map(|index| format!(", index={index}")).unwrap_or_default()
        )
    }

    /// Makes it the default device of this thread, until the block ends.
    fn __enter__(&self) -> PyDevice {
        DEFAULT_DEVICES.with_borrow_mut(|stack| stack.push(Some(*self)));
        *self
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        DEFAULT_DEVICES.with_borrow_mut(|stack| stack.truncate((stack.len() - 1).max(1)));
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.__str__(),)
    }
}
