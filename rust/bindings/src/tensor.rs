//! The `Tensor` class: its attributes and conversions. Its operations come from the registry.

use crate::autograd::{self, PyHookHandle};
use crate::device::PyDevice;
use crate::entry::modes;
use crate::errors::OrRaise;
use crate::handle::{Fresh, Slot, reference, tell_scope};
use crate::node::node_object;
use crate::size::size_object;
use crate::types::{PyDType, dtype_object};
use crate::{collector, construct, numpy, trace};
use parking_lot::Mutex;
use pyo3::exceptions::{PyIndexError, PyMemoryError, PyRuntimeError, PyTypeError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyDict, PyFloat, PyInt, PyList, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit, intern};
use rushlight::internal::{Handle, ensure_room};
use rushlight::{DType, Device, Scalar, Tensor};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// An n-dimensional array of numbers, which can record how it was computed.
#[pyclass(frozen, subclass, dict, weakref, name = "Tensor", module = "rushlight")]
pub struct PyTensor {
    /// Each call takes its own reference out, so emptying the slot never frees memory under a user.
    slot: Mutex<Slot>,
    /// This object's own address, once the tensor has been told it.
    address: AtomicPtr<()>,
}

impl Drop for PyTensor {
    #[inline]
    fn drop(&mut self) {
        withdraw(*self.address.get_mut(), self.slot.get_mut());
    }
}

/// Has the tensor in `slot` forget the object at `address`.
#[inline]
fn withdraw(address: *mut (), slot: &Slot) {
    if let Some(handle) = slot.handle().filter(|handle| handle.wrapper() == address) {
        handle.set_wrapper(null_mut());
    }
}

impl PyTensor {
    #[inline]
    pub fn new(tensor: impl Into<Handle>) -> PyTensor {
        PyTensor { slot: Mutex::new(Slot::open(tensor.into())), address: AtomicPtr::default() }
    }

    #[inline]
    pub fn load(&self) -> PyResult<Tensor> {
        self.slot.lock().load()
    }

    pub fn handle(&self) -> Option<Handle> {
        self.slot.lock().handle().cloned()
    }

    /// Makes this the object of the tensor in its slot, which is `handle`.
    #[inline]
    pub fn stand_for(this: &Bound<'_, Self>, handle: &Handle) {
        this.get().address.store(this.as_ptr().cast(), Relaxed);
        handle.set_wrapper(this.as_ptr().cast());
    }

    /// As `load`, for a tensor that may come back as a result. An object from a constructor is made known here.
    #[inline(always)]
    pub fn load_argument(this: &Bound<'_, Self>) -> PyResult<Tensor> {
        let slot = this.get().slot.lock();
        if let Some(handle) = slot.handle().filter(|handle| handle.wrapper().is_null()) {
            PyTensor::stand_for(this, handle);
        }
        slot.load()
    }

