//! The CPU back end: an allocator, a thread pool, a SIMD layer, and kernels by family.
//!
//! Results have the same bits on any number of threads, for one version at one SIMD level. To keep that so, a kernel
//! chooses its method and the order of its sums without regard to the thread count, splits its work over outputs first,
//! and adds long sums in short blocks. An element's bits depend neither on its address nor on whether it falls in the
//! tail of a vector.

mod attention;
mod blockwise;
mod complex;
mod conv;
mod ctc;
mod distance;
mod elementwise;
mod float8;
mod foreach;
mod gemm;
mod grid;
mod indexing;
mod loss;
mod masks;
mod math;
mod memory;
mod norm;
mod number;
mod order;
pub mod packed;
pub mod peak;
mod polynomial;
mod pool;
pub mod quantized;
mod random;
mod read_ahead;
mod recurrent;
mod reduce;
mod scan;
mod simd;
mod softmax;
mod sparse;
mod strided;
mod sums;
mod threads;
mod update;

pub use elementwise::ELEMENTWISE_FILE;
pub use memory::Workspace;
pub use simd::{Level, simd_level, with_level};
pub use threads::{num_threads, parallel_for, parallel_tasks, parallel_with, set_num_threads};

use memory::with_heap;
use rushlight_base::primitive::{BinaryOp, Combine};
use rushlight_base::{Backend, Buffers, DType, MemoryStats, Primitive, Result};
use std::ptr::NonNull;

/// The host's processor and memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu;

impl Backend for Cpu {
    #[inline]
    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        with_heap(|heap| heap.allocate(bytes))
    }

    #[inline]
    unsafe fn release(&self, address: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller's promise is the heap's requirement.
        with_heap(|heap| unsafe { heap.release(address, bytes) })
    }

    fn memory_stats(&self) -> MemoryStats {
        with_heap(|heap| heap.stats())
    }

    fn reset_peak(&self) {
        with_heap(|heap| heap.reset_peak())
    }

    fn empty_cache(&self) {
        with_heap(|heap| heap.empty_cache())
    }

    fn set_limit(&self, bytes: Option<usize>) {
        with_heap(|heap| heap.set_limit(bytes))
    }

    #[inline]
    fn takes_half(&self, primitive: &Primitive<'_>, _dtype: DType) -> bool {
        use Primitive::*;
        matches!(primitive, Fill(_) | Copy | Arange { .. } | Unary(_) | Binary(..) | Compare(..) | Where)
            || matches!(primitive, Activate(_) | ActivateBackward(_) | Bound { .. })
            || matches!(primitive, Foreach(..) | Norms(_))
            || matches!(primitive, ChannelStats | RunningStats { .. } | ChannelNorm { .. } | ChannelNormBackward { .. })
            || matches!(primitive, RowNorm { .. } | RowNormBackward { .. } | NllLoss(_) | NllLossBackward(_))
            || blockwise::serves(primitive)
            || matches!(primitive, Rectify { .. } | ApplyMask { .. } | Random(..) | Gather { .. })
            || matches!(primitive, Dequantize | QuantizedLinear | QuantizedConv(_))
            // A scattered sum or product has to accumulate in float32.
            || matches!(primitive, Scatter { combine: None | Some(Combine::Max | Combine::Min), .. })
            || matches!(primitive, Attention(_) | AttentionBackward(_))
            || matches!(primitive, Reduce { .. } | ArgReduce { .. } | Sort { .. })
            || matches!(primitive, MatMul | Conv(_) | ConvInputGrad(_) | ConvWeightGrad(_))
    }

    fn takes_complex(&self, primitive: &Primitive<'_>) -> bool {
        matches!(primitive, Primitive::Copy | Primitive::Binary(BinaryOp::Mul | BinaryOp::Div, None))
    }

    unsafe fn run(&self, primitive: &Primitive<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        simd::check_level()?;
        // SAFETY: the caller's promise.
        unsafe {
            if blockwise::serves(primitive) && inputs[0].dtype.is_half() {
                return blockwise::run(primitive, inputs, outputs);
            }
            run_kernel(primitive, inputs, outputs)
        }
    }
}

/// What a kernel returns: nothing, if it cannot fail.
trait Outcome {
    fn outcome(self) -> Result<()>;
}

impl Outcome for () {
    fn outcome(self) -> Result<()> {
        Ok(())
    }
}

impl Outcome for Result<()> {
    fn outcome(self) -> Result<()> {
        self
    }
}

