//! Filling, copying and converting. All functions here require what their primitive's description says.
//!
//! Transposed copies go through tiles in shared memory.

use crate::kernel::{ALL_TYPES, SIZES, c_size, c_type};
use crate::walk::{Extent, Extents, Rows, Walk, in_memory_order, thread_each, vector_length, working_bits};
use crate::{Gpu, Grid, Kernel};
use half::{bf16, f16};
use rushlight_base::{Buffer, DType, Element, Result, Scalar};

const HALVES: &[&str] = &["f16", "bf16"];

pub static FILL: Kernel = Kernel::new(source!("copy"), "fill", &[&[SIZES]]);
pub static COPY: Kernel = Kernel::new(source!("copy"), "copy", &[&[SIZES]]);
pub static CAST: Kernel = Kernel::new(source!("copy"), "cast", &[&[&["float"], HALVES], &[HALVES, &["float"]]]);
pub static CAST_ANY: Kernel = Kernel::new(source!("copy"), "cast_any", &[&[ALL_TYPES]]);
pub static TRANSPOSE: Kernel = Kernel::new(source!("copy"), "transpose", &[&[SIZES]]);
pub static ARANGE: Kernel = Kernel::new(source!("copy"), "arange", &[&[ALL_TYPES]]);
pub static KERNELS: &[&Kernel] = &[&FILL, &COPY, &CAST, &CAST_ANY, &TRANSPOSE, &ARANGE];

/// The run of `cast`, `cast_any` and `arange`.
const CONVERTED: usize = 4;

pub unsafe fn fill(gpu: &Gpu, value: Scalar, y: &Buffer) -> Result<()> {
    let bits = match y.dtype {
        DType::F16 => f16::from_scalar(value).to_bits().into(),
        DType::BF16 => bf16::from_scalar(value).to_bits().into(),
        dtype => working_bits(value, dtype),
    };
    // SAFETY: the rows are `y`'s.
    unsafe {
        if bits == 0 && y.is_contiguous() {
            return gpu.zero(y.address, y.numel() * y.dtype.size());
        }
        let rows = Rows::over(gpu, [Some(y)], vector_length(y.dtype))?;
        launch!(gpu, FILL[c_size(y.dtype)], rows.value.grid(), [y.address, bits, rows.value])
    }
}

pub unsafe fn copy(gpu: &Gpu, x: &Buffer, y: &Buffer) -> Result<()> {
    // Other families copy operands that may be empty.
    if y.numel() == 0 {
        return Ok(());
    }
    // SAFETY: the rows are those of `y` and `x`.
    unsafe {
        if x.dtype != y.dtype {
            let rows = Rows::over(gpu, [Some(y), Some(x)], CONVERTED)?;
            let (to, grid) = (c_type(y.dtype), rows.value.grid());
            return match (x.dtype, y.dtype) {
                (DType::F32, half) | (half, DType::F32) if half.is_half() => {
                    launch!(gpu, CAST[to, c_type(x.dtype)], grid, [y.address, x.address, rows.value])
                }
                _ => launch!(gpu, CAST_ANY[to], grid, [y.address, x.address, x.dtype as i32, rows.value]),
            };
        }
        let extents = in_memory_order(y.shape, [y.strides, x.strides], 0..y.shape.len());
        // Narrower planes would leave most of a tile's threads idle, and the cache serves their strided reads.
        let is_wide = |extent: &Extent<2>, k: usize| extent.strides[k] == 1 && extent.size >= 12;
        match extents.iter().position(|extent| is_wide(extent, 1)) {
            Some(rows) if rows > 0 && is_wide(&extents[0], 0) => transpose(gpu, x, y, &extents, rows),
            _ => {
                let rows = Rows::over(gpu, [Some(y), Some(x)], vector_length(y.dtype))?;
                launch!(gpu, COPY[c_size(y.dtype)], rows.value.grid(), [y.address, x.address, rows.value])
            }
        }
    }
}

/// `y` is contiguous along the first extent, and `x` along that at `rows_at`.
unsafe fn transpose(gpu: &Gpu, x: &Buffer, y: &Buffer, extents: &[Extent<2>], rows_at: usize) -> Result<()> {
    let (cols, rows, side) = (extents[0], extents[rows_at], if y.dtype.size() < 4 { 64 } else { 32 });
    let tiled = |(at, &Extent { size, strides: [to, from] }): (usize, &Extent<2>)| match at {
        0 => Extent { size: size.div_ceil(side), strides: [to * side, from * side, 0, side] },
        _ if at == rows_at => Extent { size: size.div_ceil(side), strides: [to * side, from * side, side, 0] },
        _ => Extent { size, strides: [to, from, 0, 0] },
    };
    let tiles: Extents<4> = extents.iter().enumerate().map(tiled).collect();
    let (grid, walk) = (Grid::new(tiles.iter().map(|extent| extent.size).product(), 256), Walk::new(gpu, &tiles)?);
    // SAFETY: the tiles cover the arrays, and the kernel stops at their edges.
    unsafe {
        launch!(
            gpu,
            TRANSPOSE[c_size(y.dtype)],
            grid,
            [y.address, x.address, rows.size, cols.size, rows.strides[0], cols.strides[1], walk.value]
        )
    }
}

pub unsafe fn arange(gpu: &Gpu, start: Scalar, step: Scalar, y: &Buffer) -> Result<()> {
    let whole = !matches!(start, Scalar::Float(_)) && !matches!(step, Scalar::Float(_));
    let [start, step] = [start, step].map(|value| working_bits(value, if whole { DType::I64 } else { DType::F64 }));
    let grid = thread_each(y.numel().div_ceil(CONVERTED));
    // SAFETY: `y` is contiguous.
    unsafe { launch!(gpu, ARANGE[c_type(y.dtype)], grid, [y.address, y.numel(), start, step, i32::from(whole)]) }
}
