//! Depthwise 3×3 convolution at stride 1 or 2, with pixels in the lanes and no copy but that which widens 16-bit planes.
//!
//! A window slides down a strip of the plane that is one vector wide, so each input row is read once for all its taps.

use super::geometry::{Axis, Pass};
use super::{Operands, Widened};
use crate::gemm::{Matrix, TASK_COST, Tiles};
use crate::memory::Workspace;
use crate::number::inlined;
use crate::simd::{Real, Stored, Vector, with_simd};
use crate::threads::{Shared, parallel_for, parallel_with};
use rushlight_base::Result;
use std::ops::Range;

/// The rows of a strip: few enough that the next strip finds them in the L1 cache, and that their sum is accurate.
const BAND: usize = 64;
/// With fewer planes there would be too few tasks.
const FEWEST_PLANES: usize = 16;

/// About how many 16-bit elements are widened at a time, in whole planes.
const WIDENED: usize = 4096;

type Square<V> = [[V; 3]; 3];

#[derive(Clone, Copy)]
pub(super) struct Stencil {
    planes: usize,
    groups: usize,
    /// These three are by row and by column.
    inputs: [usize; 2],
    outputs: [usize; 2],
    padding: [isize; 2],
    stride: usize,
}

impl Stencil {
    /// None unless this is a forward pass that the method applies to, with rows that fill most lanes.
    pub fn new<T: Real>(pass: &Pass) -> Option<Self> {
        let ([depth, row, column], planes) = (&pass.axes, pass.images * pass.groups);
        let slides = |axis: &Axis| {
            matches!(axis.taps[..], [first, _, last] if last.shift == first.shift + 2) && axis.stride == column.stride
        };
        let is_flat = depth.inputs == 1 && depth.is_identity() && pass.kernel == 9 && !pass.transposed;
        let applies = pass.inputs == 1 && pass.outputs == 1 && is_flat && slides(row) && slides(column);
        let pays = planes >= FEWEST_PLANES && 2 * column.outputs > Tiles::<T>::current().lanes.max(2);
        (applies && pays && !pass.channels_last && column.stride <= 2).then(|| Stencil {
            planes,
            groups: pass.groups,
            inputs: [row.inputs, column.inputs],
            outputs: [row.outputs, column.outputs],
            padding: [row, column].map(|axis| -axis.taps[0].shift),
            stride: column.stride,
        })
    }

    fn grain(&self) -> usize {
        TASK_COST / (self.outputs[0] * (self.outputs[1] + 16) * self.stride + 100)
    }

    /// An input plane's size, and an output plane's.
    fn sizes(&self) -> [usize; 2] {
        [self.inputs[0] * self.inputs[1], self.outputs[0] * self.outputs[1]]
    }

    /// Calls `visit` with runs of planes, and where they start in an array like the input and in one like the output.
    /// It reads both, but for the one numbered `written`.
    unsafe fn for_planes<T: Stored>(
        &self,
        arrays: [Shared<T>; 2],
        written: Option<usize>,
        visit: &(dyn Fn(Range<usize>, [*mut T::Wide; 2]) + Sync),
    ) -> Result<()> {
        let sizes = self.sizes();
        let starts = |plane: usize| [0, 1].map(|which| arrays[which].at(plane * sizes[which]));
        if !T::IS_NARROW {
            parallel_for(self.planes, self.grain(), |planes| {
                visit(planes.clone(), starts(planes.start).map(<*mut T>::cast))
            });
            return Ok(());
        }
        let step = WIDENED.div_ceil(sizes[0].max(sizes[1]));
        let make = || Ok([Workspace::new(step * sizes[0])?, Workspace::new(step * sizes[1])?]);
        parallel_with(self.planes.div_ceil(step), self.grain() / step, &make, &|copies, run| {
            let (planes, copies) =
                (run * step..self.planes.min((run + 1) * step), copies.each_ref().map(Workspace::ptr));
            let (narrow, lengths) = (starts(planes.start), sizes.map(|size| size * planes.len()));
            // SAFETY: the caller promises the arrays, and the copies have room for a run.
            unsafe {
                for which in (0..2).filter(|&which| Some(which) != written) {
                    Matrix::by_rows(narrow[which], 0).copy_to(1, lengths[which], copies[which], 0);
                }
                visit(planes, copies);
                if let Some(which) = written {
                    Matrix::<T::Wide>::by_rows(copies[which], 0).copy_to(1, lengths[which], narrow[which], 0);
                }
            }
        })
    }

