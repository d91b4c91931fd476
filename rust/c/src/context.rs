//! `rushlight_context`.

use crate::model::Loaded;
use crate::status::{Status, given, guard};
use crate::tensor::{View, Views};
use crate::{Out, free, run};
use rushlight::Context;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Threads that share one take turns.
pub struct Shared(Mutex<Context>);

const _: fn(&Shared) -> &(dyn Send + Sync) = |shared| shared;

impl Shared {
    /// After a panic the buffers are as after any other failed run.
    fn lock(&self) -> MutexGuard<'_, Context> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_context_new(model: Option<&Loaded>, context: Out<Option<Box<Shared>>>) -> Status {
    guard(|| {
        let out = given(context, "context")?.write(None);
        let made = given(model, "model")?.model.context().map_err(|error| Status::InternalError.of(error))?;
        *out = Some(Box::new(Shared(Mutex::new(made))));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rushlight_context_run(
    context: Option<&Shared>,
    inputs: *const View,
    count: usize,
    result: Out<Option<Box<Views>>>,
) -> Status {
    guard(|| {
        let out = given(result, "result")?.write(None);
        let mut context = given(context, "context")?.lock();
        // SAFETY: the header asks for `count` valid tensors.
        let tensors = unsafe { run::inputs(context.model(), inputs, count) }?;
        let outputs = context.run(&tensors);
        *out = Some(run::result(context.model(), outputs)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_context_reset(context: Option<&Shared>) -> Status {
    guard(|| given(context, "context")?.lock().reset().map_err(|error| Status::InternalError.of(error)))
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_context_free(context: Option<Box<Shared>>) {
    free(context);
}
