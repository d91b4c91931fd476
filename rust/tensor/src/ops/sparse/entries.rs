//! The rows and columns of a sparse matrix's values, and the tables that the kernels take.
//!
//! Kernels trust that these are in range, so none of these tensors may reach the user, even as a saved value.

use crate::ops::copy::MemoryFormat;
use crate::{DType, Result, Tensor, is_grad_enabled};
use rushlight_base::primitive::Combine;
use std::sync::{Arc, OnceLock};

/// A batch of matrices counts as one, which has them along its diagonal.
#[derive(Clone)]
pub(super) struct Entries([Arc<Axis>; 2]);

struct Axis {
    size: usize,
    /// For each value, contiguous int64 below `size`.
    indices: Tensor,
    grouped: OnceLock<Grouped>,
}

/// The entries row by row, and within a row in their stored order.
pub(super) struct Grouped {
    pub starts: Tensor,
    pub columns: Tensor,
    /// The stored position of each, unless they are stored so.
    order: Option<Tensor>,
}

impl Grouped {
    /// Puts what is stored for each value into this order.
    pub fn arrange(&self, values: &Tensor) -> Result<Tensor> {
        match &self.order {
            None => Ok(values.clone()),
            // The derivative saves the index.
            Some(order) if values.requires_grad() && is_grad_enabled() => {
                values.index_select(0, &order.duplicate(MemoryFormat::Contiguous)?)
            }
            Some(order) => values.index_select(0, order),
        }
    }
}

/// For each of `count` positions, which run it is in. `starts` holds each run's first position, and rises from 0.
pub(super) fn run_of_each(starts: &Tensor, count: usize) -> Result<Tensor> {
    let marks = starts.new_zeros(&[count + 1])?;
    marks.scatter_entries_(0, starts, &starts.new_empty(starts.shape())?.filled(1)?, Some(Combine::Sum))?;
    marks.cumsum(0)?.narrow(0, 0, count as i64)?.sub(1)
}

/// All but the last along the last dimension, and all but the first.
pub(super) fn neighbours(indices: &Tensor) -> Result<[Tensor; 2]> {
    let length = indices.shape()[indices.dim() - 1] as i64;
    Ok([indices.narrow(-1, 0, (length - 1).max(0))?, indices.narrow(-1, length.min(1), (length - 1).max(0))?])
}

impl Entries {
    /// Each is a size with indices below it, which nobody else has.
    pub fn new(rows: (usize, Tensor), columns: (usize, Tensor)) -> Entries {
        Entries([rows, columns].map(|(size, indices)| Arc::new(Axis { size, indices, grouped: OnceLock::new() })))
    }

    /// From where each row starts, which must rise from 0 to at most the number of entries.
    pub fn from_starts(starts: &Tensor, (width, columns): (usize, Tensor)) -> Result<Entries> {
        let count = columns.numel();
        let entries = Entries::new((starts.numel(), run_of_each(starts, count)?), (width, columns.clone()));
        let starts = starts.pad(&[0, 1], (count as i64).into())?;
        entries.0[0].grouped.get_or_init(|| Grouped { starts, columns, order: None });
        Ok(entries)
    }

    pub fn transposed_if(&self, condition: bool) -> Entries {
        Entries([usize::from(condition), usize::from(!condition)].map(|axis| self.0[axis].clone()))
    }

    pub fn sizes(&self) -> [usize; 2] {
        [self.0[0].size, self.0[1].size]
    }

    pub fn rows(&self) -> &Tensor {
        &self.0[0].indices
    }

    pub fn columns(&self) -> &Tensor {
        &self.0[1].indices
    }

    /// Whether they are in row-major order, with no place twice.
    pub fn are_in_order(&self) -> Result<bool> {
        let ([row, next_row], [column, next_column]) = (neighbours(self.rows())?, neighbours(self.columns())?);
        Ok(!next_row.lt(&row)?.bitwise_or(next_row.eq(&row)?.bitwise_and(next_column.le(&column)?)?)?.any_true()?)
    }

    /// It sorts them the first time, if it has to.
    pub fn by_row(&self) -> Result<&Grouped> {
        let Axis { size, indices, grouped } = &*self.0[0];
        if let Some(known) = grouped.get() {
            return Ok(known);
        }
        let [row, next] = neighbours(indices)?;
        let (rows, columns, order) = if next.lt(row)?.any_true()? {
            let keys = indices.to_dtype(if i32::try_from(*size).is_ok() { DType::I32 } else { DType::I64 })?;
            let (rows, order) = keys.sorted("", None, 0, false)?;
            (rows, self.columns().index_select(0, &order)?, Some(order))
        } else {
            (indices.clone(), self.columns().clone(), None)
        };
        let starts = rows.searchsorted(&Tensor::positions(size + 1, rows.device())?, false)?;
        Ok(grouped.get_or_init(|| Grouped { starts, columns, order }))
    }

    pub fn tables(&self) -> impl Iterator<Item = &Tensor> {
        self.0.iter().flat_map(|axis| {
            let grouped = axis.grouped.get().into_iter();
            grouped.flat_map(|rows| [&rows.starts, &rows.columns].into_iter().chain(&rows.order)).chain([&axis.indices])
        })
    }
}
