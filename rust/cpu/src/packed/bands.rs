//! Consecutive convolutions that go down an image together, a band of rows at a time.
//!
//! What one hands to the next then stays in the L2 cache, however large the image is. Each keeps the last rows that it
//! made, so rows are computed twice only where two threads meet. The bits are those of the layers run one by one.

use super::images::Axis;
use super::{Activation, Conv, Epilogue};
use crate::memory::Workspace;
use crate::threads::{free_threads, parallel_with};
use rushlight_base::{Buffer, Result};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::OnceLock;

/// The most bytes that lie between the layers, unless a single row needs more.
const BAND_BYTES: usize = 272 << 10;
/// With fewer rows for each thread, too many would be computed twice. The layers then share whole images instead.
const FEWEST_ROWS: usize = 8;

/// A layer and its activation.
pub type Stage<'a> = (&'a Conv, Option<Activation>);

/// A stage at one size of input.
struct Level<'a> {
    stage: Stage<'a>,
    axes: [Axis; 2],
}

/// Some rows of one image that a level has made.
struct Held {
    memory: Workspace<u8>,
    image: usize,
    rows: Range<usize>,
}

struct Chain<'a> {
    levels: SmallVec<[Level<'a>; 4]>,
    x: &'a Buffer<'a>,
    residual: Option<&'a Buffer<'a>>,
    y: &'a Buffer<'a>,
}

/// Runs layers on each other's results. The residual belongs to the last.
///
/// # Safety
/// There is a layer, each takes what the one before gives, and all [`Conv::suits_bands`]. The buffers are as
/// [`Conv::run`] asks of the first and the last.
pub unsafe fn run_in_bands(
    stages: &[Stage<'_>],
    x: &Buffer<'_>,
    residual: Option<&Buffer<'_>>,
    y: &Buffer<'_>,
) -> Result<()> {
    let mut size = [x.shape[2], x.shape[3]];
    let levels = stages.iter().map(|&stage| {
        let axes = stage.0.axes(size);
        size = axes.map(|axis| axis.outputs);
        Level { stage, axes }
    });
    let (chain, rows) = (Chain { levels: levels.collect(), x, residual, y }, y.shape[2]);
    let fits = |band: &usize| chain.bytes_between(*band).sum::<usize>() <= BAND_BYTES;
    let is_shared = y.shape[0] * rows < FEWEST_ROWS * free_threads();
    let band = if is_shared { rows } else { (1..=rows).take_while(fits).last().unwrap_or(1) };
    let (bands, failure) = (rows.div_ceil(band), OnceLock::new());
    let make = || {
        let held = |bytes| Ok(Held { memory: Workspace::new(bytes)?, image: 0, rows: 0..0 });
        chain.bytes_between(band).map(held).collect::<Result<SmallVec<[_; 4]>>>()
    };
    parallel_with(y.shape[0] * bands, if is_shared { usize::MAX } else { 1 }, &make, &|held, item| {
        let (image, top) = (item / bands, item % bands * band);
        let start = y.address.wrapping_add(chain.offset(y, image, top));
        // SAFETY: the caller's promise. There is room for a band between the layers, and each item has its own rows.
        if let Err(error) = unsafe { chain.compute(held, image, top..rows.min(top + band), start) } {
            let _ = failure.set(error);
        }
    })?;
    failure.into_inner().map_or(Ok(()), Err)
}

impl Chain<'_> {
    fn row_bytes(&self, level: &Level<'_>) -> usize {
        level.axes[1].outputs * level.stage.0.outputs() * self.x.dtype.size()
    }

    /// The room that each level's results need for a band of the last one's, from the last but one back to the first.
    fn bytes_between(&self, mut band: usize) -> impl Iterator<Item = usize> {
        self.levels.windows(2).rev().map(move |pair| {
            band = pair[1].axes[0].span(band).min(pair[0].axes[0].outputs);
            band * self.row_bytes(&pair[0])
        })
    }

    fn offset(&self, buffer: &Buffer<'_>, image: usize, row: usize) -> usize {
        (image * buffer.strides[0] + row * buffer.strides[2]) * buffer.dtype.size()
    }

    /// Writes rows of the level that has as many levels before it as `earlier` has entries.
    unsafe fn compute(&self, earlier: &mut [Held], image: usize, rows: Range<usize>, target: *mut u8) -> Result<()> {
        let (number, dtype) = (earlier.len(), self.x.dtype);
        let Level { stage: (layer, activation), axes: [down, across] } = self.levels[number];
        let (read, down) = down.part(rows.clone());
        let dense = |channels: usize, width: usize| [0, 1, width * channels, channels];
        // SAFETY: the caller's promise. Rows that are kept move to the front, and the new ones fit behind them.
        unsafe {
            let (address, channels, strides) = match earlier.split_first_mut() {
                None => {
                    let strides = [0, self.x.strides[1], self.x.strides[2], self.x.strides[3]];
                    (self.x.address.wrapping_add(self.offset(self.x, image, read.start)), self.x.shape[1], strides)
                }
                Some((held, earlier)) => {
                    let (source, start) = (&self.levels[number - 1], held.memory.ptr());
                    let (row_bytes, channels) = (self.row_bytes(source), source.stage.0.outputs());
                    let goes_on = held.image == image && held.rows.contains(&read.start);
                    let kept = if goes_on { held.rows.end.min(read.end) - read.start } else { 0 };
                    if goes_on {
                        start.copy_from(start.add((read.start - held.rows.start) * row_bytes), kept * row_bytes);
                    }
                    if kept < read.len() {
                        self.compute(earlier, image, read.start + kept..read.end, start.add(kept * row_bytes))?;
                    }
                    (held.image, held.rows) = (image, read.clone());
                    (start, channels, dense(channels, across.inputs))
                }
            };
            let x = Buffer { address, dtype, shape: &[1, channels, read.len(), across.inputs], strides: &strides };
            let (shape, strides) =
                ([1, layer.outputs(), rows.len(), across.outputs], dense(layer.outputs(), across.outputs));
            let y = Buffer { address: target, dtype, shape: &shape, strides: &strides };
            let residual = self.residual.filter(|_| number + 1 == self.levels.len());
            let residual = residual
                .map(|whole| Buffer { address: whole.address.add(self.offset(self.y, image, rows.start)), ..y });
            layer.run_along([down, across], &x, &Epilogue { residual, activation }, &y)
        }
    }
}
