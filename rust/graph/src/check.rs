//! The self-check: an input, its outputs, and a summary of every result on the way.

use crate::Model;
use crate::json::damaged;
use crate::replay::Bound;
use rushlight_tensor::internal::MemoryFormat;
use rushlight_tensor::{DType, Device, Result, Tensor, no_grad};
use std::fmt;

const SAMPLES: usize = 4;
/// A summary is the CRC-32 of a tensor's bytes, the root mean square of its finite values, and a few of the values.
pub const SUMMARY: usize = 2 + SAMPLES;
type Summary = [f64; SUMMARY];

/// Other processors add in another order, which moves the last bits of each sum.
const TOLERANCE: f64 = 1e-4;
const TOLERANCE_WITH_16_BITS: f64 = 5e-2;
/// A last bit can tip the rounding of an activation to a byte, and some layers later all the roundings differ.
const TOLERANCE_WITH_8_BITS: f64 = 0.25;

#[derive(Clone)]
pub struct SelfCheck {
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// float64, with a row for each tensor that a step made or changed. An optimised model has other steps, and no rows.
    pub summaries: Tensor,
}

/// How a run compares with the one that was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Every operation gave the same bits.
    Identical,
    /// The results differ as rounding on another processor makes them.
    WithinTolerance,
    /// They differ by more.
    Failed,
}

/// What [`Model::verify`](crate::Model::verify) found. It prints as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verification {
    /// The outcome.
    pub verdict: Verdict,
    /// The largest `error` that passes.
    pub tolerance: f64,
    /// The largest difference, relative to the size of the result that it is in.
    pub error: f64,
    /// The first operation beyond the tolerance, or if there is none, the first with other bits.
    pub first_difference: Option<String>,
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Verification { verdict, tolerance, error, first_difference } = self;
        let outcome = match verdict {
            Verdict::Identical => return f.write_str("identical: every operation gave the same bits"),
            Verdict::WithinTolerance => "within tolerance",
            Verdict::Failed => "failed",
        };
        write!(f, "{outcome}: the largest relative difference is {error:.1e}, and the tolerance is {tolerance:.0e}")?;
        first_difference.iter().try_for_each(|place| write!(f, "\nfirst difference: {place}"))
    }
}

fn summarise(tensor: &Tensor) -> Result<Summary> {
    let tensor = if tensor.is_sparse() { tensor.to_dense()? } else { tensor.clone() };
    let values = tensor.to_vec::<f64>()?;
    let squares: f64 = values.iter().filter(|value| value.is_finite()).map(|value| value * value).sum();
    let mut summary = [0.0; SUMMARY];
    summary[0] = crc32fast::hash(&tensor.to_bytes()?).into();
    summary[1] = (squares / values.len().max(1) as f64).sqrt();
    for (place, sample) in summary[2..].iter_mut().enumerate() {
        *sample = values.get(values.len().saturating_sub(1) * place / (SAMPLES - 1)).copied().unwrap_or(0.0);
    }
    Ok(summary)
}

/// The largest difference, as a share of the largest stored value or of `least_scale`.
fn relative_error(found: &[f64], stored: &[f64], least_scale: f64) -> f64 {
    let scale =
        stored.iter().filter(|value| value.is_finite()).fold(least_scale, |scale, value| value.abs().max(scale));
    let error = |(a, b): (&f64, &f64)| match (a - b).abs() / scale {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        error if error.is_nan() => f64::INFINITY,
        error => error,
    };
    found.iter().zip(stored).map(error).fold(0.0, f64::max)
}

fn copies_on_cpu(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    tensors.iter().map(|tensor| tensor.detach().to_device(Device::Cpu)?.duplicate(MemoryFormat::Preserve)).collect()
}

/// Runs on the CPU, and gives `note` the number of the step, and the dtype and summary, of each result.
fn run_summarised(
    model: &Model,
    inputs: &[Tensor],
    mut note: impl FnMut(usize, DType, Summary),
) -> Result<Vec<Tensor>> {
    let (graph, weights) = (&*model.graph, &model.weights[..]);
    let mut observe = |step: usize, results: &[Tensor]| {
        for result in results {
            // What memory held before is no part of the model.
            if graph.steps[step].operation.name.starts_with("empty") {
                result.fill_(0)?;
            }
            note(step, result.dtype(), summarise(result)?);
        }
        Ok(())
    };
    no_grad(|| {
        Bound { graph, weights, layers: &[], device: Device::Cpu }.run(
            &copies_on_cpu(inputs)?,
            None,
            Some(&mut observe),
        )
    })
}