    /// An instance of `cls` for a tensor that has no object yet.
    fn instance_of<'py>(cls: &Bound<'py, PyType>, tensor: Tensor) -> PyResult<Bound<'py, PyTensor>> {
        let py = cls.py();
        // The placeholder spares the constructor an allocation.
        let made =
            py.get_type::<PyTensor>().call_method1(intern!(py, "__new__"), (cls, PyTensor::new(tensor.detach())))?;
        let (instance, handle) = (made.cast_into::<PyTensor>()?, Handle::from(tensor));
        let placeholder = std::mem::replace(&mut *instance.get().slot.lock(), Slot::open(handle.clone()));
        withdraw(instance.as_ptr().cast(), &placeholder);
        PyTensor::stand_for(&instance, &handle);
        Ok(instance)
    }

    /// `how` completes "it was closed".
    fn close_with(&self, how: &str) {
        let mut slot = self.slot.lock();
        let Ok(tensor) = slot.load() else { return };
        let note = format!("it was {}{:?}, and was closed {how}", tensor.dtype(), tensor.shape());
        let open = std::mem::replace(&mut *slot, Slot::closed(note));
        withdraw(self.address.load(Relaxed), &open);
        // Freeing may run Python code, which must not find the lock held.
        drop(slot);
        drop(open);
    }

    /// Keeps the gradient's object, with its attributes, for as long as it is the gradient.
    fn keep_grad(this: &Bound<'_, Self>, tensor: &Tensor, grad: &Bound<'_, Self>) -> PyResult<()> {
        match grad.get().handle() {
            Some(handle) if tensor.keep_grad_wrapper(&handle, reference(grad.clone())) => {
                tell_scope("note_grad", grad, Some(this))
            }
            _ => Ok(()),
        }
    }

    fn one_of<'py>(&self, py: Python<'py>, dim: i64, values: fn(&Tensor) -> &[usize]) -> PyResult<Bound<'py, PyAny>> {
        let tensor = self.load()?;
        let rank = tensor.dim() as i64;
        if !(-rank..rank).contains(&dim) {
            return Err(PyIndexError::new_err(format!(
                "dimension {dim} is out of range for a tensor of shape {:?}",
                tensor.shape()
            )));
        }
        values(&tensor)[dim.rem_euclid(rank) as usize].into_bound_py_any(py)
    }

    fn as_number(this: &Bound<'_, Self>) -> PyResult<Scalar> {
        trace::tell(this.py(), "read_number", (this,))?;
        match readable(this.py(), this.get().load()?)?.item() {
            Ok(value @ Scalar::Complex(..)) => rushlight::internal::checked_scalar(value, DType::F64).or_raise(),
            value => value.map_err(|error| PyValueError::new_err(error.to_string())),
        }
    }
}

/// The tensor, with its values in reach. Other threads run while this one waits for a GPU.
#[inline]
fn on_host(py: Python<'_>, tensor: Tensor) -> PyResult<Tensor> {
    if tensor.device().is_host() {
        return Ok(tensor);
    }
    crate::gil::release(py, || tensor.detach().to(Device::Cpu, tensor.dtype())).or_raise()
}

/// As `on_host`, for reading one number, where the lack of values is another kind of error.
#[inline]
fn readable(py: Python<'_>, tensor: Tensor) -> PyResult<Tensor> {
    tensor.require_values().or_raise()?;
    on_host(py, tensor)
}

pub fn scalar_object(py: Python<'_>, value: Scalar) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Scalar::Bool(value) => value.into_bound_py_any(py),
        Scalar::Int(value) => value.into_bound_py_any(py),
        Scalar::UInt(value) => value.into_bound_py_any(py),
        Scalar::Complex(real, imaginary) => Ok(PyComplex::from_doubles(py, real, imaginary).into_any()),
        _ => value.to_f64().into_bound_py_any(py),
    }
}

fn nested_lists<'py>(py: Python<'py>, values: &[Scalar], shape: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    let Some((&count, inner)) = shape.split_first() else { return scalar_object(py, values[0]) };
    let (list, each) = (PyList::empty(py), values.len() / count.max(1));
    for entry in 0..count {
        list.append(nested_lists(py, &values[entry * each..][..each], inner)?)?;
    }
    Ok(list.into_any())
}

#[pymethods]
impl PyTensor {
    #[new]
    #[pyo3(signature = (*data, device = None))]
    fn construct(data: &Bound<'_, PyTuple>, device: Option<&Bound<'_, PyAny>>) -> PyResult<PyTensor> {
        // A trace hears of it in `__init__`.
        trace::while_paused(data.py(), |_| construct::legacy(data, device).map(PyTensor::new))
    }

    #[pyo3(signature = (*data, **_options))]
    fn __init__(
        this: &Bound<'_, Self>,
        data: &Bound<'_, PyTuple>,
        _options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        trace::note_new(this)?;
        trace::tell(this.py(), "constructed", (this, data))?;
        if let Some(first) = data.iter().next()
            && first.is_instance_of::<PyTensor>()
        {
            modes::note_alias(this, &first)?;
        }
        tell_scope("note_new", this, None)
    }

