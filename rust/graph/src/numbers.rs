//! The steps that only graphs have: reading sizes, Python's arithmetic on them, and guards.

use rushlight_tensor::internal::{Operation, Value};
use rushlight_tensor::{Result, Scalar, Tensor, operation};
use std::cmp::Ordering;

pub static OPERATIONS: &[Operation] = &[
    operation!("graph.size", "", INTERNAL | SPARSE, (input: &Tensor, dim: i64) => entry(input, input.shape(), dim)),
    operation!("graph.stride", "", INTERNAL | READS_LAYOUT, (input: &Tensor, dim: i64) => entry(input, input.strides(), dim)),
    operation!("graph.dim", "", INTERNAL | SPARSE, (input: &Tensor) => Ok(input.dim())),
    operation!("graph.numel", "", INTERNAL | SPARSE, (input: &Tensor) => Ok(input.numel())),
    operation!("graph.storage_offset", "", INTERNAL | READS_LAYOUT, (input: &Tensor) => Ok(input.storage_offset())),
    operation!("graph.item", "", INTERNAL, (input: &Tensor) => input.item().map(Value::Scalar)),
    operation!("graph.unary", "", INTERNAL, (operator: &str, a: Scalar) => unary(operator, a).map(Value::Scalar)),
    operation!("graph.binary", "", INTERNAL, (operator: &str, a: Scalar, b: Scalar) => binary(operator, a, b).map(Value::Scalar)),
    operation!("graph.require", "", INTERNAL, (a: Scalar, relation: &str, b: Scalar, holds: bool, what: &str) => require(a, relation, b, holds, what)),
    operation!("graph.require_values", "", INTERNAL, (input: &Tensor, expected: &Tensor, what: &str) => {
        let same = input.shape() == expected.shape() && input.to_bytes()? == expected.to_bytes()?;
        ensure!(same, Runtime, "the trace holds only for the values that {what} had then, since Python read them");
        Ok(())
    }),
];

fn entry(tensor: &Tensor, values: &[usize], dim: i64) -> Result<usize> {
    values.get(tensor.wrap_dim(dim)?).copied().ok_or_else(|| error!(Index, "a 0-dim tensor has no dimension {dim}"))
}

fn as_integer(value: Scalar) -> Option<i64> {
    matches!(value, Scalar::Int(_) | Scalar::Bool(_)).then(|| value.to_i64())
}

/// Arithmetic on integers is in int64, so a larger one must not pass for a float.
fn as_float(value: Scalar) -> Result<f64> {
    ensure!(!matches!(value, Scalar::UInt(_)), Runtime, "{value} does not fit in int64");
    ensure!(
        !matches!(value, Scalar::Complex(..)),
        NotImplemented,
        "a graph cannot compute with the complex number {value}"
    );
    Ok(value.to_f64())
}

fn unary(operator: &str, a: Scalar) -> Result<Scalar> {
    let x = as_float(a)?;
    let whole = |rounded: f64| as_integer(a).or((rounded.abs() < 2f64.powi(63)).then_some(rounded as i64));
    let result = match (operator, as_integer(a)) {
        ("neg", Some(a)) => a.checked_neg(),
        ("abs", Some(a)) => a.checked_abs(),
        ("neg", None) => return Ok(Scalar::Float(-x)),
        ("abs", None) => return Ok(Scalar::Float(x.abs())),
        ("floor", _) => whole(x.floor()),
        ("ceil", _) => whole(x.ceil()),
        ("trunc", _) => whole(x.trunc()),
        ("round", _) => whole(x.round_ties_even()),
        _ => bail!(NotImplemented, "there is no operator {operator:?}"),
    };
    result.map(Scalar::Int).ok_or_else(|| error!(Runtime, "{operator}({a}) does not fit in int64"))
}

fn binary(operator: &str, a: Scalar, b: Scalar) -> Result<Scalar> {
    let (x, y) = (as_float(a)?, as_float(b)?);
    ensure!(y != 0.0 || !["/", "//", "%"].contains(&operator), Runtime, "{a} {operator} {b} divides by zero");
    if let (Some(i), Some(j)) = (as_integer(a), as_integer(b))
        && operator != "/"
        && (operator != "**" || j >= 0)
    {
        // Python rounds quotients down, so a remainder has the divisor's sign.
        let remainder =
            || i.checked_rem(j).map(|rest| if rest != 0 && (rest < 0) != (j < 0) { rest + j } else { rest });
        let result = match operator {
            "+" => i.checked_add(j),
            "-" => i.checked_sub(j),
            "*" => i.checked_mul(j),
            "//" => remainder().and_then(|rest| i.checked_sub(rest)?.checked_div(j)),
            "%" => remainder(),
            "min" => Some(i.min(j)),
            "max" => Some(i.max(j)),
            "**" => u32::try_from(j).ok().and_then(|j| i.checked_pow(j)),
            _ => bail!(NotImplemented, "there is no operator {operator:?} for integers"),
        };
        return result.map(Scalar::Int).ok_or_else(|| error!(Runtime, "{a} {operator} {b} does not fit in int64"));
    }
    Ok(Scalar::Float(match operator {
        "+" => x + y,
        "-" => x - y,
        "*" => x * y,
        "/" => x / y,
        // As in Python, a NaN counts only in first place.
        "min" if y < x => y,
        "max" if y > x => y,
        "min" | "max" => x,
        "**" => {
            let is_real = (x >= 0.0 || y.fract() == 0.0 || x.is_nan()) && (x != 0.0 || y >= 0.0);
            ensure!(is_real, Runtime, "{a} ** {b} is not a real number");
            x.powf(y)
        }
        _ => bail!(NotImplemented, "there is no operator {operator:?} for floats"),
    }))
}

fn require(a: Scalar, relation: &str, b: Scalar, holds: bool, what: &str) -> Result<()> {
    let order = match (as_integer(a), as_integer(b)) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => a.to_f64().partial_cmp(&b.to_f64()),
    };
    let found = match relation {
        "==" => order.is_some_and(Ordering::is_eq),
        "<" => order.is_some_and(Ordering::is_lt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">" => order.is_some_and(Ordering::is_gt),
        ">=" => order.is_some_and(Ordering::is_ge),
        _ => bail!(NotImplemented, "there is no relation {relation:?}"),
    };
    ensure!(found == holds, Runtime, "the trace holds only if {what}, but the two sides are {a} and {b}");
    Ok(())
}
