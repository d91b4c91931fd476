//! Strided arrays, cut into two-dimensional tiles. The code that walks is compiled once; only what works on a tile
//! knows the element's type.

mod stage;
mod transfer;

pub(crate) use stage::{STAGE_BYTES, Stage, convert, converter, converts_directly};
pub(crate) use transfer::transfer;

use crate::threads::parallel_for;
use rushlight_base::{Buffer, DType, Dims};
use smallvec::SmallVec;

pub(crate) const MAX_OPERANDS: usize = 4;
/// How many elements of a kernel that runs at memory speed are worth handing to another thread.
pub(crate) const GRAIN: usize = 16 << 10;

/// One array's part of a tile. The strides count elements.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub address: *mut u8,
    pub dtype: DType,
    pub row: usize,
    pub col: usize,
}

// SAFETY: a block only describes memory, and every access through it is unsafe.
unsafe impl Sync for Block {}

impl Block {
    /// A contiguous buffer as one row.
    #[inline(always)]
    pub fn row_of(buffer: &Buffer<'_>) -> Block {
        Block { address: buffer.address, dtype: buffer.dtype, row: 0, col: 1 }
    }

    #[inline(always)]
    pub fn at<T>(&self, row: usize, col: usize) -> *mut T {
        self.address.cast::<T>().wrapping_add(row * self.row + col * self.col)
    }

