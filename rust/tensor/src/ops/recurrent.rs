//! Recurrent layers: one direction of one layer, over the whole sequence.

use super::join::cat;
use crate::autograd::{Backward, Call, Grads};
use crate::gpu::as_layer;
use crate::promotion::accumulation_type;
use crate::registry::Sizes;
use crate::{Device, Result, Tensor, is_grad_enabled};
use rushlight_base::Primitive;
use rushlight_base::primitive::{Cell, RecurrentSpec};

operations! {
    /// Runs a `"tanh"`, `"relu"`, `"gru"` or `"lstm"` cell over `input`: `(steps, batch, features)`, or the rows of a packed
    /// sequence with its `batch_sizes`. The states are `(batch, size)`. It returns the output, shaped as the input, and the
    /// last hidden state, followed for an LSTM by the last cell state. `w_hr` projects an LSTM's hidden state.
    [INTERNAL | CAST_DOWN] recurrent(cell: &str, input: &Tensor, batch_sizes: Option<&[i64]>, h0: &Tensor, c0: Option<&Tensor>, w_ih: &Tensor, w_hh: &Tensor, b_ih: Option<&Tensor> = None, b_hh: Option<&Tensor> = None, w_hr: Option<&Tensor> = None, reverse: bool = False)
        => recurrent(cell, batch_sizes, &[Some(input), Some(h0), c0, Some(w_ih), Some(w_hh), b_ih, b_hh].map(|tensor| tensor.cloned()), w_hr, reverse);
}

const MOST_STEPS: usize = 1 << 26;

/// Places among a layer's operands.
const X: usize = 0;
const H0: usize = 1;
const C0: usize = 2;
const W_IH: usize = 3;
const W_HH: usize = 4;
const B_IH: usize = 5;
const B_HH: usize = 6;
const NAMES: [&str; 7] = ["input", "hidden state", "cell state", "weight_ih", "weight_hh", "bias_ih", "bias_hh"];
/// Saved after the operands.
const PREVIOUS: usize = 7;
const RESERVE: usize = 8;

type Operands = [Option<Tensor>];

fn required(operands: &Operands, place: usize) -> Result<&Tensor> {
    operands[place].as_ref().ok_or_else(|| error!(Runtime, "the {} is missing", NAMES[place]))
}

#[derive(Clone)]
struct Pass {
    cell: Cell,
    batch_sizes: Vec<usize>,
    reverse: bool,
}

fn recurrent(
    cell: &str,
    batch_sizes: Option<&[i64]>,
    operands: &Operands,
    projection: Option<&Tensor>,
    reverse: bool,
) -> Result<Vec<Tensor>> {
    let cell = match cell {
        "tanh" => Cell::Tanh,
        "relu" => Cell::Relu,
        "gru" => Cell::Gru,
        "lstm" => Cell::Lstm,
        _ => bail!(Value, "there is no recurrent cell called {cell:?}"),
    };
    let x = required(operands, X)?;
    x.require_float()?;
    let (batch_sizes, features) = match (x.shape(), batch_sizes) {
        (&[steps, batch, features], None) => {
            ensure!(steps <= MOST_STEPS, Runtime, "a sequence has at most {MOST_STEPS} steps, not {steps}");
            (vec![batch; steps], features)
        }
        (&[rows, features], Some(sizes)) => {
            let sizes = Sizes(sizes).to_shape()?.to_vec();
            let packed = sizes.is_sorted_by(|a, b| a >= b) && !sizes.contains(&0);
            let total = sizes.iter().copied().fold(0, usize::saturating_add);
            ensure!(
                packed && total == rows,
                Runtime,
                "batch_sizes must be positive, never rise, and add up to {rows} rows"
            );
            (sizes, features)
        }
        (shape, _) => bail!(Runtime, "an input of shape {shape:?} is no sequence"),
    };
    let Some(&batch) = batch_sizes.first() else { bail!(Runtime, "the sequence has no steps") };
    let w_hh = required(operands, W_HH)?;
    let &[gate_rows, state] = w_hh.shape() else {
        bail!(Runtime, "weight_hh must be a matrix, not {}", w_hh.describe())
    };
    let hidden = if projection.is_some() { gate_rows / cell.gates() } else { state };
    let gates = cell.gates().saturating_mul(hidden);
    let lstm = cell == Cell::Lstm;
    ensure!(
        operands[C0].is_some() == lstm && (lstm || projection.is_none()),
        Runtime,
        "a cell state and a projection belong to an LSTM"
    );
    let shapes: [&[usize]; 8] = [
        x.shape(),
        &[batch, state],
        &[batch, hidden],
        &[gates, features],
        &[gates, state],
        &[gates],
        &[gates],
        &[state, hidden],
    ];
    let named = operands.iter().map(Option::as_ref).chain([projection]).zip(NAMES.into_iter().chain(["weight_hr"]));
    for ((operand, name), shape) in named.zip(shapes) {
        let Some(operand) = operand else { continue };
        let (input, own) = (x.shape(), operand.shape());
        ensure!(
            own == shape,
            Runtime,
            "with an input of shape {input:?}, the {name} must have shape {shape:?}, not {own:?}"
        );
        x.require_same_dtype("the input", operand, name)?;
    }
    let pass = Pass { cell, batch_sizes, reverse };
    if projection.is_some() || batch == 0 || hidden == 0 || features == 0 {
        return pass.step_by_step(operands, projection);
    }
    // A GPU's tensor cores take 16-bit floats as they are. Its kernels keep the cell state and the sums in float32.
    if matches!(x.device(), Device::Cuda(_)) {
        return pass.fused(operands);
    }
    // The state carries rounding errors from step to step, so here it is never kept in 16 bits.
    let widen = |operand: &Option<Tensor>| {
        operand.as_ref().map(|operand| operand.to_dtype(accumulation_type(x.dtype()))).transpose()
    };
    let results = pass.fused(&operands.iter().map(widen).collect::<Result<Vec<_>>>()?)?;
    results.iter().map(|result| result.to_dtype(x.dtype())).collect()
}

