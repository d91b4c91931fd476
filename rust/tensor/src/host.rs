//! Moving values between tensors and ordinary memory.

use crate::storage::Storage;
use crate::{DType, Device, Element, Result, Scalar, Tensor, no_grad};
use half::{bf16, f16};
use rushlight_base::layout::checked_numel;
use rushlight_base::{Dims, Layout};
use std::any::Any;

/// Evaluates `$body` with `$T` standing for the dtype's Rust type. Bools and 8-bit floats count as bytes.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_type!($dtype, $T, $body, I8 i8, I16 i16, I32 i32, I64 i64, U16 u16, U32 u32, U64 u64,
            F16 f16, BF16 bf16, F32 f32, F64 f64)
    };
    ($dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(DType::$variant => { type $T = $type; $body })*
            _ => { type $T = u8; $body }
        }
    };
}

/// An array that belongs to another library.
pub struct ForeignArray {
    /// The first element.
    pub address: *mut u8,
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each dimension.
    pub shape: Dims,
    /// In elements.
    pub strides: Dims,
    /// Whether it may be changed.
    pub writable: bool,
    /// Keeps the memory valid, and releases it when dropped.
    pub owner: Box<dyn Any + Send + Sync>,
}

fn vec_with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values
        .try_reserve_exact(count)
        .map_err(|_| error!(OutOfMemory, "there is no memory for a list of {count} values"))?;
    Ok(values)
}

impl Tensor {
    /// A CPU tensor with a copy of `values`, in row-major order.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Tensor> {
        ensure!(checked_numel(shape)? == values.len(), Runtime, "{} values do not fill shape {shape:?}", values.len());
        let tensor = Tensor::empty(shape, T::DTYPE, Device::Cpu)?;
        // SAFETY: the new tensor has room for exactly these elements, and nobody else sees it yet.
        unsafe { tensor.address()?.cast::<T>().copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        Ok(tensor)
    }

    #[doc(hidden)]
    pub fn from_scalars(values: &[Scalar], shape: &[usize], dtype: DType) -> Result<Tensor> {
        ensure!(checked_numel(shape)? == values.len(), Runtime, "{} values do not fill shape {shape:?}", values.len());
        if dtype.is_complex() {
            let mut parts = vec_with_capacity(2 * values.len())?;
            parts.extend(values.iter().flat_map(|value| <[f64; 2]>::from(value.to_complex()).map(Scalar::Float)));
            let pairs = Tensor::from_scalars(&parts, &[parts.len()], dtype.to_real())?;
            return pairs.reinterpret(dtype)?.with_layout(Layout::contiguous(shape));
        }
        let tensor = Tensor::empty(shape, dtype, Device::Cpu)?;
        let address = tensor.address()?;
        let float8 = dtype.float8_format();
        for (position, &value) in values.iter().enumerate() {
            let value = match float8 {
                Some(format) => Scalar::Int(format.encode(f32::from_scalar(value)).into()),
                None if dtype == DType::Bool => Scalar::Bool(value.to_bool()),
                None => value,
            };
            // SAFETY: the new tensor has one element of this dtype for each value.
            unsafe { with_type!(dtype, T => address.cast::<T>().add(position).write(T::from_scalar(value))) };
        }
        Ok(tensor)
    }

    /// Shares another library's memory.
    ///
    /// # Safety
    /// Every element that the shape and strides reach stays valid while the owner lives.
    #[doc(hidden)]
    pub unsafe fn from_foreign(array: ForeignArray) -> Result<Tensor> {
        // SAFETY: the caller's promise.
        unsafe { Tensor::from_foreign_on(Device::Cpu, array) }
    }

    /// # Safety
    /// As for `from_foreign`, with the memory on `device`.
    #[doc(hidden)]
    pub unsafe fn from_foreign_on(device: Device, array: ForeignArray) -> Result<Tensor> {
        crate::dispatch::backend(device)?;
        let ForeignArray { address, dtype, shape, strides, writable, owner } = array;
        if checked_numel(&shape)? == 0 {
            return Tensor::empty(&shape, dtype, device);
        }
        let aligned = address.addr().is_multiple_of(dtype.size());
        ensure!(aligned, Value, "the array's memory is not aligned for {dtype}: pass a copy");
        let layout = Layout { shape, strides, offset: 0 };
        // SAFETY: the caller vouches for the memory that the layout spans.
        let storage = unsafe {
            Storage::foreign_on(device, address, layout.span().saturating_mul(dtype.size()), writable, owner)
        };
        Ok(Tensor::from_storage(storage, layout, dtype, device))
    }

    /// The elements in row-major order, converted to `T`. A complex one gives its real and then its imaginary part.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.dtype().is_complex() { self.pairs()?.to_vec() } else { self.read(T::from_scalar) }
    }

    #[doc(hidden)]
    pub fn to_scalars(&self) -> Result<Vec<Scalar>> {
        self.read(|value| value)
    }

    /// The elements in row-major order, as they lie in memory.
    #[doc(hidden)]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let host = no_grad(|| self.to_device(Device::Cpu)?.contiguous())?;
        let (address, count) = (host.address()?, host.numel() * host.dtype().size());
        let mut bytes = vec_with_capacity(count)?;
        // SAFETY: `host` is contiguous host memory of this many bytes, and the vector has room for them.
        unsafe {
            address.copy_to_nonoverlapping(bytes.as_mut_ptr(), count);
            bytes.set_len(count);
        }
        Ok(bytes)
    }

    /// The value of a tensor with one element.
    pub fn item(&self) -> Result<Scalar> {
        ensure!(self.numel() == 1, Runtime, "a tensor of shape {:?} is not one number", self.shape());
        if !self.device().is_host() {
            self.require_values()?;
            return self.detach().to_device(Device::Cpu)?.item();
        }
        // SAFETY: the tensor has one element, in host memory.
        Ok(unsafe { read_scalar(self.address()?, self.dtype(), 0) })
    }

    fn read<T>(&self, convert: impl Fn(Scalar) -> T) -> Result<Vec<T>> {
        let host = no_grad(|| self.to_device(Device::Cpu)?.contiguous())?;
        let (address, dtype) = (host.address()?, host.dtype());
        let mut values = vec_with_capacity(host.numel())?;
        // SAFETY: `host` is contiguous host memory with this many elements, and lives to the end of the function.
        values.extend((0..host.numel()).map(|position| convert(unsafe { read_scalar(address, dtype, position) })));
        Ok(values)
    }
}

/// # Safety
/// `address` points to more than `position` elements of `dtype`.
#[inline]
unsafe fn read_scalar(address: *const u8, dtype: DType, position: usize) -> Scalar {
    // SAFETY: the caller's promise. Every bit pattern is valid for these types.
    let value = unsafe { with_type!(dtype, T => address.cast::<T>().add(position).read().to_scalar()) };
    match dtype {
        DType::Bool => Scalar::Bool(value.to_bool()),
        _ if dtype.has_kernels() => value,
        // SAFETY: the caller's promise.
        _ if dtype.is_complex() => unsafe { read_complex(address, dtype, position) },
        _ => dtype.float8_format().map_or(value, |format| format.decode(value.to_i64() as u8).into()),
    }
}

/// # Safety
/// As for `read_scalar`.
#[cold]
unsafe fn read_complex(address: *const u8, dtype: DType, position: usize) -> Scalar {
    // SAFETY: each element is two of its parts' dtype.
    let part = |part| unsafe { read_scalar(address, dtype.to_real(), 2 * position + part) }.to_f64();
    Scalar::Complex(part(0), part(1))
}
