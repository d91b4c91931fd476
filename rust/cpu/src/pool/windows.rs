//! Which inputs each pooled value covers, one dimension at a time.

use crate::memory::Workspace;
use rushlight_base::Result;
use rushlight_base::primitive::{Sliding, Window};
use std::ops::Range;

/// The part of one window that lies inside the input.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub first: usize,
    pub count: usize,
    /// How many of the kernel's taps lie before the input.
    pub skipped: usize,
    /// This dimension's factor in an average's divisor.
    pub weight: usize,
}

pub(super) struct Windows {
    pub inputs: [usize; 3],
    pub spans: [Workspace<Span>; 3],
    pub dilation: [usize; 3],
}

impl Windows {
    /// `x` and `y` are the shapes before and after pooling.
    pub fn new(window: &Window, x: &[usize], y: &[usize], count_padding: bool) -> Result<Windows> {
        let spans = |dim: usize| {
            let (inputs, outputs) = (x[dim + 2], y[dim + 2]);
            table(outputs, |output| match window {
                Window::Adaptive => {
                    let scaled = |output: usize| output as u128 * inputs as u128;
                    let first = (scaled(output) / outputs as u128) as usize;
                    let count = scaled(output + 1).div_ceil(outputs as u128) as usize - first;
                    Span { first, count, skipped: 0, weight: count }
                }
                Window::Sliding(sliding) => {
                    // Coordinates count from the start of the padding.
                    let (start, padding, step) =
                        (output * sliding.stride[dim], sliding.padding[dim], sliding.dilation[dim]);
                    let before = |end: usize| end.saturating_sub(start).div_ceil(step).min(sliding.kernel[dim]);
                    let (skipped, count) = (before(padding), before(padding + inputs) - before(padding));
                    let first = if count == 0 { 0 } else { start + skipped * step - padding };
                    Span {
                        first,
                        count,
                        skipped,
                        weight: if count_padding { before(2 * padding + inputs) } else { count },
                    }
                }
            })
        };
        let dilation = if let Window::Sliding(sliding) = window { sliding.dilation } else { [1; 3] };
        Ok(Windows { inputs: [x[2], x[3], x[4]], spans: [spans(0)?, spans(1)?, spans(2)?], dilation })
    }

    /// The windows, of outputs, that cover each input. There must be no dilation.
    pub fn transposed(&self) -> Result<Windows> {
        let spans = |dim: usize| {
            let mut covers = table(self.inputs[dim], |_| Span { first: 0, count: 0, skipped: 0, weight: 1 })?;
            for (output, span) in self.spans[dim].iter().enumerate().rev() {
                for cover in &mut covers[span.first..][..span.count] {
                    (cover.first, cover.count) = (output, cover.count + 1);
                }
            }
            Result::<_>::Ok(covers)
        };
        Ok(Windows { inputs: self.outputs(), spans: [spans(0)?, spans(1)?, spans(2)?], dilation: [1; 3] })
    }

    pub fn outputs(&self) -> [usize; 3] {
        self.spans.each_ref().map(|spans| spans.len())
    }

    /// The inputs that these outputs of a dimension read.
    pub fn reach(&self, dim: usize, outputs: Range<usize>) -> Range<usize> {
        let ranges = self.spans[dim][outputs].iter().filter(|span| span.count > 0);
        let ranges = ranges.map(|span| span.first..span.first + (span.count - 1) * self.dilation[dim] + 1);
        ranges.reduce(|all, range| all.start.min(range.start)..all.end.max(range.end)).unwrap_or(0..0)
    }
}

/// Turns the numbers of taps into offsets in a plane.
pub(super) struct TapOffsets {
    /// For each dimension and output, the offset of the first tap, or `PADDING` if the window holds no input.
    corners: [Workspace<isize>; 3],
    taps: [isize; 256],
}

const PADDING: isize = isize::MIN;

impl TapOffsets {
    pub fn new(sliding: &Sliding, x: &[usize], y: &[usize]) -> Result<TapOffsets> {
        let (windows, strides) = (Windows::new(&Window::Sliding(*sliding), x, y, false)?, [x[3] * x[4], x[4], 1]);
        let offset = |dim: usize, input: usize, tap: usize| {
            (input as isize).wrapping_sub_unsigned(tap * sliding.dilation[dim]).wrapping_mul(strides[dim] as isize)
        };
        let corners = |dim: usize| {
            let corner = |span: Span| if span.count == 0 { PADDING } else { offset(dim, span.first, span.skipped) };
            table(y[dim + 2], |output| corner(windows.spans[dim][output]))
        };
        // A tap that the kernel lacks leads outside any plane.
        let (mut taps, [depth, rows, columns]) = ([isize::MAX / 2; 256], sliding.kernel);
        for (tap, entry) in taps.iter_mut().enumerate().take(depth * rows * columns) {
            let index = [tap / columns / rows, tap / columns % rows, tap % columns];
            *entry = (0..3).fold(0, |sum: isize, dim| sum.wrapping_sub(offset(dim, 0, index[dim])));
        }
        Ok(TapOffsets { corners: [corners(0)?, corners(1)?, corners(2)?], taps })
    }

    /// Calls `visit(output, offset)` for each of a plane's windows that holds an input.
    #[inline(always)]
    pub fn each(&self, winners: &[u8], visit: impl Fn(usize, usize)) {
        let ([depths, rows, columns], mut first) = (self.corners.each_ref().map(|corners| &corners[..]), 0);
        for &depth in depths {
            for &row in rows {
                if depth != PADDING && row != PADDING {
                    for (index, (&column, &tap)) in columns.iter().zip(&winners[first..]).enumerate() {
                        if column != PADDING {
                            visit(
                                first + index,
                                (depth + row + column).wrapping_add(self.taps[usize::from(tap)]) as usize,
                            );
                        }
                    }
                }
                first += columns.len();
            }
        }
    }
}

fn table<T: Copy>(len: usize, entry: impl Fn(usize) -> T) -> Result<Workspace<T>> {
    let mut table = Workspace::new(len)?;
    table.iter_mut().enumerate().for_each(|(index, place)| *place = entry(index));
    Ok(table)
}
