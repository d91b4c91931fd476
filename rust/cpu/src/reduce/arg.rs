//! The position of each extreme.

use super::{Plan, WIDTH};
use crate::number::working;
use crate::order::{Ordered, with_ordered};
use crate::simd::with_simd;
use crate::strided::{Block, Stage};
use crate::threads::parallel_for;
use rushlight_base::{Buffer, DType};
use std::ops::Range;

pub(crate) unsafe fn arg_reduce(largest: bool, x: &Buffer<'_>, index: &Buffer<'_>) {
    let plan = Plan::new(x, index, working(x.dtype));
    parallel_for(plan.kept.pieces(), plan.grain(plan.reduced.pieces()), |groups| {
        // SAFETY: the caller's promise, and each task has its groups to itself.
        with_ordered!(working(x.dtype), T => unsafe { search::<T>(&plan, largest, groups) })
    });
}

unsafe fn search<T: Ordered>(plan: &Plan, largest: bool, groups: Range<usize>) {
    let (width, mut stages) = (plan.kept.piece.min(WIDTH), [Stage::new(), Stage::new()]);
    let [best, found] = stages.each_mut().map(|stage| stage.block(DType::I64, width));
    // SAFETY: a stage holds `WIDTH` keys or positions, and `read` passes blocks of `T` with contiguous rows.
    unsafe {
        for group in groups {
            let best = std::slice::from_raw_parts_mut(best.at::<T::Key>(0, 0), width);
            let positions = std::slice::from_raw_parts_mut(found.at::<usize>(0, 0), width);
            best.fill(T::Key::default());
            positions.fill(0);
            plan.read(group, 0..plan.reduced.pieces(), T::DTYPE, &mut |block, outputs, places| {
                let (best, positions) = (&mut best[..outputs], &mut positions[..outputs]);
                match plan.along {
                    true => with_simd!(_S => along::<T>(block, places, largest, best, positions)),
                    false => with_simd!(_S => across::<T>(block, places, largest, best, positions)),
                }
            });
            plan.write(group, found);
        }
    }
}

/// The winner has the largest key.
#[inline(always)]
fn key<T: Ordered>(value: T, largest: bool) -> T::Key {
    (if largest { value.key() } else { !value.key() }) | value.nan_mask()
}

#[inline(always)]
unsafe fn along<T: Ordered>(x: Block, places: Range<usize>, largest: bool, best: &mut [T::Key], found: &mut [usize]) {
    for row in 0..best.len() {
        // SAFETY: there is a row for each output.
        let values = unsafe { std::slice::from_raw_parts(x.at::<T>(row, 0), places.len()) };
        // Two passes, both of which vectorise, and the second is seldom needed in a long row.
        let mut top = T::Key::default();
        for &value in values {
            top = top.max(key(value, largest));
        }
        if top > best[row] {
            let mut first = values.len() as u32 - 1;
            for (col, &value) in values.iter().enumerate() {
                first = first.min(if key(value, largest) == top { col as u32 } else { u32::MAX });
            }
            (best[row], found[row]) = (top, places.start + first as usize);
        }
    }
}

#[inline(always)]
unsafe fn across<T: Ordered>(x: Block, places: Range<usize>, largest: bool, best: &mut [T::Key], found: &mut [usize]) {
    for (row, place) in places.enumerate() {
        // SAFETY: there is a column for each output.
        let values = unsafe { std::slice::from_raw_parts(x.at::<T>(row, 0), best.len()) };
        for ((&value, best), found) in values.iter().zip(&mut *best).zip(&mut *found) {
            let key = key(value, largest);
            *found = std::hint::select_unpredictable(key > *best, place, *found);
            *best = key.max(*best);
        }
    }
}
