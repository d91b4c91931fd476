//! From steps to their stored form: the reverse of `parse`.

use crate::json::Json;
use crate::operand::{MEMORY_FORMATS, Operand};
use crate::{Port, Step};
use rushlight_tensor::Scalar;
use rushlight_tensor::internal::{Kind, Value};
use serde_json::{Map, json};

fn float(value: f64) -> Json {
    match value {
        _ if value.is_finite() => value.into(),
        _ if value.is_nan() => "nan".into(),
        _ => value.to_string().into(),
    }
}

fn literal(value: &Value) -> Json {
    match value {
        Value::Scalar(Scalar::Bool(flag)) => (*flag).into(),
        Value::Scalar(Scalar::Int(number)) => (*number).into(),
        Value::Scalar(Scalar::UInt(number)) => (*number).into(),
        Value::Scalar(Scalar::Float(number)) => float(*number),
        Value::Scalar(Scalar::Complex(real, imaginary)) => json!({"real": float(*real), "imag": float(*imaginary)}),
        Value::Text(text) => (&**text).into(),
        Value::Ints(numbers) => numbers[..].into(),
        Value::DType(dtype) => dtype.name().into(),
        Value::MemoryFormat(format) => {
            MEMORY_FORMATS.iter().find(|(_, own)| own == format).map(|(name, _)| *name).into()
        }
        _ => Json::Null,
    }
}

pub fn operand(given: &Operand) -> Json {
    match given {
        Operand::Literal(value) => literal(value),
        Operand::Earlier(number) => format!("%{number}").into(),
        Operand::List(items) => items.iter().map(operand).collect(),
        Operand::Slice(bounds) => bounds.iter().map(operand).collect(),
        Operand::Ellipsis => "...".into(),
        Operand::Device => Json::Null,
    }
}

/// The arguments by name. All are there, so that reading them finds the same overload.
pub fn arguments(step: &Step) -> Map<String, Json> {
    let named = step.operation.parameters.iter().zip(&step.arguments);
    // A null device is the model's, and an absent one the default.
    let stored = named.filter(|(parameter, given)| parameter.kind != Kind::Device || matches!(given, Operand::Device));
    stored.map(|(parameter, given)| (parameter.keyword().into(), operand(given))).collect()
}

pub fn step(step: &Step) -> Json {
    let result =
        |traced: &Option<crate::graph::Traced>| json!(traced.as_ref().map(|(dtype, shape)| (dtype.name(), shape)));
    let results: Json = step.results.iter().map(result).collect();
    let mut json = json!({"op": step.name(), "args": arguments(step), "line": step.line, "results": results});
    let optional = [
        ("out", (!step.out.is_empty()).then(|| step.out.iter().map(|&value| operand(&value.into())).collect())),
        ("copy_back", step.copy_back.then_some(Json::Bool(true))),
        ("autocast", step.autocast.map(|dtype| dtype.name().into())),
        ("no_grad", step.no_grad.then_some(Json::Bool(true))),
        ("is_view", step.is_view.then_some(Json::Bool(true))),
        ("fused", (!step.fused.is_empty()).then(|| json!(step.fused))),
    ];
    for (field, value) in optional {
        value.into_iter().for_each(|value| json[field] = value);
    }
    json
}

pub fn port(port: &Port) -> Json {
    json!({"name": port.name, "dtype": port.dtype.name(), "shape": port.shape})
}