    #[inline(always)]
    pub fn advanced(self, elements: usize) -> Block {
        Block { address: self.address.wrapping_add(elements * self.dtype.size()), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Block {
        Block { row: self.col, col: self.row, ..self }
    }

    /// Whether the rows follow each other like one long row.
    #[inline(always)]
    pub fn is_flat(&self, rows: usize, cols: usize) -> bool {
        rows == 1 || self.row == cols * self.col
    }
}

/// The same rows and columns of several arrays.
#[derive(Clone, Copy)]
pub(crate) struct Tile {
    pub rows: usize,
    pub cols: usize,
    pub blocks: [Block; MAX_OPERANDS],
}

/// A dimension, with each array's stride along it.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub size: usize,
    pub strides: [usize; MAX_OPERANDS],
}

impl Axis {
    pub const UNIT: Axis = Axis { size: 1, strides: [0; MAX_OPERANDS] };
}

pub(crate) type Axes = SmallVec<[Axis; 5]>;

/// The fewest axes that describe the buffers' dimensions for which `keep` holds, in the first buffer's memory order,
/// innermost first. A dimension along which that buffer repeats counts as outermost.
#[inline(always)]
pub(crate) fn merged_axes(buffers: &[&Buffer<'_>], keep: impl Fn(usize) -> bool) -> Axes {
    let mut axes = Axes::new();
    for (dim, &size) in buffers[0].shape.iter().enumerate().rev() {
        if size != 1 && keep(dim) {
            let strides = std::array::from_fn(|i| buffers.get(i).map_or(0, |buffer| buffer.strides[dim]));
            axes.push(Axis { size, strides });
        }
    }
    if axes.len() > 1 {
        sort_and_merge(&mut axes);
    }
    axes
}

fn sort_and_merge(axes: &mut Axes) {
    let list = axes.as_mut_slice();
    for sorted in 1..list.len() {
        let mut place = sorted;
        while place > 0 && list[place - 1].strides[0].wrapping_sub(1) > list[place].strides[0].wrapping_sub(1) {
            list.swap(place - 1, place);
            place -= 1;
        }
    }
    let mut last = 0;
    for next in 1..list.len() {
        if (0..MAX_OPERANDS).all(|i| list[next].strides[i] == list[last].strides[i] * list[last].size) {
            list[last].size *= list[next].size;
        } else {
            last += 1;
            list[last] = list[next];
        }
    }
    axes.truncate(last + 1);
}

/// Each array's offset at the `index`-th place of `axes`.
#[inline]
pub(crate) fn offsets(axes: &[Axis], mut index: usize) -> [usize; MAX_OPERANDS] {
    let mut offsets = [0; MAX_OPERANDS];
    for axis in axes {
        let place;
        (index, place) = if index < axis.size { (0, index) } else { (index / axis.size, index % axis.size) };
        offsets.iter_mut().zip(axis.strides).for_each(|(offset, stride)| *offset += place * stride);
    }
    offsets
}

/// A way through arrays of one shape. The innermost axis gives the tiles' columns, and one other their rows.
pub(crate) struct Walk {
    axes: Axes,
    row_axis: usize,
    /// The tile that spans those two axes at the arrays' start.
    pub plane: Tile,
    /// Whether some array runs along the rows, so that only squarish tiles use all of its cache lines.
    crosswise: bool,
}

impl Walk {
    /// Over the first buffer's dimensions for which `keep` holds.
    #[inline(always)]
    pub fn new(buffers: &[&Buffer<'_>], keep: impl Fn(usize) -> bool) -> Walk {
        let axes = merged_axes(buffers, keep);
        let (row_axis, crosswise) = if axes.len() > 1 { choose_rows(&axes) } else { (1, false) };
        let (cols, rows) = (axes.first().unwrap_or(&Axis::UNIT), axes.get(row_axis).unwrap_or(&Axis::UNIT));
        let blocks = std::array::from_fn(|i| {
            let buffer = buffers.get(i).unwrap_or(&buffers[0]);
            let col = if axes.is_empty() { 1 } else { cols.strides[i] };
            Block { address: buffer.address, dtype: buffer.dtype, row: rows.strides[i], col }
        });
        Walk { plane: Tile { rows: rows.size, cols: cols.size, blocks }, axes, row_axis, crosswise }
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// Visits tiles of at most `capacity` elements, on all threads if there are two `grain`s of elements.
    #[inline]
    pub fn for_each(&self, capacity: usize, grain: usize, visit: &(dyn Fn(&Tile) + Sync)) {
        if self.axes.len() <= 2 && self.plane.rows * self.plane.cols <= capacity {
            visit(&self.plane)
        } else {
            self.for_each_of_many(capacity, grain, visit)
        }
    }

    fn for_each_of_many(&self, capacity: usize, grain: usize, visit: &(dyn Fn(&Tile) + Sync)) {
        let plane = &self.plane;
        let widest = if self.crosswise { (capacity / plane.rows).max(64).min(capacity) } else { capacity };
        let cols = plane.cols.min(widest);
        let rows = plane.rows.min(capacity / cols);
        // Whole vectors, where the rows are cut anyway.
        let rows = if self.crosswise && rows < plane.rows && rows > 16 { rows & !15 } else { rows };

        // Each axis, counted in tiles.
        let mut steps = self.axes.clone();
        for (axis, extent) in [(0, cols), (self.row_axis, rows)] {
            if let Some(step) = steps.get_mut(axis) {
                *step = Axis { size: step.size.div_ceil(extent), strides: step.strides.map(|stride| stride * extent) };
            }
        }
        let (steps, row_axis) = (steps.as_slice(), self.row_axis);
        let tiles: usize = steps.iter().map(|step| step.size).product();
        parallel_for(tiles, grain.div_ceil(self.len().div_ceil(tiles)), |range| {
            let (mut place, mut rest) = (Dims::from_elem(0, steps.len() + 1), range.start);
            for (place, step) in place.iter_mut().zip(steps) {
                (*place, rest) = (rest % step.size, rest / step.size);
            }
            let (place, mut moved, mut tile) = (place.as_mut_slice(), offsets(steps, range.start), *plane);
            for _ in range {
                (tile.rows, tile.cols) =
                    (rows.min(plane.rows - place[row_axis] * rows), cols.min(plane.cols - place[0] * cols));
                for (i, block) in tile.blocks.iter_mut().enumerate() {
                    block.address = plane.blocks[i].advanced(moved[i]).address;
                }
                visit(&tile);
                for (place, step) in place.iter_mut().zip(steps) {
                    if *place + 1 < step.size {
                        (*place, moved) = (*place + 1, std::array::from_fn(|i| moved[i] + step.strides[i]));
                        break;
                    }
                    (*place, moved) = (0, std::array::from_fn(|i| moved[i] - *place * step.strides[i]));
                }
            }
        });
    }
}

/// The axis for a tile's rows, and whether some array runs along it rather than along the columns.
fn choose_rows(axes: &[Axis]) -> (usize, bool) {
    let runs_along = |axis: &Axis| (0..MAX_OPERANDS).any(|i| axis.strides[i] == 1 && axes[0].strides[i] > 1);
    let crosswise = (1..axes.len()).find(|&axis| runs_along(&axes[axis]));
    let natural = crosswise.unwrap_or(1);
    if axes[0].size * axes[natural].size >= 64 {
        return (natural, crosswise.is_some());
    }
    // So small a tile would not repay its set-up.
    ((1..axes.len()).max_by_key(|&axis| axes[axis].size.min(256)).unwrap_or(natural), false)
}
