use super::MaskSpec;

/// The dimensions of a batch of volumes from the outermost to the innermost, when the channels are last.
pub const CHANNELS_LAST: [usize; 5] = [0, 2, 3, 4, 1];

/// Output `o` reads input `o * stride + tap * dilation - padding` in each spatial dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvSpec {
    pub stride: [usize; 3],
    pub padding: [usize; 3],
    pub dilation: [usize; 3],
    pub groups: usize,
}

/// A pooling kernel that moves as a convolution's does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    pub kernel: [usize; 3],
    pub stride: [usize; 3],
    pub padding: [usize; 3],
    pub dilation: [usize; 3],
}

/// Which inputs a pooled value covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Sliding(Sliding),
    /// Output `o` of `m` covers `floor(o * n / m)..ceil((o + 1) * n / m)` of `n` inputs.
    Adaptive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AvgPoolSpec {
    /// Never dilated.
    pub window: Window,
    /// Whether taps in the declared padding count. Taps beyond it, which `ceil_mode` makes, never do.
    pub count_padding: bool,
    /// Replaces the count.
    pub divisor: Option<i64>,
}

/// How per-sample losses become the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// One loss per sample.
    None,
    /// Their mean, weighted where the loss has class weights.
    Mean,
    /// Their sum.
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LossSpec {
    pub reduction: Reduction,
    pub ignore_index: i64,
}

/// `softmax(q @ kᵀ * scale + mask) @ v`, in memory that does not grow with `l * s`. Every size is positive.
///
/// - Forward: `q[b, h, l, e], k[b, g, s, e], v[b, g, s, f], mask?[b, h, l, s] → y[b, h, l, f], statistics[b, h, l, 2]`.
/// - Backward: `dy, q, k, v, mask?, y, statistics → dq, dk, dv`.
///
/// `g` divides `h`, and each run of `h / g` query heads shares a head of `k` and `v`.
///
/// `dy`, `q`, `k`, `v` and `mask` have any strides. `statistics` is contiguous, and so are the rows of the rest. `mask` is a
/// float to add, or a bool that is true where a key takes part. A query with no key taking part gives zeros, and no
/// gradient.
///
/// A query's `statistics` are a shift and a factor, with which each weight is `exp(score - shift) * factor`. Their
/// log-sum-exp would not do: beside a shift such as -1e9, the logarithm of the sum is rounded away. With 16-bit floats,
/// they and a float mask are float32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttentionSpec {
    pub scale: f64,
    /// Query `i` sees keys `0..=i` only.
    pub causal: bool,
    /// The mask over the row-major `[b, h, l, s]` weights, and the factor for those that it keeps.
    pub dropout: Option<(MaskSpec, f64)>,
}
