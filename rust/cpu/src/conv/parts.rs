//! Weight gradients of parts of the batch. Their number follows from the shape alone, and they are added in order.

use super::geometry::Pass;
use crate::gemm::{Matrix, add_parts};
use crate::memory::Workspace;
use crate::simd::Stored;
use crate::threads::Shared;
use rushlight_base::Result;

pub(super) struct WeightParts<T: Stored> {
    pub count: usize,
    size: usize,
    weights: Shared<T>,
    /// Whether the first part is written to the weights, and not to the workspace.
    starts_in_weights: bool,
    others: Workspace<T::Wide>,
}

impl<T: Stored> WeightParts<T> {
    /// For a method that adds up its sums in the parts.
    pub fn new(pass: &Pass, weights: Shared<T>, wanted: usize) -> Result<Self> {
        Self::with(pass, weights, wanted, false)
    }

    /// For a method that writes each sum once, to [`WeightParts::rounded`] if there is such a place.
    pub fn written_once(pass: &Pass, weights: Shared<T>, wanted: usize) -> Result<Self> {
        Self::with(pass, weights, wanted, true)
    }

    fn with(pass: &Pass, weights: Shared<T>, wanted: usize, can_round: bool) -> Result<Self> {
        let size = pass.groups * pass.group_weights();
        let count = 1 << wanted.min((1 << 20) / size).max(1).ilog2();
        let starts_in_weights = !T::IS_NARROW || (can_round && count == 1);
        let others = Workspace::new((count - usize::from(starts_in_weights)) * size)?;
        Ok(WeightParts { count, size, weights, starts_in_weights, others })
    }

    /// The weights, if they have 16 bits and take the only part.
    pub fn rounded(&self) -> Option<Shared<T>> {
        (T::IS_NARROW && self.starts_in_weights).then_some(self.weights)
    }

    pub fn part(&self, index: usize) -> *mut T::Wide {
        debug_assert!(self.rounded().is_none());
        match index.checked_sub(self.starts_in_weights.into()) {
            Some(place) => self.others.ptr().wrapping_add(place * self.size),
            None => self.weights.0.cast(),
        }
    }

    /// # Safety
    /// Every part has been written.
    pub unsafe fn add_up(self) {
        // SAFETY: the parts and the weights are arrays of one size.
        unsafe {
            if self.count > 1 {
                add_parts(self.part(0), self.part(1), self.count - 1, self.size);
            }
            if !self.starts_in_weights {
                Matrix::by_rows(self.part(0), 0).copy_to(1, self.size, self.weights.0, 0);
            }
        }
    }
}
