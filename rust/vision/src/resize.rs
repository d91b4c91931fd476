//! Resampling with Pillow's bits: two passes in 22-bit fixed point, each rounded to bytes.

use crate::image::{Image, Size};
use std::f64::consts::PI;
use std::io::Result;

const PRECISION: u32 = 22;
/// Bytes that are summed at a time.
const LANES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Nearest,
    Box,
    Bilinear,
    Hamming,
    Bicubic,
    Lanczos,
}

/// Which axis is resampled first. That shows in the rounding, and Pillow has changed its rule twice.
#[derive(Clone, Copy, Debug)]
pub enum PassOrder {
    WidthFirst,
    /// From Pillow 12.2.
    HeightFirstIfSlender,
    /// From Pillow 13.
    HeightFirstIfShrunkMore,
}

impl PassOrder {
    /// The rule of Pillow's major and minor version.
    pub fn of_pillow(version: (u32, u32)) -> PassOrder {
        match version {
            (13.., _) => PassOrder::HeightFirstIfShrunkMore,
            (12, 2..) => PassOrder::HeightFirstIfSlender,
            _ => PassOrder::WidthFirst,
        }
    }

    fn is_height_first(self, from: Size, to: Size) -> bool {
        let (rows, columns) = (from.height.saturating_sub(to.height), from.width.saturating_sub(to.width));
        match self {
            PassOrder::WidthFirst => false,
            PassOrder::HeightFirstIfSlender => rows > 0 && from.height > 100 * from.width,
            PassOrder::HeightFirstIfShrunkMore => rows > 2 * columns,
        }
    }
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Filter::Nearest | Filter::Box => 0.5,
            Filter::Bilinear | Filter::Hamming => 1.0,
            Filter::Bicubic => 2.0,
            Filter::Lanczos => 3.0,
        }
    }

    fn weight(self, offset: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        let x = offset.abs();
        match self {
            Filter::Nearest | Filter::Box if offset > -0.5 && offset <= 0.5 => 1.0,
            Filter::Bilinear if x < 1.0 => 1.0 - x,
            Filter::Hamming if x == 0.0 => 1.0,
            Filter::Hamming if x < 1.0 => sinc(x) * (f64::from(0.54f32) + f64::from(0.46f32) * (x * PI).cos()),
            Filter::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Filter::Bicubic if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Filter::Lanczos if (-3.0..3.0).contains(&offset) => sinc(x) * sinc(x / 3.0),
            _ => 0.0,
        }
    }
}

/// For each output along one axis, the weights of a run of inputs. The runs are equally long, so that the loop over
/// them is predictable.
struct Taps {
    firsts: Vec<usize>,
    weights: Vec<i32>,
    count: usize,
}

impl Taps {
    fn new(inputs: usize, outputs: usize, filter: Filter) -> Taps {
        let step = inputs as f64 / outputs as f64;
        let stretch = step.max(1.0);
        let (radius, shrink) = (filter.radius() * stretch, 1.0 / stretch);
        let centre = |output: usize| (output as f64 + 0.5) * step;
        let reach =
            |output| (centre(output) - radius + 0.5) as usize..inputs.min((centre(output) + radius + 0.5) as usize);
        let count = (0..outputs).map(|output| reach(output).len()).fold(1, usize::max);
        let (mut weights, mut exact) = (vec![0; outputs * count], Vec::with_capacity(count));
        let firsts = weights.chunks_exact_mut(count).enumerate().map(|(output, weights)| {
            let run = reach(output);
            let first = run.start.min(inputs - count);
            exact.clear();
            exact.extend(run.clone().map(|input| filter.weight((input as f64 - centre(output) + 0.5) * shrink)));
            let total: f64 = exact.iter().sum();
            for (weight, &exact) in weights[run.start - first..].iter_mut().zip(&exact) {
                let share = if total == 0.0 { exact } else { exact / total };
                *weight = (0.5f64.copysign(share) + share * f64::from(1 << PRECISION)) as i32;
            }
            first
        });
        Taps { firsts: firsts.collect(), weights, count }
    }

    #[inline(always)]
    fn each(&self) -> impl Iterator<Item = (usize, &[i32])> {
        self.firsts.iter().copied().zip(self.weights.chunks_exact(self.count))
    }
}

