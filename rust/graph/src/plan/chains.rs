//! Element-wise launches in a row become one pass over memory.

use super::group::Group;
use super::tape::{Access, Launch, Tape};
use rushlight_base::{Dims, Layout};
use std::ops::Range;

pub const KIND: &str = "chain";
/// Elements in a tile: few enough for the L2 cache, and enough to hide the cost of calling a kernel.
const TILE: usize = 8192;
const LONGEST: usize = 64;

/// The launch with its dimensions in the order of its output's memory, and without those of size 1. `None` if an input
/// lies in another order, since a tile would then use a part of each cache line.
fn in_memory_order(launch: &Launch) -> Option<Launch> {
    let Access { shape, strides, .. } =
        launch.writes().next().filter(|y| launch.work.is_elementwise() && y.numel() >= 2 * TILE)?;
    let mut order = Layout { shape: shape.clone(), strides: strides.clone(), offset: 0 }.memory_order();
    order.retain(|dim| shape[*dim] > 1);
    let mut launch = launch.clone();
    for access in launch.accesses_mut() {
        let permuted = |values: &Dims| order.iter().map(|&dim| values[dim]).collect();
        (access.shape, access.strides) = (permuted(&access.shape), permuted(&access.strides));
    }
    let is_along_rows = launch.accesses().all(|access| access.strides[order.len() - 1] <= 1);
    is_along_rows.then_some(launch)
}

/// Whether each tile of `next` depends only on the same tile of the launches before it.
fn follows(next: &Launch, chain: &[Launch]) -> bool {
    let agree = |a: &Access, b: &Access| a.shape == b.shape && (a.block != b.block || a == b);
    let agrees = |writer: &Launch, other: &Launch| writer.writes().all(|a| other.accesses().all(|b| agree(a, b)));
    chain.iter().chain([next]).all(|earlier| agrees(earlier, next) && agrees(next, earlier))
}

/// The chain that starts with launch number `first`, if there is one.
pub fn group(tape: &Tape, first: usize, spans: &[Range<usize>]) -> Option<Group> {
    let mut chain = Vec::new();
    for launch in tape.launches[first..].iter().take(LONGEST) {
        let Some(next) = in_memory_order(launch).filter(|next| follows(next, &chain)) else { break };
        chain.push(next);
    }
    let shape = chain.get(1)?.writes().next()?.shape.clone();
    let inner = |dim: usize| shape[dim + 1..].iter().product::<usize>();
    let dim = (0..shape.len()).find(|&dim| inner(dim) <= TILE)?;
    let rows = shape[dim].div_ceil(shape[dim].div_ceil(TILE / inner(dim)));

    let range = first..first + chain.len();
    let written = chain.iter().flat_map(Launch::writes).filter(|access| tape.is_private(access.block, &range, spans));
    let private: Vec<_> = written.map(|access| (access.block, rows * inner(dim) * access.dtype.size())).collect();
    let tile_bytes = |block: usize| private.iter().find(|(own, _)| *own == block).map(|(_, bytes)| *bytes);
    for access in chain.iter_mut().flat_map(Launch::accesses_mut).filter(|access| tile_bytes(access.block).is_some()) {
        (access.offset, access.strides) = (0, Layout::contiguous(&shape).strides);
    }
    Some(Group::new(KIND, chain, [dim, rows], tile_bytes))
}
