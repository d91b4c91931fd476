//! The operations that a back end implements, described as plain data.
//!
//! Each description reads `inputs → outputs`, and `?` marks a buffer that may be absent. Unless it says otherwise:
//!
//! - Buffers have any strides, and share one dtype.
//! - "Any dtype" means any that has kernels. The others reach a back end only through `ConvertFloat8`, or where
//!   [`Backend::takes_complex`] says so.
//! - "Float" means float32 or float64, and the 16-bit floats where [`Backend::takes_half`] says so. Those are
//!   computed in float32 and rounded once.
//! - Outputs arrive uninitialised and are written in full.
//! - At least one output has elements. Other buffers may have none.
//! - Indices are int64. They are data, so the back end checks them and answers an error, having written nothing to
//!   an output that it updates.
//! - A bool is any byte, and true unless it is zero. Kernels write 0 or 1.
//! - Values follow PyTorch: NaN propagates, and integers wrap.
//!
//! [`Primitive::check`] holds buffers to these descriptions.
//!
//! [`Backend::takes_complex`]: crate::Backend::takes_complex
//! [`Backend::takes_half`]: crate::Backend::takes_half

mod contract;
mod elementwise;
mod foreach;
mod network;
mod quantized;
mod random;
mod recurrent;
mod sampling;
mod update;

pub use elementwise::{Activation, BinaryOp, Comparison, Immediate, UnaryOp};
pub use foreach::{Formula, Norm};
pub use network::{AttentionSpec, AvgPoolSpec, CHANNELS_LAST, ConvSpec, LossSpec, Reduction, Sliding, Window};
pub use quantized::{GROUP, MAX_QUANTIZED_TERMS, PANEL};
pub use random::{Distribution, MaskSpec};
pub use recurrent::{Cell, RecurrentSpec, weight_gradients, with_projected_input};
pub use sampling::{GridSpec, Interpolation, Outside};
pub use update::{Rule, Update};

use crate::{GeneratorState, Scalar};
use parking_lot::Mutex;

/// How two values are merged, in reductions and scatters. On bool, sum and max are "or"; product and min are "and".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Sum,
    Product,
    Max,
    Min,
}

/// What a scan accumulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanOp {
    /// Float or int64.
    Sum,
    /// Float or int64.
    Product,
    /// Float.
    LogSumExp,
    /// Float or int64 in, and out the int64 position of the largest so far. The last of equals, or of NaNs, wins.
    ArgMax,
    /// As `ArgMax`, for the smallest.
    ArgMin,
}

/// What an element adds to a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Summand {
    Square,
    /// Itself, but 0 for NaN.
    UnlessNan,
}

/// The norm of order 1, 2 or infinity, as a distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Manhattan,
    Euclidean,
    Chebyshev,
}

/// Stands for the logarithm of 0 in `CtcPaths`. Being finite, it keeps NaN out of the states that no path reaches.
pub const IMPOSSIBLE: f64 = -1e30;

