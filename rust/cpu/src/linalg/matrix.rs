use crate::elementwise::copy;
use crate::memory::Workspace;
use crate::strided::GRAIN;
use crate::threads::{Shared, parallel_for};
use rushlight_base::{Buffer, DType, Result};
use std::ops::{Index, IndexMut, Range};

/// A float64 working copy: `count` contiguous vectors of `len` numbers.
pub(super) struct Matrix {
    values: Workspace<f64>,
    pub count: usize,
    pub len: usize,
    /// Each vector starts a cache line.
    pitch: usize,
}

/// Which way a matrix's vectors lie in a row-major buffer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Vectors {
    Rows,
    Columns,
}

impl Matrix {
    pub fn zeros(count: usize, len: usize) -> Result<Matrix> {
        let pitch = len.next_multiple_of(8);
        Ok(Matrix { values: Workspace::filled(count.saturating_mul(pitch), 0.0)?, count, len, pitch })
    }

    pub fn identity(count: usize, len: usize) -> Result<Matrix> {
        let mut matrix = Matrix::zeros(count, len)?;
        (0..count).for_each(|i| matrix[i][i] = 1.0);
        Ok(matrix)
    }

    /// # Safety
    /// `batch` is a contiguous array of more than `index` matrices.
    pub unsafe fn load(batch: &Buffer<'_>, index: usize, vectors: Vectors) -> Result<Matrix> {
        let (rows, cols) = (batch.shape[1], batch.shape[2]);
        let matrix = if vectors == Vectors::Rows { Matrix::zeros(rows, cols) } else { Matrix::zeros(cols, rows) }?;
        // SAFETY: the two have one shape.
        matrix.beside(batch, index, vectors, |own, other| unsafe { copy(other, own) });
        Ok(matrix)
    }

    /// Fills one of `batch`'s matrices from the leading part of this one.
    ///
    /// # Safety
    /// As for `load`, and those matrices are no larger than this.
    pub unsafe fn store(&self, batch: &Buffer<'_>, index: usize, vectors: Vectors) {
        // SAFETY: the caller's promise.
        self.beside(batch, index, vectors, |own, other| unsafe { copy(own, other) });
    }

    fn beside(&self, batch: &Buffer<'_>, index: usize, vectors: Vectors, action: impl Fn(&Buffer<'_>, &Buffer<'_>)) {
        let (shape, size) = (&batch.shape[1..], batch.shape[1] * batch.shape[2]);
        let strides = if vectors == Vectors::Rows { [self.pitch, 1] } else { [1, self.pitch] };
        let own = Buffer { address: self.values.ptr().cast(), dtype: DType::F64, shape, strides: &strides };
        let address = batch.address.wrapping_add(index * size * batch.dtype.size());
        if size > 0 {
            action(&own, &Buffer { address, dtype: batch.dtype, shape, strides: &[shape[1], 1] });
        }
    }

    /// Two vectors, of which the first comes earlier.
    pub fn pair(&mut self, first: usize, second: usize) -> (&mut [f64], &mut [f64]) {
        let (before, after) = self.values.split_at_mut(second * self.pitch);
        (&mut before[first * self.pitch..][..self.len], &mut after[..self.len])
    }

    /// Calls `change(earlier, vector)` for each vector of `range`, on all threads if its `passes` are many.
    pub fn change_each(&mut self, range: Range<usize>, passes: usize, change: impl Fn(Earlier<'_>, &mut [f64]) + Sync) {
        let (pitch, len) = (self.pitch, self.len);
        let (before, after) = self.values[..range.end * pitch].split_at_mut(range.start * pitch);
        let (earlier, after) = (Earlier { values: before, pitch, len }, Shared(after.as_mut_ptr()));
        parallel_for(range.len(), GRAIN.div_ceil(passes * len + 1), |own| {
            for i in own {
                // SAFETY: the vector lies in the range, and belongs to this task.
                change(earlier, unsafe { std::slice::from_raw_parts_mut(after.at(i * pitch), len) });
            }
        });
    }
}

/// A matrix's first vectors, while later ones are changed.
#[derive(Clone, Copy)]
pub(super) struct Earlier<'a> {
    values: &'a [f64],
    pitch: usize,
    len: usize,
}

impl Earlier<'_> {
    pub fn vector(&self, i: usize) -> &[f64] {
        &self.values[i * self.pitch..][..self.len]
    }
}

impl Index<usize> for Matrix {
    type Output = [f64];

    fn index(&self, i: usize) -> &[f64] {
        &self.values[i * self.pitch..][..self.len]
    }
}

impl IndexMut<usize> for Matrix {
    fn index_mut(&mut self, i: usize) -> &mut [f64] {
        &mut self.values[i * self.pitch..][..self.len]
    }
}
