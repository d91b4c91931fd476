//! A convolution as lists of taps. The input gradient is then a few convolutions too, one for each phase of the stride.

use rushlight_base::Buffer;
use rushlight_base::primitive::ConvSpec;
use smallvec::SmallVec;
use std::ops::Range;

/// Output `o` reads input `o * stride + shift`, against the weight at this offset in the kernel's volume.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    pub weight: usize,
    pub shift: isize,
}

/// One spatial dimension of a [`Pass`].
#[derive(Clone)]
pub(super) struct Axis {
    pub inputs: usize,
    pub outputs: usize,
    pub stride: usize,
    /// By rising shift.
    pub taps: SmallVec<[Tap; 7]>,
    /// Output `o` is stored at `first + o * step` of `extent` places.
    pub first: usize,
    pub step: usize,
    pub extent: usize,
}

impl Axis {
    /// The input at `shift` from an output's own, unless that is padding.
    #[inline]
    pub fn input(&self, output: usize, shift: isize) -> Option<usize> {
        let input = output.wrapping_mul(self.stride).wrapping_add_signed(shift);
        (input < self.inputs).then_some(input)
    }

    /// The outputs for which `shift` is not in the padding.
    pub fn reach(&self, shift: isize) -> Range<usize> {
        let count = |inputs: isize| (inputs.max(0) as usize).div_ceil(self.stride).min(self.outputs);
        count(-shift)..count(self.inputs as isize - shift)
    }

    fn single(size: usize) -> Axis {
        let taps = SmallVec::from_slice(&[Tap { weight: 0, shift: 0 }]);
        Axis { inputs: size, outputs: size, stride: 1, taps, first: 0, step: 1, extent: size }
    }

    /// Whether each output reads just the input in its own place.
    pub fn is_identity(&self) -> bool {
        matches!(self.taps[..], [Tap { shift: 0, .. }])
            && (self.stride == 1 || self.outputs == 1)
            && self.inputs == self.outputs
    }

    /// The axes that compute this one's input gradient, for the phases that any tap reaches.
    fn phases(&self) -> Vec<Axis> {
        let (mut phases, stride) = (Vec::<Axis>::new(), self.stride as isize);
        for tap in self.taps.iter().rev().filter(|tap| !self.reach(tap.shift).is_empty()) {
            let first = tap.shift.rem_euclid(stride) as usize;
            let index = phases.iter().position(|phase| phase.first == first).unwrap_or_else(|| {
                let (inputs, outputs, extent) =
                    (self.outputs, (self.inputs - first).div_ceil(self.stride), self.inputs);
                let step = if outputs == 1 { 1 } else { self.stride };
                phases.push(Axis { inputs, outputs, stride: 1, taps: SmallVec::new(), first, step, extent });
                phases.len() - 1
            });
            phases[index].taps.push(Tap { weight: tap.weight, shift: -tap.shift.div_euclid(stride) });
        }
        phases
    }
}

/// A convolution from gapless `[images, groups * inputs, ..]` to `[images, groups * outputs, ..]`.
#[derive(Clone)]
pub(super) struct Pass {
    pub images: usize,
    pub groups: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub axes: [Axis; 3],
    /// The weights of one pair of channels.
    pub kernel: usize,
    /// Whether a group's weights are `[inputs, outputs, kernel]`, and not `[outputs, inputs, kernel]`.
    pub transposed: bool,
    /// Whether the source and the target hold each pixel's channels together, and not each channel's pixels.
    pub channels_last: bool,
}

