//! `rushlight_vision` for the Python package `rushlight.vision`.

mod archives;
mod steps;

use crate::generator::PyGenerator;
use crate::gil;
use crate::handle::Fresh;
use archives::RecordStream;
use parking_lot::Mutex;
use pyo3::exceptions::{PyException, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use rushlight::internal::Generator;
use rushlight::{DType, Device, Tensor};
use rushlight_vision::decode::{jpeg, png};
use rushlight_vision::{Batch, Image, Item, Job, Output, PassOrder, Pipeline, Size, Words, Workers};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::time::Duration;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ImagePipeline>()?;
    module.add_class::<ImageWorkers>()?;
    add_functions!(module: decode_jpeg, decode_png, jpeg_has_simd);
    archives::register(module)
}

fn exception(error: io::Error) -> PyErr {
    match error.kind() {
        ErrorKind::InvalidInput => PyValueError::new_err(error.to_string()),
        // As from `stack`.
        ErrorKind::Unsupported => PyRuntimeError::new_err(error.to_string()),
        _ => error.into(),
    }
}

/// Runs work without the GIL. It may wait for long, so it does not hold up a fork, and must use `gil::in_core`.
fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> io::Result<T> + Send) -> PyResult<T> {
    gil::park_at_exit(|| py.detach(work)).map_err(exception)
}

fn words_of(generator: &Generator) -> Box<Words> {
    let generator = generator.clone();
    Box::new(move || gil::in_core(|| generator.next_u32()))
}

/// A tensor that is being filled, on any thread.
struct Images(Option<Tensor>);

impl Batch for Images {
    fn new(shape: &[usize], is_float: bool) -> io::Result<Images> {
        let tensor = gil::in_core(|| Tensor::empty(shape, if is_float { DType::F32 } else { DType::U8 }, Device::Cpu));
        tensor.map(|tensor| Images(Some(tensor))).map_err(|error| io::Error::new(ErrorKind::OutOfMemory, error))
    }

    fn memory(&mut self) -> &mut [MaybeUninit<u8>] {
        let tensor = self.0.as_ref().expect("it is taken only with the batch");
        let address = tensor.address().expect("the tensor is strided");
        // SAFETY: the tensor is contiguous host memory that nothing else refers to.
        unsafe { std::slice::from_raw_parts_mut(address.cast(), tensor.numel() * tensor.dtype().size()) }
    }
}

impl Images {
    fn finish(mut self) -> Option<Fresh> {
        self.0.take().map(Fresh::new)
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        if let Some(tensor) = self.0.take() {
            gil::in_core(|| drop(tensor));
        }
    }
}

/// Lets Pillow read, or refuse, what the native decoders refuse.
fn ask_pillow(data: &[u8], refusal: io::Error) -> io::Result<Image> {
    let ask = |py: Python<'_>| {
        let answer =
            || py.import("rushlight.vision._reading")?.call_method1("rescue", (data, refusal.to_string()))?.extract();
        let (pixels, height, width): (PyBackedBytes, usize, usize) = answer().map_err(|error: PyErr| {
            if error.is_instance_of::<PyException>(py) {
                io::Error::new(ErrorKind::InvalidData, error.value(py).to_string())
            } else {
                io::Error::new(ErrorKind::Interrupted, error)
            }
        })?;
        Image::from_packed(&pixels, Size { width, height }, 3)
    };
    gil::acquire(ask).unwrap_or(Err(refusal))
}

/// A path; a name and a file's bytes; or pixels with their height, width and channels.
fn item(object: &Bound<'_, PyAny>) -> PyResult<Item> {
    Ok(match object.cast::<pyo3::types::PyTuple>().map(|tuple| tuple.len()) {
        Err(_) => Item::File(object.extract::<PathBuf>()?),
        Ok(2) => {
            let (name, data): (String, PyBackedBytes) = object.extract()?;
            Item::Encoded { name, data: data.to_vec() }
        }
        Ok(_) => {
            let (pixels, height, width, channels): (PyBackedBytes, _, _, _) = object.extract()?;
            Item::Pixels(Image::from_packed(&pixels, Size { width, height }, channels).map_err(exception)?)
        }
    })
}

fn items(objects: &Bound<'_, PyAny>) -> PyResult<Vec<Item>> {
    objects.try_iter()?.map(|object| item(&object?)).collect()
}

#[pyfunction]
fn jpeg_has_simd() -> bool {
    jpeg::has_simd()
}

