//! Models and tensors as text.

use crate::Result;
use rushlight::{DType, Model, Tensor};
use std::fmt::{self, Display};
use std::io::Write;

/// Text from a file, with no characters that would command a terminal.
pub struct Plain<T>(pub T);

impl<T: Display> Display for Plain<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|letter| match letter.is_control() && letter != '\n' {
            true => letter.escape_debug().fmt(f),
            false => letter.fmt(f),
        })
    }
}

pub fn describe(tensor: &Tensor) -> String {
    format!("{}{:?}", tensor.dtype(), tensor.shape())
}

/// Visits the elements in row-major order, a piece at a time, since a weight may be most of the memory.
fn for_each_piece(tensor: &Tensor, mut visit: impl FnMut(Tensor) -> Result) -> Result {
    const PIECE: usize = 1 << 16;
    let (count, flat) = (tensor.numel(), tensor.reshape(&[tensor.numel() as i64])?);
    (0..count)
        .step_by(PIECE)
        .try_for_each(|start| visit(flat.narrow(0, start as i64, PIECE.min(count - start) as i64)?))
}

/// One line for each row of the last dimension, with the fewest digits that read back as the same bits. A complex
/// element gives its two parts.
pub fn values(tensor: &Tensor, out: &mut dyn Write) -> Result {
    let parts = 1 + usize::from(tensor.dtype().is_complex());
    let (row, mut written) = (parts * tensor.shape().last().copied().unwrap_or(1), 0usize);
    let mut write = |value: &dyn fmt::Debug| {
        written += 1;
        write!(out, "{value:?}{}", if written.is_multiple_of(row) { '\n' } else { ' ' })
    };
    for_each_piece(tensor, |piece| {
        Ok(match piece.dtype().to_real() {
            DType::F64 => piece.to_vec::<f64>()?.iter().try_for_each(|value| write(value)),
            dtype if dtype.is_float() => piece.to_vec::<f32>()?.iter().try_for_each(|value| write(value)),
            DType::U64 => piece.to_vec::<u64>()?.iter().try_for_each(|value| write(value)),
            _ => piece.to_vec::<i64>()?.iter().try_for_each(|value| write(value)),
        }?)
    })
}

fn short(value: f64) -> String {
    match value.abs() {
        size if size < 1e6 && value.fract() == 0.0 => format!("{value}"),
        size if (1e-2..1e4).contains(&size) => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    }
}

/// The least, greatest, mean and standard deviation of the finite values, and the number of others.
fn statistics(tensor: &Tensor) -> Result<[String; 5]> {
    let (mut count, mut least, mut greatest, mut mean, mut squares) = (0, f64::INFINITY, f64::NEG_INFINITY, 0.0, 0.0);
    for_each_piece(tensor, |piece| {
        for value in piece.to_vec::<f64>()?.into_iter().filter(|value| value.is_finite()) {
            // Welford's update, which loses nothing to a large mean.
            let distance = value - mean;
            count += 1;
            mean += distance / count as f64;
            squares += distance * (value - mean);
            (least, greatest) = (least.min(value), greatest.max(value));
        }
        Ok(())
    })?;
    let figures = [least, greatest, mean, (squares / count as f64).sqrt()];
    let [least, greatest, mean, deviation] = figures.map(|figure| if count == 0 { "-".into() } else { short(figure) });
    Ok([least, greatest, mean, deviation, (tensor.numel() - count).to_string()])
}

pub fn model(model: &Model, out: &mut dyn Write) -> Result {
    writeln!(out, "{}\n", Plain(model).to_string().trim_end())?;
    let mut rows = vec![["weight", "shape", "min", "max", "mean", "std", "not finite"].map(String::from)];
    let (mut elements, mut bytes) = (0, 0);
    for (name, weight) in model.weights() {
        let [least, greatest, mean, deviation, others] = statistics(weight)?;
        rows.push([name.escape_debug().to_string(), describe(weight), least, greatest, mean, deviation, others]);
        elements += weight.numel();
        bytes += weight.numel() * weight.dtype().size();
    }
    let widths: [usize; 7] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100));
    for row in &rows {
        write!(out, "{:<2$}  {:<3$}", row[0], row[1], widths[0], widths[1])?;
        row.iter().zip(widths).skip(2).try_for_each(|(cell, width)| write!(out, "  {cell:>width$}"))?;
        writeln!(out)?;
    }
    let check = if model.has_self_check() { "a" } else { "no" };
    if model.is_optimized() {
        writeln!(out, "\noptimised: its weights are packed when it is loaded")?;
    }
    Ok(writeln!(out, "\n{} weights of {elements} values in {bytes} bytes, and {check} self-check", rows.len() - 1)?)
}