/// Each row is `primitive => module::kernel(arguments)`. The one table both runs kernels and tells where they are.
macro_rules! kernels {
    (|$inputs:ident, $outputs:ident| $($pattern:pat => $module:ident::$kernel:ident $arguments:tt,)*) => {
        /// # Safety
        /// As for `Backend::run`.
        #[inline(always)]
        unsafe fn run_kernel(primitive: &Primitive<'_>, $inputs: Buffers<'_>, $outputs: Buffers<'_>) -> Result<()> {
            use Primitive::*;
            // SAFETY: each kernel requires what its primitive describes, which the caller promises.
            unsafe {
                match *primitive {
                    $($pattern => Outcome::outcome($module::$kernel $arguments),)*
                }
            }
        }

        /// The path of the function that runs a primitive.
        #[allow(unused_variables, reason = "the patterns bind the kernels' arguments")]
        pub fn kernel_path(primitive: &Primitive<'_>) -> &'static str {
            use Primitive::*;
            match *primitive {
                $($pattern => std::any::type_name_of_val(&$module::$kernel),)*
            }
        }
    };
}

kernels! {
    |inputs, outputs|
    Fill(value) => elementwise::fill(value, &outputs[0]),
    Copy => elementwise::copy(&inputs[0], &outputs[0]),
    ConvertFloat8 => float8::convert(&inputs[0], &outputs[0]),
    Arange { start, step } => elementwise::arange(start, step, &outputs[0]),
    Unary(op) => elementwise::unary(op, &inputs[0], &outputs[0]),
    Binary(op, immediate) => elementwise::binary(op, immediate, inputs, &outputs[0]),
    Compare(how, immediate) => elementwise::compare(how, immediate, inputs, &outputs[0]),
    Where => elementwise::select(inputs, &outputs[0]),
    Activate(kind) => elementwise::activate(kind, None, &inputs[0], &outputs[0]),
    ActivateBackward(kind) => elementwise::activate(kind, Some(&inputs[0]), &inputs[1], &outputs[0]),

    Rectify { slope } => masks::rectify(slope, &inputs[0], &outputs[0], &outputs[1]),
    Bound { low, high } => masks::bound([low, high], &inputs[0], &outputs[0], &outputs[1]),
    ApplyMask { set, clear } => masks::apply_mask(set, clear, &inputs[0], &inputs[1], &outputs[0]),
    RandomMask(spec) => masks::random_mask(spec, &outputs[0]),
    Random(kind, state) => random::random(kind, &mut state.lock(), inputs.optional(0), &outputs[0]),

    Reduce { op, divisor } => reduce::reduce(op, divisor, &inputs[0], &outputs[0]),
    SumOf(summand) => reduce::sum_of(summand, &inputs[0], &outputs[0]),
    ArgReduce { largest, .. } => reduce::arg_reduce(largest, &inputs[0], &outputs[0]),
    Scan(op) => scan::scan(op, &inputs[0], &outputs[0]),
    Sort { descending } => order::sort(descending, &inputs[0], &outputs[0]),
    SearchSorted { right } => order::search_sorted(right, &inputs[0], &inputs[1], &outputs[0]),
    Nonzero => indexing::nonzero(&inputs[0], &outputs[0]),

    WrapIndex { dim, size } => indexing::wrap_index(dim, size, &inputs[0], &outputs[0]),
    Gather { dim } => indexing::gather(dim, &inputs[0], &inputs[1], &outputs[0]),
    Scatter { dim, combine } => indexing::scatter(dim, combine, &inputs[0], &inputs[1], &outputs[0]),

    SparseMatMul => sparse::matmul(inputs, &outputs[0]),
    SparseExtreme { largest } => sparse::extreme(largest, inputs, outputs),
    SampledDots => sparse::sampled_dots(inputs, &outputs[0]),

    Polynomial { center } => polynomial::horner(center, &inputs[0], &inputs[1], &outputs[0]),
    ThreeTerms => polynomial::three_terms(inputs, &outputs[0]),
    Distances(metric) => distance::distances(metric, inputs, &outputs[0]),
    DistancesBackward(metric) => distance::distances_backward(metric, inputs, &outputs[0]),
    GridSample(spec) => grid::sample(spec, &inputs[0], &inputs[1], &outputs[0]),
    GridSampleBackward(spec) => grid::sample_backward(spec, inputs, outputs),
    CtcPaths { backwards } => ctc::paths(backwards, inputs, &outputs[0]),

    Softmax { log } => softmax::softmax(log, &inputs[0], &outputs[0]),
    SoftmaxBackward { log } => softmax::softmax_backward(log, &inputs[0], &inputs[1], &outputs[0]),
    NllLoss(spec) => loss::nll_loss(spec, inputs, outputs),
    NllLossBackward(spec) => loss::nll_loss_backward(spec, inputs, &outputs[0]),
    ChannelStats => norm::channel_stats(&inputs[0], outputs),
    RunningStats { momentum } => norm::running_stats(momentum, &inputs[0], outputs),
    ChannelNorm { eps } => norm::channel_norm(eps, inputs, &outputs[0]),
    ChannelNormBackward { eps, own_stats } => norm::channel_norm_backward(eps, own_stats, inputs, outputs),
    RowNorm { eps, centered } => norm::row_norm(eps, centered, inputs, outputs),
    RowNormBackward { centered } => norm::row_norm_backward(centered, inputs, outputs),
    Update(updates) => update::update(updates, inputs, outputs),
    Foreach(formula, numbers) => foreach::foreach(formula, numbers, inputs, outputs),
    Norms(norm) => foreach::norms(norm, inputs, outputs),

    Recurrent(ref spec) => recurrent::recurrent(spec, inputs, outputs),
    RecurrentBackward(ref spec) => recurrent::recurrent_backward(spec, inputs, outputs),
    Attention(ref spec) => attention::attention(spec, inputs, outputs),
    AttentionBackward(ref spec) => attention::attention_backward(spec, inputs, outputs),

    MatMul => gemm::matmul(inputs, outputs),
    Conv(ref spec) => conv::conv(spec, inputs, outputs),
    ConvInputGrad(ref spec) => conv::input_grad(spec, inputs, outputs),
    ConvWeightGrad(ref spec) => conv::weight_grad(spec, inputs, outputs),
    Dequantize => quantized::dequantize(inputs, &outputs[0]),
    QuantizedLinear => quantized::linear(inputs, &outputs[0], &Default::default()),
    QuantizedConv(ref spec) => quantized::conv(spec, inputs, &outputs[0]),
    MaxPool(ref window) => pool::max_pool(window, inputs, outputs),
    MaxPoolBackward(ref window) => pool::max_pool_backward(window, inputs, outputs),
    AvgPool(ref spec) => pool::avg_pool(spec, inputs, outputs),
    AvgPoolBackward(ref spec) => pool::avg_pool_backward(spec, inputs, outputs),
}