/// One unit of work for a back end.
#[derive(Clone, Copy, Debug)]
pub enum Primitive<'a> {
    // Element-wise. All buffers have one shape, and the output may be the very same array as an input.
    /// `→ y`, any dtype.
    Fill(Scalar),
    /// `x → y`, from any dtype to any dtype, converting as [`Element::from_scalar`](crate::Element::from_scalar).
    Copy,
    /// `x → y`, contiguous: from an 8-bit float to float32, or the reverse, as [`FloatFormat`](crate::FloatFormat) does.
    ConvertFloat8,
    /// `→ y[n]`, contiguous, any dtype: `start + i * step`, computed in int64 if both are integers, else in float64.
    Arange { start: Scalar, step: Scalar },
    /// `x → y`.
    Unary(UnaryOp),
    /// `a, b → y`, or `x → y` with the other operand given as a number.
    Binary(BinaryOp, Option<Immediate>),
    /// As `Binary`, any dtype, with a bool output. The number is first converted to the buffer's dtype.
    Compare(Comparison, Option<Immediate>),
    /// `condition: bool, a, b → y`, any dtype.
    Where,
    /// `x → y`, float.
    Activate(Activation),
    /// `dy, x → dx`, float.
    ActivateBackward(Activation),

    // Bit masks: contiguous uint8 of `n.div_ceil(64) * 8` bytes, element `i` in bit `i % 8` of byte `i / 8`.
    // The other buffers are contiguous floats of `n` elements, and `y` may be `x`.
    /// `x → y, mask`: `y = x > 0 ? x : slope * x`, where a slope of 0 gives exactly 0 for all but NaN. The bit is
    /// set where `x > 0`, and with a slope of 0 also where `x` is NaN.
    Rectify { slope: f64 },
    /// `x → y, mask`: `y = min(max(x, low), high)`, and the bit is set where `low < x < high`. Neither bound is NaN,
    /// and both are values of the dtype.
    Bound { low: f64, high: f64 },
    /// `x, mask → y`: `x * set` or `x * clear`, by the bit. Without `clear` that is exactly 0, whatever `x` is.
    ApplyMask { set: f64, clear: Option<f64> },
    /// `→ mask`, with every bit from [`MaskSpec::keeps`].
    RandomMask(MaskSpec),

    /// `parameter? → y`, contiguous, drawn from the generator.
    Random(Distribution, &'a Mutex<GeneratorState>),

    // Along dimensions.
    /// `x → y`, any dtype. `y` is contiguous and has `x`'s shape with 1 in the reduced dimensions. `x` has elements.
    /// A sum or product of integers or bools has an int64 `y`. A float sum is divided by `divisor` before rounding.
    Reduce { op: Combine, divisor: f64 },
    /// As `Reduce` for a sum of floats.
    SumOf(Summand),
    /// `x → index`, any dtype. `index` is contiguous, with 1 at `dim`. The first NaN, or else the first extreme, wins.
    ArgReduce { dim: usize, largest: bool },
    /// `x → y`, both contiguous `[outer, n, inner]`, along `n`. Float32 accumulates in float64.
    Scan(ScanOp),
    /// `x[rows, n] → index[rows, k]`, contiguous, any dtype: the first `k` positions of a stable sort of each row,
    /// in which NaN is the largest value.
    Sort { descending: bool },
    /// `sorted[rows, n], x[rows, m] → index[rows, m]`, contiguous, float or int64: how many of the row are below
    /// `x`, or with `right` not above it. NaN is the largest value.
    SearchSorted { right: bool },
    /// `x[n]: bool → index[count]`, contiguous: the positions of the true elements. The caller has counted them; if
    /// the count no longer holds, the answer is an error.
    Nonzero,

    // Indexing, on any dtype. An index out of range is an `ErrorKind::Index`.
    /// `index → y`, contiguous int64: checks `-size <= index < size`, and adds `size` to the negative ones.
    /// `dim` is for the message.
    WrapIndex { dim: usize, size: usize },
    /// `x, index → y`: `y[i, j, k] = x[i, index[i, j, k], k]` for `dim` 1. `index` has `y`'s shape, and so has `x`
    /// outside `dim`. Selecting whole rows is this, with an `index` whose other strides are 0.
    Gather { dim: usize },
    /// `index, source → y`, which is updated: the reverse of `Gather`. Writes to one place happen in the order of
    /// their position along `dim`; without `combine` the last stays.
    Scatter { dim: usize, combine: Option<Combine> },

    // Sparse matrices, on contiguous floats. Row `j` has the entries `e` from `starts[j]` up to `starts[j + 1]`. The
    // int64 tables are the caller's own, and in range. With 16-bit floats the `values` are float32.
    /// `x[outer, n, inner], starts[m + 1], columns, values → y[outer, m, inner]`: `y[.., j, ..]` is the sum over row `j`
    /// of `values[e] * x[.., columns[e], ..]`. `x` and `y` may also be uint8, with float32 `values`: halves then round
    /// up, and sums are held to the dtype's range.
    SparseMatMul,
    /// `x[n, k], starts[m + 1], columns, values → y[m, k], winners?[m, k]`: as `SparseMatMul`, with the largest or the
    /// smallest term in place of the sum, and its `e`. The first NaN, or else the first extreme, wins. A row without
    /// entries gives 0, and the number of all entries.
    SparseExtreme { largest: bool },
    /// `a[m, k], b[n, k], rows, columns → y`: `y[e]` is the inner product of `a[rows[e]]` and `b[columns[e]]`.
    SampledDots,

    // Linear algebra.
    /// `a[.., m, k], b[.., k, n], addend?[.., m, n] → y[.., m, n]`, float or int64: `a @ b + addend`. All have the
    /// same batch dimensions, `k > 0`, and `y` is contiguous. `addend` may be `y`. The CPU also takes the narrower
    /// integers.
    MatMul,

    // Convolution and pooling: contiguous, float or int64, always with three spatial dimensions, of which the
    // leading ones are 1 for 1-d and 2-d layers. Every buffer has elements. Sizes are read from the buffers, and
    // taps outside the input count as padding. In a convolution of floats, `x` and `y`, or their gradients, may instead
    // both be in the order `CHANNELS_LAST`, without gaps.
    /// `x[n, c, ..], weight[o, c / groups, ..], bias?[o] → y[n, o, ..]`.
    Conv(ConvSpec),
    /// `dy, weight → dx`: the transpose of `Conv` in `x`. Places that no tap reaches get 0.
    ConvInputGrad(ConvSpec),
    /// `dy, x → dweight`: the transpose of `Conv` in `weight`.
    ConvWeightGrad(ConvSpec),
    /// `x → y, position?`. The first maximum wins, or the last NaN. A uint8 `position` counts row-major through a
    /// sliding kernel of at most 256 taps; an int64 one is the offset in `x`'s spatial volume. A window that holds
    /// only padding gives the lowest value, and the position 0 (int64) or that of its first tap (uint8).
    MaxPool(Window),
    /// `dy, position → dx`. A position in the padding is skipped.
    MaxPoolBackward(Window),
    /// `x → y`. Integers divide towards zero.
    AvgPool(AvgPoolSpec),
    /// `dy → dx`.
    AvgPoolBackward(AvgPoolSpec),

    // Layers with integer weights: contiguous, and `x` and `y` are float32 or a 16-bit float. `quantized.rs` describes
    // the `values`, `multipliers?` and `scales` of a matrix `[n, k]`.
    /// `values, multipliers?, scales, index?[rows] → y[rows, k]`: the matrix's rows at `index`, or all of them.
    Dequantize,
    /// `x[rows, k], values, multipliers?, scales, bias?[n]: float32 → y[rows, n]`, where `k > 0`. A back end may round
    /// each block of `GROUP` in a row of `x` to 8 bits. A row that is not finite gives a row that is not.
    QuantizedLinear,
    /// `x[n, c, h, w], weight[o, c / groups, ..]: int8, scales[o], scale[], zero_point[]: uint8, bias?[o] → y[n, o, ..]`,
    /// with float32 scales and bias. It is `Conv` in two dimensions, with `x` rounded to the nearest value of the form
    /// `(byte - zero_point) * scale`. `y` has its channels last, and `x` may have. A filter has at most
    /// `MAX_QUANTIZED_TERMS` weights. An element that is not finite makes NaN of its results, or of its whole image's.
    QuantizedConv(ConvSpec),

    // Fused layers: contiguous float, and `x` has elements.
    /// `x[outer, n, inner] → y`, along `n`.
    Softmax { log: bool },
    /// `dy, y → dx`, shaped as for `Softmax`. `dx` may be `dy`.
    SoftmaxBackward { log: bool },
    /// `x[n, classes, ..], target[samples]: int64, weight?[classes] → loss, total_weight[]`, where the samples are all
    /// places in the other dimensions. `loss` is `[samples]`, or `[]` when reduced. For 16-bit floats, `total_weight`
    /// is float32, as are the norms' parameters and statistics. A target out of range is an `ErrorKind::Index`.
    NllLoss(LossSpec),
    /// `dloss, target, weight?, total_weight → dx[n, classes, ..]`. It checks the targets too.
    NllLossBackward(LossSpec),
    /// `x[n, c, l] → mean[c], variance[c]`, biased, and accurate when the mean dwarfs the spread.
    ChannelStats,
    /// `x → mean, variance, running_mean[c], running_variance[c]`: as `ChannelStats`, with `n * l > 1`. The last two are
    /// updated, and move by `momentum` towards the mean and the unbiased variance.
    RunningStats { momentum: f64 },
    /// `x[n, c, l], mean[c], variance[c], weight?[c], bias?[c] → y`.
    ChannelNorm { eps: f64 },
    /// `dy, x, mean, variance, weight? → dx?, dweight?, dbias?`. With `own_stats`, the statistics were `x`'s own, each
    /// over that many neighbouring channels, which divides `c`. `dx` may be `dy`.
    ChannelNormBackward { eps: f64, own_stats: Option<usize> },
    /// `x[rows, n], weight?[n], bias?[n] → y, mean[rows], inverse_std[rows]`. Without `centered` the mean is taken
    /// as 0, which is RMS norm.
    RowNorm { eps: f64, centered: bool },
    /// `dy, x, mean, inverse_std, weight? → dx?, dweight?, dbias?`.
    RowNormBackward { centered: bool },
    /// One direction of one recurrent layer. See [`RecurrentSpec`].
    Recurrent(RecurrentSpec<'a>),
    /// See [`RecurrentSpec`].
    RecurrentBackward(RecurrentSpec<'a>),
    /// See [`AttentionSpec`].
    Attention(AttentionSpec),
    /// See [`AttentionSpec`].
    AttentionBackward(AttentionSpec),

    // On float32 and float64 alone, and contiguous unless it says otherwise.
    /// `x, coefficients[n] → y`: the polynomial in `x - center`, with the highest power's coefficient first. `n > 0`.
    Polynomial { center: f64 },
    /// `x, steps[n, 4], degrees? → y`, float64: `P(n)`, where `P(-1) = 0`, `P(0) = 1`, and step `k`, which is
    /// `(a, b, c, d)`, gives `P(k + 1) = ((a * x + b) * P(k) - c * P(k - 1)) / d`. `n > 0`. With `degrees`, an element
    /// takes only the steps below its own.
    ThreeTerms,
    /// `a[batch, m, k], b?[batch, n, k] → y[batch, m, n]`: the distances between their rows. Without `b`, `y` is
    /// `[batch, m * (m - 1) / 2]`, for the pairs of `a`'s rows `i < j` in row-major order.
    Distances(Metric),
    /// `dy, y, a, b? → da`, where `dy` and `y` have any strides. A Euclidean distance of 0 adds nothing, and each of
    /// several largest differences gets the whole gradient.
    DistancesBackward(Metric),
    /// `x[n, c, ..], grid[n, points, rank] → y[n, c, points]`. `x` has any strides, and `rank` spatial dimensions: 2 or
    /// 3, of sizes from 1 to [`GridSpec::LONGEST`].
    GridSample(GridSpec),
    /// `dy, x, grid → dx?, dgrid?`.
    GridSampleBackward(GridSpec),
    /// `x[time, batch, classes], states[batch, s], frames[batch], labels[batch] → y[time + 1, batch, s]`, where `x` has
    /// elements and the rest are int64. A sample's path goes through its first `2 * labels + 1` states: at each frame it
    /// stays, moves on, or skips a state between two that differ, and then emits its state's class. `y[t]` is the
    /// log-probability of being in each state after `t` frames, having begun in the first. With `backwards` it is that
    /// of going on from there to one of the last two. Unused places, scores below it and classes out of range are
    /// [`IMPOSSIBLE`], and lengths are held to their ranges.
    CtcPaths { backwards: bool },

    /// One optimizer step for many parameters. See [`Update`].
    Update(&'a [Update]),
    /// One formula for many arrays, with a number for each. See [`Formula`].
    Foreach(Formula, &'a [f64]),
    /// The norms of many arrays. See [`Norm`].
    Norms(Norm),
}

impl Primitive<'_> {
    /// Whether the outputs' old values are read or kept.
    pub fn updates_outputs(&self) -> bool {
        matches!(self, Primitive::Scatter { .. } | Primitive::RunningStats { .. } | Primitive::Update(_))
    }
}
