//! DLPack capsules both ways, in the versioned form (1.x) and the one before it.

use crate::errors::OrRaise;
use crate::tensor::PyTensor;
use pyo3::exceptions::{PyBufferError, PyRuntimeError};
use pyo3::ffi;
use pyo3::prelude::*;
use rushlight::internal::{Dims, ForeignArray, Loan, MAX_DIMS};
use rushlight::{DType, Device, Tensor};
use std::any::Any;
use std::ffi::{CStr, c_void};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
const READ_ONLY: u64 = 1;

/// `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Array {
    data: *mut c_void,
    device_type: i32,
    device_index: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Deleter<T> = Option<unsafe extern "C" fn(*mut T)>;

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    array: Array,
    context: *mut c_void,
    deleter: Deleter<Legacy>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter<Versioned>,
    flags: u64,
    array: Array,
}

/// The context of our own exports, by which an import knows them.
fn own_context() -> *mut c_void {
    static MARK: u8 = 0;
    (&raw const MARK).cast_mut().cast()
}

trait Managed: Sized + 'static {
    const NAME: &CStr;
    /// What a consumer renames the capsule to.
    const USED: &CStr;

    fn new(array: Array, writable: bool) -> Self;
    fn deleter(&self) -> Deleter<Self>;
    fn context(&self) -> *mut c_void;
    /// The array and whether it is writable, unless the version is unknown.
    fn contents(&self) -> Option<(Array, bool)>;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
    const USED: &CStr = c"used_dltensor";

    fn new(array: Array, _: bool) -> Self {
        Legacy { array, context: own_context(), deleter: Some(delete_export::<Self>) }
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }

    fn context(&self) -> *mut c_void {
        self.context
    }

    fn contents(&self) -> Option<(Array, bool)> {
        Some((self.array, true))
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED: &CStr = c"used_dltensor_versioned";

    fn new(array: Array, writable: bool) -> Self {
        let flags = if writable { 0 } else { READ_ONLY };
        Versioned { version: [1, 0], context: own_context(), deleter: Some(delete_export::<Self>), flags, array }
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }

    fn context(&self) -> *mut c_void {
        self.context
    }

    fn contents(&self) -> Option<(Array, bool)> {
        (self.version[0] == 1).then_some((self.array, self.flags & READ_ONLY == 0))
    }
}

/// The managed struct comes first, so a pointer to it is one to the whole.
#[repr(C)]
struct Export<M> {
    managed: M,
    loan: Loan,
    _sizes_and_strides: Vec<i64>,
}

unsafe extern "C" fn delete_export<M>(managed: *mut M) {
    // SAFETY: the pointer came from `Box::into_raw` in `export`, and the protocol calls the deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

unsafe extern "C" fn delete_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: a capsule that still has its first name was never consumed, so it still owns the export.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            delete_export::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn export<M: Managed>(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let numbers: Vec<i64> = tensor.shape().iter().chain(tensor.strides()).map(|&number| number as i64).collect();
    let (device_type, device_index) = match tensor.device() {
        Device::Cpu => (CPU, 0),
        Device::Cuda(index) => (CUDA, index.into()),
        device => {
            return Err(PyBufferError::new_err(format!("DLPack cannot describe a tensor on the {device} device")));
        }
    };
    let loan = tensor.lend().or_raise()?;
    let array = Array {
        data: if tensor.numel() == 0 { std::ptr::null_mut() } else { tensor.address().or_raise()?.cast() },
        device_type,
        device_index,
        rank: tensor.dim() as i32,
        type_code: tensor.dtype().dlpack_code(),
        bits: 8 * tensor.dtype().size() as u8,
        lanes: 1,
        shape: numbers.as_ptr(),
        strides: numbers[tensor.dim()..].as_ptr(),
        byte_offset: 0,
    };
    let export = Box::new(Export { managed: M::new(array, tensor.is_writable()), loan, _sizes_and_strides: numbers });
    // SAFETY: the capsule takes over the box, and its name is static.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(Box::into_raw(export).cast(), M::NAME.as_ptr(), Some(delete_unused::<M>)),
        )
    }
}

#[pyfunction]
#[pyo3(name = "to_dlpack_capsule")]
pub fn to_capsule<'py>(py: Python<'py>, tensor: &Bound<'py, PyTensor>, versioned: bool) -> PyResult<Bound<'py, PyAny>> {
    crate::trace::tell(py, "read", (tensor, "DLPack"))?;
    let tensor = tensor.get().load()?.detach();
    if tensor.is_sparse() || !(versioned || tensor.is_writable()) {
        return Err(PyBufferError::new_err("DLPack takes dense tensors, and read-only ones only from version 1.0 on"));
    }
    if versioned { export::<Versioned>(py, tensor) } else { export::<Legacy>(py, tensor) }
}

