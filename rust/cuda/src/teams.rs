//! Grids for the kernels that use `teams.cuh` and `size.cuh`. They depend on shapes alone, and so do the sums.
//!
//! A team is the group of 1 to 512 threads that reduces one row. In softmax, layer norm and RMS norm it holds the row
//! in registers.

use crate::kernel::{FLOATS, c_type};
use crate::{Gpu, Grid, Kernel};
use rushlight_base::{Buffer, Buffers, DType, Result};
use std::ptr::null_mut;

static ADD_PARTS: Kernel = Kernel::new(source!("parts"), "add_parts", NUMBERS);
pub static KERNELS: &[&Kernel] = &[&ADD_PARTS];

/// The instances of a kernel that takes any float, or int64.
pub const NUMBERS: &[&[&[&str]]] = &[&[FLOATS], &[&["i64"]]];

/// Enough threads to keep a large GPU busy. The device's own figure would make sums differ between devices.
pub const FULL_DEVICE: usize = 1 << 18;

/// `Wide<T>`.
pub fn wide(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

/// The address of a buffer that may be absent, or null.
pub fn address(buffers: Buffers, position: usize) -> *mut u8 {
    buffers.optional(position).map_or(null_mut(), |buffer| buffer.address)
}

/// `Size` in `size.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Size {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Size {
    pub fn new(size: usize) -> Result<Size> {
        let fits = (1..=i32::MAX as usize).contains(&size);
        ensure!(fits, NotImplemented, "on CUDA, this layer needs each size to be below 2^31, and one is {size}");
        let (value, shift) = (size as u64, size.next_power_of_two().trailing_zeros());
        let multiplier = (((1 << shift) - value) << 32) / value + 1;
        Ok(Size { value: value as u32, multiplier: multiplier as u32, shift })
    }
}

/// A launch in which each of some items has a `Team`.
#[derive(Clone, Copy)]
pub struct Teams {
    pub grid: Grid,
    /// In each team.
    pub threads: i32,
}

impl Teams {
    /// `threads` is rounded up to a power of two, and may not pass the kernel's bound.
    pub fn new(count: usize, threads: usize) -> Teams {
        let threads = threads.next_power_of_two();
        let block = if threads > 32 { threads } else { (count * threads).next_multiple_of(32).min(256) };
        Teams { grid: Grid::new((count * threads).div_ceil(block), block), threads: threads as i32 }
    }

    /// Teams that hold their rows in registers, up to 16 elements a thread.
    pub fn for_rows(rows: usize, length: usize, dtype: DType) -> Teams {
        let packs = (length * dtype.size()).div_ceil(16);
        let held = if dtype.is_half() { 2 } else { 4 };
        Teams::new(rows, packs.div_ceil(held).clamp(packs.min(32), 512))
    }

    /// The same teams for each of some bands, which `blockIdx.y` counts.
    pub fn in_bands(mut self, bands: usize) -> Teams {
        self.grid.blocks[1] = bands;
        self
    }
}

/// For `reduce_column`: `threadIdx.x` picks the column, and `threadIdx.y` shares `length` rows of each band.
pub fn columns(count: usize, length: usize, bands: usize) -> Grid {
    let narrowest = count.next_power_of_two().min(32);
    let height = (length / 8).min(FULL_DEVICE.div_ceil(count * bands)).clamp(1, 512 / narrowest);
    let width = (256 / height / 32 * 32).clamp(narrowest, count.next_power_of_two());
    Grid::of([count.div_ceil(width), bands, 1], [width, height, 1])
}

/// Cuts `length` terms into at most `wanted` bands of at least `shortest`, and answers their length and their number.
pub fn bands(length: usize, wanted: usize, shortest: usize) -> (usize, usize) {
    let band = length.div_ceil(wanted.min(length / shortest).clamp(1, 65_535));
    (band, length.div_ceil(band))
}

/// Makes `y` the sum of `count` arrays of its size, which have its wide type.
pub unsafe fn add_parts(gpu: &Gpu, parts: *mut u8, count: usize, y: &Buffer) -> Result<()> {
    let n = y.numel();
    // SAFETY: the caller promises the arrays.
    unsafe { launch!(gpu, ADD_PARTS[c_type(y.dtype)], columns(n, count, 1), [y.address, parts, n, count as i32]) }
}

#[test]
fn sizes_divide_exactly() {
    for size in [1, 2, 3, 7, 49, 4096, 50_257, (1 << 30) + 1, i32::MAX as u32] {
        let Size { multiplier, shift, .. } = Size::new(size as usize).unwrap();
        let last = i32::MAX as u32 / size * size;
        for n in [0, 1, size - 1, size, last - 1, last, i32::MAX as u32] {
            assert_eq!((((u64::from(n) * u64::from(multiplier)) >> 32) as u32 + n) >> shift, n / size);
        }
    }
    assert!(Size::new(1 << 31).is_err());
}
