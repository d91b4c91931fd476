//! Strided matrices, and copies that make them row-major.

use crate::number::for_vectors;
use crate::simd::{MAX_LANES, Real, Vector, with_simd};
use crate::threads::{Shared, parallel_for};

/// A matrix's first element and its strides. Its size is known to its user.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<T> {
    pub start: *const T,
    pub row: usize,
    pub column: usize,
}

// SAFETY: it only describes memory. Every access through it is unsafe, and answers for races itself.
unsafe impl<T> Send for Matrix<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Matrix<T> {}

impl<T: Copy> Matrix<T> {
    #[inline(always)]
    pub fn by_rows(start: *const T, row: usize) -> Self {
        Matrix { start, row, column: 1 }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Matrix { start: self.start, row: self.column, column: self.row }
    }

    /// The same matrix, `offset` elements further on.
    #[inline(always)]
    pub fn shifted(self, offset: usize) -> Self {
        Matrix { start: self.start.wrapping_add(offset), ..self }
    }

    /// The part that starts at this element.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        self.shifted(row * self.row + column * self.column)
    }
}

impl<T: Real> Matrix<T> {
    /// Copies `rows` by `columns` elements to rows that are `stride` apart.
    ///
    /// # Safety
    /// The elements are readable, the target's are writable, and the two do not overlap.
    pub unsafe fn copy_to(self, rows: usize, columns: usize, target: *mut T, stride: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.write(rows, columns, target, stride, false) }
    }

    /// As [`Matrix::copy_to`], but fills up each row's last vector with zeros.
    ///
    /// # Safety
    /// As there, with room for whole vectors.
    pub unsafe fn pack(self, rows: usize, columns: usize, target: *mut T, stride: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.write(rows, columns, target, stride, true) }
    }

    /// Copies a column-major matrix in bands of as many rows as a vector has lanes. They are `stride` apart, and hold a
    /// vector for each column.
    ///
    /// # Safety
    /// As for [`Matrix::copy_to`].
    pub unsafe fn pack_bands(self, rows: usize, columns: usize, target: *mut T, stride: usize) {
        with_simd!(S => {
            let (source, lanes, target, stride) = (self, T::Vec::<S>::LANES, target, stride);
            for column in 0..columns {
                let (from, to) = (source.from(0, column).start, target.wrapping_add(column * lanes));
                for_vectors!(T::Vec<S>, rows, |row, count| {
                    // SAFETY: the caller's promise.
                    unsafe { T::Vec::<S>::load_first(from.add(row), count).store(to.add(row / lanes * stride)) }
                });
            }
        })
    }

    #[inline(never)]
    unsafe fn write(self, rows: usize, columns: usize, target: *mut T, stride: usize, pad: bool) {
        // SAFETY: the caller's promise.
        with_simd!(S => unsafe { write::<T::Vec<S>>(self, rows, columns, target, stride, pad) })
    }
}

#[inline(always)]
unsafe fn write<V: Vector>(
    source: Matrix<V::Elem>,
    rows: usize,
    columns: usize,
    target: *mut V::Elem,
    stride: usize,
    pad: bool,
) {
    let width = if pad { columns.next_multiple_of(V::LANES) } else { columns };
    // SAFETY: every access is to one of the `rows`, and within `columns` of the source or `width` of the target.
    unsafe {
        if source.column == 1 || columns == 1 {
            let whole = columns / V::LANES * V::LANES;
            for row in 0..rows {
                let (from, to) = (source.from(row, 0).start, target.add(row * stride));
                let mut at = 0;
                while at < whole {
                    // A plain load would let the optimiser call `memcpy` for each short row.
                    V::load_first(from.add(at), columns - at).store(to.add(at));
                    at += V::LANES;
                }
                if whole < columns {
                    V::load_first(from.add(whole), columns - whole).store_first(to.add(whole), width - whole);
                }
            }
        } else if source.row == 1 && rows > 2 {
            for left in (0..columns).step_by(V::LANES) {
                for top in (0..rows).step_by(V::LANES) {
                    let (from, to) = (source.from(top, left).start, target.add(top * stride + left));
                    if rows - top >= V::LANES && columns - left >= V::LANES {
                        transpose::<V>(from, source.column, V::LANES, V::LANES, to, stride, V::LANES);
                    } else {
                        transpose::<V>(from, source.column, columns - left, rows - top, to, stride, width - left);
                    }
                }
            }
        } else {
            for row in 0..rows {
                for column in 0..width {
                    let value = if column < columns { *source.from(row, column).start } else { Real::ZERO };
                    *target.add(row * stride + column) = value;
                }
            }
        }
    }
}

/// Transposes up to a square of vectors: `count` source rows of `length`, into rows of `width`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn transpose<V: Vector>(
    source: *const V::Elem,
    source_stride: usize,
    count: usize,
    length: usize,
    target: *mut V::Elem,
    target_stride: usize,
    width: usize,
) {
    let mut square = [V::zero(); MAX_LANES];
    // SAFETY: the caller promises those rows.
    unsafe {
        for row in 0..V::LANES {
            if row < count {
                square[row] = V::load_first(source.add(row * source_stride), length);
            }
        }
        V::transpose(&mut square);
        for row in 0..V::LANES {
            if row < length {
                square[row].store_first(target.add(row * target_stride), width);
            }
        }
    }
}

/// Adds to `total[..len]` the `count` arrays of that length in `parts`, in their order.
///
/// # Safety
/// Those elements are valid, and do not overlap.
pub(crate) unsafe fn add_parts<T: Real>(total: *mut T, parts: *mut T, count: usize, len: usize) {
    let (total, parts) = (Shared(total), Shared(parts));
    parallel_for(len, (1 << 16) / count.max(1) + 1024, |range| {
        // SAFETY: the ranges are disjoint parts of the caller's arrays.
        let total = unsafe { std::slice::from_raw_parts_mut(total.at(range.start), range.len()) };
        for part in 0..count {
            // SAFETY: as above.
            let part = unsafe { std::slice::from_raw_parts(parts.at(part * len + range.start), range.len()) };
            total.iter_mut().zip(part).for_each(|(total, &term)| *total += term);
        }
    });
}
