//! Where a batch's images are larger than the weights, each goes through many layers before the next one starts.
//! Its activations then stay in cache, and threads that take a sample each never wait for one another.

use super::group::Group;
use super::tape::{Access, Launch, Place, Tape, Work};
use rushlight_base::Primitive;
use std::ops::Range;

pub const KIND: &str = "samples";
/// A batch of smaller activations stays in cache as it is.
const LEAST_BYTES: usize = 1 << 20;

fn bytes(access: &Access) -> usize {
    access.numel() * access.dtype.size()
}

/// Whether each sample has its own equal part of the block, so that no other's is touched.
fn is_cut_by_sample(access: &Access, place: &Place, batch: usize) -> bool {
    let Access { offset, dtype, shape, strides, .. } = access;
    let whole = match *place {
        Place::Temporary(whole) => whole,
        Place::Result(dtype, count) => dtype.size() * count,
        // The group writes to neither.
        Place::Constant(..) | Place::Given(_) => return true,
    };
    let span =
        1 + shape.iter().zip(strides).skip(1).map(|(size, stride)| size.saturating_sub(1) * stride).sum::<usize>();
    strides[0] * dtype.size() * batch == whole && offset + span * dtype.size() <= whole / batch
}

fn can_join(launch: &Launch, tape: &Tape, batch: usize) -> bool {
    let suits = match &launch.work {
        // Each sample reads the weights again.
        Work::Kernel(kernel) => kernel
            .bytes_read_for_each_sample()
            .is_some_and(|weights| weights * batch <= launch.accesses().map(bytes).sum()),
        Work::Primitive(Primitive::MaxPool(_) | Primitive::AvgPool(_)) => true,
        work => work.is_elementwise(),
    };
    let fits = |access: &Access| {
        access.shape.first() == Some(&batch) && is_cut_by_sample(access, &tape.places[access.block], batch)
    };
    suits
        && launch.accesses().all(fits)
        && launch.writes().all(|access| !matches!(tape.places[access.block], Place::Given(_)))
}

/// The group that starts with launch number `first`, if there is one.
pub fn group(tape: &Tape, first: usize, spans: &[Range<usize>]) -> Option<Group> {
    let is_kernel = |launch: &&Launch| matches!(launch.work, Work::Kernel(_));
    let start = Some(&tape.launches[first]).filter(is_kernel)?.writes().next().filter(|y| bytes(y) >= LEAST_BYTES)?;
    let batch = *start.shape.first().filter(|&&batch| batch > 1)?;
    let launches: Vec<_> =
        tape.launches[first..].iter().take_while(|launch| can_join(launch, tape, batch)).cloned().collect();
    launches.iter().filter(is_kernel).nth(1)?;
    let range = first..first + launches.len();
    let tile_bytes = |block: usize| match tape.places[block] {
        Place::Temporary(whole) if tape.is_private(block, &range, spans) => Some(whole / batch),
        _ => None,
    };
    Some(Group::new(KIND, launches, [0, 1], tile_bytes))
}