impl SelfCheck {
    pub(crate) fn record(model: &Model, inputs: &[Tensor]) -> Result<SelfCheck> {
        let mut rows = Vec::new();
        let outputs = run_summarised(model, inputs, |_, _, summary| rows.push(summary))?;
        let summaries = Tensor::from_slice(rows.as_flattened(), &[rows.len(), SUMMARY])?;
        Ok(SelfCheck { inputs: copies_on_cpu(inputs)?, outputs, summaries })
    }

    /// A check of the outputs alone, to which another form of the model can be held.
    pub(crate) fn of_outputs(model: &Model, inputs: &[Tensor]) -> Result<SelfCheck> {
        let (outputs, summaries) =
            (model.run(&copies_on_cpu(inputs)?)?, Tensor::from_slice::<f64>(&[], &[0, SUMMARY])?);
        Ok(SelfCheck { inputs: copies_on_cpu(inputs)?, outputs, summaries })
    }

    pub(crate) fn verify(&self, model: &Model) -> Result<Verification> {
        let (graph, stored, mut found) = (&*model.graph, self.summaries.to_vec::<f64>()?, Vec::new());
        let outputs = match model.is_optimized() {
            // The first run makes the plan, and the second follows it.
            true => model.run(&copies_on_cpu(&self.inputs)?).and_then(|_| model.run(&copies_on_cpu(&self.inputs)?)),
            false if stored.is_empty() => model.run(&copies_on_cpu(&self.inputs)?),
            false => run_summarised(model, &self.inputs, |step, dtype, row| found.push((step, dtype, row))),
        };
        if outputs.is_ok() && stored.len() != found.len() * SUMMARY {
            return Err(damaged("its self-check is of another graph"));
        }
        let mut dtypes = graph.steps.iter().flat_map(|step| step.results.iter().flatten()).map(|(dtype, _)| *dtype);
        let has_16_bits = dtypes.any(|dtype| dtype.is_float() && dtype.size() <= 2);
        let has_8_bits =
            graph.steps.iter().any(|step| step.name().contains("quantized") && step.value("input").is_some());
        let tolerance = if has_8_bits {
            TOLERANCE_WITH_8_BITS
        } else if has_16_bits {
            TOLERANCE_WITH_16_BITS
        } else {
            TOLERANCE
        };

        let mut differences = Vec::new();
        for ((step, dtype, found), stored) in found.iter().zip(stored.as_chunks::<SUMMARY>().0) {
            // A result near 0 may be all rounding, and an index may jump at a tie. Only the outputs can tell.
            let error = if dtype.is_inexact() { relative_error(&found[1..], &stored[1..], 1.0) } else { 0.0 };
            if found[0] != stored[0] || error > tolerance {
                differences.push((graph.name_step(*step), error));
            }
        }
        let steps_that_differ = differences.len();
        match outputs {
            Err(error) if error.kind() == rushlight_tensor::ErrorKind::OutOfMemory => return Err(error),
            Err(error) => differences.push((error.to_string(), f64::INFINITY)),
            Ok(outputs) => {
                for ((found, stored), port) in outputs.iter().zip(&self.outputs).zip(&graph.outputs) {
                    let error = match (found.shape(), found.dtype()) == (stored.shape(), stored.dtype()) {
                        true if found.to_bytes()? == stored.to_bytes()? => continue,
                        true if found.dtype().is_inexact() => relative_error(&found.to_vec()?, &stored.to_vec()?, 0.0),
                        _ => f64::INFINITY,
                    };
                    differences.push((format!("the output '{}'", port.name), error));
                }
            }
        }
        let error = differences.iter().map(|(_, error)| *error).fold(0.0, f64::max);
        let verdict = match differences.is_empty() {
            true => Verdict::Identical,
            false if error <= tolerance => Verdict::WithinTolerance,
            false => Verdict::Failed,
        };
        let beyond = differences[..steps_that_differ].iter().find(|(_, error)| *error > tolerance);
        let first_difference = beyond.or(differences.first()).map(|(place, _)| place.clone());
        Ok(Verification { verdict, tolerance, error, first_difference })
    }
}
