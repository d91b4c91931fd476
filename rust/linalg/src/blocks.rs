//! Cutting one matrix into blocks of columns for the threads. The cuts depend on shapes alone.

use crate::dense::{Matrix, copy};
use crate::number::Number;
use rushlight_base::{Error, Result};
use rushlight_cpu::{num_threads, parallel_tasks};
use rushlight_faer::{MatMut, MatRef, Reborrow, ReborrowMut};
use std::sync::{Mutex, PoisonError};

/// The multiply-adds that are worth a task.
pub(crate) const TASK_COST: usize = 1 << 17;
/// The columns of a block: enough to pay for packing the other operand of a product.
pub(crate) const BLOCK: usize = 128;

/// Runs each task, and gives the error of the first to have one.
pub(crate) fn try_tasks(tasks: usize, share: bool, body: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    if tasks < 2 || !share {
        return (0..tasks).try_for_each(body);
    }
    let first = Mutex::new(None::<(usize, Error)>);
    parallel_tasks(num_threads(), tasks, &|_, task| {
        if let Err(error) = body(task) {
            let mut first = first.lock().unwrap_or_else(PoisonError::into_inner);
            if first.as_ref().is_none_or(|(earlier, _)| task < *earlier) {
                *first = Some((task, error));
            }
        }
    });
    first.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), |(_, error)| Err(error))
}

/// What `body` makes of both parts.
pub(crate) fn join<P: Send, R: Send + Default>(
    parts: [P; 2],
    share: bool,
    body: &(dyn Fn(P) -> Result<R> + Sync),
) -> Result<[R; 2]> {
    let slots = parts.map(|part| Mutex::new((Some(part), R::default())));
    try_tasks(2, share, &|task| {
        let mut slot = slots[task].lock().unwrap_or_else(PoisonError::into_inner);
        slot.1 = body(slot.0.take().expect("a task runs once"))?;
        Ok(())
    })?;
    Ok(slots.map(|slot| slot.into_inner().unwrap_or_else(PoisonError::into_inner).1))
}

/// Calls `body` on each block of `width` columns, with the number of its first. An element costs `depth`.
pub(crate) fn for_blocks<T: Number>(
    a: MatMut<T>,
    width: usize,
    depth: usize,
    body: &(dyn Fn(usize, MatMut<T>) -> Result<()> + Sync),
) -> Result<()> {
    let (a, columns) = (a.rb(), a.ncols());
    try_tasks(columns.div_ceil(width), (a.nrows() * columns).saturating_mul(depth) > 4 * TASK_COST, &|task| {
        let first = task * width;
        // SAFETY: the matrix is borrowed exclusively, and the tasks' columns are disjoint.
        body(first, unsafe { a.subcols(first, width.min(columns - first)).const_cast() })
    })
}

/// Fills `x` with what `solve` makes of `b`, a block of contiguous columns at a time.
pub(crate) fn solve_columns<T: Number>(b: MatRef<T>, x: MatMut<T>, solve: &(dyn Fn(MatMut<T>) + Sync)) -> Result<()> {
    for_blocks(x, BLOCK, b.nrows(), &|first, x| {
        let mut block = Matrix::copy_of(b.subcols(first, x.ncols()))?;
        solve(block.as_mut());
        copy(x, block.as_ref());
        Ok(())
    })
}

/// Factorises a panel, from its diagonal down, and fills in its notes.
pub(crate) type Factorise<'a, T, N> = &'a (dyn Fn(MatMut<T>, MatMut<N>) -> Result<()> + Sync);
/// Applies a panel and its notes to the same rows of a later block, which starts so many columns after the panel does.
pub(crate) type Update<'a, T, N> = &'a (dyn Fn(MatRef<T>, MatRef<N>, usize, MatMut<T>) -> Result<()> + Sync);

/// The loop of a blocked factorisation, over panels of `width` columns. `notes` has a column for each pivot.
///
/// One task updates the next panel and factorises it, while the others update the rest.
pub(crate) fn by_panels<T: Number, N: Send + Sync>(
    mut a: MatMut<T>,
    mut notes: MatMut<N>,
    width: usize,
    factorise: Factorise<T, N>,
    update: Update<T, N>,
) -> Result<()> {
    let (rows, columns, pivots) = (a.nrows(), a.ncols(), notes.ncols());
    factorise(a.rb_mut().subcols_mut(0, width.min(pivots)), notes.rb_mut().subcols_mut(0, width.min(pivots)))?;
    let (a, notes) = (a.rb(), notes.rb());
    for start in (0..pivots).step_by(width) {
        let end = pivots.min(start + width);
        let next_end = pivots.min(end + width);
        let (panel, own_notes) = (a.get(start.., start..end), notes.get(.., start..end));
        let is_worth_sharing = (rows - start) * (columns - end) * width > 4 * TASK_COST;
        try_tasks(1 + (columns - next_end).div_ceil(BLOCK), is_worth_sharing, &|task| {
            let first = if task == 0 { end } else { next_end + (task - 1) * BLOCK };
            let last = if task == 0 { next_end } else { columns.min(first + BLOCK) };
            if first == last {
                return Ok(());
            }
            // SAFETY: the matrix is borrowed exclusively, and each task's columns are its own and after the panel's.
            let mut block = unsafe { a.get(start.., first..last).const_cast() };
            update(panel, own_notes, first - start, block.rb_mut())?;
            if task > 0 {
                return Ok(());
            }
            // SAFETY: likewise, and only this task sees these notes.
            factorise(block.get_mut(end - start.., ..), unsafe { notes.get(.., first..last).const_cast() })
        })?;
    }
    Ok(())
}
