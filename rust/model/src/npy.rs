//! NumPy's `.npy` files: a short header, which is a Python dictionary, and then the elements.
//!
//! The crates for them bring a parser generator and big integers, for record types that no model takes.

use crate::Result;
use rushlight::internal::MAX_DIMS;
use rushlight::{DType, Device, Tensor};
use std::io::Write;
use std::path::Path;

const MAGIC: &[u8] = b"\x93NUMPY";
const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

struct Header<'a> {
    descr: &'a str,
    fortran_order: bool,
    shape: Vec<usize>,
}

fn parse(text: &str) -> Option<Header<'_>> {
    let field = |key: &str| {
        let mut after_key = text.split(key).skip(1);
        after_key.find_map(|rest| Some(rest.strip_prefix(['\'', '"'])?.trim_start().strip_prefix(':')?.trim_start()))
    };
    let descr = match field("descr")? {
        fields if fields.starts_with('[') => "records",
        quoted => quoted.strip_prefix(['\'', '"'])?.split(['\'', '"']).next()?,
    };
    let order = field("fortran_order")?;
    let fortran_order = (order.starts_with("True") || order.starts_with("False")).then(|| order.starts_with('T'))?;
    let sizes = field("shape")?.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
    // Python 2 wrote `3L`.
    let shape = sizes.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect::<Option<Vec<_>>>()?;
    (shape.len() <= MAX_DIMS).then_some(Header { descr, fortran_order, shape })
}

fn split(file: &[u8]) -> Result<(&[u8], &[u8])> {
    const TRUNCATED: &str = "the file is truncated: it ends in its header";
    let width = match file.strip_prefix(MAGIC) {
        None if file.starts_with(b"PK") => return Err("this is a zip or .npz archive: use numpy.save".into()),
        None if !MAGIC.starts_with(file) => return Err("this is not a .npy file: write one with numpy.save".into()),
        None | Some([]) => return Err(TRUNCATED.into()),
        Some([1, ..]) => 2,
        Some([2 | 3, ..]) => 4,
        Some([version, ..]) => return Err(format!("the file is newer or damaged: it has version {version}").into()),
    };
    let (length, rest) = file.get(8..).and_then(|rest| rest.split_at_checked(width)).ok_or(TRUNCATED)?;
    let length = length.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    Ok(rest.split_at_checked(length).ok_or(TRUNCATED)?)
}

/// Unsigned integers wider than a byte become int64.
pub fn read(path: &Path) -> Result<Tensor> {
    let file = std::fs::read(path)?;
    let (header, data) = split(&file)?;
    let Header { descr, fortran_order, mut shape } =
        str::from_utf8(header).ok().and_then(parse).ok_or("the file is damaged: its header cannot be read")?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let Some(&dtype) = DType::ALL.iter().find(|dtype| dtype.numpy_code() == Some(code)) else {
        return Err(format!("its dtype is {descr:.20}, and a model takes only real numbers and bools").into());
    };
    let wanted = shape.iter().copied().fold(dtype.size(), usize::saturating_mul);
    if wanted != data.len() {
        let fault = if wanted > data.len() { "truncated" } else { "damaged, or holds several arrays" };
        return Err(format!("the file is {fault}: {} bytes are not {dtype}{shape:?}", data.len()).into());
    }
    if fortran_order {
        shape.reverse();
    }
    let tensor = Tensor::zeros(&shape, if dtype == DType::Bool { DType::U8 } else { dtype }, Device::Cpu)?;
    // SAFETY: the tensor is new and contiguous, nothing else sees it, and it has exactly this many bytes.
    let bytes = unsafe { std::slice::from_raw_parts_mut(tensor.address()?, wanted) };
    bytes.copy_from_slice(data);
    if descr.starts_with(['<', '>']) && !descr.starts_with(NATIVE_ORDER) {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    let tensor = tensor.to_dtype(dtype)?;
    let reversed: Vec<i64> = (0..shape.len() as i64).rev().collect();
    Ok(if fortran_order { tensor.permute(&reversed)?.contiguous()? } else { tensor })
}

/// NumPy has no bfloat16 and no 8-bit floats, so those are written as float32.
pub fn write(path: &Path, tensor: &Tensor) -> Result {
    let (code, dtype) = tensor.dtype().numpy_code().map_or(("f4", DType::F32), |code| (code, tensor.dtype()));
    let tensor = tensor.to_dtype(dtype)?.contiguous()?;
    let sizes: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '{NATIVE_ORDER}{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    let length = (text.len() + 11).next_multiple_of(64) - 10;
    let text = format!("{text:<0$}\n", length - 1);
    let mut file = std::fs::File::create(path)?;
    file.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat())?;
    // SAFETY: the tensor is contiguous host memory of this size, and lives to the end of the function.
    Ok(file.write_all(unsafe { std::slice::from_raw_parts(tensor.address()?, tensor.numel() * dtype.size()) })?)
}
