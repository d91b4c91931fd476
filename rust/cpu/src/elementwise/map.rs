//! Runs an element-wise kernel over arrays of any strides and dtypes.
//!
//! Strided, 16-bit and narrow operands pass through small buffers on the stack, so each operation needs one inner loop.

use crate::number::for_vectors;
use crate::simd::{MAX_LANES, Real, Vector};
use crate::strided::{Block, GRAIN, MAX_OPERANDS, STAGE_BYTES, Stage, Tile, Walk, convert};
use rushlight_base::{Buffer, DType};

/// What a kernel can work on in place. Any other operand goes through a stage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rows {
    Contiguous,
    /// An input's row may also repeat one element.
    ContiguousOrConstant,
    Any,
}

/// Computes a tile's first block from the others.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub run: unsafe fn(&Tile),
    pub rows: Rows,
    /// Roughly how many times slower than a sum it is.
    pub cost: usize,
}

/// Below this, a row is too short to repay a pass of a kernel's loop.
const NARROW: usize = 12;
/// Up to this many elements, finding the best way through them would take longer than the work.
const SMALL: usize = STAGE_BYTES / 8;

/// Runs `kernel`, which sees the operands, of which the first is the output, in `dtypes`.
///
/// # Safety
/// The operands have one shape, with elements. The output is the very same array as an input, or overlaps none.
#[inline(always)]
pub(super) unsafe fn map<const N: usize>(kernel: Kernel, operands: [&Buffer<'_>; N], dtypes: [DType; N]) {
    // SAFETY: the caller's promise.
    unsafe {
        match plane(operands) {
            Some(plane) if plane.rows * plane.cols <= SMALL => map_walk(kernel, &plane, None, &dtypes),
            _ => {
                let walk = Walk::new(&operands, |_| true);
                map_walk(kernel, &walk.plane, Some(&walk), &dtypes)
            }
        }
    }
}

/// The operands as one tile, if that takes no search: they have two dimensions, or are each contiguous or constant.
#[inline(always)]
fn plane<const N: usize>(operands: [&Buffer<'_>; N]) -> Option<Tile> {
    let (shape, mut blocks) = (operands[0].shape, [Block::row_of(operands[0]); MAX_OPERANDS]);
    if let &[rows, cols] = shape
        && cols > 1
    {
        let turned = operands[0].strides[0] == 1 && rows > 1;
        for (block, operand) in blocks.iter_mut().zip(operands) {
            let (row, col) = (operand.strides[usize::from(turned)], operand.strides[usize::from(!turned)]);
            *block = Block { row, col, ..Block::row_of(operand) };
        }
        let (rows, cols) = if turned { (cols, rows) } else { (rows, cols) };
        let flat = blocks[..N].iter().all(|block| block.is_flat(rows, cols));
        return Some(Tile { rows: if flat { 1 } else { rows }, cols: if flat { rows * cols } else { cols }, blocks });
    }
    for (block, operand) in blocks.iter_mut().zip(operands) {
        *block = Block::row_of(operand);
        if !operand.is_contiguous() {
            block.col = operand.strides.iter().all(|&stride| stride == 0).then_some(0)?;
        }
    }
    Some(Tile { rows: 1, cols: operands[0].numel(), blocks })
}

/// Without a `walk`, the `plane` is all there is, and fits on a stage.
#[inline(always)]
unsafe fn map_walk<const N: usize>(kernel: Kernel, plane: &Tile, walk: Option<&Walk>, dtypes: &[DType; N]) {
    let joins_rows = plane.cols < NARROW && plane.rows > 8 && kernel.rows != Rows::Any;
    let (mut staged, mut widest) = ([None; MAX_OPERANDS], 1);
    for (i, (block, &dtype)) in plane.blocks.iter().zip(dtypes).enumerate() {
        let usable = block.col == 1
            || kernel.rows == Rows::Any
            || (block.col == 0 && i > 0 && kernel.rows == Rows::ContiguousOrConstant);
        if !usable || block.dtype != dtype || (joins_rows && !block.is_flat(plane.rows, plane.cols)) {
            staged[i] = Some(dtype);
        }
        widest = widest.max(dtype.size()).max(block.dtype.size());
    }
    // SAFETY: the tiles lie in the operands, and no two share a place of the output.
    unsafe {
        match (walk, staged.iter().any(Option::is_some)) {
            (None, false) => (kernel.run)(plane),
            (None, true) => run_staged(kernel, plane, &staged, joins_rows),
            (Some(walk), any_staged) => run_tiles(kernel, walk, any_staged.then_some(&staged), joins_rows, widest),
        }
    }
}

/// The dtype of each operand that needs a stage.
type Staged = [Option<DType>; MAX_OPERANDS];

unsafe fn run_tiles(kernel: Kernel, walk: &Walk, staged: Option<&Staged>, joins_rows: bool, element_size: usize) {
    let grain = GRAIN / kernel.cost;
    // SAFETY: as for `map_walk`.
    unsafe {
        match staged {
            // A copy may cross the source's rows, and then wants tiles that stay in the cache.
            None => {
                walk.for_each(grain / if kernel.rows == Rows::Any { 4 } else { 2 }, grain, &|tile| (kernel.run)(tile))
            }
            Some(staged) => {
                walk.for_each(STAGE_BYTES / element_size, grain, &|tile| run_staged(kernel, tile, staged, joins_rows))
            }
        }
    }
}

unsafe fn run_staged(kernel: Kernel, tile: &Tile, staged: &Staged, joins_rows: bool) {
    let (mut work, mut stages) = (*tile, [Stage::new(), Stage::new(), Stage::new(), Stage::new()]);
    // SAFETY: the tile fits on a stage.
    unsafe {
        for (i, stage) in stages.iter_mut().enumerate() {
            if let Some(dtype) = staged[i] {
                work.blocks[i] = stage.block(dtype, tile.cols);
                if i > 0 {
                    convert(work.blocks[i], tile.blocks[i], tile.rows, tile.cols);
                }
            }
        }
        if joins_rows {
            (work.rows, work.cols) = (1, tile.rows * tile.cols);
        }
        (kernel.run)(&work);
        if staged[0].is_some() {
            convert(tile.blocks[0], work.blocks[0], tile.rows, tile.cols);
        }
    }
}

/// The loop of a kernel on vectors, which takes [`Rows::ContiguousOrConstant`].
#[inline(always)]
pub(super) unsafe fn each_vector<V: Vector, const N: usize>(tile: &Tile, function: impl Fn([V; N]) -> V) {
    let Tile { rows, cols, blocks } = *tile;
    let mut constants = [[V::Elem::ZERO; MAX_LANES]; N];
    for row in 0..rows {
        // SAFETY: the counts keep every access within the row, or within a constant's own vector.
        unsafe {
            // Masking the position, rather than branching on the stride, keeps one copy of the loop.
            let mut inputs = [(std::ptr::null::<V::Elem>(), 0); N];
            for i in 0..N {
                inputs[i] = (blocks[i + 1].at(row, 0), blocks[i + 1].col.wrapping_neg());
                if blocks[i + 1].col == 0 {
                    V::splat(*inputs[i].0).store(constants[i].as_mut_ptr());
                    inputs[i].0 = constants[i].as_ptr();
                }
            }
            let output = blocks[0].at::<V::Elem>(row, 0);
            for_vectors!(V, cols, |col, count| {
                let mut values = [V::zero(); N];
                for i in 0..N {
                    values[i] = V::load_first(inputs[i].0.add(col & inputs[i].1), count);
                }
                function(values).store_first(output.add(col), count);
            });
        }
    }
}

/// The loop of a kernel on single numbers, which takes [`Rows::Contiguous`]. The compiler may vectorise it.
#[inline(always)]
pub(super) unsafe fn each_number<Out, In: Copy, const N: usize>(tile: &Tile, function: impl Fn([In; N]) -> Out) {
    let Tile { rows, cols, blocks } = *tile;
    for row in 0..rows {
        let (output, start) = (blocks[0].at::<Out>(row, 0), |block: &Block| block.at::<In>(row, 0));
        let inputs: [_; N] = std::array::from_fn(|i| start(&blocks[i + 1]));
        for col in 0..cols {
            // SAFETY: the column lies in the row.
            unsafe { *output.add(col) = function(std::array::from_fn(|i| *inputs[i].add(col))) };
        }
    }
}

/// A table's row: a [`Kernel`] from a function of vectors of `$real`, and its cost. With `twice`, AVX2 takes two vectors
/// of float32 at a time, which pays for the long functions that models spend time in.
macro_rules! vectors {
    ($real:ty, $cost:expr, |$($input:ident),*| $body:expr) => {
        vectors!($real, $cost, twice: false, |$($input),*| $body)
    };
    ($real:ty, $cost:expr, twice: $twice:literal, |$($input:ident),*| $body:expr) => {
        $crate::elementwise::map::Kernel {
            // SAFETY: `map` passes tiles of this dtype with the rows named below.
            run: $crate::simd::at_level!(S => |tile| unsafe {
                type V<T> = <T as $crate::simd::Real>::Vec<S>;
                <S as $crate::simd::Simd>::enter(#[inline(always)] || {
                    use $crate::{elementwise::map::each_vector, simd::Twice};
                    if const { $twice && size_of::<$real>() == 4 && size_of::<V<$real>>() == 32 } {
                        each_vector::<Twice<V<$real>>, _>(tile, #[inline(always)] |[$($input),*]| $body)
                    } else {
                        each_vector::<V<$real>, _>(tile, #[inline(always)] |[$($input),*]| $body)
                    }
                })
            }),
            rows: $crate::elementwise::map::Rows::ContiguousOrConstant,
            cost: $cost,
        }
    };
}

/// A table's row: a [`Kernel`] from a function of numbers of `$type`. With a cost, it is too slow to gain from
/// vector instructions, and is compiled once.
macro_rules! numbers {
    ($type:ty, |$($input:ident),*| $body:expr) => {
        $crate::elementwise::map::Kernel {
            // SAFETY: `map` passes tiles of this dtype with the rows named below.
            run: |tile| $crate::simd::with_simd!(_S => unsafe {
                $crate::elementwise::map::each_number::<_, $type, _>(tile, #[inline(always)] |[$($input),*]| $body)
            }),
            rows: $crate::elementwise::map::Rows::Contiguous,
            cost: 1,
        }
    };
    ($type:ty, $cost:expr, |$($input:ident),*| $body:expr) => {
        $crate::elementwise::map::Kernel {
            // SAFETY: as above.
            run: |tile| unsafe { $crate::elementwise::map::each_number::<_, $type, _>(tile, |[$($input),*]| $body) },
            rows: $crate::elementwise::map::Rows::Contiguous,
            cost: $cost,
        }
    };
}

pub(super) use {numbers, vectors};
