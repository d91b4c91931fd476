//! A list of launches, whose buffers are places in numbered blocks of memory.

use rushlight_base::{Backend, Buffer, Buffers, Dims, Primitive};
use rushlight_cpu::Cpu;
use rushlight_cpu::packed::Stage;
use rushlight_tensor::{DType, Result, Tensor};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// A kernel that holds its own weights.
pub trait Kernel: Send + Sync {
    /// # Safety
    /// The buffers are in host memory, and are as its description asks.
    unsafe fn run(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()>;

    /// The size of its weights, if the first dimension of all its buffers counts samples, each of which can run alone.
    fn bytes_read_for_each_sample(&self) -> Option<usize> {
        None
    }

    /// Its layer, if it is a float convolution that takes `x, residual? → y`.
    fn stage(&self) -> Option<Stage<'_>> {
        None
    }
}

/// A tensor as a kernel takes it.
pub fn buffer(tensor: &Tensor) -> Result<Buffer<'_>> {
    Ok(Buffer { address: tensor.location()?, dtype: tensor.dtype(), shape: tensor.shape(), strides: tensor.strides() })
}

#[derive(Clone)]
pub enum Work {
    Primitive(Primitive<'static>),
    Kernel(Arc<dyn Kernel>),
}

impl Work {
    /// The primitive, if it is plain data, and does the same each time.
    pub fn of(primitive: &Primitive<'_>) -> Option<Work> {
        use Primitive::*;
        macro_rules! copied {
            ($($variant:ident $(($($item:ident),*))? $({$($field:ident),*})?),* $(,)?) => {
                match *primitive {
                    $($variant $(($($item),*))? $({$($field),*})? => Some(Work::Primitive($variant $(($($item),*))? $({$($field),*})?)),)*
                    _ => None,
                }
            };
        }
        copied! {
            Fill(value), Copy, ConvertFloat8, Arange { start, step }, Unary(op), Binary(op, number), Compare(how, number), Where,
            Activate(kind), Rectify { slope }, Bound { low, high }, Reduce { op, divisor }, ArgReduce { dim, largest }, Scan(op),
            Sort { descending }, SearchSorted { right }, WrapIndex { dim, size }, Gather { dim }, Scatter { dim, combine },
            SparseMatMul, MatMul, Conv(spec), ConvInputGrad(spec), MaxPool(window), AvgPool(spec), Softmax { log }, NllLoss(spec),
            ChannelStats, ChannelNorm { eps }, Dequantize, QuantizedLinear, QuantizedConv(spec), RowNorm { eps, centered }, Attention(spec),
            SumOf(summand), Polynomial { center }, ThreeTerms, Distances(metric), GridSample(spec), CtcPaths { backwards },
        }
    }

    /// Whether each element of its output follows from the same place in its inputs alone.
    pub fn is_elementwise(&self) -> bool {
        use Primitive::*;
        matches!(self, Work::Primitive(Fill(_) | Copy | Unary(_) | Binary(..) | Compare(..) | Where | Activate(_)))
    }
}

/// A buffer within a block.
#[derive(Clone, PartialEq)]
pub struct Access {
    pub block: usize,
    /// Whether a group keeps the block in a thread's scratch memory, from whose start `offset` then counts.
    pub is_in_scratch: bool,
    /// In bytes.
    pub offset: usize,
    pub dtype: DType,
    pub shape: Dims,
    pub strides: Dims,
}

impl Access {
    pub fn buffer(&self, start: *mut u8) -> Buffer<'_> {
        Buffer {
            address: start.wrapping_add(self.offset),
            dtype: self.dtype,
            shape: &self.shape,
            strides: &self.strides,
        }
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }
}

#[derive(Clone)]
pub struct Launch {
    pub work: Work,
    pub inputs: Vec<Option<Access>>,
    pub outputs: Vec<Option<Access>>,
    /// The graph's step that it came from.
    pub step: usize,
}

impl Launch {
    pub fn reads(&self) -> impl Iterator<Item = &Access> {
        self.inputs.iter().flatten()
    }

    pub fn writes(&self) -> impl Iterator<Item = &Access> {
        self.outputs.iter().flatten()
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.reads().chain(self.writes())
    }

    pub fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        self.inputs.iter_mut().chain(&mut self.outputs).flatten()
    }

    /// # Safety
    /// `locate` gives buffers that the work takes.
    pub unsafe fn run<'a>(&'a self, mut locate: impl FnMut(&'a Access) -> Buffer<'a>) -> Result<()> {
        let all = self.inputs.iter().chain(&self.outputs);
        let buffers: SmallVec<[_; 8]> = all.map(|access| access.as_ref().map(&mut locate)).collect();
        let (inputs, outputs) = buffers.split_at(self.inputs.len());
        // SAFETY: the caller's promise.
        unsafe {
            match &self.work {
                Work::Primitive(primitive) => Cpu.run(primitive, Buffers(inputs), Buffers(outputs)),
                Work::Kernel(kernel) => kernel.run(Buffers(inputs), Buffers(outputs)),
            }
        }
    }
}

/// An address that threads share.
#[derive(Clone, Copy)]
pub struct Address(pub *mut u8);

// SAFETY: it is only a number. Every access through it is unsafe, and answers for races itself.
unsafe impl Send for Address {}
// SAFETY: as for `Send`.
unsafe impl Sync for Address {}

/// Where a run finds a block.
pub enum Place {
    /// The input, or after those the state, at this position.
    Given(usize),
    /// Under a tensor that no run changes, and that nobody outside the model has.
    Constant(#[expect(dead_code, reason = "it only keeps the memory")] Tensor, Address),
    /// In the arena, with this many bytes.
    Temporary(usize),
    /// In a new tensor of this dtype and length, which goes to the caller.
    Result(DType, usize),
}

pub struct Tape {
    pub launches: Vec<Launch>,
    /// For each block.
    pub places: Vec<Place>,
}

impl Tape {
    /// For each block, the launches from the first that uses it to the last.
    pub fn spans(&self) -> Vec<Range<usize>> {
        let mut spans = vec![0..0; self.places.len()];
        for (index, launch) in self.launches.iter().enumerate() {
            for access in launch.accesses() {
                let span = &mut spans[access.block];
                *span = if span.end == 0 { index } else { span.start }..index + 1;
            }
        }
        spans
    }

    /// Whether a block is a temporary that only the launches in `range` use.
    pub fn is_private(&self, block: usize, range: &Range<usize>, spans: &[Range<usize>]) -> bool {
        matches!(self.places[block], Place::Temporary(_))
            && range.start <= spans[block].start
            && spans[block].end <= range.end
    }
}
