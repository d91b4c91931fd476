//! Reading the parts of a graph's JSON, with errors that say what was expected.

use rushlight_base::layout::MAX_DIMS;
use rushlight_tensor::{DType, Error, Result};
pub use serde_json::Value as Json;
use std::fmt::Display;

#[cold]
pub fn damaged(problem: impl Display) -> Error {
    error!(Value, "the model file is damaged: {problem}")
}

#[cold]
pub fn newer(problem: impl Display) -> Error {
    let version = env!("CARGO_PKG_VERSION");
    error!(NotImplemented, "the model file is newer than this rushlight ({version}): {problem}")
}

#[cold]
pub fn unexpected(json: &Json, wanted: &str) -> Error {
    damaged(format_args!("expected {wanted}, not {:.60}", json.to_string()))
}

/// An object with no other keys than `known`, since a key that is passed over could change the meaning.
pub fn object<'a>(json: &'a Json, known: &[&str]) -> Result<&'a Json> {
    let fields = json.as_object().ok_or_else(|| unexpected(json, "an object"))?;
    match fields.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err(newer(format_args!("it has the field {key:?}"))),
        None => Ok(json),
    }
}

pub fn list<T>(json: &Json, item: impl FnMut(&Json) -> Result<T>) -> Result<Vec<T>> {
    json.as_array().ok_or_else(|| unexpected(json, "a list"))?.iter().map(item).collect()
}

/// `None` for a field that is null or absent.
pub fn optional<T>(json: &Json, read: impl FnOnce(&Json) -> Result<T>) -> Result<Option<T>> {
    (!json.is_null()).then(|| read(json)).transpose()
}

/// Names and lines are printed to terminals and handed to C, so they hold no control characters.
pub fn text(json: &Json) -> Result<&str> {
    json.as_str().filter(|text| !text.contains(char::is_control)).ok_or_else(|| unexpected(json, "plain text"))
}

/// False if absent.
pub fn flag(json: &Json) -> Result<bool> {
    json.as_bool().or(json.is_null().then_some(false)).ok_or_else(|| unexpected(json, "true or false"))
}

pub fn count(json: &Json) -> Result<usize> {
    json.as_u64().and_then(|count| count.try_into().ok()).ok_or_else(|| unexpected(json, "a count"))
}

pub fn shape(json: &Json) -> Result<Vec<usize>> {
    Some(list(json, count)?).filter(|shape| shape.len() <= MAX_DIMS).ok_or_else(|| unexpected(json, "a shape"))
}

pub fn dtype(json: &Json) -> Result<DType> {
    let name = text(json)?;
    let found = DType::ALL.iter().copied().find(|dtype| dtype.name() == name);
    found.ok_or_else(|| newer(format_args!("it has the dtype {name:?}")))
}

pub fn float_dtype(json: &Json) -> Result<DType> {
    Some(dtype(json)?)
        .filter(|dtype| dtype.is_float() && dtype.has_kernels())
        .ok_or_else(|| unexpected(json, "a floating-point dtype"))
}