impl Pass {
    /// The forward pass, in its simplest equal form.
    pub fn new(spec: &ConvSpec, x: &Buffer<'_>, weight: &Buffer<'_>, y: &Buffer<'_>) -> Pass {
        let axis = |dim: usize| {
            let (inner, outputs): (usize, _) = (weight.shape[dim + 3..].iter().product(), y.shape[dim + 2]);
            let shift = |tap: usize| (tap * spec.dilation[dim]) as isize - spec.padding[dim] as isize;
            let taps = (0..weight.shape[dim + 2]).map(|tap| Tap { weight: tap * inner, shift: shift(tap) }).collect();
            let stride = if outputs == 1 { 1 } else { spec.stride[dim] };
            Axis { inputs: x.shape[dim + 2], outputs, stride, taps, first: 0, step: 1, extent: outputs }
        };
        let mut pass = Pass {
            images: x.shape[0],
            groups: spec.groups,
            inputs: weight.shape[1],
            outputs: weight.shape[0] / spec.groups,
            axes: [axis(0), axis(1), axis(2)],
            kernel: weight.shape[2..].iter().product(),
            transposed: false,
            channels_last: !(x.is_contiguous() && y.is_contiguous()),
        };
        let covers_input =
            |axis: &Axis| axis.outputs == 1 && axis.taps.iter().map(|tap| tap.shift).eq(0..axis.inputs as isize);
        if pass.axes.iter().all(covers_input) && !pass.channels_last {
            (pass.inputs, pass.kernel, pass.axes) = (pass.inputs * pass.kernel, 1, [1; 3].map(Axis::single));
        } else if pass.axes.iter().all(Axis::is_identity) {
            pass.axes = [1, 1, pass.source_plane()].map(Axis::single);
        }
        // Vectors run along the last axis, so it should not be a trivial one.
        for _ in 0..2 {
            if pass.axes[2].is_identity() && pass.axes[2].inputs == 1 {
                pass.axes.rotate_right(1);
            }
        }
        pass
    }

    /// The same results, without the taps that only ever read padding, unless that is all of them.
    pub fn without_idle_taps(mut self) -> Pass {
        for axis in &mut self.axes {
            let busy: SmallVec<_> = axis.taps.iter().copied().filter(|tap| !axis.reach(tap.shift).is_empty()).collect();
            if !busy.is_empty() {
                axis.taps = busy;
            }
        }
        self
    }

    /// The passes from the output's gradient to the input's. They write disjoint places, and perhaps not all.
    pub fn phases(&self) -> Vec<Pass> {
        let [depths, rows, columns] = self.axes.each_ref().map(Axis::phases);
        let mut passes = Vec::new();
        for depth in &depths {
            for row in &rows {
                passes.extend(columns.iter().map(|column| Pass {
                    inputs: self.outputs,
                    outputs: self.inputs,
                    axes: [depth, row, column].map(Axis::clone),
                    transposed: true,
                    ..*self
                }));
            }
        }
        passes
    }

    /// A pass that reads each of this one's outputs, for copying their gradients block by block.
    pub fn over_target(&self) -> Pass {
        Pass { inputs: self.outputs, axes: self.axes.each_ref().map(|axis| Axis::single(axis.outputs)), ..*self }
    }

    /// Whether it is a GEMM for each image and group.
    pub fn is_pointwise(&self) -> bool {
        self.kernel == 1 && self.axes.iter().all(|axis| axis.is_identity() && axis.outputs == axis.extent)
    }

    /// Whether it is one GEMM, in which each pixel is a row.
    pub fn is_linear(&self) -> bool {
        self.is_pointwise() && (self.channels_last || self.pixels() == 1) && self.groups == 1
    }

    pub fn source_plane(&self) -> usize {
        self.axes.iter().map(|axis| axis.inputs).product()
    }

    pub fn target_plane(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    /// How many places of a target plane it writes.
    pub fn pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.outputs).product()
    }

    pub fn tap_count(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps.len()).product()
    }

    /// The weights of one group.
    pub fn group_weights(&self) -> usize {
        self.inputs * self.outputs * self.kernel
    }

    /// The weights' strides for an output channel and an input channel.
    pub fn weight_strides(&self) -> (usize, usize) {
        match self.transposed {
            true => (self.kernel, self.outputs * self.kernel),
            false => (self.inputs * self.kernel, self.kernel),
        }
    }

    /// The source's strides for a channel and for a pixel.
    pub fn source_strides(&self) -> (usize, usize) {
        if self.channels_last { (1, self.groups * self.inputs) } else { (self.source_plane(), 1) }
    }

    /// The target's strides for a channel and for a pixel.
    pub fn target_strides(&self) -> (usize, usize) {
        if self.channels_last { (1, self.groups * self.outputs) } else { (self.target_plane(), 1) }
    }

    /// Where an image's group starts in the source.
    pub fn source_offset(&self, image: usize, group: usize) -> usize {
        (image * self.groups * self.source_plane() + group * self.source_strides().0) * self.inputs
    }

    /// Where an image's group starts in the target.
    pub fn target_offset(&self, image: usize, group: usize) -> usize {
        (image * self.groups * self.target_plane() + group * self.target_strides().0) * self.outputs
    }

    /// The place of an output in its target plane.
    #[inline]
    pub fn place(&self, output: [usize; 3]) -> usize {
        self.axes.iter().zip(output).fold(0, |place, (axis, at)| place * axis.extent + axis.first + at * axis.step)
    }

    /// Each tap's weight offset, and the sum of `place(dim, tap)` over the axes.
    pub fn taps(&self, place: impl Fn(usize, usize) -> usize) -> Vec<(usize, usize)> {
        let mut taps = vec![(0, 0)];
        for (dim, axis) in self.axes.iter().enumerate() {
            let along = |(weight, offset): (usize, usize)| {
                let place = &place;
                axis.taps.iter().enumerate().map(move |(index, tap)| (weight + tap.weight, offset + place(dim, index)))
            };
            taps = taps.into_iter().flat_map(along).collect();
        }
        taps
    }
}

