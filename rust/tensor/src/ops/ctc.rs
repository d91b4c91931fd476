//! The sums over alignments behind `ctc_loss`.

use super::gather::as_indices;
use crate::autograd::without_derivative;
use crate::{Result, Tensor};
use rushlight_base::Primitive;

operations! {
    /// For each number of frames, sample and state: the log-probability of those frames ending in that state, or with
    /// `backwards`, that of the later frames given the state. A row of `states` has its labels between blanks.
    [INTERNAL | NO_DERIVATIVE] ctc_paths(log_probs: &Tensor, states: &Tensor, frames: &Tensor, label_counts: &Tensor, backwards: bool)
        => paths(log_probs, [states, frames, label_counts], backwards);
}

fn paths(x: &Tensor, tables: [&Tensor; 3], backwards: bool) -> Result<Tensor> {
    x.require_wide_float()?;
    let shape = match (x.shape(), tables.map(Tensor::shape)) {
        (&[time, batch, _], [&[rows, width], &[a], &[b]]) if x.numel() > 0 && [rows, a, b] == [batch; 3] => {
            [time + 1, batch, width]
        }
        (scores, others) => {
            bail!(Runtime, "scores of shape {scores:?} do not fit states and lengths of shapes {others:?}")
        }
    };
    let _constant = without_derivative();
    let ([states, frames, counts], y) = (tables.map(|table| as_indices(table)?.contiguous()), x.new_empty(&shape)?);
    launch!(Primitive::CtcPaths { backwards }, [&x.contiguous()?, &states?, &frames?, &counts?] => [&y])?;
    Ok(y)
}
