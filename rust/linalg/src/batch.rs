//! A routine's operands, and sharing their entries among threads.

use crate::blocks::{TASK_COST, try_tasks};
use rushlight_base::{DType, Error, Result, error};
use rushlight_cpu::num_threads;
use rushlight_faer::{MatMut, MatRef};
use std::cell::Cell;
use std::ops::Range;

/// Matrices of one shape in host memory.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub address: *mut u8,
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
    /// From one matrix, row and column to the next, in elements.
    pub strides: [usize; 3],
}

impl Batch {
    /// The first element of a matrix, and its two strides.
    #[inline]
    fn place<T>(&self, index: usize) -> (*mut T, isize, isize) {
        assert!(size_of::<T>() == self.dtype.size());
        let [matrix, row, column] = self.strides;
        let is_empty = self.rows == 0 || self.columns == 0;
        let start =
            if is_empty { std::ptr::dangling_mut() } else { self.address.cast::<T>().wrapping_add(index * matrix) };
        // A dimension of size 1 may claim any stride, so let it claim the best.
        let stride = |size: usize, stride: usize| if size == 1 || is_empty { 1 } else { stride as isize };
        (start, stride(self.rows, row), stride(self.columns, column))
    }
}

pub(crate) struct Operands<'a> {
    pub count: usize,
    pub inputs: &'a [Batch],
    pub outputs: &'a [Batch],
}

// SAFETY: the inputs are only read, and each entry of the outputs is given to one task.
unsafe impl Sync for Operands<'_> {}

impl<'a> Operands<'a> {
    /// # Safety
    /// As for `run`, while this lives.
    pub unsafe fn new(count: usize, inputs: &'a [Batch], outputs: &'a [Batch]) -> Self {
        Operands { count, inputs, outputs }
    }

    /// Roughly the multiply-adds of one entry, with its overheads.
    pub fn cost(&self) -> usize {
        let (a, result) = (&self.inputs[0], &self.outputs[0]);
        (a.rows * a.columns).saturating_mul(result.rows.min(result.columns).max(a.rows.min(a.columns) / 2) + 16) + 2000
    }

    /// Calls `body` on each entry. The error is that of the first entry to have one.
    pub fn for_each(&self, cost: usize, body: &(dyn Fn(&Entry) -> Result<()> + Sync)) -> Result<()> {
        self.for_each_run(1, cost, &|run| run.into_iter().try_for_each(|index| body(&self.entry(index))))
    }

    /// Calls `body` on ranges of entries that start at multiples of `group`.
    pub fn for_each_run(
        &self,
        group: usize,
        cost: usize,
        body: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
    ) -> Result<()> {
        // A few large matrices keep more threads busy one after the other.
        if self.count < num_threads() && cost > 64 * TASK_COST {
            return body(0..self.count);
        }
        let length = (TASK_COST / cost.max(1)).max(1).next_multiple_of(group);
        try_tasks(self.count.div_ceil(length), true, &|task| body(task * length..self.count.min((task + 1) * length)))
    }

    /// Only the task that was given `index` asks for it.
    #[inline]
    pub fn entry(&self, index: usize) -> Entry<'_> {
        assert!(index < self.count);
        Entry { all: self, index, taken: Cell::new(0) }
    }
}

/// The operands of one entry of the batch.
pub(crate) struct Entry<'a> {
    all: &'a Operands<'a>,
    index: usize,
    /// A bit for each output that has been handed out.
    taken: Cell<u8>,
}

impl Entry<'_> {
    #[inline]
    pub fn input<T>(&self, position: usize) -> MatRef<'_, T> {
        let batch = &self.all.inputs[position];
        let (start, row, column) = batch.place::<T>(self.index);
        // SAFETY: `Operands::new` was promised this matrix, and any bits are valid for the types of that size.
        unsafe { MatRef::from_raw_parts(start, batch.rows, batch.columns, row, column) }
    }

    /// It can be had once.
    #[inline]
    pub fn output<T>(&self, position: usize) -> MatMut<'_, T> {
        assert!(self.taken.replace(self.taken.get() | 1 << position) & 1 << position == 0);
        let batch = &self.all.outputs[position];
        let (start, row, column) = batch.place::<T>(self.index);
        // SAFETY: as for `input`. The entry is this task's, and this is the only reference to the output.
        unsafe { MatMut::from_raw_parts_mut(start, batch.rows, batch.columns, row, column) }
    }

    pub fn optional_output<T>(&self, position: usize) -> Option<MatMut<'_, T>> {
        (position < self.all.outputs.len()).then(|| self.output(position))
    }

    /// Says that this entry's matrix `has` some fault.
    #[cold]
    pub fn fault(&self, has: &str) -> Error {
        match self.all.count {
            1 => error!(LinAlg, "the matrix {has}"),
            _ => error!(LinAlg, "matrix {} of the batch {has}", self.index),
        }
    }

    pub fn not_finite(&self) -> Error {
        self.fault("has non-finite values: an infinity or NaN")
    }

    pub fn not_converged(&self) -> Error {
        self.fault("is one on which the algorithm failed to converge")
    }
}
