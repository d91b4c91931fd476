//! Recording the launches of an ordinary run.

use super::tape::{Access, Address, Kernel, Launch, Place, Tape, Work, buffer};
use super::{Output, Plan, constants};
use crate::replay::Bound;
use rushlight_base::{Buffers, Primitive};
use rushlight_tensor::capture::{self, Block, Listener};
use rushlight_tensor::internal::{ForeignArray, MemoryFormat};
use rushlight_tensor::{Result, Tensor};
use smallvec::SmallVec;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

/// The most bytes that a plan keeps of what it computes from sizes and weights. The rest is computed by each run.
const MOST_KEPT: usize = 1 << 20;

struct Seen {
    block: Block,
    given: Option<usize>,
    /// A tensor on it, for as long as it may be the same in every run.
    constant: Option<Tensor>,
    /// Its values came from outside the launches, or were looked at there.
    is_touched: bool,
}

#[derive(Default)]
struct Recorder {
    launches: Vec<Launch>,
    blocks: Vec<Seen>,
    by_identity: HashMap<usize, usize>,
    /// So many of the first blocks are the inputs'.
    inputs: usize,
    kept_bytes: usize,
    step: usize,
    has_given_up: bool,
}

thread_local! {
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// Gives up if `work` gives `None`.
fn with_recorder(work: impl FnOnce(&mut Recorder) -> Option<()>) {
    RECORDER.with_borrow_mut(|recorder| {
        if let Some(recorder) = recorder.as_mut().filter(|recorder| !recorder.has_given_up) {
            recorder.has_given_up = work(recorder).is_none();
        }
    })
}

/// Leaves the run that is being recorded, if there is one, without a plan.
pub fn give_up() {
    with_recorder(|_| None)
}

/// Runs a kernel, as part of the plan that is being recorded.
///
/// # Safety
/// The tensors are on the CPU, and are as the kernel's description asks.
pub unsafe fn launch(kernel: Arc<dyn Kernel>, inputs: &[Option<&Tensor>], outputs: &[Option<&Tensor>]) -> Result<()> {
    let tensors: SmallVec<[_; 8]> = inputs.iter().chain(outputs).copied().collect();
    let buffers = tensors.iter().map(|tensor| tensor.map(buffer).transpose()).collect::<Result<SmallVec<[_; 8]>>>()?;
    let buffers = <[_; 2]>::from(buffers.split_at(inputs.len())).map(Buffers);
    with_recorder(|recorder| recorder.launched(Work::Kernel(kernel.clone()), buffers, &tensors));
    // SAFETY: the caller's promise.
    unsafe { kernel.run(buffers[0], buffers[1]) }
}

impl Recorder {
    /// The number of the block under a tensor. One that is new here has values already, unless it `is_output`.
    fn block(&mut self, tensor: &Tensor, is_output: bool) -> Option<usize> {
        let block = Block::of(tensor).ok().filter(|block| !block.has_moved && tensor.device().is_host())?;
        Some(*self.by_identity.entry(block.identity).or_insert_with(|| {
            self.blocks.push(Seen { block, given: None, constant: Some(tensor.detach()), is_touched: !is_output });
            self.blocks.len() - 1
        }))
    }

    fn launched(&mut self, work: Work, [inputs, outputs]: [Buffers; 2], tensors: &[Option<&Tensor>]) -> Option<()> {
        let (mut accesses, first_new) = (Vec::new(), self.blocks.len());
        for (position, (buffer, tensor)) in inputs.0.iter().chain(outputs.0).zip(tensors).enumerate() {
            let Some((buffer, tensor)) = buffer.zip(*tensor) else {
                accesses.push(None);
                continue;
            };
            let block = self.block(tensor, position >= inputs.0.len())?;
            let offset = buffer.address.addr().wrapping_sub(self.blocks[block].block.extent.0.addr());
            let (shape, strides) = (buffer.shape.into(), buffer.strides.into());
            accesses.push(Some(Access { block, is_in_scratch: false, offset, dtype: buffer.dtype, shape, strides }));
        }
        let launch = Launch { work, outputs: accesses.split_off(inputs.0.len()), inputs: accesses, step: self.step };
        let new_blocks = launch.writes().filter(|access| access.block >= first_new);
        let new_bytes: usize = new_blocks.map(|access| self.blocks[access.block].block.extent.1).sum();
        if self.kept_bytes + new_bytes > MOST_KEPT
            || launch.accesses().any(|access| self.blocks[access.block].constant.is_none())
        {
            launch.writes().for_each(|access| self.blocks[access.block].constant = None);
        } else {
            self.kept_bytes += new_bytes;
        }
        // A plan cannot tell whether two inputs are one, which matters once it writes to one.
        let spares_inputs = launch.writes().all(|access| access.block >= self.inputs);
        spares_inputs.then(|| self.launches.push(launch))
    }

    fn touched(&mut self, tensor: &Tensor) -> Option<()> {
        let block = self.block(tensor, false)?;
        self.blocks[block].is_touched = true;
        // What an operation does next may depend on the values that it has read.
        self.blocks[block].constant.is_some().then_some(())
    }

    /// Whether each run computes this tensor's memory anew.
    fn computes(&self, tensor: &Tensor) -> bool {
        let seen = self.by_identity.get(&tensor.storage_identity()).map(|&block| &self.blocks[block]);
        seen.is_some_and(|seen| seen.constant.is_none() && seen.given.is_none())
    }

    fn finish(mut self, results: &[Tensor]) -> Option<Plan> {
        let mut outputs: Vec<Output> = Vec::new();
        for result in results {
            let block = self.block(result, true)?;
            self.blocks[block].constant = None;
            outputs.push((block, result.dtype(), result.layout().clone()));
        }
        let mut varies: Vec<bool> = self.blocks.iter().map(|seen| seen.constant.is_none()).collect();
        let launches = constants::fold(self.launches, &mut varies)?;
        let mut is_used = vec![false; varies.len()];
        launches.iter().flat_map(Launch::accesses).for_each(|access| is_used[access.block] = true);
        let place = |(block, seen): (usize, Seen)| {
            let (start, bytes) = seen.block.extent;
            let mut dtypes = outputs.iter().filter(|output| output.0 == block).map(|output| output.1);
            Some(match (seen.given, dtypes.next()) {
                (Some(position), _) => Place::Given(position),
                _ if !varies[block] && is_used[block] => Place::Constant(seen.constant?, Address(start)),
                _ if varies[block] && seen.is_touched => return None,
                (_, Some(dtype)) => {
                    dtypes.all(|other| other == dtype).then(|| Place::Result(dtype, bytes.div_ceil(dtype.size())))?
                }
                _ => Place::Temporary(bytes),
            })
        };
        let places = self.blocks.into_iter().enumerate().map(place).collect::<Option<_>>()?;
        Some(Plan::new(Tape { launches, places }, outputs))
    }
}

/// The same elements in a storage of their own, so that the recorder can tell them from all others.
fn apart(tensor: &Tensor) -> Result<Tensor> {
    let (address, dtype, writable) = (tensor.location()?, tensor.dtype(), tensor.is_writable());
    let (shape, strides, owner) = (tensor.shape().into(), tensor.strides().into(), Box::new(tensor.lend()?));
    // SAFETY: the loan keeps the tensor's elements where they are.
    unsafe { Tensor::from_foreign(ForeignArray { address, dtype, shape, strides, writable, owner }) }
}

/// Runs the graph, and makes a plan of that run, unless it depends on more than the inputs' dtypes, shapes and strides.
pub fn record(bound: Bound, inputs: &[Tensor], state: &[Tensor]) -> Result<(Vec<Tensor>, Option<Plan>)> {
    let given = inputs.iter().chain(state).map(apart).collect::<Result<Vec<_>>>()?;
    let mut recorder = Recorder { inputs: inputs.len(), ..Recorder::default() };
    for (position, tensor) in given.iter().enumerate() {
        let block = Block::of(tensor)?;
        recorder.by_identity.insert(block.identity, position);
        recorder.blocks.push(Seen { block, given: Some(position), constant: None, is_touched: true });
    }
    let listener = Listener {
        launched: |primitive: &Primitive, buffers, tensors| {
            with_recorder(|own| own.launched(Work::of(primitive)?, buffers, tensors))
        },
        touched: |tensor| with_recorder(|recorder| recorder.touched(tensor)),
    };
    let mut count_steps = |step: usize, _: &[Tensor]| {
        RECORDER.with_borrow_mut(|all| {
            all.iter_mut().for_each(|own| own.step = (step + 1).min(bound.graph.steps.len() - 1))
        });
        Ok(())
    };
    // The caller gets tensors of its own, and never an input or a constant.
    let own = |result: Tensor| match RECORDER
        .with_borrow(|recorder| recorder.as_ref().is_some_and(|own| own.computes(&result)))
    {
        true => Ok(result),
        false => result.duplicate(MemoryFormat::Preserve),
    };
    let _ending = Ending(RECORDER.replace(Some(recorder)));
    let results: Vec<Tensor> = capture::listen(listener, || {
        let (inputs, own_state) = given.split_at(inputs.len());
        bound.run(inputs, Some(own_state), Some(&mut count_steps))?.into_iter().map(own).collect::<Result<_>>()
    })?;
    let plan = RECORDER.take().filter(|recorder| !recorder.has_given_up).and_then(|recorder| recorder.finish(&results));
    Ok((results, plan))
}

/// Ends the recording, also after an error or a panic.
struct Ending(Option<Recorder>);

impl Drop for Ending {
    fn drop(&mut self) {
        drop(RECORDER.replace(self.0.take()));
    }
}
