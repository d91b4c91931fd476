use super::MaskSpec;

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

/// The kind of a recurrent layer, with gates in PyTorch's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Tanh,
    Relu,
    /// Reset, update, new.
    Gru,
    /// Input, forget, cell, output.
    Lstm,
}

impl Cell {
    #[inline]
    pub fn gates(self) -> usize {
        match self {
            Cell::Tanh | Cell::Relu => 1,
            Cell::Gru => 3,
            Cell::Lstm => 4,
        }
    }

    /// How many values per hidden unit and row the forward pass may keep for the backward pass.
    #[inline]
    pub fn reserve(self) -> usize {
        match self {
            Cell::Tanh | Cell::Relu => 1,
            Cell::Gru => 4,
            Cell::Lstm => 6,
        }
    }
}

/// A pass over a packed sequence, whose `rows` hold step 0 of all sequences, then step 1 of those that have one, and
/// so on. With `h` hidden units, `g = gates * h` and `b = batch_sizes[0]`, all contiguous:
///
/// - Forward: `projected[rows, g], weight?[g, h], bias?[g], h0[b, h], c0?[b, h] →
///   y[rows, h], hn[b, h], cn?[b, h], previous?[rows, h], reserve?[rows, reserve * h]`.
/// - Backward: `dy?, dhn?, dcn?, weight?, previous, reserve → dprojected[rows, g], dhidden?[rows, g], dh0, dc0?`.
///
/// `projected` is the input's share of the gates; `weight` and `bias` give the hidden state's share, to which an
/// absent one adds nothing. The cell state belongs to the LSTM alone. `previous` is the hidden state that each row
/// started from, and `reserve` is laid out as the back end likes; both are absent when no gradient is wanted.
/// `dhidden` is the gradient of the hidden state's share, and is present only for the GRU: elsewhere it equals
/// `dprojected`. An absent gradient is zero.
///
/// A back end may [take a layer whole](crate::Backend::takes_whole_recurrence). Forward then has `x[rows, features]` in
/// place of `projected`, and the further inputs `w_ih, b_ih?`. Backward has the further input `x`, and the further
/// outputs `dw_ih?, dw_hh?, db_ih?, db_hh?`. Both have `w_hh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecurrentSpec<'a> {
    pub cell: Cell,
    /// The rows of each step: positive, and never rising.
    pub batch_sizes: &'a [usize],
    /// Runs each sequence from its own last step to its first.
    pub reverse: bool,
}

/// `softmax(q @ kᵀ * scale + mask) @ v`, in memory that does not grow with `l * s`. Every size is positive.
///
/// - Forward: `q[b, h, l, e], k[b, h, s, e], v[b, h, s, f], mask?[b, h, l, s] → y[b, h, l, f], statistics[b, h, l, 2]`.
/// - Backward: `dy, q, k, v, mask?, y, statistics → dq, dk, dv`.
///
/// `dy`, `q`, `k`, `v` and `mask` have any strides; the rest are contiguous. `mask` is a float to add, or a bool
/// that is true where a key takes part. A query with no key taking part gives zeros, and no gradient.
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
