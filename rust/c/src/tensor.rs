//! Tensors as C describes them, in both directions.

use crate::status::{Outcome, Status, c_string, given, guard, invalid};
use rushlight::internal::MAX_DIMS;
use rushlight::{DType, Device, Port, Result, Tensor};
use std::ffi::{CString, c_char, c_void};

/// The header numbers these from 1, so that a zeroed struct is refused.
const DTYPES: [DType; 21] = {
    use DType::*;
    [
        Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, U16, U32, U64, F8E4M3Fn, F8E5M2, F8E4M3FnUz, F8E5M2FnUz,
        F8E8M0FnU, C32, C64, C128,
    ]
};

fn dtype_of(code: i32) -> Option<DType> {
    DTYPES.into_iter().zip(1..).find(|&(_, own)| own == code).map(|(dtype, _)| dtype)
}

fn code_of(dtype: DType) -> i32 {
    DTYPES.into_iter().zip(1..).find(|&(own, _)| own == dtype).map_or(0, |(_, code)| code)
}

/// # Safety
/// Unless it is null, `start` points to `count` values that do not change during `'a`.
pub unsafe fn slice<'a, T>(start: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    given((!start.is_null()).then_some(()), name)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("`{name}` cannot have {count} elements")));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// `rushlight_tensor`.
#[repr(C)]
pub struct View {
    name: *const c_char,
    dtype: i32,
    rank: usize,
    shape: *const usize,
    count: usize,
    data: *const c_void,
}

impl View {
    /// A copy, which is aligned as Python's tensors are, and which the model may write to.
    ///
    /// # Safety
    /// Unless they are null, `shape` points to `rank` sizes, and `data` to `count` elements.
    pub unsafe fn to_tensor(&self) -> Outcome<Tensor> {
        let View { dtype, rank, count, .. } = *self;
        let dtype = dtype_of(dtype).ok_or_else(|| invalid(format!("{dtype} is no rushlight_dtype")))?;
        if rank > MAX_DIMS {
            return Err(invalid(format!("a tensor has at most {MAX_DIMS} dimensions, not {rank}")));
        }
        // SAFETY: the caller's promise.
        let shape = unsafe { slice(self.shape, rank, "shape") }?;
        if shape.iter().try_fold(1, |product: usize, &size| product.checked_mul(size)) != Some(count) {
            return Err(invalid(format!("`count` is {count}, which is not the product of the sizes {shape:?}")));
        }
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice(self.data.cast::<u8>(), count.saturating_mul(dtype.size()), "data") }?;
        let copy = || {
            let tensor = Tensor::zeros(shape, if dtype == DType::Bool { DType::U8 } else { dtype }, Device::Cpu)?;
            // SAFETY: the tensor is new, contiguous, and has exactly this many bytes.
            unsafe { tensor.address()?.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            tensor.to_dtype(dtype)
        };
        copy().map_err(|error| Status::InvalidArgument.of(error))
    }
}

/// An array of views, and all that they point to.
#[derive(Default)]
pub struct Views {
    views: Vec<View>,
    _targets: Vec<(CString, Vec<usize>, Option<Tensor>)>,
}

impl Views {
    fn push(&mut self, name: &str, dtype: DType, shape: &[usize], values: Option<Tensor>) -> Result<()> {
        let (name, shape) = (c_string(name), shape.to_vec());
        let data = values.as_ref().map_or(Ok(std::ptr::null_mut()), Tensor::address)?.cast_const().cast();
        let count = shape.iter().copied().fold(1, usize::saturating_mul);
        self._targets.push((name, shape, values));
        let (name, shape, _) = &self._targets[self.views.len()];
        let (name, rank, shape) = (name.as_ptr(), shape.len(), shape.as_ptr());
        self.views.push(View { name, dtype: code_of(dtype), rank, shape, count, data });
        Ok(())
    }

    pub fn of_ports(ports: &[Port]) -> Result<Views> {
        let mut views = Views::default();
        ports.iter().try_for_each(|port| views.push(&port.name, port.dtype, &port.shape, None))?;
        Ok(views)
    }

    pub fn of_tensors<'a>(tensors: impl Iterator<Item = (&'a str, &'a Tensor)>) -> Result<Views> {
        let mut views = Views::default();
        for (name, tensor) in tensors {
            views.push(name, tensor.dtype(), tensor.shape(), Some(tensor.contiguous()?))?;
        }
        Ok(views)
    }

    /// The start and the length of an array. A null handle has an empty one.
    pub fn list(views: Option<&Views>, count: Option<&mut std::mem::MaybeUninit<usize>>) -> *const View {
        let views = views.map_or(&[][..], |views| &views.views);
        if let Some(count) = count {
            count.write(views.len());
        }
        views.first().map_or(std::ptr::null(), |_| views.as_ptr())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_dtype_size(dtype: i32) -> usize {
    dtype_of(dtype).map_or(0, DType::size)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rushlight_tensor_to_floats(
    tensor: Option<&View>,
    values: *mut f32,
    capacity: usize,
) -> Status {
    guard(|| {
        let view = given(tensor, "tensor")?;
        if view.count > capacity {
            return Err(invalid(format!("{} values do not fit in a capacity of {capacity}", view.count)));
        }
        // SAFETY: the header asks for a valid tensor.
        let floats = unsafe { view.to_tensor() }?.to_vec::<f32>().map_err(|error| Status::InternalError.of(error))?;
        if !floats.is_empty() {
            given((!values.is_null()).then_some(()), "values")?;
            // SAFETY: the header asks for room for `capacity` values, and there are no more than that.
            unsafe { values.copy_from_nonoverlapping(floats.as_ptr(), floats.len()) };
        }
        Ok(())
    })
}
