//! How a recurrent layer is cut into blocks of hidden units and groups of sequences, and in what order they are visited.

use crate::gemm::{Gemm, Matrix, Region, TASK_COST, Tiles, chain_length};
use crate::memory::Workspace;
use crate::simd::Real;
use crate::threads::{num_threads, parallel_for, parallel_with, share};
use rushlight_base::primitive::RecurrentSpec;
use rushlight_base::{Buffer, Result};
use std::ops::Range;

/// Visits a step for some sequences and a block of hidden units, with scratch memory.
pub(super) type Visit<'a, T> = dyn Fn(usize, Range<usize>, usize, *mut T) + Sync + 'a;

pub(super) struct Layer<T: 'static> {
    pub tiles: Tiles<T>,
    /// Each step's first row and number of sequences, in the order that they are visited.
    pub steps: Vec<(usize, usize)>,
    pub batch: usize,
    pub size: usize,
    pub gates: usize,
    /// The hidden units of one block.
    pub width: usize,
    /// Whether threads share out the sequences, and not the blocks.
    by_sequence: bool,
}

impl<T: Real> Layer<T> {
    pub fn new(spec: &RecurrentSpec<'_>, size: usize, backwards: bool) -> Self {
        let place = |row: &mut usize, &count: &usize| Some((std::mem::replace(row, *row + count), count));
        let (tiles, mut steps) = (Tiles::current(), spec.batch_sizes.iter().scan(0, place).collect::<Vec<_>>());
        if backwards {
            steps.reverse();
        }
        let (batch, gates, widest) = (spec.batch_sizes[0], spec.cell.gates(), tiles.panel_width(size));
        // Streaming the weights from the L2 cache is hidden behind a tile's rows, and from L3 behind several.
        let rows_each = batch / num_threads().min(size.div_ceil(widest));
        let by_sequence = match gates * size * size * size_of::<T>() {
            bytes if bytes <= 256 << 10 => true,
            bytes if bytes <= 640 << 10 => rows_each >= 6,
            _ => rows_each >= 32,
        };
        // Blocks that threads share out are as wide as lets them finish together.
        let longest_share = |width: &usize| size.div_ceil(*width).div_ceil(num_threads()) * (width + tiles.lanes / 2);
        let narrower = (2 * tiles.lanes..=widest).rev().step_by(tiles.lanes).filter(|_| !by_sequence);
        let width = narrower.min_by_key(longest_share).unwrap_or(widest);
        Layer { tiles, steps, batch, size, gates, width, by_sequence }
    }

    fn blocks(&self) -> usize {
        self.size.div_ceil(self.width)
    }

    pub fn units(&self, block: usize) -> Range<usize> {
        block * self.width..self.size.min((block + 1) * self.width)
    }

    /// Those of `sequences` that have this step, which may be past the last, and the step's first row.
    pub fn active(&self, step: usize, sequences: &Range<usize>) -> (Range<usize>, usize) {
        let (row, count) = self.steps.get(step).copied().unwrap_or_default();
        (sequences.start..sequences.end.min(count), row)
    }

    /// The weights as `[blocks, gates, terms, width]`. Unless a gate's part is transposed, it is a square.
    pub unsafe fn pack(&self, weight: &Buffer<'_>, transpose: bool) -> Result<Workspace<T>> {
        let (terms, width) = (weight.shape[1], self.width);
        let packed = Workspace::<T>::new(self.blocks() * self.gates * terms * width)?;
        parallel_for(self.blocks() * self.gates, TASK_COST / (terms * width), |panels| {
            for index in panels {
                let part = Matrix::by_rows(weight.ptr::<T>(), terms).from(index % self.gates * self.size, 0);
                let (part, units) = (if transpose { part.transposed() } else { part }, self.units(index / self.gates));
                // SAFETY: the caller promises the weights, and each panel has its own part of the workspace.
                unsafe {
                    part.from(0, units.start).pack(terms, units.len(), packed.ptr().add(index * terms * width), width)
                };
            }
        });
        Ok(packed)
    }

    /// What the gates will need of `rows` rows of `runs` runs, at `units`. A small layer has all that in cache.
    pub fn region(&self, start: *mut T, rows: usize, runs: usize, units: &Range<usize>) -> Region {
        let is_large = self.steps.len() * self.batch * self.gates * self.size * size_of::<T>() > 1 << 19;
        if is_large {
            Region::of(Matrix::by_rows(start.cast_const(), self.size), rows * runs, units.len())
        } else {
            Region::NONE
        }
    }

    /// Computes a GEMM with packed weights, which are fetched one chain ahead if they do not stay in any cache.
    pub unsafe fn multiply(&self, gemm: &Gemm<T>, [first, second]: &mut [Region; 2]) {
        let streams = gemm.m > 6 && self.gates * self.size * self.size * size_of::<T>() > 8 << 20;
        let (depth, b, mut ahead) = (chain_length(gemm.k), gemm.b, [Region::NONE, *first, *second]);
        let mut before_chain = |term, ahead: &mut [Region]| {
            if streams {
                ahead[0] = Region::of(b.from(term + depth, 0), depth, self.width);
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.tiles.multiply_fetching(gemm, &mut ahead, &mut before_chain) };
        [_, *first, *second] = ahead;
    }

    /// How many tasks `steps` are worth, when each gate of a row sums so many `terms`.
    fn worth(&self, steps: usize, terms: usize) -> usize {
        // Reading the weights takes as long as several rows' products.
        steps * self.blocks() * (self.batch + 4) * self.gates * self.tiles.vectors(self.width) * (terms + 30)
            / TASK_COST
    }

    /// Visits `steps` in order for each of `groups` of sequences, and then calls `finish(group)`. The scratch memory has
    /// room for two blocks of gates.
    pub fn for_groups(
        &self,
        groups: usize,
        steps: usize,
        terms: usize,
        visit: &Visit<'_, T>,
        finish: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        let make = || Workspace::<T>::new(2 * self.batch.div_ceil(groups) * self.gates * self.width);
        parallel_with(groups, groups.div_ceil(self.worth(steps, terms).max(1)), &make, &|scratch, group| {
            for step in 0..steps {
                (0..self.blocks())
                    .for_each(|block| visit(step, share(self.batch, groups, group), block, scratch.ptr()));
            }
            finish(group);
        })
    }

    /// Visits `steps` in order. Sequences are independent, so threads share them out and never meet, unless each would
    /// then stream large weights for a few rows. In that case they share out the blocks of each step.
    pub fn schedule(&self, steps: usize, multiplies: bool, visit: &Visit<'_, T>) -> Result<()> {
        let (blocks, terms) = (self.blocks(), if multiplies { self.size } else { 0 });
        let worth = self.worth(steps, terms);
        if self.by_sequence || !multiplies {
            let groups = worth.clamp(1, num_threads()).min(self.batch);
            return self.for_groups(groups * self.batch.div_ceil(128 * groups), steps, terms, visit, &|_| ());
        }
        let make = || Workspace::<T>::new(self.batch * self.gates * self.width);
        let workers = num_threads().min(blocks);
        // Every other step, each thread takes its blocks backwards, and so begins with the weights still in its cache.
        let backwards: Vec<_> = (0..workers).flat_map(|worker| share(blocks, workers, worker).rev()).collect();
        let visit_step = |step| {
            parallel_with(blocks, steps * blocks / worth.max(1), &make, &|scratch, item| {
                visit(step, 0..self.batch, if step % 2 == 1 { backwards[item] } else { item }, scratch.ptr())
            })
        };
        (0..steps).try_for_each(visit_step)
    }
}
