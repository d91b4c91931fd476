//! Moving a block's elements unchanged.

use super::Block;
use crate::number::{for_vectors, with_bits};
use crate::simd::{MAX_LANES, Simd, Vector, with_simd};

/// Copies between blocks of one element size and any strides.
///
/// # Safety
/// Both hold `rows` by `cols` elements, and are the same array or do not overlap.
pub(crate) unsafe fn transfer(mut target: Block, mut source: Block, mut rows: usize, mut cols: usize) {
    let size = target.dtype.size();
    if rows > 1 && target.col == 1 && source.col == 1 && size >= 4 && (16..=128).contains(&(cols * size)) {
        // SAFETY: the caller's promise.
        return with_simd!(S => unsafe { short_rows::<<S as Simd>::F32>(&target, &source, rows, cols * size / 4) });
    }
    if target.col == 1 && source.col == 1 && size >= 4 && cols * size >= 2048 && stalls_string_copy(&target, &source) {
        return with_simd!(S => for row in 0..rows {
            let (to, from) = (target.advanced(row * target.row), source.advanced(row * source.row));
            // SAFETY: the caller's promise.
            unsafe { short_rows::<<S as Simd>::F32>(&to, &from, 1, cols * size / 4) }
        });
    }
    if rows > 1 && (if cols < 8 { rows > cols } else { target.col != 1 && target.row == 1 && rows >= 8 }) {
        (target, source, rows, cols) = (target.transposed(), source.transposed(), cols, rows);
    }
    let square = target.col == 1 && source.row == 1 && source.col > 1 && rows >= 8 && cols >= 8;
    // SAFETY: the caller's promise, and each kernel gets the strides that it asks for.
    unsafe {
        match size {
            4 if square => with_simd!(S => transpose::<<S as Simd>::F32>(&target, &source, rows, cols)),
            8 if square => with_simd!(S => transpose::<<S as Simd>::F64>(&target, &source, rows, cols)),
            _ if target.col == 1 && source.col == 0 => {
                with_bits!(target.dtype, T => with_simd!(_S => repeat::<T>(&target, &source, rows, cols)))
            }
            _ => with_bits!(target.dtype, T => by_rows::<T>(&target, &source, rows, cols)),
        }
    }
}

/// The C library copies long rows with an instruction that is ten times slower on AMD's processors if the target lies
/// just after the source within a page, as it does for a small shift.
#[inline(always)]
fn stalls_string_copy(target: &Block, source: &Block) -> bool {
    (1..64).contains(&(target.address.addr().wrapping_sub(source.address.addr()) % 4096))
}

unsafe fn by_rows<T: Copy>(target: &Block, source: &Block, rows: usize, cols: usize) {
    let (to_step, from_step) = (target.col, source.col);
    for row in 0..rows {
        let (to, from) = (target.at::<T>(row, 0), source.at::<T>(row, 0));
        // SAFETY: the row lies in both blocks.
        unsafe {
            if to_step == 1 && from_step == 1 && cols >= 8 {
                to.copy_from(from, cols);
            } else if to_step == 1 && from_step == 2 {
                // With a constant step, the compiler uses vectors.
                (0..cols).for_each(|col| *to.add(col) = *from.add(2 * col));
            } else {
                (0..cols).for_each(|col| *to.add(col * to_step) = *from.add(col * from_step));
            }
        }
    }
}

/// Copies contiguous rows of `len` lanes, which would not repay a call each.
#[inline(always)]
unsafe fn short_rows<V: Vector>(target: &Block, source: &Block, rows: usize, len: usize) {
    let [(to, to_step), (from, from_step)] =
        [target, source].map(|block| (block.address, block.row * block.dtype.size()));
    for_vectors!(V, len, |at, count| {
        // A masked store is slow on some processors, so the last vector overlaps the one before.
        let (at, count) = if len > V::LANES { (at.min(len - V::LANES), V::LANES) } else { (at, count) };
        for row in 0..rows {
            // SAFETY: the row lies in both blocks.
            unsafe {
                let lanes = V::load_first(from.add(row * from_step).cast::<V::Elem>().add(at), count);
                lanes.store_first(to.add(row * to_step).cast::<V::Elem>().add(at), count);
            }
        }
    });
}

/// Fills each contiguous row with one element.
#[inline(always)]
unsafe fn repeat<T: Copy>(target: &Block, source: &Block, rows: usize, cols: usize) {
    let (target, source) = (*target, *source);
    for row in 0..rows {
        // SAFETY: the row lies in both blocks.
        unsafe {
            let (to, value) = (target.at::<T>(row, 0), *source.at::<T>(row, 0));
            for col in 0..cols {
                *to.add(col) = value;
            }
        }
    }
}

/// From contiguous columns to contiguous rows.
#[inline(always)]
unsafe fn transpose<V: Vector>(target: &Block, source: &Block, rows: usize, cols: usize) {
    let (target, source) = (Block { col: 1, ..*target }, Block { row: 1, ..*source });
    for row in (0..rows).step_by(V::LANES) {
        for col in (0..cols).step_by(V::LANES) {
            let (to, from) = (target.at(row, col), source.at(row, col));
            // SAFETY: the counts keep every access within the blocks.
            unsafe {
                if row + V::LANES <= rows && col + V::LANES <= cols {
                    transpose_square::<V>(to, target.row, from, source.col, V::LANES, V::LANES);
                } else {
                    transpose_square::<V>(to, target.row, from, source.col, rows - row, cols - col);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn transpose_square<V: Vector>(
    to: *mut V::Elem,
    to_step: usize,
    from: *const V::Elem,
    from_step: usize,
    rows: usize,
    cols: usize,
) {
    let mut square = [V::zero(); MAX_LANES];
    // SAFETY: the caller's counts hold.
    unsafe {
        for (col, vector) in square.iter_mut().enumerate().take(V::LANES) {
            *vector = V::load_first(from.add(col.min(cols - 1) * from_step), rows);
        }
        V::transpose(&mut square);
        for (row, vector) in square.iter().enumerate().take(V::LANES) {
            if row < rows {
                vector.store_first(to.add(row * to_step), cols);
            }
        }
    }
}