    /// Gives up this object's hold on the tensor now. Views, NumPy arrays, saved values and running operations keep theirs.
    /// Closing again does nothing, and any other use raises `ClosedTensorError`.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let line = py.import(intern!(py, "rushlight._support.frames"))?.call_method0(intern!(py, "user_line"))?;
        self.close_with(&format!("at {line}"));
        Ok(())
    }

    fn _close(&self, how: &str) {
        self.close_with(how);
    }

    /// Whether it has been closed.
    #[getter]
    fn closed(&self) -> bool {
        self.slot.lock().handle().is_none()
    }

    /// An instance of `cls` that shares `data`'s elements and none of its history.
    #[staticmethod]
    #[pyo3(signature = (cls, data, require_grad = false))]
    fn _make_subclass<'py>(
        cls: &Bound<'py, PyType>,
        data: &Bound<'py, PyTensor>,
        require_grad: bool,
    ) -> PyResult<Bound<'py, PyTensor>> {
        let (py, leaf) = (cls.py(), data.get().load()?.detach());
        leaf.set_requires_grad(require_grad).or_raise()?;
        let instance = PyTensor::instance_of(cls, leaf)?;
        trace::tell(py, "detached", (&instance, data))?;
        tell_scope("note_new", &instance, None).map(|()| instance)
    }

    /// An instance of `cls` like one entry of `batch`'s first dimension, without elements. No mode or trace is told.
    #[staticmethod]
    fn _stand_in<'py>(cls: &Bound<'py, PyType>, batch: &PyTensor) -> PyResult<Bound<'py, PyTensor>> {
        let batch = batch.load()?;
        let shape = batch.shape().get(1..).ok_or_else(|| PyValueError::new_err("a batch needs a dimension"))?;
        PyTensor::instance_of(cls, Tensor::empty(shape, batch.dtype(), Device::Meta).or_raise()?)
    }

    /// A view of this tensor that is an instance of `cls`.
    fn as_subclass<'py>(this: &Bound<'py, Self>, cls: &Bound<'py, PyType>) -> PyResult<Bound<'py, PyTensor>> {
        let view = PyTensor::load_argument(this)?.alias().or_raise()?;
        crate::handle::keep_base(this.py(), &view.clone().into());
        let instance = PyTensor::instance_of(cls, view)?;
        trace::tell(this.py(), "same", (&instance, this))?;
        modes::note_alias(&instance, this)?;
        tell_scope("note_new", &instance, None).map(|()| instance)
    }

    /// The size of each dimension.
    #[getter]
    fn shape<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        PyTensor::size(this, None)
    }

    /// The shape, or the size of one dimension.
    #[pyo3(signature = (dim = None))]
    fn size<'py>(this: &Bound<'py, Self>, dim: Option<i64>) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (this.py(), this.get());
        let size =
            dim.map_or_else(|| size_object(py, own.load()?.shape()), |dim| own.one_of(py, dim, Tensor::shape))?;
        trace::measured(this, "size", dim, size)
    }

    /// The distance in elements between neighbours: in each dimension, or in one.
    #[pyo3(signature = (dim = None))]
    fn stride<'py>(this: &Bound<'py, Self>, dim: Option<i64>) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (this.py(), this.get());
        let stride = dim.map_or_else(
            || PyTuple::new(py, own.load()?.strides()).map(Bound::into_any),
            |dim| own.one_of(py, dim, Tensor::strides),
        )?;
        trace::measured(this, "stride", dim, stride)
    }

    /// The number of dimensions.
    #[getter]
    fn ndim(this: &Bound<'_, Self>) -> PyResult<usize> {
        PyTensor::dim(this)
    }

    /// The number of dimensions.
    fn dim(this: &Bound<'_, Self>) -> PyResult<usize> {
        trace::tell(this.py(), "read_rank", (this,))?;
        Ok(this.get().load()?.dim())
    }

    /// The number of elements.
    fn numel<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        trace::measured(this, "numel", None, this.get().load()?.numel().into_bound_py_any(this.py())?)
    }

    /// Where the first element lies in the storage, in elements.
    fn storage_offset<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        trace::measured(this, "storage_offset", None, this.get().load()?.storage_offset().into_bound_py_any(this.py())?)
    }

    /// The size of one element in bytes.
    fn element_size(&self) -> PyResult<usize> {
        Ok(self.load()?.dtype().size())
    }

    /// The address of the first element. On the meta device, storages start at 0. An empty tensor on a GPU has 0.
    fn data_ptr(this: &Bound<'_, Self>) -> PyResult<usize> {
        trace::tell(this.py(), "read_address", (this,))?;
        let tensor = this.get().load()?;
        let address = tensor.address().or_raise()?;
        Ok(match tensor.device() {
            Device::Cuda(_) if tensor.numel() == 0 => 0,
            device if device.holds_values() => address.expose_provenance(),
            _ => tensor.storage_offset().wrapping_mul(tensor.dtype().size()),
        })
    }

    /// The type of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDType>> {
        dtype_object(py, self.load()?.dtype())
    }

    /// Whether the elements are floating-point numbers.
    fn is_floating_point(&self) -> PyResult<bool> {
        Ok(self.load()?.dtype().is_float())
    }

    /// Where the elements are.
    #[getter]
    fn device(&self) -> PyResult<PyDevice> {
        Ok(PyDevice::of(self.load()?.device()))
    }

    #[getter]
    fn is_cpu(&self) -> PyResult<bool> {
        Ok(self.load()?.device() == Device::Cpu)
    }

    #[getter]
    fn is_cuda(&self) -> PyResult<bool> {
        Ok(matches!(self.load()?.device(), Device::Cuda(_)))
    }

    /// Whether it is on the meta device, and so has no values.
    #[getter]
    fn is_meta(&self) -> PyResult<bool> {
        Ok(self.load()?.device() == Device::Meta)
    }

    /// Whether the layout is `sparse_coo`. As in PyTorch, the other sparse layouts do not count.
    #[getter]
    fn is_sparse(&self) -> PyResult<bool> {
        Ok(self.load()?.layout_name() == "sparse_coo")
    }

    /// `strided`, `sparse_coo`, `sparse_csr` or `sparse_csc`.
    #[getter]
    fn layout<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::types::layout_object(py, self.load()?.layout_name())
    }

    /// The same elements outside the graph, where writes go unnoticed by it. Assigning replaces this tensor's elements.
    #[getter]
    fn data<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let data = Fresh::new(this.get().load()?.untracked()).into_bound_py_any(this.py())?;
        trace::tell(this.py(), "detached", (&data, this)).map(|()| data)
    }

    #[setter]
    fn set_data(this: &Bound<'_, Self>, source: &Bound<'_, PyTensor>) -> PyResult<()> {
        trace::tell(this.py(), "assign_data", (this, source))?;
        this.get().load()?.assign_data(&source.get().load()?).or_raise()
    }

    /// Whether gradients flow to this tensor.
    #[getter]
    fn requires_grad(&self) -> PyResult<bool> {
        Ok(self.load()?.requires_grad())
    }

    #[setter]
    fn set_requires_grad(&self, requires_grad: bool) -> PyResult<()> {
        self.load()?.set_requires_grad(requires_grad).or_raise()
    }

    /// Sets `requires_grad`, and returns this tensor.
    #[pyo3(signature = (requires_grad = true))]
    fn requires_grad_(this: Bound<'_, Self>, requires_grad: bool) -> PyResult<Bound<'_, Self>> {
        this.get().set_requires_grad(requires_grad).map(|()| this)
    }

    /// The gradient that backward passes have added up, or `None`.
    #[getter]
    fn grad<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, Self>>> {
        let (py, tensor) = (this.py(), this.get().load()?);
        let Some(grad) = tensor.grad_handle() else {
            if !tensor.is_leaf() && !tensor.retains_grad() {
                let message =
                    "this tensor is no leaf, so backward does not fill its .grad: call retain_grad() on it first";
                py.import("rushlight._support.frames")?
                    .call_method1("warn", (message, py.get_type::<PyUserWarning>()))?;
            }
            return Ok(None);
        };
        let object = Fresh::new(grad).into_pyobject(py)?;
        PyTensor::keep_grad(this, &tensor, &object).map(|()| Some(object))
    }

    #[setter]
    fn set_grad(this: &Bound<'_, Self>, grad: Option<&Bound<'_, PyTensor>>) -> PyResult<()> {
        let tensor = this.get().load()?;
        tensor.set_grad(grad.map(PyTensor::load_argument).transpose()?).or_raise()?;
        grad.map_or(Ok(()), |grad| PyTensor::keep_grad(this, &tensor, grad))
    }

    #[deleter]
    fn delete_grad(this: &Bound<'_, Self>) -> PyResult<()> {
        PyTensor::set_grad(this, None)
    }

    /// The recorded operation that made this tensor, or `None`.
    #[getter]
    fn grad_fn<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.load()?.grad_fn().map(|node| node_object(py, node)).transpose()
    }

    /// Which of its `grad_fn`'s results this tensor is.
    #[getter]
    fn output_nr(&self) -> PyResult<usize> {
        Ok(self.load()?.output_number())
    }

    /// Whether no recorded operation made this tensor.
    #[getter]
    fn is_leaf(&self) -> PyResult<bool> {
        Ok(self.load()?.is_leaf())
    }

    #[getter]
    fn retains_grad(&self) -> PyResult<bool> {
        Ok(self.load()?.retains_grad())
    }

    #[getter]
    fn _base<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, Self>>> {
        let view = self.load()?;
        let base = view.base().map(Fresh::new).into_pyobject(py)?.extract()?;
        crate::handle::keep_base(py, &view.into());
        Ok(base)
    }

    /// One question in place of two, since an optimizer asks it of every gradient in every step.
    #[getter]
    fn _is_dense_and_real(&self) -> PyResult<bool> {
        self.load().map(|tensor| !tensor.is_sparse() && !tensor.dtype().is_complex())
    }

    #[getter]
    fn _version(&self) -> PyResult<u64> {
        Ok(self.load()?.version())
    }

    /// Adds this tensor's gradient to the `.grad` of the leaves it depends on, or of `inputs`. Unless it is one number,
    /// `gradient` gives the weight of each element.
    #[pyo3(signature = (gradient = None, retain_graph = None, create_graph = false, inputs = None))]
    fn backward(
        this: &Bound<'_, Self>,
        gradient: Option<&Bound<'_, PyAny>>,
        retain_graph: Option<&Bound<'_, PyAny>>,
        create_graph: bool,
        inputs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let py = this.py();
        if modes::has_transform(py) {
            let arguments = (this, gradient, retain_graph, create_graph, py.None(), inputs);
            return py.import("rushlight.autograd")?.call_method1("backward", arguments).map(drop);
        }
        let grads = gradient
            .map_or(Ok(vec![None]), |given| autograd::load_all(given).map(|all| all.into_iter().map(Some).collect()))?;
        let retain_graph = retain_graph.map(Bound::is_truthy).transpose()?;
        autograd::accumulate(py, &[this.get().load()?], &grads, inputs, retain_graph, create_graph)
    }

    /// Makes backward passes fill this tensor's `.grad`, though it is no leaf.
    fn retain_grad(&self) -> PyResult<()> {
        self.load()?.retain_grad().or_raise()
    }

    /// Calls `hook(grad)` with each gradient of this tensor. If it returns a tensor, that is used instead.
    fn register_hook(&self, hook: &Bound<'_, PyAny>) -> PyResult<PyHookHandle> {
        self.load()?.register_hook(autograd::python_hook(hook, false)?, false).map(PyHookHandle).or_raise()
    }

    /// Calls `hook(tensor)` each time this leaf's `.grad` has been updated.
    fn register_post_accumulate_grad_hook(this: &Bound<'_, Self>, hook: &Bound<'_, PyAny>) -> PyResult<PyHookHandle> {
        PyTensor::load_argument(this)?
            .register_hook(autograd::python_hook(hook, true)?, true)
            .map(PyHookHandle)
            .or_raise()
    }

    /// The value of a tensor with one element.
    fn item<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let value = readable(this.py(), this.get().load()?)?.item().or_raise()?;
        trace::measured(this, "item", None, scalar_object(this.py(), value)?)
    }

    /// The elements as nested lists.
    fn tolist<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let (py, tensor) = (this.py(), this.get().load()?);
        trace::tell(py, "read", (this, "tolist()"))?;
        let tensor = on_host(py, tensor)?;
        if tensor.numel() == 0 && tensor.shape().iter().take_while(|&&size| size > 0).product::<usize>() > 1 << 28 {
            return Err(PyMemoryError::new_err(format!("shape {:?} would make too many empty lists", tensor.shape())));
        }
        // An entry in a list, and its number.
        const BYTES_PER_ELEMENT: usize = 56;
        ensure_room(tensor.numel(), BYTES_PER_ELEMENT).or_raise()?;
        nested_lists(py, &tensor.to_scalars().or_raise()?, tensor.shape())
    }

    /// A NumPy array that shares this tensor's memory. With `force`, it is first detached and brought to the CPU.
    #[pyo3(signature = (*, force = false))]
    fn numpy<'py>(this: &Bound<'py, Self>, force: bool) -> PyResult<Bound<'py, PyAny>> {
        let (py, tensor) = (this.py(), this.get().load()?);
        trace::tell(py, "read", (this, "numpy()"))?;
        numpy::to_array(py, if force { on_host(py, tensor.detach())? } else { tensor })
    }

    fn __len__(this: &Bound<'_, Self>) -> PyResult<usize> {
        trace::tell(this.py(), "read_length", (this,))?;
        this.get().load()?.shape().first().copied().ok_or_else(|| PyTypeError::new_err("a 0-dim tensor has no len()"))
    }

    fn __bool__(this: &Bound<'_, Self>) -> PyResult<bool> {
        trace::tell(this.py(), "read_truth", (this,))?;
        let tensor = this.get().load()?;
        if tensor.numel() != 1 {
            let shape = tensor.shape();
            return Err(PyRuntimeError::new_err(format!(
                "the truth of a tensor of shape {shape:?} is ambiguous: use any() or all()"
            )));
        }
        readable(this.py(), tensor)?.item().map(Scalar::to_bool).or_raise()
    }

    fn __float__(this: &Bound<'_, Self>) -> PyResult<f64> {
        PyTensor::as_number(this).map(Scalar::to_f64)
    }

    fn __int__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        match PyTensor::as_number(this)? {
            Scalar::Float(value) => py.get_type::<PyInt>().call1((PyFloat::new(py, value),)),
            Scalar::UInt(value) => value.into_bound_py_any(py),
            value => value.to_i64().into_bound_py_any(py),
        }
    }

    fn __index__(this: &Bound<'_, Self>) -> PyResult<i128> {
        match readable(this.py(), this.get().load()?)?.item() {
            Ok(value @ (Scalar::Int(_) | Scalar::Bool(_))) => {
                trace::tell(this.py(), "read_number", (this,)).map(|()| value.to_i64().into())
            }
            Ok(Scalar::UInt(value)) => trace::tell(this.py(), "read_number", (this,)).map(|()| value.into()),
            _ => Err(PyTypeError::new_err("only an integer tensor with one element can serve as an integer")),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let slot = self.slot.try_lock();
        let handle = slot.as_ref().and_then(|slot| slot.handle());
        collector::traverse(self, &visit, |show| handle.iter().for_each(|handle| handle.visit_owned(show)))
    }

    fn __clear__(&self) {
        self.close_with("by the garbage collector");
    }
}
