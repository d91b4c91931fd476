//! Which family runs which primitive.

use crate::families::conv::{self, Pass};
use crate::families::{activation, float8, resample};
use crate::families::{attention, loss, matmul, norm, pool, recurrent, softmax};
use crate::families::{copy, elementwise, indexing, masks, random, reduce, scan, scatter, sort, update};
use crate::{Gpu, linalg};
use rushlight_base::{Buffers, Primitive, Result};

/// # Safety
/// As for `Backend::run`, with the device's context current.
pub(crate) unsafe fn run(gpu: &Gpu, primitive: &Primitive, inputs: Buffers, outputs: Buffers) -> Result<()> {
    use Primitive::*;
    // SAFETY: each kernel requires what its primitive describes, which the caller promises.
    unsafe {
        match *primitive {
            // Element-wise, reductions and indexing.
            Fill(value) => copy::fill(gpu, value, &outputs[0]),
            Copy => copy::copy(gpu, &inputs[0], &outputs[0]),
            ConvertFloat8 => float8::convert(gpu, &inputs[0], &outputs[0]),
            Arange { start, step } => copy::arange(gpu, start, step, &outputs[0]),
            Unary(op) => elementwise::unary(gpu, op, &inputs[0], &outputs[0]),
            Binary(op, immediate) => elementwise::binary(gpu, op, immediate, inputs, &outputs[0]),
            Compare(how, immediate) => elementwise::compare(gpu, how, immediate, inputs, &outputs[0]),
            Where => elementwise::select(gpu, inputs, &outputs[0]),
            Activate(kind) => activation::activate(gpu, kind, None, &inputs[0], &outputs[0]),
            ActivateBackward(kind) => activation::activate(gpu, kind, Some(&inputs[0]), &inputs[1], &outputs[0]),
            Bound { low, high } => masks::bound(gpu, [low, high], &inputs[0], &outputs[0], &outputs[1]),
            Rectify { slope } => masks::rectify(gpu, slope, &inputs[0], &outputs[0], &outputs[1]),
            ApplyMask { set, clear } => masks::apply_mask(gpu, set, clear, &inputs[0], &inputs[1], &outputs[0]),
            RandomMask(spec) => masks::random_mask(gpu, spec, &outputs[0]),
            Random(kind, state) => random::random(gpu, kind, state, inputs.optional(0), &outputs[0]),
            Reduce { op, divisor } => reduce::reduce(gpu, op, divisor, &inputs[0], &outputs[0]),
            ArgReduce { largest, .. } => reduce::arg_reduce(gpu, largest, &inputs[0], &outputs[0]),
            Scan(op) => scan::scan(gpu, op, &inputs[0], &outputs[0]),
            Sort { descending } => sort::sort(gpu, descending, &inputs[0], &outputs[0]),
            SearchSorted { right } => sort::search_sorted(gpu, right, &inputs[0], &inputs[1], &outputs[0]),
            Nonzero => indexing::nonzero(gpu, &inputs[0], &outputs[0]),
            WrapIndex { dim, size } => indexing::wrap_index(gpu, dim, size, &inputs[0], &outputs[0]),
            Gather { dim } => indexing::gather(gpu, dim, &inputs[0], &inputs[1], &outputs[0]),
            Scatter { dim, combine } => scatter::scatter(gpu, dim, combine, &inputs[0], &inputs[1], &outputs[0]),
            Resample => resample::resample(gpu, inputs, &outputs[0]),
            Update(updates) => update::update(gpu, updates, inputs, outputs),
            Qr | Cholesky | SolveTriangular { .. } | Svd => linalg::run_on_host(gpu, primitive, inputs, outputs),

            // GEMMs and layers.
            MatMul => matmul::matmul(gpu, inputs, &outputs[0]),
            Conv(ref spec) => conv::conv(gpu, Pass::Forward, spec, inputs, &outputs[0]),
            ConvInputGrad(ref spec) => conv::conv(gpu, Pass::InputGrad, spec, inputs, &outputs[0]),
            ConvWeightGrad(ref spec) => conv::conv(gpu, Pass::WeightGrad, spec, inputs, &outputs[0]),
            MaxPool(ref window) => pool::max_pool(gpu, window, &inputs[0], outputs),
            MaxPoolBackward(ref window) => pool::max_pool_backward(gpu, window, inputs, &outputs[0]),
            AvgPool(ref spec) => pool::avg_pool(gpu, spec, &inputs[0], &outputs[0]),
            AvgPoolBackward(ref spec) => pool::avg_pool_backward(gpu, spec, &inputs[0], &outputs[0]),
            Softmax { log } => softmax::softmax(gpu, log, &inputs[0], &outputs[0]),
            SoftmaxBackward { log } => softmax::softmax_backward(gpu, log, &inputs[0], &inputs[1], &outputs[0]),
            NllLoss(spec) => loss::nll_loss(gpu, spec, inputs, outputs),
            NllLossBackward(spec) => loss::nll_loss_backward(gpu, spec, inputs, &outputs[0]),
            ChannelStats => norm::channel_stats(gpu, &inputs[0], outputs),
            ChannelNorm { eps } => norm::channel_norm(gpu, eps, inputs, &outputs[0]),
            ChannelNormBackward { eps, own_stats } => norm::channel_norm_backward(gpu, eps, own_stats, inputs, outputs),
            RowNorm { eps, centered } => norm::row_norm(gpu, eps, centered, inputs, outputs),
            RowNormBackward { centered } => norm::row_norm_backward(gpu, centered, inputs, outputs),
            Recurrent(ref spec) => recurrent::recurrent(gpu, spec, inputs, outputs),
            RecurrentBackward(ref spec) => recurrent::recurrent_backward(gpu, spec, inputs, outputs),
            Attention(ref spec) => attention::attention(gpu, spec, inputs, outputs),
            AttentionBackward(ref spec) => attention::attention_backward(gpu, spec, inputs, outputs),
        }
    }
}