/// Another library's array, which is handed back when this is dropped.
struct Import<M: Managed>(*mut M);

// SAFETY: the protocol lets a consumer call the deleter from any thread, and nothing else is done with the pointer.
unsafe impl<M: Managed> Send for Import<M> {}
// SAFETY: a shared reference gives no access at all.
unsafe impl<M: Managed> Sync for Import<M> {}

impl<M: Managed> Drop for Import<M> {
    fn drop(&mut self) {
        // SAFETY: this is the one owner of a consumed capsule's contents. Some producers' deleters expect the GIL.
        crate::gil::acquire(|_| unsafe { (*self.0).deleter().map(|delete| delete(self.0)) });
    }
}

/// Waits, when dropped, for the kernels that may still use an imported array. Its owner knows nothing of our streams.
struct Draining(Device);

impl Drop for Draining {
    fn drop(&mut self) {
        if let Device::Cuda(index) = self.0 {
            let _ = rushlight_cuda::gpu(index).and_then(rushlight_cuda::Gpu::drain);
        }
    }
}

fn import<M: Managed>(capsule: &Bound<'_, PyAny>) -> PyResult<Option<Tensor>> {
    // SAFETY: the object is alive. A capsule with this name points to a managed struct, and renaming it takes that over.
    let (owner, contents) = unsafe {
        if ffi::PyCapsule_IsValid(capsule.as_ptr(), M::NAME.as_ptr()) != 1 {
            return Ok(None);
        }
        let managed = ffi::PyCapsule_GetPointer(capsule.as_ptr(), M::NAME.as_ptr()).cast::<M>();
        ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED.as_ptr());
        (Box::new(Import(managed)), (*managed).contents())
    };
    let refuse = |reason: &str| PyBufferError::new_err(format!("this DLPack array cannot become a tensor: {reason}"));
    let (array, writable) = contents.ok_or_else(|| refuse("its protocol is newer than 1.x"))?;
    let is_match =
        |dtype: &&DType| (dtype.dlpack_code(), 8 * dtype.size() as u8, 1) == (array.type_code, array.bits, array.lanes);
    let dtype = *DType::ALL.iter().find(is_match).ok_or_else(|| refuse("rushlight lacks its dtype"))?;
    let device = match (array.device_type, u16::try_from(array.device_index)) {
        (CPU | PINNED, _) => Device::Cpu,
        (CUDA, Ok(index)) => Device::Cuda(index),
        _ => return Err(refuse("it is neither in host memory nor on an NVIDIA GPU")),
    };
    if !(0..=MAX_DIMS as i32).contains(&array.rank) {
        return Err(refuse("it has too many dimensions"));
    }
    let read = |numbers: *const i64| {
        // SAFETY: the shape, and the strides unless they are null, hold one number for each dimension.
        let number = |dim| usize::try_from(unsafe { *numbers.add(dim) });
        (0..array.rank as usize)
            .map(number)
            .collect::<Result<Dims, _>>()
            .map_err(|_| refuse("it has a negative size or stride"))
    };
    let shape = read(array.shape)?;
    let row_major = |dim: usize| shape[dim + 1..].iter().copied().fold(1, usize::saturating_mul);
    let strides =
        if array.strides.is_null() { (0..shape.len()).map(row_major).collect() } else { read(array.strides)? };
    let address = array.data.cast::<u8>().wrapping_add(array.byte_offset as usize);
    // SAFETY: the struct is alive, and one with our context is the start of an `Export`.
    let loan = unsafe { ((*owner.0).context() == own_context()).then(|| (*owner.0.cast::<Export<M>>()).loan.clone()) };
    let owner: Box<dyn Any + Send + Sync> = match loan {
        Some(loan) if device == Device::Cpu => Box::new(loan),
        _ => Box::new((Draining(device), owner)),
    };
    // SAFETY: the producer keeps the memory valid until its deleter is called, which dropping the owner does.
    // A loan holds that same memory.
    unsafe { Tensor::from_foreign_on(device, ForeignArray { address, dtype, shape, strides, writable, owner }) }
        .map(Some)
        .or_raise()
}

#[pyfunction]
#[pyo3(name = "from_dlpack_capsule")]
pub fn from_capsule<'py>(capsule: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let tensor = import::<Versioned>(capsule)?.map_or_else(|| import::<Legacy>(capsule), |tensor| Ok(Some(tensor)))?;
    let used = || PyRuntimeError::new_err("from_dlpack: this is no DLPack capsule, or it has been used already");
    crate::trace::constant(capsule.py(), tensor.ok_or_else(used)?)
}
