//! Runs a function of one contiguous signal on each line of a strided array.
//!
//! A line that is contiguous and long enough is used where it lies. Others go through a buffer, several neighbours at
//! a time, so that each cache line is fetched once.

use rushlight_base::{Buffer, Result};
use rushlight_cpu::{Workspace, num_threads, parallel_with};
use smallvec::SmallVec;
use std::slice::{from_raw_parts, from_raw_parts_mut};

const CACHE_LINE: usize = 64;
/// About as many points as take a few microseconds.
const GRAIN: usize = 4096;
/// A block of several lines needs no larger buffers than this.
const BLOCK_BYTES: usize = 2 << 20;

pub struct Job<'a> {
    pub input: &'a Buffer<'a>,
    pub output: &'a Buffer<'a>,
    pub dim: usize,
    /// Of the slices that the function takes and fills.
    pub lengths: [usize; 2],
    pub scratch: usize,
}

/// A dimension, with its strides in the input and the output.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    strides: [usize; 2],
}

/// Room for `length` elements, in an odd number of cache lines so that rows do not compete for one set of the cache.
pub fn padded<E>(length: usize) -> usize {
    let per_line = CACHE_LINE / size_of::<E>();
    (length.div_ceil(per_line) | 1) * per_line
}

impl Job<'_> {
    /// The other dimensions, merged where they can be, and apart from them the one along which lines are neighbours.
    fn batch(&self) -> (SmallVec<[Axis; 4]>, Axis) {
        let mut axes = SmallVec::<[Axis; 4]>::new();
        for (dim, &size) in self.output.shape.iter().enumerate().filter(|&(dim, &size)| dim != self.dim && size > 1) {
            let strides = [self.input.strides[dim], self.output.strides[dim]];
            match axes.last_mut() {
                Some(outer) if outer.strides == strides.map(|stride| stride * size) => {
                    *outer = Axis { size: outer.size * size, strides }
                }
                _ => axes.push(Axis { size, strides }),
            }
        }
        let side = usize::from(self.output.strides[self.dim] != 1);
        let nearest = (0..axes.len()).min_by_key(|&place| axes[place].strides[side]);
        let inner = nearest.map_or(Axis { size: 1, strides: [0; 2] }, |place| axes.remove(place));
        (axes, inner)
    }
}

/// The input or the output, as blocks of lines.
struct Side<'a> {
    buffer: &'a Buffer<'a>,
    /// The length of a line in the array, and the stride along it.
    size: usize,
    step: usize,
    /// The stride from a line to its neighbour.
    across: usize,
    /// The length of a line for the function.
    length: usize,
}

impl Side<'_> {
    fn is_direct(&self) -> bool {
        self.step == 1 && self.size >= self.length
    }

    fn room<E: Copy>(&self, lines: usize) -> Result<Option<Workspace<E>>> {
        (!self.is_direct()).then(|| Workspace::new(lines * padded::<E>(self.length))).transpose()
    }

    /// The first line of a block, as the function sees it, and the stride to the next.
    fn rows<E: Copy>(&self, offset: usize, room: &Option<Workspace<E>>) -> (*mut E, usize) {
        match room {
            Some(room) => (room.ptr(), padded::<E>(self.length)),
            None => (self.start(offset), self.across),
        }
    }

    fn start<E>(&self, offset: usize) -> *mut E {
        self.buffer.address.cast::<E>().wrapping_add(offset)
    }
}

