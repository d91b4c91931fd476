//! What a tile is told of its operands.

use super::Matrix;

/// One term of the sum: an offset within every row of `a`, and the offset of a row of `b`.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub a: usize,
    pub b: usize,
}

/// The terms of a sum, in order.
#[derive(Clone, Copy)]
pub(crate) enum Steps<'a> {
    /// So many, each one step further than the last. They cost fewer instructions than a table's.
    Every(usize, Step),
    At(&'a [Step]),
}

impl Steps<'_> {
    #[inline(always)]
    pub fn count(self) -> usize {
        match self {
            Steps::Every(count, _) => count,
            Steps::At(table) => table.len(),
        }
    }
}

/// Where an operand's rows start.
#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    Every(usize),
    At(&'a [usize]),
}

impl Rows<'_> {
    #[inline(always)]
    pub fn offset(self, row: usize) -> usize {
        match self {
            Rows::Every(stride) => row * stride,
            Rows::At(offsets) => offsets[row],
        }
    }
}

/// `c = a @ b + addend` for at most one tile's width of columns.
#[derive(Clone, Copy)]
pub(crate) struct Panel<'a, T> {
    pub rows: usize,
    pub columns: usize,
    pub steps: Steps<'a>,
    pub a: *const T,
    pub a_rows: Rows<'a>,
    /// Its rows are read in whole vectors.
    pub b: *const T,
    /// Its column stride is 0 or 1. It may be `c`.
    pub addend: Option<Matrix<T>>,
    pub c: *mut T,
    pub c_stride: usize,
}

impl<T> Panel<'_, T> {
    /// Whether the rows of `c` lie far apart. They then belong to an output, and not to scratch memory that is in cache.
    #[inline(always)]
    pub(super) fn has_distant_rows(&self) -> bool {
        self.c_stride > 64
    }

    /// The same panel with at most `count` of its terms, from `first` on.
    #[inline(always)]
    pub(super) fn with_terms(mut self, first: usize, count: usize) -> Self {
        let count = count.min(self.steps.count() - first);
        self.steps = match self.steps {
            Steps::Every(_, step) => {
                (self.a, self.b) = (self.a.wrapping_add(first * step.a), self.b.wrapping_add(first * step.b));
                Steps::Every(count, step)
            }
            Steps::At(table) => Steps::At(&table[first..first + count]),
        };
        self
    }
}
