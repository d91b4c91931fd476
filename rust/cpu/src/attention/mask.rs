//! Reading a mask in blocks. Most masks hide a run of last keys, or the same keys from every query, which saves work.

use super::head_matrix;
use crate::gemm::Matrix;
use crate::number::with_copies;
use crate::simd::Real;
use rushlight_base::{Buffer, DType};
use std::ops::Range;
use std::slice::from_raw_parts;

/// `[batch, heads, queries, keys]` of bools, or of numbers in the wide type.
#[derive(Clone, Copy)]
pub(super) struct Mask<'a>(pub &'a Buffer<'a>);

impl Mask<'_> {
    /// The end of those `keys` that any of the queries may see, but past the first key.
    ///
    /// # Safety
    /// The places lie within the mask.
    pub unsafe fn keys_end(self, head: usize, queries: Range<usize>, keys: Range<usize>) -> usize {
        if self.0.dtype != DType::Bool || self.0.strides[3] != 1 {
            return keys.end;
        }
        let (truths, mut end) = (head_matrix::<u8>(self.0, head), keys.start + 1);
        for query in queries.rev().take(if truths.row == 0 { 1 } else { usize::MAX }) {
            // SAFETY: the caller's promise.
            let mut rest = unsafe { from_raw_parts(truths.from(query, end).start, keys.end - end) };
            while let Some((before, &last)) = rest.split_last_chunk()
                && u128::from_ne_bytes(last) == 0
            {
                rest = before;
            }
            end += rest.iter().rposition(|&truth| truth != 0).map_or(0, |last| last + 1);
        }
        end
    }

    /// A part of the mask as numbers to add, unless it changes nothing. Those of a bool mask are written to `spare`. If all
    /// rows are the same, their stride is 0.
    ///
    /// # Safety
    /// The places lie within the mask, and `spare` has room for them.
    pub unsafe fn numbers<T: Real>(
        self,
        head: usize,
        queries: Range<usize>,
        keys: Range<usize>,
        spare: *mut T,
    ) -> Option<Matrix<T>> {
        let (rows, length) = (queries.len(), keys.len());
        // SAFETY: the caller's promise.
        unsafe {
            if self.0.dtype != DType::Bool {
                return Some(folded(head_matrix(self.0, head).from(queries.start, keys.start), rows, length));
            }
            let truths = folded(head_matrix::<u8>(self.0, head).from(queries.start, keys.start), rows, length);
            if (truths.row, truths.column) == (0, 1) && !from_raw_parts(truths.start, length).contains(&0) {
                return None;
            }
            let (rows, stride) = if truths.row == 0 { (1, 0) } else { (rows, length) };
            let number = |truth: u8| if truth == 0 { -T::INFINITY } else { T::ZERO };
            with_copies!(|truths, spare, length| for query in 0..rows {
                let (from, to) = (truths.from(query, 0).start, spare.add(query * length));
                if truths.column == 1 {
                    for key in 0..length {
                        *to.add(key) = number(*from.add(key));
                    }
                } else {
                    (0..length).for_each(|key| *to.add(key) = number(*from.add(key * truths.column)));
                }
            });
            Some(Matrix::by_rows(spare, stride))
        }
    }
}

/// The same matrix, with a row stride of 0 if its rows are contiguous and equal.
unsafe fn folded<T: Copy>(matrix: Matrix<T>, rows: usize, columns: usize) -> Matrix<T> {
    // SAFETY: the caller promises the matrix, and this is only called if its rows are contiguous.
    let bytes = |row| unsafe { from_raw_parts(matrix.from(row, 0).start.cast::<u8>(), columns * size_of::<T>()) };
    let repeats = matrix.row != 0 && matrix.column == 1 && (1..rows).rev().all(|row| bytes(row) == bytes(0));
    if repeats { Matrix { row: 0, ..matrix } } else { matrix }
}
