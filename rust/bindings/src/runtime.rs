//! The runtime in the wheel. The extension holds all of its code already, so it exports the C functions too, and
//! `rushlight runtime` copies it out as the C library.

use pyo3::prelude::*;
use rushlight_c as _;
use std::ffi::OsString;

/// Runs `rushlight-model` on the process's standard streams, and returns the exit status.
#[pyfunction]
pub fn model_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    crate::gil::release(py, || rushlight_model::main("rushlight model", arguments))
}

/// The C header, and the program that `launcher.c` compiles to, which only Linux has.
#[pyfunction]
pub fn runtime_files() -> (&'static str, Option<&'static [u8]>) {
    #[cfg(target_os = "linux")]
    let program = Some(&include_bytes!(concat!(env!("OUT_DIR"), "/rushlight-model"))[..]);
    #[cfg(not(target_os = "linux"))]
    let program = None;
    (include_str!("../../runtime/include/rushlight.h"), program)
}

/// What `launcher.c` calls.
///
/// # Safety
/// `arguments` holds `count` C strings.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
unsafe extern "C" fn rushlight_model_main(
    count: std::ffi::c_int,
    arguments: *const *const std::ffi::c_char,
) -> std::ffi::c_int {
    use std::os::unix::ffi::OsStringExt;
    // SAFETY: the caller's promise.
    let argument = |place| unsafe { std::ffi::CStr::from_ptr(*arguments.add(place as usize)) };
    let arguments = (1..count).map(|place| OsString::from_vec(argument(place).to_bytes().into())).collect();
    rushlight_model::main("rushlight-model", arguments).into()
}
