//! Recurrent layers, and the parts of them that any back end can run as other primitives.

use super::{Combine, Primitive};
use crate::{Backend, Buffer, Buffers, Result};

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
/// - Forward: `x[rows, features], w_hh?[g, h], b_hh?[g], h0[b, h], c0?[b, h], w_ih?[g, features], b_ih?[g] →
///   y[rows, h], hn[b, h], cn?[b, h], previous?[rows, h], reserve?[rows, reserve * h]`.
/// - Backward: `dy?, dhn?, dcn?, w_hh?, previous, reserve, x? →
///   dprojected[rows, g], dhidden?[rows, g], dh0, dc0?, dw_ih?, dw_hh?, db_ih?, db_hh?`.
///
/// Every size is positive. The input's share of the gates is `x @ w_ihᵀ + b_ih`, or without both `x` itself, and
/// `dprojected` is its gradient. `w_hh` and `b_hh` give the hidden state's share, to which an absent one adds nothing.
/// `dhidden` is the gradient of that share, and is present only for the GRU: elsewhere it equals `dprojected`. The cell
/// state belongs to the LSTM alone. `previous` is the hidden state that each row started from, and `reserve` is laid
/// out as the back end likes; both are absent when no gradient is wanted. An absent gradient is zero, and `dw_ih`
/// needs `x`.
///
/// A back end whose kernel runs only the steps can leave the rest to [`with_projected_input`] and [`weight_gradients`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecurrentSpec<'a> {
    pub cell: Cell,
    /// The rows of each step: positive, and never rising.
    pub batch_sizes: &'a [usize],
    /// Runs each sequence from its own last step to its first.
    pub reverse: bool,
}

/// Calls `steps` with forward inputs that have no `w_ih`, and the input's share of the gates in place of `x`.
///
/// # Safety
/// The inputs are those of `Primitive::Recurrent`, on this back end.
pub unsafe fn with_projected_input(
    backend: &dyn Backend,
    inputs: Buffers<'_>,
    steps: impl FnOnce(Buffers<'_>) -> Result<()>,
) -> Result<()> {
    let (x, Some(weight)) = (&inputs[0], inputs.optional(5)) else { return steps(inputs) };
    let shape @ [rows, gates] = [x.shape[0], weight.shape[0]];
    let bytes = rows.saturating_mul(gates).saturating_mul(x.dtype.size());
    let memory = backend.allocate(bytes)?;
    let projected = Some(Buffer { address: memory.as_ptr(), dtype: x.dtype, shape: &shape, strides: &[gates, 1] });
    let transposed = Buffer { shape: &[x.shape[1], gates], strides: &[1, x.shape[1]], ..*weight };
    let bias = inputs.optional(6).map(|bias| Buffer { shape: &shape, strides: &[0, 1], ..*bias });
    // SAFETY: the caller's promise, and the memory has room for the product and is not used after its release.
    unsafe {
        let outcome = backend
            .run(&Primitive::MatMul, Buffers(&[Some(*x), Some(transposed), bias]), Buffers(&[projected]))
            .and_then(|()| {
                let [w_hh, b_hh, h0, c0] = [1, 2, 3, 4].map(|position| inputs.optional(position).copied());
                steps(Buffers(&[projected, w_hh, b_hh, h0, c0]))
            });
        backend.release(memory, bytes);
        outcome
    }
}

/// Writes those gradients of the weights and biases that are wanted.
///
/// # Safety
/// The buffers are those of `Primitive::RecurrentBackward`, on this back end, and the gates' gradients are written.
pub unsafe fn weight_gradients(backend: &dyn Backend, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (dprojected, dhidden) = (&outputs[0], outputs.optional(1));
    let (rows, gates) = (dprojected.shape[0], dprojected.shape[1]);
    let (transposed_shape, row_shape, transposed_strides, row_strides) =
        ([gates, rows], [1, gates], [1, gates], [gates, 1]);
    // SAFETY: the caller's promise. Each buffer is seen as itself, as its transpose, or as a row.
    let run = |primitive, inputs: &[_], output| unsafe { backend.run(&primitive, Buffers(inputs), Buffers(&[output])) };
    for (weight, dgates, factors) in [(4, dprojected, 6), (5, dhidden.unwrap_or(dprojected), 4)] {
        if let Some(dweight) = outputs.optional(weight) {
            let transposed = Buffer { shape: &transposed_shape, strides: &transposed_strides, ..*dgates };
            run(Primitive::MatMul, &[Some(transposed), Some(inputs[factors])], Some(*dweight))?;
        }
    }
    let sum = Primitive::Reduce { op: Combine::Sum, divisor: 1.0 };
    let [db_ih, db_hh] =
        [6, 7].map(|bias| Some(Buffer { shape: &row_shape, strides: &row_strides, ..*outputs.optional(bias)? }));
    if db_ih.is_some() {
        run(sum, &[Some(*dprojected)], db_ih)?;
    }
    match db_hh {
        Some(_) if dhidden.is_none() && db_ih.is_some() => run(Primitive::Copy, &[db_ih], db_hh),
        Some(_) => run(sum, &[Some(*dhidden.unwrap_or(dprojected))], db_hh),
        None => Ok(()),
    }
}
