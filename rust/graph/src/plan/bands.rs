//! Where light convolutions hand each other an image that fits no cache, they run together, in bands of rows.

use super::tape::{Kernel, Launch, Tape, Work};
use rushlight_base::{Buffers, Result};
use rushlight_cpu::packed::{Stage, run_in_bands};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// A smaller image comes back from the last cache in less time than the bands would cost.
const LEAST_IMAGE_BYTES: usize = 1 << 20;
const FEWEST_ROWS: usize = 16;
/// Each band reads the weights again, which must leave it room in the L2 cache.
const MOST_WEIGHT_BYTES: usize = 128 << 10;

/// `x, residual? → y`, through kernels that are all stages.
struct Bands(Vec<Arc<dyn Kernel>>);

impl Kernel for Bands {
    unsafe fn run(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        let stages: SmallVec<[Stage<'_>; 4]> = self.0.iter().filter_map(|kernel| kernel.stage()).collect();
        // SAFETY: the buffers are those of the first and the last kernel, and each was launched on the result of the one before.
        unsafe { run_in_bands(&stages, &inputs[0], inputs.optional(1), &outputs[0]) }
    }

    fn bytes_read_for_each_sample(&self) -> Option<usize> {
        self.0.iter().map(|kernel| kernel.bytes_read_for_each_sample()).sum()
    }
}

/// The launch's kernel and the size of its weights, if it can be a stage.
fn stage_of(launch: &Launch) -> Option<(&Arc<dyn Kernel>, usize)> {
    let Work::Kernel(kernel) = &launch.work else { return None };
    kernel.stage().filter(|(layer, _)| layer.suits_bands()).map(|(layer, _)| (kernel, layer.bytes()))
}

/// Whether launch number `at` has no residual, and makes a large image that only the next one reads, as its input.
fn hands_on(tape: &Tape, at: usize, spans: &[Range<usize>]) -> bool {
    let (launch, next) = (&tape.launches[at], &tape.launches[at + 1]);
    launch.writes().next().is_some_and(|y| {
        let is_large = y.shape[2] >= FEWEST_ROWS && y.numel() / y.shape[0] * y.dtype.size() >= LEAST_IMAGE_BYTES;
        let is_input = next.inputs[0].as_ref() == Some(y) && next.reads().skip(1).all(|other| other.block != y.block);
        is_large && is_input && launch.reads().count() == 1 && tape.is_private(y.block, &(at..at + 2), spans)
    })
}

/// Makes one launch of each such run of convolutions.
pub fn join(tape: &mut Tape) {
    let (spans, mut joined, mut first) = (tape.spans(), Vec::new(), 0);
    while first < tape.launches.len() {
        let (mut kernels, mut weights) = (Vec::new(), 0);
        for (kernel, bytes) in tape.launches[first..].iter().map_while(stage_of) {
            weights += bytes;
            if !kernels.is_empty()
                && (weights > MOST_WEIGHT_BYTES || !hands_on(tape, first + kernels.len() - 1, &spans))
            {
                break;
            }
            kernels.push(kernel.clone());
        }
        let count = kernels.len().max(1);
        let mut launch = tape.launches[first + count - 1].clone();
        if count > 1 {
            launch.inputs[0] = tape.launches[first].inputs[0].clone();
            launch.work = Work::Kernel(Arc::new(Bands(kernels)));
        }
        joined.push(launch);
        first += count;
    }
    tape.launches = joined;
}
