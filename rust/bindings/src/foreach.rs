//! The short cuts of the `_foreach_` operations. Each answers `None` where the loop over the tensors has to run.

use crate::arguments::{self, plain_number, sequence};
use crate::entry::modes::{self, Kind};
use crate::errors::OrRaise;
use crate::gil;
use crate::handle::Fresh;
use pyo3::prelude::*;
use rushlight::internal::{self, Lists};
use rushlight::{Scalar, Tensor};

type Object<'py> = Bound<'py, PyAny>;

/// A mode must see each operation of the loop.
fn is_watched(py: Python<'_>) -> bool {
    modes::any()
        && modes::next(py, &[Kind::Function, Kind::Operation, Kind::Transform, Kind::Recorder], u64::MAX).is_some()
}

fn real_number(object: &Object<'_>) -> PyResult<Option<f64>> {
    Ok(plain_number(object)?.filter(|number| matches!(number, Scalar::Float(_) | Scalar::Int(_))).map(Scalar::to_f64))
}

/// Lists of tensors, then at most one tensor, then at most one number or list of them.
fn lists(given: &[Object<'_>]) -> PyResult<Option<Lists>> {
    let mut lists = Lists::default();
    for argument in given {
        if lists.numbers.is_some() {
            return Ok(None);
        } else if let (Some(number), Some(first)) = (real_number(argument)?, lists.tensors.first()) {
            lists.numbers = Some(vec![number; first.len()]);
        } else if let Some(numbers) = sequence(argument, real_number)? {
            lists.numbers = Some(numbers);
        } else if lists.scale.is_some() {
            return Ok(None);
        } else if let Some(tensors) = sequence(argument, arguments::tensor)? {
            lists.tensors.push(tensors);
        } else if let Some(scale) = arguments::tensor(argument)? {
            lists.scale = Some(scale);
        } else {
            return Ok(None);
        }
    }
    Ok(Some(lists))
}

fn for_python(results: Option<Vec<Tensor>>) -> Option<Vec<Fresh>> {
    results.map(|results| results.into_iter().map(Fresh::new).collect())
}

#[pyfunction]
pub fn foreach(py: Python<'_>, name: &str, arguments: Vec<Object<'_>>) -> PyResult<Option<Vec<Fresh>>> {
    let Some(lists) = (if is_watched(py) { None } else { lists(&arguments)? }) else { return Ok(None) };
    let (name, in_place) = name.strip_suffix('_').map_or((name, false), |stem| (stem, true));
    gil::release(py, || internal::foreach(name, &lists, in_place)).map(for_python).or_raise()
}

#[pyfunction]
pub fn foreach_norm(tensors: &Object<'_>, order: &Object<'_>, together: bool) -> PyResult<Option<Vec<Fresh>>> {
    let py = tensors.py();
    if is_watched(py) {
        return Ok(None);
    }
    let (Some(tensors), Some(order)) = (sequence::<_, Vec<_>>(tensors, arguments::tensor)?, real_number(order)?) else {
        return Ok(None);
    };
    gil::release(py, || internal::foreach_norm(&tensors, order, together)).map(for_python).or_raise()
}