    /// # Safety
    /// The operands are those of the pass.
    pub unsafe fn run<T: Stored>(&self, operands: &Operands<T>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.filter_all(operands, false) }
    }

    /// # Safety
    /// The operands are the output's gradient, the weights, and the input's gradient.
    pub unsafe fn input_grad<T: Stored>(&self, operands: &Operands<T>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.stride == 1 {
                let padding = self.padding.map(|padding| 2 - padding);
                return Stencil { inputs: self.outputs, outputs: self.inputs, padding, ..*self }
                    .filter_all(operands, true);
            }
            let weights = Widened::new(operands.weight, 9 * self.groups)?;
            self.for_planes([operands.target, operands.source], Some(0), &|planes, arrays| {
                self.spread_planes(planes, arrays, weights.start)
            })
        }
    }

    /// # Safety
    /// The operands are those of the pass, whose target holds the output's gradient. It writes the weights.
    pub unsafe fn weight_grad<T: Stored>(&self, operands: &Operands<T>) -> Result<()> {
        let sums = Workspace::<Square<f64>>::new(self.planes)?;
        let of_planes = Shared(sums.ptr());
        // SAFETY: the caller's promise, and each task writes its own planes' sums.
        unsafe {
            self.for_planes([operands.source, operands.target], None, &|planes, arrays| {
                self.correlate_planes(planes, arrays, of_planes)
            })?
        };
        for group in 0..self.groups {
            for tap in 0..9 {
                let total = sums[group..].iter().step_by(self.groups).map(|sums| sums.as_flattened()[tap]).sum();
                // SAFETY: each group has nine weights.
                unsafe { *operands.weight.at(9 * group + tap) = T::from_wide(Real::of(total)) };
            }
        }
        Ok(())
    }

    unsafe fn filter_all<T: Stored>(&self, operands: &Operands<T>, flipped: bool) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let weights = Widened::new(operands.weight, 9 * self.groups)?;
            let bias = operands.bias.map(|bias| Widened::new(bias, self.groups)).transpose()?;
            self.for_planes([operands.source, operands.target], Some(1), &|planes, arrays| {
                self.filter_planes(planes, arrays, weights.start, bias.as_ref().map(|bias| bias.start), flipped)
            })
        }
    }

    #[inline(never)]
    unsafe fn filter_planes<T: Real>(
        &self,
        planes: Range<usize>,
        [x, y]: [*mut T; 2],
        weights: Shared<T>,
        bias: Option<Shared<T>>,
        flipped: bool,
    ) {
        let [input, output] = self.sizes();
        with_simd!(S => for (index, plane) in planes.enumerate() {
            // SAFETY: the caller promises the planes and the parameters.
            unsafe {
                let (x, y, group) = (x.add(index * input), y.add(index * output), plane % self.groups);
                let weights = kernel::<T::Vec<S>>(weights.at(group * 9), flipped);
                let bias = Vector::splat(bias.map_or(T::ZERO, |bias| *bias.at(group)));
                match self.stride {
                    1 => self.filter::<_, 1>(x, &weights, bias, y),
                    _ => self.filter::<_, 2>(x, &weights, bias, y),
                }
            }
        })
    }

    #[inline(never)]
    unsafe fn spread_planes<T: Real>(&self, planes: Range<usize>, [dx, dy]: [*mut T; 2], weights: Shared<T>) {
        let [input, output] = self.sizes();
        with_simd!(S => for (index, plane) in planes.enumerate() {
            // SAFETY: the caller promises the planes and the weights.
            unsafe {
                let weights = kernel(weights.at(plane % self.groups * 9), false);
                self.spread::<T::Vec<S>>(dy.add(index * output), &weights, dx.add(index * input));
            }
        })
    }

    #[inline(never)]
    unsafe fn correlate_planes<T: Real>(&self, planes: Range<usize>, [x, dy]: [*mut T; 2], sums: Shared<Square<f64>>) {
        let [input, output] = self.sizes();
        with_simd!(S => for (index, plane) in planes.enumerate() {
            // SAFETY: the caller promises the planes, and sums for each.
            unsafe {
                let (x, dy) = (x.add(index * input), dy.add(index * output));
                *sums.at(plane) = match self.stride {
                    1 => self.correlate::<T::Vec<S>, 1>(x, dy),
                    _ => self.correlate::<T::Vec<S>, 2>(x, dy),
                }
            }
        })
    }

    #[inline(always)]
    unsafe fn filter<V: Vector, const STRIDE: usize>(
        self,
        x: *const V::Elem,
        weights: &Square<V>,
        bias: V,
        y: *mut V::Elem,
    ) {
        for top in (0..self.outputs[0]).step_by(BAND) {
            // SAFETY: the caller promises the planes, and the places are those of outputs.
            unsafe {
                self.slide::<V, STRIDE>(
                    x,
                    top,
                    inlined!(|place, count, window: &Square<V>| {
                        let mut sum = bias;
                        for (inputs, weights) in window.iter().zip(weights) {
                            for tap in 0..3 {
                                sum = inputs[tap].mul_add(weights[tap], sum);
                            }
                        }
                        sum.store_first(y.add(place), count);
                    }),
                )
            }
        }
    }

    /// Each tap's sum of products with the gradient.
    #[inline(always)]
    unsafe fn correlate<V: Vector, const STRIDE: usize>(self, x: *const V::Elem, dy: *const V::Elem) -> Square<f64> {
        let mut totals = [[0.0; 3]; 3];
        for top in (0..self.outputs[0]).step_by(BAND) {
            let mut sums = [[V::zero(); 3]; 3];
            // SAFETY: the caller promises the planes, and the places are those of outputs.
            unsafe {
                self.slide::<V, STRIDE>(
                    x,
                    top,
                    inlined!(|place, count, window: &Square<V>| {
                        let gradient = V::load_first(dy.add(place), count);
                        for (inputs, sums) in window.iter().zip(&mut sums) {
                            for tap in 0..3 {
                                sums[tap] = inputs[tap].mul_add(gradient, sums[tap]);
                            }
                        }
                    }),
                )
            }
            for (total, sum) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                *total += sum.sum().to_f64();
            }
        }
        totals
    }

    /// Calls `visit(place, count, window)` for each vector of outputs in the band from row `top`. Padding, and the lanes
    /// past `count`, are zero.
    #[inline(always)]
    unsafe fn slide<V: Vector, const STRIDE: usize>(
        self,
        x: *const V::Elem,
        top: usize,
        mut visit: impl FnMut(usize, usize, &Square<V>),
    ) {
        let (Stencil { inputs: [height, width], outputs: [rows, columns], padding, .. }, lanes) =
            (self, V::LANES as isize);
        for left in (0..columns).step_by(V::LANES) {
            let (count, first) = (V::LANES.min(columns - left), (left * STRIDE) as isize - padding[1]);
            // Each load's first column, and the end of the columns that its outputs read.
            let loads = match (STRIDE, (count * STRIDE) as isize) {
                (1, reach) => [(0, reach), (1, reach + 1), (2, reach + 2), (0, 0)],
                (_, reach) => [(0, reach), (lanes, reach), (2, reach + 1), (lanes + 2, reach + 1)],
            };
            let mut masks = [V::first(0); 4];
            for (mask, (start, end)) in masks.iter_mut().zip(loads) {
                *mask = within::<V>(first + start, (first + end).min(width as isize));
            }
            let taps = inlined!(|row: isize| {
                if row as usize >= height {
                    return [V::zero(); 3];
                }
                let line = x.wrapping_offset(row * width as isize + first);
                // SAFETY: the row lies in the plane, and the masks keep to its columns.
                let load = inlined!(|index: usize| unsafe {
                    V::load_masked(line.wrapping_offset(loads[index].0), masks[index])
                });
                if STRIDE == 1 {
                    return [load(0), load(1), load(2)];
                }
                let (even, odd) = load(0).deinterleave(load(1));
                [even, odd, load(2).deinterleave(load(3)).0]
            });
            let mut next = (top * STRIDE) as isize - padding[0];
            let mut window = match STRIDE {
                1 => [[V::zero(); 3], taps(next), taps(next + 1)],
                _ => [[V::zero(); 3], [V::zero(); 3], taps(next)],
            };
            for row in top..rows.min(top + BAND) {
                window = match STRIDE {
                    1 => [window[1], window[2], taps(next + 2)],
                    _ => [window[2], taps(next + 1), taps(next + 2)],
                };
                next += STRIDE as isize;
                visit(row * columns + left, count, &window);
            }
        }
    }

    /// The input's gradient at stride 2. Counted from the start of the padding, the inputs in rows `2i` and `2i + 1` and
    /// columns `2j` and `2j + 1` are read by the outputs in rows `i - 1` and `i` and columns `j - 1` and `j`.
    #[inline(always)]
    unsafe fn spread<V: Vector>(self, dy: *const V::Elem, weights: &Square<V>, dx: *mut V::Elem) {
        let ([height, width], [rows, columns]) =
            (self.inputs.map(|size| size as isize), self.outputs.map(|size| size as isize));
        let ([above, before], lanes) = (self.padding, V::LANES as isize);
        let end = (height + above + 1) / 2;
        for top in (above / 2..end).step_by(BAND) {
            for j in (before / 2..(width + before + 1) / 2).step_by(V::LANES) {
                let (reads, first) = ([within::<V>(j, columns), within::<V>(j - 1, columns)], 2 * j - before);
                let writes = [within::<V>(first, width), within::<V>(first + lanes, width)];
                let gradients = inlined!(|i: isize| match (0..rows).contains(&i) {
                    // SAFETY: the row lies in the plane, and the masks keep to its columns.
                    true => unsafe {
                        let own = dy.wrapping_offset(i * columns + j);
                        [V::load_masked(own, reads[0]), V::load_masked(own.wrapping_sub(1), reads[1])]
                    },
                    false => [V::zero(); 2],
                });
                let add = inlined!(|[own, left]: [V; 2], weights: &[V; 3], [even, odd]: [V; 2]| {
                    [own.mul_add(weights[0], left.mul_add(weights[2], even)), own.mul_add(weights[1], odd)]
                });
                let store = inlined!(|row: isize, [even, odd]: [V; 2]| if (0..height).contains(&row) {
                    let ((low, high), line) = (even.interleave(odd), dx.wrapping_offset(row * width + first));
                    // SAFETY: as for the gradients.
                    unsafe {
                        low.store_masked(line, writes[0]);
                        high.store_masked(line.wrapping_offset(lanes), writes[1]);
                    }
                });
                let mut upper = gradients(top - 1);
                for i in top..end.min(top + BAND as isize) {
                    let (lower, zeros) = (gradients(i), [V::zero(); 2]);
                    store(2 * i - above, add(lower, &weights[0], add(upper, &weights[2], zeros)));
                    store(2 * i + 1 - above, add(lower, &weights[1], zeros));
                    upper = lower;
                }
            }
        }
    }
}

/// The lanes of a vector at `start` that lie in `0..end`.
#[inline(always)]
fn within<V: Vector>(start: isize, end: isize) -> V::Mask {
    V::first((end - start).max(0) as usize) & !V::first((-start).max(0) as usize)
}

#[inline(always)]
unsafe fn kernel<V: Vector>(weights: *const V::Elem, flipped: bool) -> Square<V> {
    let mut square = [[V::zero(); 3]; 3];
    for (tap, weight) in square.as_flattened_mut().iter_mut().enumerate() {
        // SAFETY: the caller promises nine weights.
        *weight = V::splat(unsafe { *weights.add(if flipped { 8 - tap } else { tap }) });
    }
    square
}
