//! Which family runs which primitive.

use crate::families::conv::{self, Pass};
use crate::families::{activation, float8, foreach, quantized, sparse};
use crate::families::{attention, loss, matmul, norm, pool, recurrent, softmax};
use crate::families::{copy, elementwise, indexing, masks, random, reduce, scan, scatter, sort, update};
use crate::families::{ctc, distance, grid, polynomial};
use crate::{Gpu, Kernel};
use rushlight_base::{Buffers, Primitive, Result};

/// Each row is `primitive => family::launcher(arguments) using [the family's kernels that it can launch]`. The one table
/// both runs launchers and tells where they are.
macro_rules! launchers {
    (|$gpu:ident, $primitive:ident, $inputs:ident, $outputs:ident|
     $($pattern:pat => $family:ident::$launcher:ident $arguments:tt using [$($kernel:ident),*],)*) => {
        /// # Safety
        /// As for `Backend::run`, with the device's context current.
        pub(crate) unsafe fn run($gpu: &Gpu, $primitive: &Primitive, $inputs: Buffers, $outputs: Buffers) -> Result<()> {
            use Primitive::*;
            // SAFETY: each kernel requires what its primitive describes, which the caller promises.
            unsafe {
                match *$primitive {
                    $($pattern => $family::$launcher $arguments,)*
                }
            }
        }

        /// The path of the function that runs a primitive, and its kernels.
        #[allow(unused_variables, reason = "the patterns bind the launchers' arguments")]
        pub fn launcher(primitive: &Primitive) -> (&'static str, Vec<&'static Kernel>) {
            use Primitive::*;
            match *primitive {
                $($pattern => (std::any::type_name_of_val(&$family::$launcher), vec![$(&$family::$kernel),*]),)*
            }
        }
    };
}

