//! What `rushlight.cuda` stands on: devices, streams, events, pinned memory and switches.

use crate::errors::OrRaise;
use crate::generator::PyGenerator;
use crate::gil;
use crate::handle::Fresh;
use crate::tensor::PyTensor;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rushlight::internal::Generator;
use rushlight::{DType, Device, Result};
use rushlight_cuda::{self as cuda, Event, Stream, gpu, libraries, settings};
use std::path::PathBuf;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CudaEvent>()?;
    add_functions!(module: cuda_device_count, cuda_driver_version, cuda_properties, cuda_libraries, cuda_cache_folder);
    add_functions!(module: cuda_started, cuda_start, cuda_current_device, cuda_set_device, cuda_synchronize);
    add_functions!(module: cuda_memory_info, cuda_peak_reserved, cuda_can_access, cuda_switch);
    add_functions!(module: cuda_current_stream, cuda_new_stream, cuda_set_stream, cuda_stream_is_done);
    add_functions!(module: cuda_wait_for_stream, cuda_hand_over, cuda_record_stream, cuda_forbid);
    add_functions!(module: cuda_generator, cuda_seed_all, is_pinned_tensor, pinned_tensor);
    let folders = module.py().import("sys")?.getattr("path")?.try_iter()?;
    libraries::set_package_folders(folders.filter_map(|folder| folder.ok()?.extract().ok()).collect());
    settings::set_warning_handler(|message| {
        gil::acquire(|py| {
            if let Err(error) = py.import("warnings").and_then(|warnings| warnings.call_method1("warn", (message,))) {
                error.write_unraisable(py, None);
            }
        });
    });
    Ok(())
}

/// A device and a handle.
type StreamId = (u16, usize);

fn stream((device, handle): StreamId) -> Result<Stream> {
    gpu(device)?.known_stream(handle)
}

/// Raises the reason if there is no device to use.
#[pyfunction]
fn cuda_device_count() -> PyResult<usize> {
    cuda::device_count().or_raise()
}

#[pyfunction]
fn cuda_driver_version() -> PyResult<i32> {
    cuda::driver_version().or_raise()
}

#[pyfunction]
fn cuda_properties(device: usize) -> PyResult<(String, u32, u32, usize, usize)> {
    let found = cuda::properties(device).or_raise()?;
    Ok((found.name, found.capability.0, found.capability.1, found.total_memory, found.multiprocessors))
}

