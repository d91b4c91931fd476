//! The `Generator` class.

use crate::device::PyDevice;
use crate::errors::{OrRaise, type_name};
use crate::handle::Fresh;
use crate::tensor::PyTensor;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;
use rushlight::internal::Generator;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyGenerator>()?;
    module.add("default_generator", PyGenerator(Generator::default_cpu().clone()))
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
