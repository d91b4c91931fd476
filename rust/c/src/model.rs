//! `rushlight_model`: loading one, describing it, running it and verifying it.

use crate::status::{Failure, Outcome, Status, given, guard, invalid};
use crate::tensor::{View, Views, slice};
use crate::{Out, free, run};
use rushlight::{ErrorKind, Model, Verdict};
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int};
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

pub struct Loaded {
    pub(crate) model: Model,
    inputs: Views,
    outputs: Views,
    /// These two are filled when they are asked for, since an optimised model has to unpack its weights.
    weights: OnceLock<Views>,
    named: Mutex<HashMap<String, Views>>,
}

/// The header lets threads share a model.
const _: fn(&Model) -> &(dyn Send + Sync) = |model| model;

/// # Safety
/// Unless it is null, `text` ends in a zero.
unsafe fn bytes_of<'a>(text: *const c_char, name: &str) -> Outcome<&'a [u8]> {
    // SAFETY: the caller's promise.
    given((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes()), name)
}

fn path_of(bytes: &[u8]) -> Outcome<&Path> {
    #[cfg(unix)]
    return Ok(Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes)));
    #[cfg(not(unix))]
    return str::from_utf8(bytes).map(Path::new).map_err(|_| invalid("the path is not UTF-8"));
}

fn load(out: Out<Option<Box<Loaded>>>, read: impl FnOnce() -> Outcome<rushlight::Result<Model>>) -> Status {
    guard(|| {
        let out = given(out, "model")?.write(None);
        rushlight::internal::simd_level().map_err(|error| invalid(error.to_string()))?;
        let describe = |model: Model| {
            let (inputs, outputs) = (Views::of_ports(model.inputs())?, Views::of_ports(model.outputs())?);
            Ok(Loaded { inputs, outputs, weights: OnceLock::new(), named: Mutex::default(), model })
        };
        let loaded = read()?.and_then(describe).map_err(|error| match error.kind() {
            ErrorKind::Runtime => Status::CannotRead.of(error),
            ErrorKind::NotImplemented => Status::NewerFile.of(error),
            _ => Status::BadFile.of(error),
        })?;
        *out = Some(Box::new(loaded));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rushlight_model_load(path: *const c_char, model: Out<Option<Box<Loaded>>>) -> Status {
    // SAFETY: the header asks for a C string.
    load(model, || Ok(Model::load(path_of(unsafe { bytes_of(path, "path") }?)?)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rushlight_model_load_bytes(
    bytes: *const u8,
    size: usize,
    model: Out<Option<Box<Loaded>>>,
) -> Status {
    // SAFETY: the header asks for `size` bytes.
    load(model, || Ok(Model::from_bytes(unsafe { slice(bytes, size, "bytes") }?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_model_free(model: Option<Box<Loaded>>) {
    free(model);
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_model_inputs(model: Option<&Loaded>, count: Out<usize>) -> *const View {
    Views::list(model.map(|model| &model.inputs), count)
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_model_outputs(model: Option<&Loaded>, count: Out<usize>) -> *const View {
    Views::list(model.map(|model| &model.outputs), count)
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_model_weights(model: Option<&Loaded>, count: Out<usize>) -> *const View {
    guard(|| {
        if let Some(loaded) = model.filter(|loaded| loaded.weights.get().is_none()) {
            let views = Views::of_tensors(loaded.model.weights()).map_err(|error| Status::InternalError.of(error))?;
            loaded.weights.get_or_init(|| views);
        }
        Ok(())
    });
    Views::list(model.and_then(|loaded| loaded.weights.get()), count)
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_model_size_is_fixed(model: Option<&Loaded>, input: usize, dimension: usize) -> c_int {
    model.and_then(|loaded| loaded.model.inputs().get(input)?.fixed.get(dimension).copied()).unwrap_or(false).into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rushlight_model_weight(
    model: Option<&Loaded>,
    name: *const c_char,
    weight: Out<*const View>,
) -> Status {
    guard(|| {
        let out = given(weight, "weight")?.write(std::ptr::null());
        // SAFETY: the header asks for a C string.
        let (loaded, name) = (given(model, "model")?, unsafe { bytes_of(name, "name") }?);
        let found = str::from_utf8(name).ok().and_then(|name| Some((name, loaded.model.weight(name)?)));
        let (name, tensor) = found.ok_or_else(|| {
            Failure(Status::NotFound, format!("the model has no weight named '{}'", String::from_utf8_lossy(name)))
        })?;
        let mut named = loaded.named.lock().unwrap_or_else(PoisonError::into_inner);
        if !named.contains_key(name) {
            let views = Views::of_tensors([(name, tensor)].into_iter());
            named.insert(name.into(), views.map_err(|error| Status::InternalError.of(error))?);
        }
        // The view is on the heap, where it stays until the model is freed.
        *out = Views::list(named.get(name), None);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rushlight_model_run(
    model: Option<&Loaded>,
    inputs: *const View,
    count: usize,
    result: Out<Option<Box<Views>>>,
) -> Status {
    guard(|| {
        let out = given(result, "result")?.write(None);
        let model = &given(model, "model")?.model;
        // SAFETY: the header asks for `count` valid tensors.
        let tensors = unsafe { run::inputs(model, inputs, count) }?;
        *out = Some(run::result(model, model.run(&tensors))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rushlight_model_verify(
    model: Option<&Loaded>,
    verdict: Out<i32>,
    report: *mut u8,
    capacity: usize,
) -> Status {
    let (mut code, mut text) = (0, String::new());
    let status = guard(|| {
        let model = &given(model, "model")?.model;
        let cause = if model.has_self_check() { Status::BadFile } else { Status::NotFound };
        let verification = model.verify().map_err(|error| cause.of(error))?;
        text = verification.to_string();
        code = match verification.verdict {
            Verdict::Identical => 2,
            Verdict::WithinTolerance => 1,
            _ => return Err(Failure(Status::RunFailed, format!("the self-check {text}"))),
        };
        Ok(())
    });
    if let Some(verdict) = verdict {
        verdict.write(code);
    }
    if !report.is_null() && capacity > 0 {
        let length = (0..capacity.min(text.len() + 1)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
        // SAFETY: the header asks for room for `capacity` bytes, and `length` is less.
        unsafe {
            report.copy_from_nonoverlapping(text.as_ptr(), length);
            report.add(length).write(0);
        }
    }
    status
}