#[inline(always)]
fn weighted_sum<'a, const N: usize>(weights: &[i32], inputs: impl Iterator<Item = &'a [u8; N]>) -> [u8; N] {
    let mut sums = [1i32 << (PRECISION - 1); N];
    for (&weight, input) in weights.iter().zip(inputs) {
        for lane in 0..N {
            sums[lane] = sums[lane].wrapping_add(weight.wrapping_mul(input[lane].into()));
        }
    }
    let mut bytes = [0; N];
    for lane in 0..N {
        bytes[lane] = (sums[lane] >> PRECISION).clamp(0, 255) as u8;
    }
    bytes
}

vectorised! {
    /// Takes a band of rows at a time and turns it, so that each column fills the lanes.
    fn resample_rows<const DEPTH: usize>(source: &Image, taps: &Taps, result: &mut Image) {
        let (mut columns, mut sums) = (vec![[0; LANES]; source.size.width], vec![[0; LANES]; result.size.width]);
        for top in (0..source.size.height).step_by(LANES / DEPTH) {
            let band = (top..source.size.height).zip(0..LANES / DEPTH);
            for (y, place) in band.clone() {
                for (column, pixel) in columns.iter_mut().zip(source.row(y).as_chunks::<DEPTH>().0) {
                    column.as_chunks_mut().0[place] = *pixel;
                }
            }
            for (sum, (first, weights)) in sums.iter_mut().zip(taps.each()) {
                *sum = weighted_sum(weights, columns[first..].iter());
            }
            for (y, place) in band {
                for (pixel, sum) in result.row_mut(y).as_chunks_mut::<DEPTH>().0.iter_mut().zip(&sums) {
                    *pixel = sum.as_chunks().0[place];
                }
            }
        }
    }
}

vectorised! {
    /// Rows must have at least `N` bytes.
    fn resample_columns<const N: usize>(source: &Image, taps: &Taps, result: &mut Image) {
        let mut rows = Vec::with_capacity(taps.count);
        for (row, (first, weights)) in result.rows_mut().zip(taps.each()) {
            rows.clear();
            rows.extend((first..first + taps.count).map(|y| source.row(y)));
            for at in (0..row.len()).step_by(N) {
                // The last piece overlaps the one before.
                let at = at.min(row.len() - N);
                let inputs = rows.iter().map(|input| input[at..].first_chunk::<N>().expect("rows are equally long"));
                row[at..at + N].copy_from_slice(&weighted_sum(weights, inputs));
            }
        }
    }
}

/// The input nearest to each output. The position is summed step by step, since that decides the ties.
fn nearest(inputs: usize, outputs: usize) -> Vec<usize> {
    let step = inputs as f64 / outputs as f64;
    let positions = std::iter::successors(Some(step * 0.5), |position| Some(position + step));
    positions.take(outputs).map(|position| (position as usize).min(inputs - 1)).collect()
}

impl Image {
    pub(crate) fn resized(self, size: Size, filter: Filter, order: PassOrder) -> Result<Image> {
        if size.checked()? == self.size {
            Ok(self)
        } else if filter == Filter::Nearest {
            let (mut result, columns) = (Image::blank(size, self.depth)?, nearest(self.size.width, size.width));
            for (row, y) in result.rows_mut().zip(nearest(self.size.height, size.height)) {
                for (pixel, &x) in row.chunks_exact_mut(self.depth).zip(&columns) {
                    pixel.copy_from_slice(self.pixel(x, y));
                }
            }
            Ok(result)
        } else if order.is_height_first(self.size, size) {
            self.with_height(size.height, filter)?.with_width(size.width, filter)
        } else {
            self.with_width(size.width, filter)?.with_height(size.height, filter)
        }
    }

    fn with_width(self, width: usize, filter: Filter) -> Result<Image> {
        if width == self.size.width {
            return Ok(self);
        }
        let mut result = Image::blank(Size { width, ..self.size }, self.depth)?;
        let resample = if self.depth == 1 { resample_rows::<1> } else { resample_rows::<4> };
        resample(&self, &Taps::new(self.size.width, width, filter), &mut result);
        Ok(result)
    }

    fn with_height(self, height: usize, filter: Filter) -> Result<Image> {
        if height == self.size.height {
            return Ok(self);
        }
        let mut result = Image::blank(Size { height, ..self.size }, self.depth)?;
        let resample = if self.row(0).len() < LANES { resample_columns::<1> } else { resample_columns::<LANES> };
        resample(&self, &Taps::new(self.size.height, height, filter), &mut result);
        Ok(result)
    }
}