impl Pass {
    fn spec(&self) -> RecurrentSpec<'_> {
        RecurrentSpec { cell: self.cell, batch_sizes: &self.batch_sizes, reverse: self.reverse }
    }

    /// Without `W_IH`, the input holds the gates already.
    fn fused(self, operands: &Operands) -> Result<Vec<Tensor>> {
        let mut call = Call::begin_with(operands.iter().map(Option::as_ref));
        let dense = |place: usize| operands[place].as_ref().map(Tensor::contiguous).transpose();
        let (x, h0) = (required(operands, X)?, required(operands, H0)?.contiguous()?);
        let input = x.as_rows()?.contiguous()?;
        let (rows, hidden) = (input.shape()[0], h0.shape()[1]);
        let y = x.new_empty(&super::slice::resized(x.shape(), x.dim() - 1, hidden))?;
        let new_if = |wanted: bool, shape: &[usize]| wanted.then(|| x.new_empty(shape)).transpose();
        let (hn, cn) = (x.new_empty(h0.shape())?, new_if(self.cell == Cell::Lstm, h0.shape())?);
        let previous = new_if(call.is_recording(), &[rows, hidden])?;
        let reserve = new_if(call.is_recording(), &[rows, self.cell.reserve() * hidden])?;
        launch!(Primitive::Recurrent(self.spec()),
            [&input, &dense(W_HH)?, &dense(B_HH)?, &h0, &dense(C0)?, &dense(W_IH)?, &dense(B_IH)?] => [y.shaped(&[rows, hidden]), &hn, &cn, &previous, &reserve])?;
        operands.iter().chain([&previous, &reserve]).try_for_each(|tensor| call.save(tensor))?;
        let results: Vec<_> = [y, hn].into_iter().chain(cn).collect();
        call.finish_many("RecurrentBackward0", &results.iter().collect::<Vec<_>>(), move |b| {
            if is_grad_enabled() {
                b.through_fallback(|operands| self.step_by_step(operands, None))
            } else {
                self.fused_backward(b)
            }
        })?;
        Ok(results)
    }

    fn fused_backward(&self, b: &mut Backward) -> Result<Grads> {
        let (lstm, previous) = (self.cell == Cell::Lstm, b.saved(PREVIOUS)?.contiguous()?);
        let mut grad = |output| b.grad_at(output).map(|grad| grad.as_rows()?.contiguous()).transpose();
        let (dy, dhn, dcn) = (grad(0)?, grad(1)?, if lstm { grad(2)? } else { None });
        let (rows, hidden) = (previous.shape()[0], previous.shape()[1]);
        let (gates, state) = ([rows, self.cell.gates() * hidden], [self.batch_sizes[0], hidden]);
        let (dprojected, dh0) = (previous.new_empty(&gates)?, previous.new_empty(&state)?);
        let dhidden = (self.cell == Cell::Gru).then(|| previous.new_empty(&gates)).transpose()?;
        let dc0 = lstm.then(|| previous.new_empty(&state)).transpose()?;
        let w_hh = b.saved_optional(W_HH)?.map(|weight| weight.contiguous()).transpose()?;
        let x = b.saved(X)?.as_rows()?.contiguous()?;
        let [dw_ih, dw_hh, db_ih, db_hh] =
            [W_IH, W_HH, B_IH, B_HH].map(|place| b.needs(place).then(|| previous.new_empty(b.input_shape(place))));
        let (dw_ih, dw_hh, db_ih, db_hh) =
            (dw_ih.transpose()?, dw_hh.transpose()?, db_ih.transpose()?, db_hh.transpose()?);
        launch!(Primitive::RecurrentBackward(self.spec()),
            [&dy, &dhn, &dcn, &w_hh, &previous, &b.saved(RESERVE)?.contiguous()?, &x]
            => [&dprojected, &dhidden, &dh0, &dc0, &dw_ih, &dw_hh, &db_ih, &db_hh])?;
        let for_input = || {
            let dx = b.saved_optional(W_IH)?.map_or(Ok(dprojected.clone()), |weight| dprojected.matmul(&weight))?;
            dx.reshape_to(b.input_shape(X))
        };
        grads![b; as_layer(for_input)?, dh0, dc0, dw_ih, dw_hh, db_ih, db_hh]
    }

    /// The composite form, which also serves an LSTM whose hidden state is projected between steps.
    fn step_by_step(&self, operands: &Operands, projection: Option<&Tensor>) -> Result<Vec<Tensor>> {
        let affine = |x: &Tensor, weight: usize, bias: usize| {
            operands[weight].as_ref().map(|weight| x.linear(weight, operands[bias].as_ref())).transpose()
        };
        let x = required(operands, X)?;
        let projected = affine(&x.as_rows()?, W_IH, B_IH)?.unwrap_or_else(|| x.clone());
        let mut steps = projected.split(&self.batch_sizes, 0)?;
        let mut states: Vec<Tensor> = operands[H0..=C0].iter().flatten().cloned().collect();
        let count = steps.len();
        for step in (0..count).map(|step| if self.reverse { count - 1 - step } else { step }) {
            let (active, batch) = (self.batch_sizes[step], self.batch_sizes[0]);
            let old = states.iter().map(|state| state.slice(0, 0, active, 1)).collect::<Result<Vec<_>>>()?;
            let from_state = affine(&old[0], W_HH, B_HH)?.map_or_else(|| x.new_zeros(&[]), Ok)?;
            let new = match projection {
                Some(projection) if old[1].numel() > 0 => {
                    let one_step = Pass { cell: Cell::Lstm, batch_sizes: vec![active], reverse: false };
                    let (gates, unused) = (steps[step].add(from_state)?, old[1].detach());
                    let results =
                        one_step.fused(&[Some(gates), Some(unused), Some(old[1].clone()), None, None, None, None])?;
                    vec![results[1].linear(projection, None)?, results[2].clone()]
                }
                Some(projection) => vec![old[1].linear(projection, None)?, old[1].clone()],
                None => cell_step(self.cell, &steps[step], &from_state, &old)?,
            };
            steps[step] = new[0].clone();
            for (state, new) in states.iter_mut().zip(new) {
                *state =
                    if active == batch { new } else { cat(&[new, state.slice(0, active, batch - active, 1)?], 0)? };
            }
        }
        let y = cat(&steps, 0)?.reshape_to(&super::slice::resized(x.shape(), x.dim() - 1, states[0].shape()[1]))?;
        Ok([y].into_iter().chain(states).collect())
    }
}

/// The new states, from the input's and the hidden state's shares of the gates.
fn cell_step(cell: Cell, from_input: &Tensor, from_state: &Tensor, old: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(match cell {
        Cell::Tanh => vec![from_input.add(from_state)?.tanh()?],
        Cell::Relu => vec![from_input.add(from_state)?.relu()?],
        Cell::Gru => {
            let (x, h) = (from_input.chunk(3, 1)?, from_state.chunk(3, 1)?);
            let (reset, update) = (x[0].add(&h[0])?.sigmoid()?, x[1].add(&h[1])?.sigmoid()?);
            let candidate = x[2].add(reset.mul(&h[2])?)?.tanh()?;
            vec![candidate.add(update.mul(old[0].sub(&candidate)?)?)?]
        }
        Cell::Lstm => {
            let gates = from_input.add(from_state)?.chunk(4, 1)?;
            let memory = gates[1].sigmoid()?.mul(&old[1])?.add(gates[0].sigmoid()?.mul(gates[2].tanh()?)?)?;
            vec![gates[3].sigmoid()?.mul(memory.tanh()?)?, memory]
        }
    })
}