/// Cuts the outputs of an image into blocks of one depth: whole rows, or else a part of one row.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    outputs: [usize; 3],
    pub rows: usize,
    pub columns: usize,
}

/// One block of a [`Grid`].
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub origin: [usize; 3],
    pub rows: usize,
    pub columns: usize,
}

impl Grid {
    /// Blocks of about `pixels` outputs, in which a part of a row is a multiple of 16.
    pub fn new(pass: &Pass, pixels: usize) -> Grid {
        let outputs @ [_, height, width] = pass.axes.each_ref().map(|axis| axis.outputs);
        let even = |size: usize, most: usize| size.div_ceil(size.div_ceil(most));
        if 2 * width > 3 * pixels {
            return Grid { outputs, rows: 1, columns: even(width, pixels).next_multiple_of(16).min(width) };
        }
        let bands = (height * width + pixels / 2) / pixels;
        Grid { outputs, rows: height.div_ceil(bands.max(1)), columns: width }
    }

    pub fn pixels(&self) -> usize {
        self.rows * self.columns
    }

    pub fn count(&self) -> usize {
        self.outputs[0] * self.outputs[1].div_ceil(self.rows) * self.outputs[2].div_ceil(self.columns)
    }

    pub fn block(&self, index: usize) -> Block {
        let [_, height, width] = self.outputs;
        let (down, across) = (height.div_ceil(self.rows), width.div_ceil(self.columns));
        let (top, left) = (index / across % down * self.rows, index % across * self.columns);
        let origin = [index / across / down, top, left];
        Block { origin, rows: self.rows.min(height - top), columns: self.columns.min(width - left) }
    }
}

impl Block {
    pub fn pixels(&self) -> usize {
        self.rows * self.columns
    }

    /// The place of its output in this row and column, in a target plane.
    #[inline]
    pub fn place(&self, pass: &Pass, row: usize, column: usize) -> usize {
        pass.place([self.origin[0], self.origin[1] + row, self.origin[2] + column])
    }
}

/// The inputs that a run of outputs needs along one axis, arranged so that each tap reads consecutive slots.
///
/// Taps whose inputs overlap share a strip of slots. So a stride is split into its phases, and however large the
/// dilation or padding, there are no more slots than taps times outputs.
pub(super) struct Strips {
    /// Each slot's shift from the first output's own input.
    pub shifts: SmallVec<[isize; 32]>,
    /// Each tap's slot for the first output.
    pub places: SmallVec<[usize; 7]>,
}

impl Strips {
    pub fn new(axis: &Axis, outputs: usize) -> Strips {
        let stride = axis.stride as isize;
        let mut order: SmallVec<[usize; 7]> = (0..axis.taps.len()).collect();
        order.sort_by_key(|&tap| axis.taps[tap].shift.rem_euclid(stride));
        let mut strips = Strips { shifts: SmallVec::new(), places: SmallVec::from_elem(0, order.len()) };
        let mut previous: Option<isize> = None;
        for tap in order {
            let shift = axis.taps[tap].shift;
            let gap = previous.replace(shift).map(|previous| shift - previous).filter(|gap| gap % stride == 0);
            let fresh = gap.map_or(outputs, |gap| outputs.min((gap / stride) as usize));
            strips.shifts.extend((outputs - fresh..outputs).map(|output| shift + output as isize * stride));
            strips.places[tap] = strips.shifts.len() - outputs;
        }
        strips
    }

    pub fn len(&self) -> usize {
        self.shifts.len()
    }
}
