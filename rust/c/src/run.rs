//! What goes into a run and what comes out, for a model and for a context.

use crate::status::{Failure, Outcome, Status};
use crate::tensor::{View, Views, slice};
use crate::{Out, free};
use rushlight::{Model, Result, Tensor};

/// # Safety
/// Unless it is null, `views` points to `count` valid tensors.
pub unsafe fn inputs(model: &Model, views: *const View, count: usize) -> Outcome<Vec<Tensor>> {
    if count != model.inputs().len() {
        let message = format!("the model takes {} input tensors, not {count}", model.inputs().len());
        return Err(Failure(Status::RunFailed, message));
    }
    let mut tensors = Vec::new();
    // SAFETY: the caller's promise.
    for (view, port) in unsafe { slice(views, count, "inputs") }?.iter().zip(model.inputs()) {
        let name = |Failure(status, message)| Failure(status, format!("the input '{}': {message}", port.name));
        // SAFETY: the caller's promise.
        tensors.push(unsafe { view.to_tensor() }.map_err(name)?);
    }
    Ok(tensors)
}

pub fn result(model: &Model, outputs: Result<Vec<Tensor>>) -> Outcome<Box<Views>> {
    let failed = |error| Status::RunFailed.of(error);
    let outputs = outputs.map_err(failed)?;
    let names = model.outputs().iter().map(|port| &*port.name);
    Views::of_tensors(names.zip(&outputs)).map(Box::new).map_err(failed)
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_result_outputs(result: Option<&Views>, count: Out<usize>) -> *const View {
    Views::list(result, count)
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_result_free(result: Option<Box<Views>>) {
    free(result);
}
