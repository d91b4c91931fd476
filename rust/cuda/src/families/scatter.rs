//! Writing at indices, in an order that never varies: the indices are sorted, and one thread merges each place's values.
//!
//! Indices that repeat along other dimensions, as an embedding's do along its rows, are sorted only once.
//!
//! Where one index fills whole chunks of the sorted list, those chunks are merged first.

use super::sort::{Order, sort_lines};
use crate::kernel::{ALL_TYPES, c_type};
use crate::walk::{Cut, Divisor, Extent, Extents, Rows, address_of, depth, innermost, joined};
use crate::{Gpu, Kernel};
use rushlight_base::primitive::Combine;
use rushlight_base::{Buffer, Dims, Result};

pub static SCATTER: Kernel = Kernel::new(source!("scatter"), "scatter", &[&[ALL_TYPES]]);
pub static KERNELS: &[&Kernel] = &[&SCATTER];

/// A line of up to so many indices is searched by each of its threads, which is quicker than a sort.
const LONGEST_UNSORTED: usize = 32;
/// From this length on, a first launch merges chunks, so that a frequent index does not keep one thread busy alone.
const SHORTEST_CHUNKED: usize = 512;
const RUN: usize = 4;

#[derive(Clone, Copy)]
#[repr(C)]
struct Line {
    size: usize,
    length: usize,
    dim: usize,
    y_step: usize,
    source_step: usize,
    index_step: usize,
    partial_step: usize,
    chunk: Divisor,
}

/// # Safety
/// The buffers are as `Primitive::Scatter` describes.
pub unsafe fn scatter(
    gpu: &Gpu,
    dim: usize,
    combine: Option<Combine>,
    index: &Buffer,
    source: &Buffer,
    y: &Buffer,
) -> Result<()> {
    if index.numel() == 0 {
        return Ok(());
    }
    let (size, length) = (y.shape[dim], index.shape[dim]);
    let chunk = length.isqrt().max(64);
    let chunks = if combine.is_some() && length >= SHORTEST_CHUNKED { length / chunk } else { 0 };
    let mut dims: Dims = (0..index.shape.len()).rev().collect();
    dims.sort_by_key(|&other| depth(y.strides[other]));

    // The arrays are in the order of the kernel's `Array`. Both workspaces have their dimensions in the order of `y`'s.
    let (mut extents, mut lines) = (Extents::<6>::new(), Extents::<1>::new());
    let (mut positions, mut totals, mut partial_step) = (length, 1, 0);
    for &other in &dims {
        if other == dim {
            extents.push(Extent { size: length, strides: [0, 0, 0, 0, 1, 0] });
            (partial_step, totals) = (totals, totals * chunks);
            continue;
        }
        let (size, index_stride) = (index.shape[other], index.strides[other]);
        let order_stride = if index_stride == 0 { 0 } else { positions };
        extents.push(Extent {
            size,
            strides: [y.strides[other], source.strides[other], index_stride, order_stride, 0, totals],
        });
        totals *= size;
        if index_stride != 0 {
            lines.push(Extent { size, strides: [index_stride] });
            positions *= size;
        }
    }

    let order = (length > LONGEST_UNSORTED).then(|| gpu.workspace(8 * positions)).transpose()?;
    let partial = (chunks > 0).then(|| gpu.workspace(totals * y.dtype.size().max(4))).transpose()?;
    let [y_step, source_step, index_step] = [y, source, index].map(|array| array.strides[dim]);
    let line = Line { size, length, dim, y_step, source_step, index_step, partial_step, chunk: Divisor::new(chunk) };
    let how: i32 = match combine {
        None => 0,
        Some(Combine::Sum) => 1,
        Some(Combine::Product) => 2,
        Some(Combine::Max) => 3,
        Some(Combine::Min) => 4,
    };
    let along = dims.iter().position(|&other| other == dim).expect("the dimension is one of the index's");

    let mut launch = |ranks: usize, merges_chunks: bool| {
        extents[along].size = ranks;
        let extents = joined(extents.iter().copied());
        // A thread takes several elements only where they share an index.
        let (inner, outer) = match innermost(&extents) {
            (inner @ Extent { strides: [_, _, 0, 0, 0, _], .. }, outer) => (inner, outer),
            _ => (Extent::UNIT, &extents[..]),
        };
        let cut = Cut::best([Some(y), Some(source), None, None, None, None], inner, outer, RUN);
        let rows = Rows::new(gpu, inner, outer, RUN, cut)?;
        let arrays = [y.address, source.address, index.address, address_of(&order), address_of(&partial)];
        // SAFETY: the rows are those of the arrays and workspaces, and the kernel checks each index.
        unsafe {
            launch!(
                gpu,
                SCATTER[c_type(y.dtype)],
                rows.value.grid(),
                [arrays, gpu.faults(), how, i32::from(merges_chunks), line, rows.value]
            )
        }
    };
    if let Some(order) = &order {
        let line = Extent { size: length, strides: [index_step] };
        // SAFETY: the workspace has a position for each element of each line.
        unsafe { sort_lines(gpu, Order::Indices(size), index, line, &joined(lines), length, order.address()) }?;
    }
    if chunks > 0 {
        launch(chunks, true)?;
    }
    launch(length, false)
}