/// A library's title, purpose and remedy, where it was found, and where not and why.
type Sought = (&'static str, &'static str, &'static str, Option<PathBuf>, Vec<(PathBuf, String)>);

#[pyfunction]
fn cuda_libraries(titles: Option<Vec<String>>) -> Vec<Sought> {
    let wanted = |title: &str| titles.as_ref().is_none_or(|titles| titles.iter().any(|other| other == title));
    let sought = libraries::ALL.into_iter().filter(|library| wanted(library.title)).map(|library| {
        let search = library.search();
        (library.title, library.purpose, library.remedy, search.path().map(Into::into), search.failures.clone())
    });
    sought.collect()
}

#[pyfunction]
fn cuda_cache_folder() -> Option<PathBuf> {
    cuda::cache_folder()
}

#[pyfunction]
fn cuda_started() -> Vec<u16> {
    cuda::started_gpus().map(cuda::Gpu::index).collect()
}

#[pyfunction]
fn cuda_start(device: u16) -> PyResult<()> {
    gpu(device).map(drop).or_raise()
}

#[pyfunction]
fn cuda_current_device() -> u16 {
    cuda::current_device()
}

#[pyfunction]
fn cuda_set_device(device: u16) -> PyResult<()> {
    cuda::set_current_device(device).or_raise()
}

#[pyfunction]
fn cuda_synchronize(py: Python<'_>, device: u16) -> PyResult<()> {
    gil::release(py, || gpu(device)?.synchronize()).or_raise()
}

#[pyfunction]
fn cuda_memory_info(device: u16) -> PyResult<(usize, usize)> {
    gpu(device).and_then(cuda::Gpu::memory_info).or_raise()
}

#[pyfunction]
fn cuda_peak_reserved(device: u16) -> PyResult<usize> {
    gpu(device).map(cuda::Gpu::peak_reserved).or_raise()
}

#[pyfunction]
fn cuda_can_access(device: u16, peer: u16) -> PyResult<bool> {
    gpu(device).and_then(|device| device.can_access(gpu(peer)?)).or_raise()
}

/// Answers a switch's position, after setting it if `on` is given.
#[pyfunction]
#[pyo3(signature = (name, on = None))]
fn cuda_switch(name: &str, on: Option<bool>) -> PyResult<bool> {
    let switch = match name {
        "matmul_tf32" => &settings::MATMUL_TF32,
        "conv_tf32" => &settings::CONV_TF32,
        "cudnn" => &*settings::CUDNN,
        _ => return Err(PyValueError::new_err(format!("there is no switch {name:?}"))),
    };
    on.into_iter().for_each(|on| switch.set(on));
    Ok(switch.get())
}

#[pyfunction]
fn cuda_current_stream(device: u16) -> PyResult<usize> {
    gpu(device).map(|gpu| gpu.current_stream().handle()).or_raise()
}

#[pyfunction]
fn cuda_new_stream(device: u16, high_priority: bool) -> PyResult<usize> {
    gpu(device).and_then(|gpu| gpu.new_stream(high_priority)).map(Stream::handle).or_raise()
}

#[pyfunction]
fn cuda_set_stream(id: StreamId) -> PyResult<()> {
    stream(id).map(Stream::make_current).or_raise()
}

#[pyfunction]
fn cuda_stream_is_done(id: StreamId) -> PyResult<bool> {
    stream(id).and_then(Stream::is_done).or_raise()
}

#[pyfunction]
fn cuda_wait_for_stream(py: Python<'_>, id: StreamId) -> PyResult<()> {
    gil::release(py, || stream(id)?.synchronize()).or_raise()
}

#[pyfunction]
fn cuda_hand_over(device: u16, consumer: usize) -> PyResult<()> {
    // SAFETY: DLPack makes the consumer answer for the stream that it names.
    gpu(device).and_then(|gpu| unsafe { gpu.hand_over_to(consumer) }).or_raise()
}

#[pyfunction]
fn cuda_record_stream(tensor: &PyTensor, id: StreamId) -> PyResult<()> {
    let tensor = tensor.load()?;
    let Device::Cuda(device) = tensor.device() else {
        return Err(PyRuntimeError::new_err("record_stream: the tensor is not on a GPU"));
    };
    gpu(device).or_raise()?.record_stream(tensor.address().or_raise()?, stream(id).or_raise()?);
    Ok(())
}

/// Makes `message` the error of a later synchronisation, if the one bool in `flag` is true.
#[pyfunction]
fn cuda_forbid(flag: &PyTensor, message: &str) -> PyResult<()> {
    let flag = flag.load()?;
    let (Device::Cuda(device), DType::Bool, 1) = (flag.device(), flag.dtype(), flag.numel()) else {
        return Err(PyValueError::new_err("the flag must be one bool on a GPU"));
    };
    // SAFETY: the tensor has a byte there, which is not reused before the kernel has run.
    unsafe { gpu(device).or_raise()?.forbid(flag.address().or_raise()? as u64, message) }.or_raise()
}

#[pyfunction]
fn cuda_generator(device: u16) -> PyGenerator {
    PyGenerator(Generator::default_on(Device::Cuda(device)))
}

#[pyfunction]
fn cuda_seed_all(seed: u64) {
    Generator::seed_gpus(seed);
}

#[pyfunction]
fn is_pinned_tensor(tensor: &PyTensor) -> PyResult<bool> {
    Ok(tensor.load()?.is_pinned())
}

#[pyfunction]
fn pinned_tensor(py: Python<'_>, tensor: &PyTensor) -> PyResult<Fresh> {
    let tensor = tensor.load()?;
    gil::release(py, || tensor.pin_memory())
        .map(Fresh::new)
        .map_err(|error| error.in_operation("pin_memory"))
        .or_raise()
}

/// For `pin_memory=True` on a new tensor, which means nothing without a GPU.
pub fn pin_in_place(tensor: &rushlight::Tensor) -> PyResult<()> {
    if cuda::device_count().is_err() {
        return Ok(());
    }
    tensor.detach().pin_memory().and_then(|pinned| tensor.assign_data(&pinned)).or_raise()
}

#[pyclass(frozen, module = "rushlight._C")]
struct CudaEvent(Event);

#[pymethods]
impl CudaEvent {
    #[new]
    fn new(device: u16, timing: bool, blocking: bool) -> PyResult<CudaEvent> {
        Event::new(device, timing, blocking).map(CudaEvent).or_raise()
    }

    fn record(&self, id: StreamId) -> PyResult<()> {
        stream(id).and_then(|stream| self.0.record(stream)).or_raise()
    }

    fn hold(&self, id: StreamId) -> PyResult<()> {
        stream(id).and_then(|stream| stream.wait_for(&self.0)).or_raise()
    }

    fn is_done(&self) -> PyResult<bool> {
        self.0.is_done().or_raise()
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        gil::release(py, || self.0.synchronize()).or_raise()
    }

    fn milliseconds_until(&self, end: &CudaEvent) -> PyResult<f32> {
        self.0.milliseconds_until(&end.0).or_raise()
    }
}
