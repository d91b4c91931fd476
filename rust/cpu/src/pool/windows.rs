//! Which inputs each pooled value covers, one dimension at a time.

use crate::memory::Workspace;
use rushlight_base::Result;
use rushlight_base::primitive::Window;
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

fn table(len: usize, span: impl Fn(usize) -> Span) -> Result<Workspace<Span>> {
    let mut table = Workspace::new(len)?;
    table.iter_mut().enumerate().for_each(|(index, entry)| *entry = span(index));
    Ok(table)
}