launchers! {
    |gpu, primitive, inputs, outputs|
    // Element-wise, reductions and indexing.
    Fill(value) => copy::fill(gpu, value, &outputs[0]) using [FILL],
    Copy => copy::copy(gpu, &inputs[0], &outputs[0]) using [COPY, CAST, CAST_ANY, TRANSPOSE],
    ConvertFloat8 => float8::convert(gpu, &inputs[0], &outputs[0]) using [FROM_FLOAT8, TO_FLOAT8],
    Arange { start, step } => copy::arange(gpu, start, step, &outputs[0]) using [ARANGE],
    Unary(op) => elementwise::unary(gpu, op, &inputs[0], &outputs[0]) using [UNARY],
    Binary(op, immediate) => elementwise::binary(gpu, op, immediate, inputs, &outputs[0]) using [BINARY],
    Compare(how, immediate) => elementwise::compare(gpu, how, immediate, inputs, &outputs[0]) using [COMPARE],
    Where => elementwise::select(gpu, inputs, &outputs[0]) using [WHERE],
    Activate(kind) => activation::activate(gpu, kind, None, &inputs[0], &outputs[0]) using [ACTIVATE],
    ActivateBackward(kind) => activation::activate(gpu, kind, Some(&inputs[0]), &inputs[1], &outputs[0])
        using [ACTIVATE],
    Bound { low, high } => masks::bound(gpu, [low, high], &inputs[0], &outputs[0], &outputs[1]) using [BOUND],
    Rectify { slope } => masks::rectify(gpu, slope, &inputs[0], &outputs[0], &outputs[1]) using [RECTIFY],
    ApplyMask { set, clear } => masks::apply_mask(gpu, set, clear, &inputs[0], &inputs[1], &outputs[0])
        using [APPLY_MASK],
    RandomMask(spec) => masks::random_mask(gpu, spec, &outputs[0]) using [RANDOM_MASK],
    Random(kind, state) => random::random(gpu, kind, state, inputs.optional(0), &outputs[0])
        using [DRAW, DRAW_INTEGERS, DRAW_SINGLY],
    Reduce { op, divisor } => reduce::reduce(gpu, op, divisor, &inputs[0], &outputs[0]) using [REDUCE],
    SumOf(summand) => reduce::sum_of(gpu, summand, &inputs[0], &outputs[0]) using [REDUCE],
    ArgReduce { largest, .. } => reduce::arg_reduce(gpu, largest, &inputs[0], &outputs[0]) using [REDUCE],
    Scan(op) => scan::scan(gpu, op, &inputs[0], &outputs[0]) using [SCAN],
    Sort { descending } => sort::sort(gpu, descending, &inputs[0], &outputs[0]) using [SORT_TILES, MERGE_STRETCHES],
    SearchSorted { right } => sort::search_sorted(gpu, right, &inputs[0], &inputs[1], &outputs[0])
        using [SEARCH_SORTED],
    Nonzero => indexing::nonzero(gpu, &inputs[0], &outputs[0]) using [NONZERO],
    WrapIndex { dim, size } => indexing::wrap_index(gpu, dim, size, &inputs[0], &outputs[0]) using [WRAP_INDEX],
    Gather { dim } => indexing::gather(gpu, dim, &inputs[0], &inputs[1], &outputs[0]) using [GATHER],
    Scatter { dim, combine } => scatter::scatter(gpu, dim, combine, &inputs[0], &inputs[1], &outputs[0])
        using [SCATTER],
    SparseMatMul => sparse::matmul(gpu, inputs, &outputs[0]) using [MATMUL, BYTES],
    SparseExtreme { largest } => sparse::extreme(gpu, largest, inputs, outputs) using [EXTREME],
    SampledDots => sparse::sampled_dots(gpu, inputs, &outputs[0]) using [DOTS],
    Polynomial { center } => polynomial::horner(gpu, center, &inputs[0], &inputs[1], &outputs[0]) using [HORNER],
    ThreeTerms => polynomial::three_terms(gpu, inputs, &outputs[0]) using [THREE_TERMS],
    Distances(metric) => distance::distances(gpu, metric, inputs, &outputs[0]) using [FORWARD],
    DistancesBackward(metric) => distance::distances_backward(gpu, metric, inputs, &outputs[0]) using [BACKWARD],
    GridSample(spec) => grid::sample(gpu, spec, &inputs[0], &inputs[1], &outputs[0]) using [SAMPLE],
    GridSampleBackward(spec) => grid::sample_backward(gpu, spec, inputs, outputs) using [GRADIENT, TERMS],
    CtcPaths { backwards } => ctc::paths(gpu, backwards, inputs, &outputs[0]) using [PATHS],
    Update(updates) => update::update(gpu, updates, inputs, outputs) using [UPDATE],
    Foreach(formula, numbers) => foreach::foreach(gpu, formula, numbers, inputs, outputs) using [FORMULA],
    Norms(norm) => foreach::norms(gpu, norm, inputs, outputs) using [NORM_PARTS, NORM_TOTALS],

    // GEMMs and layers.
    MatMul => matmul::matmul(gpu, inputs, &outputs[0]) using [MATMUL],
    Conv(ref spec) => conv::conv(gpu, Pass::Forward, spec, inputs, &outputs[0]) using [UNFOLD, PLACE, FORWARD],
    ConvInputGrad(ref spec) => conv::conv(gpu, Pass::InputGrad, spec, inputs, &outputs[0]) using [FOLD, INPUT_GRAD],
    ConvWeightGrad(ref spec) => conv::conv(gpu, Pass::WeightGrad, spec, inputs, &outputs[0])
        using [UNFOLD, WEIGHT_GRAD],
    Dequantize => quantized::dequantize(gpu, inputs, &outputs[0]) using [DEQUANTIZE],
    QuantizedLinear => quantized::linear(gpu, inputs, &outputs[0]) using [LINEAR],
    QuantizedConv(ref spec) => quantized::conv(gpu, spec, inputs, &outputs[0]) using [ROUND, WIDEN],
    MaxPool(ref window) => pool::max_pool(gpu, window, &inputs[0], outputs) using [MAX],
    MaxPoolBackward(ref window) => pool::max_pool_backward(gpu, window, inputs, &outputs[0]) using [MAX_BACKWARD],
    AvgPool(ref spec) => pool::avg_pool(gpu, spec, &inputs[0], &outputs[0]) using [AVG],
    AvgPoolBackward(ref spec) => pool::avg_pool_backward(gpu, spec, &inputs[0], &outputs[0]) using [AVG_BACKWARD],
    Softmax { log } => softmax::softmax(gpu, log, &inputs[0], &outputs[0]) using [ROWS, COLUMNS],
    SoftmaxBackward { log } => softmax::softmax_backward(gpu, log, &inputs[0], &inputs[1], &outputs[0])
        using [ROWS_BACKWARD, COLUMNS_BACKWARD],
    NllLoss(spec) => loss::nll_loss(gpu, spec, inputs, outputs) using [LOSS, TOTAL],
    NllLossBackward(spec) => loss::nll_loss_backward(gpu, spec, inputs, &outputs[0]) using [BACKWARD],
    ChannelStats => norm::channel_stats(gpu, 0.0, &inputs[0], outputs) using [SUMS, COLUMN_SUMS, STATS],
    RunningStats { momentum } => norm::channel_stats(gpu, momentum, &inputs[0], outputs)
        using [SUMS, COLUMN_SUMS, STATS],
    ChannelNorm { eps } => norm::channel_norm(gpu, eps, inputs, &outputs[0]) using [CHANNEL],
    ChannelNormBackward { eps, own_stats } => norm::channel_norm_backward(gpu, eps, own_stats, inputs, outputs)
        using [SUMS, COLUMN_SUMS, GRADIENTS, CHANNEL_BACKWARD],
    RowNorm { eps, centered } => norm::row_norm(gpu, eps, centered, inputs, outputs) using [ROW],
    RowNormBackward { centered } => norm::row_norm_backward(gpu, centered, inputs, outputs)
        using [ROW_PARAMETERS, ROW_BACKWARD],
    Recurrent(ref spec) => recurrent::recurrent(gpu, spec, inputs, outputs) using [SEQUENCE, STEP],
    RecurrentBackward(ref spec) => recurrent::recurrent_backward(gpu, spec, inputs, outputs)
        using [SEQUENCE_BACKWARD, STEP_BACKWARD],
    Attention(ref spec) => attention::attention(gpu, spec, inputs, outputs) using [WEIGHTS],
    AttentionBackward(ref spec) => attention::attention_backward(gpu, spec, inputs, outputs) using [WEIGHTS_BACKWARD],
}