/// Copies the first `kept` elements of each of `lines`, and sets the rest of `length` to zero. The strides are those
/// between lines and along them.
///
/// # Safety
/// Those elements are readable and writable, and the two sets do not overlap.
unsafe fn copy_lines<E: Copy + Default>(
    (source, [source_across, source_step]): (*const E, [usize; 2]),
    (target, [target_across, target_step]): (*mut E, [usize; 2]),
    lines: usize,
    kept: usize,
    length: usize,
) {
    /// As many lines as the compiler is to unroll.
    const GROUP: usize = 8;
    // SAFETY: the caller's promise covers each line and place below.
    unsafe {
        let to = |line: usize, place: usize| target.add(line * target_across + place * target_step);
        let copy =
            |line: usize, place: usize| *to(line, place) = *source.add(line * source_across + place * source_step);
        if source_step == 1 && target_step == 1 && kept > 0 {
            (0..lines).for_each(|line| to(line, 0).copy_from_nonoverlapping(source.add(line * source_across), kept));
        } else {
            let grouped = lines - lines % GROUP;
            for place in 0..kept {
                for first in (0..grouped).step_by(GROUP) {
                    (0..GROUP).for_each(|line| copy(first + line, place));
                }
                (grouped..lines).for_each(|line| copy(line, place));
            }
        }
        for line in 0..lines {
            if target_step == 1 {
                from_raw_parts_mut(to(line, kept), length - kept).fill(E::default());
            } else {
                (kept..length).for_each(|place| *to(line, place) = E::default());
            }
        }
    }
}

/// Calls `function(line, result, scratch)` for each line.
///
/// # Safety
/// As for `Transform::run`, with elements of types `I` and `O`, for which any bits are valid, as they are for `S`.
pub unsafe fn each_line<I, O, S>(job: &Job, function: &(impl Fn(&[I], &mut [O], &mut [S]) + Sync)) -> Result<()>
where
    I: Copy + Default + Send,
    O: Copy + Default + Send,
    S: Copy + Send,
{
    let (outer, inner) = job.batch();
    let [input, output] = [(job.input, 0), (job.output, 1)].map(|(buffer, side)| Side {
        buffer,
        size: buffer.shape[job.dim],
        step: buffer.strides[job.dim],
        across: inner.strides[side],
        length: job.lengths[side],
    });
    let (longest, groups) = (input.length.max(output.length), outer.iter().map(|axis| axis.size).product::<usize>());
    let mut width = GRAIN / 4 / longest;
    if input.step != 1 || output.step != 1 {
        let to_fill_a_cache_line = CACHE_LINE / size_of::<I>().min(size_of::<O>());
        width = width.max(to_fill_a_cache_line.min(BLOCK_BYTES / size_of::<S>() / longest));
    }
    let width = width.min((groups * inner.size).div_ceil(num_threads())).clamp(1, inner.size);
    let blocks = inner.size.div_ceil(width);

    let make = || Ok((input.room::<I>(width)?, output.room::<O>(width)?, Workspace::<S>::new(job.scratch)?));
    parallel_with(groups * blocks, GRAIN.div_ceil(width * longest), &make, &|(taken, given, scratch), block| {
        let (mut group, first) = (block / blocks, block % blocks * width);
        let (lines, mut offsets) = (width.min(inner.size - first), inner.strides.map(|stride| stride * first));
        for axis in outer.iter().rev() {
            offsets = [0, 1].map(|side| offsets[side] + group % axis.size * axis.strides[side]);
            group /= axis.size;
        }
        let ((source, source_across), (target, target_across)) =
            (input.rows(offsets[0], taken), output.rows(offsets[1], given));
        // SAFETY: the block's lines lie in the buffers, and no other block has them. Rows of the function's lengths lie
        // in those lines, or in room for `width` of them.
        unsafe {
            if taken.is_some() {
                let from = (input.start::<I>(offsets[0]).cast_const(), [input.across, input.step]);
                copy_lines(from, (source, [source_across, 1]), lines, input.size.min(input.length), input.length);
            }
            for line in 0..lines {
                let size = if given.is_some() { output.length } else { output.size };
                let (result, rest) =
                    from_raw_parts_mut(target.add(line * target_across), size).split_at_mut(output.length);
                function(from_raw_parts(source.add(line * source_across), input.length), result, scratch);
                rest.fill(O::default());
            }
            if given.is_some() {
                let to = (output.start::<O>(offsets[1]), [output.across, output.step]);
                copy_lines((target, [target_across, 1]), to, lines, output.size.min(output.length), output.size);
            }
        }
    })
}