#[pyfunction]
fn decode_jpeg(py: Python<'_>, data: &[u8], is_grey: Option<bool>) -> PyResult<Option<Fresh>> {
    detached(py, || jpeg::planes(data, is_grey)).map(Images::finish)
}

/// The rows, the height, width and channels, the bits in a sample, the palette, and the gamma.
type StoredPng = (Vec<u8>, [usize; 3], u8, Option<(Vec<u8>, Vec<u8>)>, Option<f32>);

#[pyfunction]
fn decode_png(py: Python<'_>, data: &[u8]) -> PyResult<StoredPng> {
    let png::Samples { rows, size, channels, bits, palette, gamma } = detached(py, || png::samples(data))?;
    Ok((rows, [size.height, size.width, channels], bits, palette, gamma))
}

#[pyclass(frozen, module = "rushlight._C")]
struct ImagePipeline(Pipeline);

#[pymethods]
impl ImagePipeline {
    /// Without a mean and a deviation, it gives bytes. It resizes as the given version of Pillow does.
    #[new]
    fn new(
        steps: Vec<(String, Bound<'_, PyAny>)>,
        scaling: Option<([f32; 3], [f32; 3])>,
        pillow: (u32, u32),
    ) -> PyResult<Self> {
        let steps = steps.iter().map(|(name, settings)| steps::step(name, settings)).collect::<PyResult<_>>()?;
        let output = scaling.map_or(Output::Bytes, |(mean, deviation)| Output::Floats { mean, deviation });
        Ok(ImagePipeline(Pipeline { steps, order: PassOrder::of_pillow(pillow), output, fallback: ask_pillow }))
    }

    fn single(&self, source: &Bound<'_, PyAny>) -> PyResult<Option<Fresh>> {
        let (item, mut words) = (item(source)?, words_of(Generator::default_cpu()));
        detached(source.py(), || self.0.single(item, &mut words)).map(Images::finish)
    }

    fn batch(&self, sources: &Bound<'_, PyAny>) -> PyResult<Option<Fresh>> {
        let (items, mut words) = (items(sources)?, words_of(Generator::default_cpu()));
        Ok(detached(sources.py(), || self.0.batch(items, &mut words, || false))?.and_then(Images::finish))
    }

    /// Starts a thread for each generator, which takes over the stream that comes with it.
    fn start(&self, sources: Vec<(PyRef<'_, PyGenerator>, Option<PyRef<'_, RecordStream>>)>) -> PyResult<ImageWorkers> {
        let sources =
            sources.iter().map(|(generator, stream)| (words_of(&generator.0), stream.as_ref().map(|it| it.take())));
        let workers = Workers::start(&self.0, sources.collect()).map_err(exception)?;
        Ok(ImageWorkers { workers: Mutex::new(workers).into(), process: std::process::id() })
    }
}

#[pyclass(frozen, module = "rushlight._C")]
struct ImageWorkers {
    workers: Option<Mutex<Workers<Images>>>,
    process: u32,
}

impl ImageWorkers {
    fn with<T>(&self, work: impl FnOnce(&mut Workers<Images>) -> io::Result<T>) -> io::Result<T> {
        let workers = self.workers.as_ref().filter(|_| self.process == std::process::id());
        work(&mut workers.ok_or_else(|| io::Error::other("the loader's threads belong to another process"))?.lock())
    }
}

#[pymethods]
impl ImageWorkers {
    /// A job is a list of images, or how many to take from the worker's stream.
    fn submit(&self, worker: usize, job: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = job.py();
        let job = if job.is_instance_of::<pyo3::types::PyInt>() {
            Job::Next(job.extract()?)
        } else {
            Job::Items(items(job)?)
        };
        detached(py, || self.with(|workers| workers.submit(worker, job)))
    }

    fn take(&self, py: Python<'_>, worker: usize, seconds: f64) -> PyResult<Option<(Option<Fresh>, Vec<i64>)>> {
        let patience = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let loaded = detached(py, || self.with(|workers| workers.take(worker, patience)))?;
        Ok(loaded.map(|(images, labels)| (images.and_then(Images::finish), labels)))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || {
            self.with(|workers| {
                workers.close();
                Ok(())
            })
        })
    }
}

impl Drop for ImageWorkers {
    fn drop(&mut self) {
        // A forked child has none of the threads, and may have inherited their locks held.
        if self.process != std::process::id() {
            std::mem::forget(self.workers.take());
        }
    }
}
