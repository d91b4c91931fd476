//! The small classes that describe tensors. They print as PyTorch's do, since scripts parse that text.

use crate::errors::{OrRaise, type_name};
use crate::handle::Fresh;
use crate::tensor::PyTensor;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyInt, PyString, PyTuple, PyType};
use rushlight::internal::{Generator, MemoryFormat};
use rushlight::{DType, Device};
use std::cell::RefCell;

static DTYPES: PyOnceLock<Vec<Py<PyDType>>> = PyOnceLock::new();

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

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add_class::<PyDType>()?;
    module.add_class::<PyDevice>()?;
    module.add_class::<PyLayout>()?;
    module.add_class::<PyMemoryFormat>()?;
    module.add_class::<PyGenerator>()?;
    add_functions!(module: set_default_device, get_default_device);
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
    module.add("default_generator", PyGenerator(Generator::default_cpu().clone()))?;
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

/// A stream of random numbers, which for a seed are PyTorch's.
#[pyclass(frozen, name = "Generator", module = "rushlight")]
pub struct PyGenerator(pub Generator);

#[pymethods]
impl PyGenerator {
    #[new]
    #[pyo3(signature = (device = None))]
    fn new(device: Option<&Bound<'_, PyAny>>) -> PyResult<PyGenerator> {
        const UNSEEDED: u64 = 67_280_421_310_721;
        let device = PyDevice::or_cpu(device)?;
        if !device.holds_values() {
            return Err(PyRuntimeError::new_err(format!("the {device} device draws no numbers, so has no generator")));
        }
        rushlight::internal::backend(device).or_raise()?;
        Ok(PyGenerator(Generator::on(device, UNSEEDED)))
    }

    /// Starts again from `seed`, and returns this generator.
    fn manual_seed<'py>(this: Bound<'py, Self>, seed: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        let seed = seed
            .call_method0("__index__")
            .map_err(|_| PyTypeError::new_err(format!("a seed is an integer, not {}", type_name(seed))))?;
        let bits = seed.extract::<u64>().or_else(|_| seed.extract::<i64>().map(|seed| seed as u64));
        this.get()
            .0
            .set_seed(bits.map_err(|_| PyValueError::new_err(format!("the seed {seed} does not fit in 64 bits")))?);
        Ok(this)
    }

    /// Starts again from an unpredictable seed, and returns that.
    fn seed(&self) -> u64 {
        self.0.set_seed(Generator::unpredictable_seed());
        self.0.seed()
    }

    /// The seed that it last started from.
    fn initial_seed(&self) -> u64 {
        self.0.seed()
    }

    /// The whole state, as a uint8 tensor.
    fn get_state(&self) -> PyResult<Fresh> {
        self.0.state().map(Fresh::new).or_raise()
    }

    /// Goes back to a state from `get_state`, and returns this generator.
    fn set_state<'py>(this: Bound<'py, Self>, new_state: &PyTensor) -> PyResult<Bound<'py, Self>> {
        this.get().0.set_state(&new_state.load()?).or_raise()?;
        Ok(this)
    }

    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice::of(self.0.device())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyType>, (PyDevice,), Fresh)> {
        Ok((this.get_type(), (this.get().device(),), this.get().get_state()?))
    }

    fn __setstate__(&self, state: &PyTensor) -> PyResult<()> {
        self.0.set_state(&state.load()?).or_raise()
    }
}
